"""`x[index]`, to read and to write, against plain NumPy."""

import numpy as np
import pytest
from support.jit import assert_same_as_numpy, assert_same_calls
from support.numpy_cases import Table, assert_raises_like_numpy, numbered, traced

import sorus
from sorus import primitives as P

X = numbered(4, 5, 3)
INTS = np.array([2, -1, 0, 2])
MASK = np.array([True, False, True, True])
SHAPES = [(7, 4), (6, 5), (0, 3), (1, 1), (2, 0), (3, 2)]

VIEWS = Table(
    lambda x, i, m: x[1],
    lambda x, i, m: x[-1, 1:],
    lambda x, i, m: x[:, -2],
    lambda x, i, m: x[..., 0],
    lambda x, i, m: x[0, 0, 0, ...],
    lambda x, i, m: x[()],
    lambda x, i, m: x[None, ::2, None, ::-1],
    lambda x, i, m: x[1:-1, 3:1:-1],
    lambda x, i, m: x[-100:100, 10**30 : -(10**30) : -2],
    lambda x, i, m: x[3:1],
    lambda x, i, m: x[-3:][1:][:, ::-1][..., 1::2],
    lambda x, i, m: x[len(x) - 1],
    lambda x, i, m: x[len(x) // 2 :, : x.shape[1] - 4],
    lambda x, i, m: x[1 - len(x)],
    lambda x, i, m: x[i[0]],
    lambda x, i, m: x[1:, i[1], None],
    lambda x, i, m: x[i[1], :, i[2]],
    lambda x, i, m: x[i[0] :],
    lambda x, i, m: x[: i[1]],
    lambda x, i, m: x[i[0] : i[0] + 3, i[1] : i[2] : -1],
    lambda x, i, m: x[np.int8(1), np.uint64(2)],
    lambda x, i, m: x.T[1].T,
    lambda x, i, m: next(iter(x)),
    lambda x, i, m: list(x)[-1][::2],
)
COPIES = Table(
    lambda x, i, m: x[1, 2, -1],
    lambda x, i, m: x[i[0], 2, i[1]],
    lambda x, i, m: x[0, 0][i[1]],
    lambda x, i, m: x[np.array(1)],
    lambda x, i, m: x[np.array(1), 0, 0],
    lambda x, i, m: x[i],
    lambda x, i, m: x[i.astype(np.int8)],
    lambda x, i, m: x[[0, -1]],
    lambda x, i, m: x[[]],
    lambda x, i, m: x[range(2)],
    lambda x, i, m: x[[i[0], 1]],
    lambda x, i, m: x[:, i],
    lambda x, i, m: x[i, i],
    lambda x, i, m: x[i, :, i],
    lambda x, i, m: x[:, i, 1],
    lambda x, i, m: x[1, :, i],
    lambda x, i, m: x[i[0], 1:, i],
    lambda x, i, m: x[:, i, ..., i],
    lambda x, i, m: x[:, i, None, i],
    lambda x, i, m: x[i[:, None], i, 0],
    lambda x, i, m: x[None, i[:, None], ::-2, i[None]],
    lambda x, i, m: x[np.arange(len(x)), 0],
    lambda x, i, m: x[np.ix_([0, 1], [2, 1])],
    lambda x, i, m: x[:4][m],
    lambda x, i, m: x[:4][m, 1:, 0],
    lambda x, i, m: x[:, :4][:, m, [1]],
    lambda x, i, m: x[x > 20],
    lambda x, i, m: x[x < 0],
    lambda x, i, m: x[x[..., 0] % 2 == 0],
    lambda x, i, m: x[:, x[0] > 4],
    lambda x, i, m: x[:2][[True, False]],
    lambda x, i, m: x[True],
    lambda x, i, m: x[:, False],
    lambda x, i, m: x[m[0], 1],
    lambda x, i, m: x[m[1]],
    lambda x, i, m: x[0, 0, 0][None],
    lambda x, i, m: x[0, 0, 0][...],
    lambda x, i, m: x[0, 0, 0][()],
    lambda x, i, m: list(x[0, 0]),
)


def put(x, index, value):
    x[index] = value


def scale(x, index):
    x[index] *= 2


WRITES = Table(
    lambda x, i, m: put(x, 0, 7),
    lambda x, i, m: put(x, (1, 2, 0), x[0, 0, 1]),
    lambda x, i, m: put(x, (i[0], 2, i[1]), -1.5),
    lambda x, i, m: put(x, (slice(None), i[1]), [1, 2, x[1, 1, 1]]),
    lambda x, i, m: put(x, ..., x[::-1]),
    lambda x, i, m: put(x, np.s_[1:], x[:-1]),
    lambda x, i, m: put(x, np.s_[:-1, ::2], x[1:, :1]),
    lambda x, i, m: put(x, 0, x[None, None, 1]),
    lambda x, i, m: put(x, np.s_[2:1], 3),
    lambda x, i, m: put(x, np.s_[0, 0], i[:3] > 0),
    lambda x, i, m: put(i, np.s_[:3], x[1, 1] / -4),
    lambda x, i, m: put(m, np.s_[:3], x[0, 0]),
    lambda x, i, m: put(x, i, i[:, None, None] + np.arange(4)[:, None, None] * 10),
    lambda x, i, m: put(x, (i, slice(None), i), x[:4, :, 0]),
    lambda x, i, m: put(x, (1, slice(1, 3), i), x[:4, :2, 0]),
    lambda x, i, m: put(x, [0, 1], x[[1, 0]]),
    lambda x, i, m: put(i, i, i[::-1]),
    lambda x, i, m: put(x, x > 20, 0),
    lambda x, i, m: put(x, (slice(1, None), x[0] > 5), x[0, 0, 1]),
    lambda x, i, m: put(x[:4], (m, None, 1), -3),
    lambda x, i, m: put(x[:4], m, x[0]),
    lambda x, i, m: put(x, x > 20, -x[x > 20]),
    lambda x, i, m: put(x, True, x[::-1]),
    lambda x, i, m: put(x, False, 1),
    lambda x, i, m: put(x, m[1], 1),
    lambda x, i, m: scale(x, x > 20),
    lambda x, i, m: scale(x, i),
    lambda x, i, m: scale(x, 1),
    lambda x, i, m: scale(x, (i[1], slice(1, None))),
    lambda x, i, m: scale(x, (1, 1, 1)),
)
SMALL_SIZES = Table(
    lambda x: x[1:],
    lambda x: x[:-1] - x[1:],
    lambda x: x[2:] + x[1:-1] + x[:-2],
    lambda x: x[-3:] + x[:3],
    lambda x: x[::-1, ::-2],
    lambda x: x[1::2, -1::-3],
    lambda x: x[5:1:-2, -2:-9:-1],
    lambda x: x[: len(x) - 2],
    lambda x: x[len(x) - 3 :],
    lambda x: x[x > 1],
    lambda x: x[np.arange(len(x))[::-1]],
    lambda x: put(x, np.s_[1::2], x[:-1:2]),
    lambda x: put(x, x > 2, 0),
    lambda x: scale(x, x > 2),
)


def primitives(module):
    return [node.op for node in module.main.walk()]


def test_views():
    VIEWS.check_views((X, INTS, MASK), (numbered(6, 7, 4), INTS, MASK))


def test_copies():
    COPIES.check((X, INTS, MASK), (numbered(6, 7, 4), INTS, MASK))


def test_writes():
    WRITES.check((X, INTS, MASK), (numbered(6, 7, 3), INTS, MASK))


def test_symbolic_sizes_that_turn_out_small():
    SMALL_SIZES.check(*[(numbered(*shape),) for shape in SHAPES])


def random_item(random, data):
    """A function from `data` to one item of an index. It may add to `data`."""

    def given(x):
        if random.random() < 0.6:
            return lambda data: x
        data.append(np.array([x]))
        position = len(data) - 1
        return lambda data: data[position][0]

    def bound():
        return given(int(random.integers(-4, 4))) if random.random() < 0.6 else lambda data: None

    def one_of(*options):
        return options[random.integers(len(options))]

    kind = one_of("int", "slice", "slice", "other", "array", "mask")
    if kind == "slice":
        start, stop, step = bound(), bound(), one_of(None, 2, -1, -2)
        return lambda data: slice(start(data), stop(data), step)
    if kind == "other":
        item = one_of(None, ...)
        return lambda data: item
    if kind == "mask":
        return given(random.random(one_of(3, 3, (3, 3), ())) < 0.6)
    return given(random.integers(-4, 3, None if kind == "int" else one_of(2, 1, (2, 1), 0, ())))


@pytest.mark.parametrize("seed", range(4))
def test_random_indices(seed):
    random = np.random.default_rng(seed)
    for _ in range(30):
        x, data = numbered(*random.choice([3, 3, 3, 3, 4, 1, 0], random.integers(1, 5))), []
        items = [random_item(random, data) for _ in range(random.integers(1, x.ndim + 2))]

        def fn(x, data, items=items):
            index = tuple(item(data) for item in items)
            picked = x[index]
            x[index] = np.arange(picked.size).reshape(picked.shape)
            np.add.at(x, index, 100)
            return picked

        try:
            fn(x.copy(), data)
        except IndexError:
            assert_raises_like_numpy(IndexError, fn, [], (x, data))
        else:
            assert_same_as_numpy(fn, x, data, native=False)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[2],
        lambda x, i: x[-3],
        lambda x, i: x[len(x) - 5],
        lambda x, i: x[i[0]],
        lambda x, i: x[i[0], :0],
        lambda x, i: x[0, i[0] + 2] + x[i[0], 0],
        lambda x, i: x[i],
        lambda x, i: x[i, :0],
        lambda x, i: x.T[i * 0, i],
        lambda x, i: x[np.ones(3, bool)] if len(x) < 3 else x,
        lambda x, i: put(x.T, (0, i[0]), 1),
        lambda x, i: put(x.T, (i * 0, -1 - i), 1),
        lambda x, i: np.take_along_axis(x.T, i[None], 1),
        lambda x, i: np.add.at(x, i, 1),
    ],
)
def test_each_axis_checks_its_own_index(fn):
    good = [(numbered(rows, 6), INTS) for rows in (4, 5)]
    assert_raises_like_numpy(IndexError, fn, good, (numbered(2, 6), INTS))


