"""Reshaping, joining, splitting and rearranging, against plain NumPy."""

import collections
import copy
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.jit import assert_same_as_numpy
from support.numpy_cases import Table, assert_raises_like_numpy, numbered, traced

import sorus

CUBES = [(numbered(4, 6, 2),), (numbered(6, 3, 4),)]
MATRICES = [(numbered(*shape),) for shape in [(4, 3), (3, 5), (1, 1), (0, 2), (2, 0), (2, 1)]]

FACTS = Table(
    lambda x: (x.shape, x.size, x.ndim, len(x), x.itemsize, x.nbytes),
    lambda x: (np.shape(x), np.size(x), np.size(x, -1), np.ndim(x), np.shape([x, x])),
    lambda x: (x.sum().shape, x.sum().size, x.sum().T, np.shape(len(x)), len([x, x])),
    lambda x: (np.isscalar(x), np.isscalar(x.sum()), np.isscalar(len(x))),
    lambda x: (np.iterable(x), np.iterable(x.sum()), 2 in np.arange(x.size)),
    lambda x: np.ones(1, np.result_type(x, 1.0, len(x))),
    lambda x: np.ones(1, np.result_type(x.sum(), np.int32, float)),
    lambda x: np.broadcast_shapes(x.shape, (2, 1, 1)),
    lambda x: [hasattr(x, name) for name in ("shape", "tobytes", "keys", "__fspath__")],
    lambda x: [hasattr(len(x), name) for name in ("shape", "reshape", "bit_length")],
)
VIEWS = Table(
    lambda x: x.reshape(-1),
    lambda x: x.reshape(2, -1, 3),
    lambda x: x.reshape((len(x), -1)),
    lambda x: np.reshape(x[1:], [-1, x.shape[2]]),
    lambda x: x[:, 0, 0].reshape(1, -1),
    lambda x: x.reshape(np.array([-1, 2])),
    lambda x: x.ravel(),
    lambda x: np.ravel(x[1], "K"),
    lambda x: x.T,
    lambda x: x.mT,
    lambda x: x.transpose(1, 2, 0),
    lambda x: x.transpose((2, 0, -2)),
    lambda x: np.transpose(x),
    lambda x: x.swapaxes(0, -1),
    lambda x: np.moveaxis(x, (0, 1), (-1, 0)),
    lambda x: x[:1, :, None].squeeze((0, 2)),
    lambda x: np.expand_dims(x, (0, -1)),
    lambda x: np.atleast_3d(x[0, 0]),
    lambda x: np.atleast_3d(x[0]),
    lambda x: np.atleast_2d(x[:, 0, 0], x)[0],
    lambda x: np.flip(x),
    lambda x: np.flip(x, (0, 2)),
    lambda x: np.fliplr(np.flipud(x)),
    lambda x: np.rot90(x),
    lambda x: np.rot90(x, 2, (1, 2)),
    lambda x: np.rot90(x, -1, (2, 0)),
    lambda x: np.asarray(x),
    lambda x: np.array(x, np.float32, copy=False),
    lambda x: np.array(x[0], copy=None, ndmin=4),
    lambda x: np.ascontiguousarray(x),
    lambda x: np.split(x, 2)[1],
    lambda x: np.array_split(x, 4, axis=1)[1],
    lambda x: np.split(x, [1, -1, 100], axis=-1)[2],
    lambda x: np.hsplit(x, 3)[2],
    lambda x: np.dsplit(np.vsplit(x, np.array([1]))[1], 2)[0],
    lambda x: np.broadcast_arrays(x, 1.0)[0],
    lambda x: np.einsum("ijk->kij", x),
    lambda x: np.einsum("iij->ji", x[:3, :3]),
    lambda x: np.meshgrid(x[:, 0, 0], x[0, 0], sparse=True, copy=False)[0],
)
#: Copies, and views that can't be written to.
OTHERS = Table(
    lambda x: x.flatten(),
    lambda x: x.T.flatten("F"),
    lambda x: (x.copy(), np.copy(x), np.array(x), copy.copy(x), copy.deepcopy([x])),
    lambda x: np.asarray(x, np.float64),
    lambda x: np.broadcast_to(x, (2, *x.shape)),
    lambda x: np.broadcast_to(x.sum(), 3),
    lambda x: np.broadcast_arrays(x, x[:, :1], 2),
    lambda x: np.concatenate([x, x[::-1], np.ones_like(x, int)], axis=1),
    lambda x: np.concatenate([x, x.T, 1.5], axis=None),
    lambda x: np.concatenate([x, x], out=np.zeros((2 * len(x), x.shape[1]))),
    lambda x: np.concatenate((x, x), dtype=np.int8, casting="unsafe"),
    lambda x: np.stack([x, -x]),
    lambda x: np.stack([x, x > 2], -1),
    lambda x: np.stack([x.sum(), 1.0]),
    lambda x: (np.vstack([x, x.sum(0)]), np.hstack([x, x]), np.hstack([x.sum(0), 1])),
    lambda x: (np.dstack([x, x]), np.column_stack([x, x.sum(1)])),
    lambda x: (np.append(x, 1.0), np.append(x, x, axis=1)),
    lambda x: np.block([[x, x], [-x, x]]),
    lambda x: np.array_split(x, 3),
    lambda x: (np.resize(x, (2, 7)), np.resize(x, len(x))),
    lambda x: (np.tile(x, 2), np.tile(x, (2, 0, 3)), np.tile(x.sum(), len(x))),
    lambda x: (x.repeat(2), np.repeat(x, [3], 0), np.repeat(x, len(x), axis=-1)),
    lambda x: np.repeat(x, np.arange(len(x)) % 3, axis=0),
    lambda x: (np.roll(x, 2), np.roll(x, -7, 1), np.roll(x, (1, 2), (0, 0))),
    lambda x: (np.roll(x, len(x) + 1, (0, 1)), np.roll(x, (x > 1).sum() - 5, 1)),
    lambda x: (np.pad(x, 2), np.pad(x, ((1, 0), (2, 3)), constant_values=x.sum())),
    lambda x: np.pad(x, (len(x), 1), constant_values=((1, 2), (3, 4))),
    lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x > 2), np.diff(x, 0)),
    lambda x: np.diff(x, axis=0, prepend=0, append=x),
    lambda x: (np.diag(x), np.diag(x, 1), x.diagonal(-2), np.diagonal(x[None], 1, 2, 1)),
    lambda x: (np.diag(x.sum(0)), np.diag(x.sum(1), -2), np.diagflat(x, 1)),
    lambda x: (x.trace(), np.trace(x > 1, 1), np.trace(x, dtype=np.int8)),
    lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[None] > 1, -1), np.triu(x.sum(0))),
    lambda x: np.triu(x, (x > 5).sum()),
    lambda x: np.meshgrid(x.sum(0), x.sum(1), [1, 2]),
    lambda x: np.meshgrid(x, x.sum(1), indexing="ij", sparse=True),
    lambda x: (x.sum().reshape(()), x.sum().reshape(1), np.squeeze(x.sum()), np.flip(x.sum())),
    lambda x: (np.atleast_1d(x.sum()), np.copy(x.sum()), x.sum().copy(), np.squeeze(len(x))),
)
NOT_EMPTY = Table(
    lambda x: [np.pad(x, (2, 9), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda x: np.pad(x, ((0, 0), (3, 1)), "reflect", reflect_type="even"),
    lambda x: sliding_window_view(np.tile(x, (2, 3)), (2, 3)),
    lambda x: sliding_window_view(x, len(x), axis=0),
    lambda x: sliding_window_view(np.tile(x, 3), (2, 2), axis=(1, 1)),
    lambda x: np.squeeze(x),
    lambda x: (np.stack(x, 1), np.concatenate(x), np.array(list(x[0]))),
    lambda x: np.repeat(x[0], [2] * x.shape[1]),
)
#: Whether these are views depends on strides, so only their values can be had.
EITHER = Table(
    lambda x: x.T.reshape(-1),
    lambda x: x.reshape(x.shape[::-1], order="F"),
    lambda x: x[:, ::2].ravel(),
    lambda x: x.ravel("F"),
    lambda x: np.ascontiguousarray(x.T),
    lambda x: np.asfortranarray(x),
)


def test_facts():
    FACTS.check(*MATRICES)


def test_views():
    VIEWS.check_views(*CUBES)


def test_copies_and_read_only_views():
    OTHERS.check(*MATRICES)


def test_functions_that_need_elements():
    NOT_EMPTY.check(*MATRICES[:3])


def test_results_that_may_be_views():
    EITHER.check_values(*MATRICES)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="these need NumPy 2.2")
def test_newer_functions():
    Table(
        lambda x: (np.unstack(x, axis=1), np.unstack(x[0, 0])),
        lambda x: (np.matvec(x, x[:, 0]), np.vecmat(x[0, :, 0], x)),
        lambda x: x.reshape(-1, copy=True),
        lambda x: x.reshape(-1, copy=False),
    ).check(CUBES[0])


def test_rows_from_a_loop_are_joined_in_a_few_nodes():
    def fn(h):
        states, records = [h], []
        for i in range(2000):
            h = h[::-1] + 1
            states.append(h)
            records.append((i, h.sum()))
        totals = [total for _, total in records]
        joined = np.concatenate(states[::-1]), np.hstack([*states[::2], 1]), np.array(records)
        return np.stack(states, 1), np.array([0, *totals[5:]], int), np.max(totals), joined

    (module,) = assert_same_as_numpy(fn, numbered(3), native=False)
    assert len(list(module.main)) < 150


def test_views_that_numpy_makes_at_compile_time_keep_their_aliasing():
    def fn(x):
        whole = np.array([1.0, 2.0, 3.0, 4.0])
        _, second = np.split(whole, 2)
        second += x
        whole[2] = 0
        return whole, second

    assert_same_as_numpy(fn, numbered(2), native=False)


def write_then_read(written, read):
    written[...] = 0
    return read + 1


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: write_then_read(x.T.reshape(-1), x), "may give a view or a copy"),
        (lambda x: write_then_read(x, x[:, 0].ravel()), "may give a view or a copy"),
        (lambda x: write_then_read(np.rollaxis(y := np.ones((2, 2)), 1), y), "gave a view"),
        (lambda x: write_then_read(np.broadcast_to(x, x.shape), x), "read-only"),
        (lambda x: write_then_read(x.diagonal(), x), "read-only"),
        (lambda x: write_then_read(sliding_window_view(x[0], 2), x), "read-only"),
        (lambda x: x.T.ravel("K"), "use 'C' or 'F'"),
        (lambda x: np.pad(x, 1, "median"), "np.concatenate"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "np.concatenate"),
        (lambda x: np.pad(x, 1, "linear_ramp", end_values=1), "end_values"),
        (lambda x: np.stack([x, x / 2], dtype=int), "can't cast"),
        (lambda x: x[x > 1].squeeze(), "Give squeeze an axis"),
        (lambda x: list(x[x > 1]), "`for` statement"),
        (lambda x: x.strides, "docs/numpy.md"),
        (lambda x: np.ones(2).resize(3), "docs/numpy.md"),
        (lambda x: setattr(x, "shape", (12,)), "make a new array"),
        (lambda x: np.shares_memory(y := np.ones(2), y), "outside jit"),
        (lambda x: np.stack(collections.deque([x])), "use a list"),
        (lambda x: x.tobytes(), "docs/numpy.md"),
        (lambda x: x.__array__(), "code that Sorus doesn't trace"),
        (lambda x: np.linalg.norm(x, 2), "power iteration"),
        (lambda x: np.add.at(x.astype(int), 0, 0.5), "one dtype"),
    ],
)
def test_refusals_name_a_way_out(fn, words):
    with pytest.raises(sorus.SorusError, match=re.escape(words)):
        traced(fn, numbered(4, 3))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.reshape(2, -1),
        lambda x: x[:, : 1 - len(x) % 2].reshape(-1, 1 - len(x) % 2),
        lambda x: np.split(x, 2),
        lambda x: x[: len(x) % 2 + 1].squeeze(0),
        lambda x: np.pad(x[: 1 - len(x) % 2], 1, "edge"),
        lambda x: sliding_window_view(x, 4, 0),
        lambda x: np.repeat(x, len(x) - 4),
        lambda x: np.unravel_index(np.arange(4), x.shape[:1]),
        lambda x: np.bincount(np.arange(2) + len(x) - 4),
        lambda x: x[:4].T @ np.ones(4),
    ],
)
def test_sizes_that_do_not_fit(fn):
    good = [(numbered(rows, 3),) for rows in (4, 6)]
    assert_raises_like_numpy(ValueError, fn, good, (numbered(3, 3),))
