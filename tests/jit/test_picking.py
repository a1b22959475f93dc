"""Functions that read or write by index or by mask, against plain NumPy."""

import numpy as np
from support.numpy_cases import Table, numbered

INTS = np.array([2, -1, 0, 2])
ARGUMENTS = [(numbered(4, 3), INTS), (numbered(5, 6), INTS[::-1].copy())]
ANY_SIZE = [(numbered(*shape),) for shape in [(4, 3), (3, 7), (1, 1), (0, 2), (2, 0), (7, 2)]]

BY_INDEX = Table(
    lambda x, i: (x.take(i), np.take(x, i, 1), np.take(x, i[0]), np.take(x, [[0], [1]], 0)),
    lambda x, i: (x.take(i * 9, mode="wrap"), x.take(i * 9, 0, mode="clip"), x.take([], 0)),
    lambda x, i: np.take(x, i, out=x[:4, 0]),
    lambda x, i: np.take_along_axis(x, i[None], 1),
    lambda x, i: np.take_along_axis(x[:4], i[:, None], -1),
    lambda x, i: np.take_along_axis(x, i, None),
    lambda x, i: np.put_along_axis(x[:4], i[:, None], -1, 1),
    lambda x, i: np.put_along_axis(x.T, i[None], [1, 2, 3, 4], 1),
    lambda x, i: (np.put(x, i, [10, 20, 30]), x.T.put(i * 50, 5, mode="clip"), np.put(x, i, [])),
    lambda x, i: np.add.at(x, i, 1),
    lambda x, i: np.add.at(x, (i, i), [1, 2, 3, 4]),
    lambda x, i: np.add.at(x[None], (0, slice(None), i), x[:, 0]),
    lambda x, i: np.add.at(x, x > 3, x[0, 1]),
    lambda x, i: np.add.at(x, np.s_[1:, 0], 2.5),
    lambda x, i: np.subtract.at(i, i, i),
    lambda x, i: np.maximum.at(x.T, (i, slice(2)), [[9], [np.nan], [-1], [4]]),
    lambda x, i: (np.minimum.at(x, (i, i), [np.nan, -1, 7, -5]), np.minimum.at(i, i, -i)),
    lambda x, i: (np.delete(x, i[1], 0), np.delete(x, i, 1), np.delete(x, np.s_[1::2])),
    lambda x, i: (np.delete(x, 1), np.delete(x, x[0] > 0, -1), np.delete(x, (0, 2), 0)),
    lambda x, i: (np.unravel_index(i + 1, x.shape), np.unravel_index(x.argmax(), x.shape, "F")),
    lambda x, i: np.ravel_multi_index((i + 1, 1), x.shape),
    lambda x, i: np.ravel_multi_index((i, i * 5), x.shape, ("wrap", "clip"), "F"),
    lambda x, i: (np.bincount(i + 1), np.bincount(i * i, x[:4, 0], 9), np.bincount(i > 0)),
    lambda x, i: np.bincount(i[:0], minlength=len(x)),
    lambda x, i: (np.compress(i[:3], x, 0), x.compress([0, 1, 1]), np.extract(x % 2, x)),
)
BY_MASK = Table(
    lambda x: (np.nonzero(x % 3), (x > 2).ravel().nonzero(), np.where(x[None] > 2)),
    lambda x: (np.flatnonzero(x), np.argwhere(x > 3), np.argwhere(x.sum())),
    lambda x: np.copyto(x, x[::-1]),
    lambda x: np.copyto(x, 2, where=x > 3),
    lambda x: np.copyto(x.T, np.arange(len(x)), "unsafe"),
    lambda x: x[1:].fill(x.sum()),
    lambda x: np.fill_diagonal(x, -1),
    lambda x: np.fill_diagonal(x.T, [5, 6]),
    lambda x: np.fill_diagonal(x, -1, wrap=True),
)


def test_by_index():
    BY_INDEX.check(*ARGUMENTS)


def test_by_mask():
    BY_MASK.check(*ANY_SIZE)