def test_a_bad_index_in_native_code_names_its_axis():
    fn = sorus.jit(lambda x, i: x[i * 0, i])
    with pytest.raises(IndexError, match="index 7 is out of range for axis 1, which has size 5"):
        fn(X, np.array([0, 7]))


@pytest.mark.parametrize(
    "index", [1.0, "a", np.ones(2), (..., ...), (0, 0, 0, 0), ([0, 1], [0, 1, 2]), 10**30]
)
def test_what_is_no_index(index):
    assert_raises_like_numpy(IndexError, lambda x: x[index], [], (X,))


@pytest.mark.parametrize(
    ("kind", "bad"), [(OverflowError, 128), (OverflowError, -129.0), (ValueError, float("nan"))]
)
def test_a_python_number_must_fit(kind, bad):
    x, good = np.zeros(2, np.int8), type(bad)(-128.5)
    assert_raises_like_numpy(kind, lambda x, v: put(x, 0, v), [(x, good)], (x, bad))


def test_an_assigned_value_must_broadcast():
    good = [(numbered(n, 2), numbered(m, 2)) for n, m in [(3, 3), (4, 1)]]
    bad = numbered(4, 2), numbered(2, 2)
    assert_raises_like_numpy(ValueError, lambda x, y: put(x, ..., y), good, bad)


