"""Functions that make arrays, against plain NumPy."""

import numpy as np
from support.jit import assert_same_as_numpy
from support.numpy_cases import Table, numbered, traced

from sorus import primitives as P

VECTORS = [(numbered(size), k) for size, k in [(5, 2), (7, 3), (0, 1), (1, 0)]]

CASES = Table(
    lambda x, k: (np.zeros(len(x)), np.ones((2, k), int), np.zeros((), bool), np.empty(0)),
    lambda x, k: (np.full(k, 7), np.full((2, len(x)), x), np.full(2, x.sum(), np.int8)),
    lambda x, k: (np.full(3, k / 2), np.full([k, 2], [k, True]), np.full(2, 2.7, int)),
    lambda x, k: (np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, k, shape=(k, 2))),
    lambda x, k: (np.zeros_like(x.sum()), np.ones_like(k), np.empty_like(x).shape),
    lambda x, k: np.full_like(x > 1, 0.5),
    lambda x, k: (np.array(k), np.array(x.sum()), np.asarray(k, np.float16)),
    lambda x, k: (np.array([x.sum(), 1]), np.array([k, True]), np.array([x.sum(), 2.0], "f4")),
    lambda x, k: (np.array([[k, 1], (2, x.sum())]), np.asarray([x, x], int), np.array(x, ndmin=3)),
    lambda x, k: (np.arange(len(x)), np.arange(k, len(x)), np.arange(len(x), -3, -2)),
    lambda x, k: (np.arange(0, 10, k + 1), np.arange(9, k, -1 - len(x)), np.arange(stop=k)),
    lambda x, k: (np.arange(len(x), dtype=np.float32), np.arange(k, 9, dtype=np.uint8)),
    lambda x, k: (np.arange(0.5, len(x)), np.arange(1, 2, 0.3), np.arange(0, 1, 1 / (k + 2))),
    lambda x, k: (np.arange(np.float32(3)), np.arange(0, 5, 0.5, dtype=int), np.arange(3, 1)),
    lambda x, k: np.arange((x > 1).sum(), (x > 1).sum() + 3),
    lambda x, k: np.arange(x.sum() / 4),
    lambda x, k: (np.linspace(0, 1, len(x)), np.linspace(x.sum(), 1, k, endpoint=False)),
    lambda x, k: (np.linspace(x, 9, 3, axis=1), np.linspace(-k, 9, 4, dtype=int)),
    lambda x, k: np.linspace(0, k, len(x), retstep=True)[0],
    lambda x, k: np.linspace(k, 7.0, 5, retstep=True),
    lambda x, k: (np.eye(len(x)), np.eye(3, len(x), k, int), np.identity(k, bool)),
    lambda x, k: (np.tri(len(x)), np.tri(2, 4, k - 1, np.float32)),
    lambda x, k: np.zeros((x > 1).sum()),
    lambda x, k: len(np.zeros(3, object)) + len(np.full(2, "text")),
)


def test_creation():
    CASES.check(*VECTORS)


def test_large_plain_arrays_are_not_constants():
    def fn(x):
        made = np.zeros((500, 500)) + np.eye(500) + np.tri(500) + np.full((500, 500), 2)
        return made.sum() + np.arange(250_000).sum() + x

    sizes = [node.output.type.size for node in traced(fn, 1.0).main if node.op is P.constant]
    assert max(sizes) <= 500


def test_zeros_can_be_written_to():
    def fn(x):
        first, second = np.zeros(3), np.zeros(3)
        first[1:] = x
        return first, second

    assert_same_as_numpy(fn, numbered(2), native=False)