def test_slices_in_a_loop_clamp_at_the_ragged_end():
    def fn(x, b):
        out = np.zeros(len(x))
        for i in range(0, len(x), 3):
            out[i : i + 3] += x[i : i + 3].sum()
        for i in range(len(x) + 2):
            out[i * b : (i + 1) * b] += x[i - 2 : i].sum()
        return out

    assert_same_calls(fn, [(numbered(n), b) for n, b in [(100, 2), (101, 7), (1, 3), (0, 0)]])


def test_a_whole_window_has_a_plain_size():
    """Otherwise the loop could not carry it."""

    def fn(x, b):
        window, batch = np.zeros(3, np.float32), np.zeros(b, np.float32)
        for i in range(len(x) - 2):
            window = window[::-1] / 2 + x[i : i + 3]
        for i in range(len(x) // b):
            batch = x[i * b : (i + 1) * b]
        return window, batch

    calls = [(numbered(n), b) for n, b in [(100, 2), (101, 7), (2, 3), (64, 64)]]
    modules = assert_same_calls(fn, calls, native=False)
    assert len(modules) == 2
    assert P.bind_size not in primitives(modules[-1])


def test_a_window_that_an_argument_moves_needs_one_compile():
    def fn(x, y, i):
        return x[i : i + 3] * y[i : i + 3], x[i]

    assert len(assert_same_calls(fn, [(X, -X, i) for i in (0, 3, -4, -1)], native=False)) == 1


def test_a_number_under_a_mask_needs_no_size_from_the_data():
    assert P.bind_size not in primitives(traced(lambda x: put(x, x > 3, 0), X))


def test_chained_indices_write_only_their_element():
    assert primitives(traced(lambda x: put(x[1][2], 0, 1), X)).count(P.update_slice) == 1


def test_iteration_sees_earlier_writes():
    def fn(x):
        items = iter(x)
        first = next(items)
        x[:] = -1
        return first, list(items)

    assert_same_as_numpy(fn, numbered(3), native=False)


def test_random_views_of_views():
    random = np.random.default_rng(0)
    items = [0, -1, None, *np.s_[:, 1:, :-1, ::-1, 1::2, -2::-2, :1, 9:]]
    for _ in range(60):
        chain = [tuple(items[i] for i in random.integers(len(items), size=2)) for _ in range(3)]

        def fn(x, chain=chain):
            for index in chain:
                x = x[(*index, ...)]
            x[...] = -x
            return x

        calls = [(numbered(*shape),) for shape in [(6, 5, 4, 4), (5, 7, 4, 3)]]
        try:
            for (x,) in calls:
                fn(x.copy())
        except IndexError:
            continue
        assert_same_calls(fn, calls, native=False)
