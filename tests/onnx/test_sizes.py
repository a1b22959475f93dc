"""Operators on symbolic sizes and on run-time shapes: one import serves every size."""

import itertools

import numpy as np
import pytest
from support.onnx_models import (
    INT64_MAX,
    INT64_MIN,
    assert_matches,
    imported,
    model,
    node,
    normal,
    single,
)

from sorus import SorusError
from sorus.errors import ExecutionError
from sorus.ir import dims

SIZES = [0, 1, 2, 3, 4, 7]
INDICES = [INT64_MIN, -5, -2, -1, 0, 1, 3, INT64_MAX]
n, m = dims.symbol("n"), dims.symbol("m")


def ints(*values):
    return np.array(values, np.int64)


def vector(length):
    return np.int64, [length]


def sliced(x, start, end, step):
    """The specification's words. NumPy differs for a backward slice from before the start."""
    size = len(x)
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        start, end = min(max(start, 0), size), min(max(end, 0), size)
    else:
        start, end = min(max(start, 0), size - 1), min(max(end, -1), size - 1)
    return x[list(range(start, end, step))]


def result_shapes(built):
    return [value.shape for value in imported(built).main.results]


@pytest.mark.parametrize("step", [1, 2, -1, -3, INT64_MAX, INT64_MIN])
def test_slice_with_constant_bounds(load, step):
    bounds = list(itertools.product(INDICES, INDICES))
    constants = {str(number): [number] for number in {*INDICES, step}}
    names = [f"y{i}" for i in range(len(bounds))]
    nodes = [
        node("Slice", f"x {start} {end} 0 {step}", name)
        for name, (start, end) in zip(names, bounds, strict=True)
    ]
    run = load(model(nodes, {"x": ["n", 2]}, names, constants))
    for size in SIZES:
        x = normal(size, 2)
        for actual, (start, end) in zip(run({"x": x}), bounds, strict=True):
            assert_matches(actual, sliced(x, start, end, step))


def test_slice_with_everything_at_run_time(load):
    operands = dict.fromkeys(["start", "end", "axis", "step"], vector(1))
    run = load(single("Slice", {"x": ["n", "m"], **operands}))
    steps = [2, -1, INT64_MAX, INT64_MIN]
    for size, axis in [(0, 0), (1, -1), (4, -2)]:
        x = normal(size, 3) if axis % 2 == 0 else normal(3, size)
        for start, end, step in itertools.product(INDICES, INDICES, steps):
            feeds = dict(zip(operands, map(ints, (start, end, axis, step)), strict=True))
            expected = sliced(x.swapaxes(0, axis), start, end, step).swapaxes(0, axis)
            assert_matches(run({"x": x, **feeds})[0], expected)
    for axis, step, problem in [(0, 0, "step is zero"), (2, 1, "axis 2 is out of range")]:
        with pytest.raises(ExecutionError, match=problem):
            run({"x": x, "start": ints(0), "end": ints(1), "axis": ints(axis), "step": ints(step)})


def test_slice_by_another_input_size(load):
    nodes = [
        node("Shape", "other", "count"),
        node("Neg", "count", "back"),
        node("Slice", "x zero count", "head"),
        node("Slice", "x back end", "tail"),
    ]
    constants = {"zero": [0], "end": [INT64_MAX]}
    run = load(model(nodes, {"x": ["n"], "other": ["m"]}, "head tail", constants))
    for size, count in itertools.product(SIZES, SIZES):
        x = normal(size)
        head, tail = run({"x": x, "other": normal(count)})
        assert_matches(head, x[:count])
        assert_matches(tail, x[-count:])


def test_slices_keep_sizes_simple():
    nodes = [
        node("Slice", "x one end", "later"),
        node("Slice", "x zero last", "earlier"),
        node("Slice", "x last begin zero last", "reversed"),
        node("MaxPool", "signal", "pooled", kernel_shape=[5]),
        node("Slice", "pooled zero one", "first"),
    ]
    constants = {"zero": [0], "one": [1], "last": [-1], "end": [INT64_MAX], "begin": [INT64_MIN]}
    inputs = {"x": ["n"], "signal": [2, 1, "m"]}
    later, earlier, reversed_, first = result_shapes(
        model(nodes, inputs, "later earlier reversed first", constants)
    )
    assert later == earlier
    assert (reversed_, first) == ((n,), (1, 1, m - 4))


def split_heads():
    """The shape subgraph that PyTorch exports for `x.view(n, m, 2, -1)`."""
    nodes = [node("Shape", "x", "shape")]
    for axis in "01":
        nodes.append(node("Gather", f"shape {axis}", f"size{axis}"))
        nodes.append(node("Unsqueeze", f"size{axis}", f"entry{axis}", axes=[0]))
    nodes.append(node("Concat", "entry0 entry1 rest", "target", axis=0))
    nodes.append(node("Reshape", "x target"))
    return model(nodes, {"x": ["n", "m", 6]}, "y", {"0": 0, "1": 1, "rest": [2, -1]}, opset=11)


def test_shape_subgraph_becomes_plain_sizes():
    module = imported(split_heads())
    assert module.main.results[0].shape == (n, m, 2, 3)
    assert {item.op.name for item in module.main} == {"constant", "sizes", "reshape"}


def test_reshape_by_a_shape_subgraph(load):
    run = load(split_heads())
    for a, b in itertools.product(SIZES, SIZES):
        x = normal(a, b, 6)
        assert_matches(run({"x": x})[0], x.reshape(a, b, 2, 3))


def test_reshape_that_fits_only_some_sizes(load):
    run = load(single("Reshape", {"x": ["n", 6]}, {"shape": [-1, 4]}))
    for size in SIZES:
        x = normal(size, 6)
        if size % 2:
            with pytest.raises(ExecutionError, match=rf"'y' \(Reshape\).*\[{size}, 6\]"):
                run({"x": x})
        else:
            assert_matches(run({"x": x})[0], x.reshape(-1, 4))


def test_computed_zero_that_would_copy_a_size_is_refused(load):
    nodes = [node("Shape", "like", "shape"), node("Reshape", "x shape")]
    run = load(model(nodes, {"x": ["a", "b"], "like": ["n", "m"]}))
    assert run({"x": normal(2, 3), "like": normal(3, 2)})[0].shape == (3, 2)
    assert run({"x": normal(0, 3), "like": normal(0, 2)})[0].shape == (0, 2)
    with pytest.raises(ExecutionError, match="computed size of 0"):
        run({"x": normal(2, 0), "like": normal(0, 5)})


def test_reshape_by_run_time_data(load):
    run = load(single("Reshape", {"x": ["n", "m"], "shape": vector(3)}))
    x = normal(4, 6)
    for shape, expected in [
        ([2, 3, 4], (2, 3, 4)),
        ([0, -1, 2], (4, 3, 2)),
        ([-1, 0, 1], (4, 6, 1)),
    ]:
        assert_matches(run({"x": x, "shape": ints(*shape)})[0], x.reshape(expected))
    huge = [[2**40, 2**40, 2**40], [INT64_MAX, 1, 1], [INT64_MIN, 1, 1]]
    for shape in [[5, 5, 1], [-1, -1, 1], [-2, -3, 4], [4, 6, 0], [5, -1, 1], *huge]:
        with pytest.raises(ExecutionError, match="Reshape"):
            run({"x": x, "shape": ints(*shape)})


def test_two_different_symbols_broadcast(load):
    run = load(single("Add", {"a": ["n", 3], "b": ["m", 1]}))
    for left, right in itertools.product(SIZES, SIZES):
        a, b = normal(left, 3), normal(right, 1)
        if left == right or 1 in (left, right):
            assert_matches(run({"a": a, "b": b})[0], a + b)
        else:
            with pytest.raises(ExecutionError, match=rf"\[{left}, 3\] and \[{right}, 1\]"):
                run({"a": a, "b": b})


@pytest.mark.parametrize("from_data", [False, True])
def test_expand(load, from_data):
    nodes = [node("Expand", "x shape"), *([] if from_data else [node("Shape", "like", "shape")])]
    inputs = {"shape": vector(2)} if from_data else {"like": ["a", "b"]}
    run = load(model(nodes, {"x": ["n"], **inputs}))
    for size, rows, columns in itertools.product(SIZES[:4], repeat=3):
        x, like = normal(size), np.ones((rows, columns), np.float32)
        feeds = {"x": x, "shape": ints(rows, columns)} if from_data else {"x": x, "like": like}
        if size == columns or 1 in (size, columns):
            assert_matches(run(feeds)[0], x * like)
        else:
            with pytest.raises(ExecutionError, match="broadcast"):
                run(feeds)


@pytest.mark.parametrize("delta", [1, 3, -2])
def test_range_of_a_size(load, delta):
    nodes = [node("Size", "x", "limit"), node("Range", "start limit delta")]
    run = load(model(nodes, {"x": ["n"]}, "y", {"start": 2, "delta": delta}))
    for size in SIZES:
        assert_matches(run({"x": normal(size)})[0], np.arange(2, size, delta))


def test_range_up_to_a_size_has_that_size():
    nodes = [node("Size", "x", "limit"), node("Range", "start limit delta")]
    assert result_shapes(model(nodes, {"x": ["n"]}, "y", {"start": 0, "delta": 1})) == [(n,)]


@pytest.mark.parametrize("bounds", [(0, 1, 0), (0, np.inf, 1), (0, np.nan, 1), (0, 1e30, 1)])
def test_range_without_a_length(load, bounds):
    feeds = dict(zip("abc", (np.array(x, np.float32) for x in bounds), strict=True))
    with pytest.raises(ExecutionError, match="Range"):
        load(single("Range", feeds))(feeds)


@pytest.mark.parametrize("shape", [[-1, 2], [2**60, 1], [2**40, 2**40], [2**24, 2**23]])
def test_impossible_shape_at_run_time(load, shape):
    run = load(single("ConstantOfShape", {"shape": vector(2)}))
    with pytest.raises(SorusError):
        run({"shape": ints(*shape)})
    assert_matches(run({"shape": ints(2, 0)})[0], np.zeros((2, 0), np.float32))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduction_over_run_time_axes(load, keepdims):
    run = load(single("ReduceSum", {"x": ["n", 3, "m"], "axes": vector(2)}, keepdims=keepdims))
    for x in (normal(2, 3, 4), normal(0, 3, 1)):
        for axes in [(0, 1), (2, 0), (-1, -2)]:
            expected = x.sum(axes, keepdims=bool(keepdims))
            assert_matches(run({"x": x, "axes": ints(*axes)})[0], expected)
    with pytest.raises(ExecutionError, match="axis 2 is given twice"):
        run({"x": x, "axes": ints(2, -1)})


def test_squeeze_checks_symbolic_sizes(load):
    named = load(single("Squeeze", {"x": ["n", 1, 2]}, {"axes": [0]}))
    assert named({"x": normal(1, 1, 2)})[0].shape == (1, 2)
    with pytest.raises(ExecutionError, match=r"can't squeeze axis 0 of \[3, 1, 2\]"):
        named({"x": normal(3, 1, 2)})
    every = load(single("Squeeze", {"x": ["n", 1, 2]}))
    assert every({"x": normal(3, 1, 2)})[0].shape == (3, 2)
    with pytest.raises(ExecutionError, match="changes the rank"):
        every({"x": normal(1, 1, 2)})


def test_split_and_concat(load):
    nodes = [node("Split", "x", "a b", num_outputs=2), node("Concat", "b x a", axis=0)]
    run = load(model(nodes, {"x": ["n"]}))
    for size in SIZES:
        x = normal(size)
        a, b = np.array_split(x, 2)
        assert_matches(run({"x": x})[0], np.concatenate([b, x, a]))


def test_pad_that_adds_and_removes(load):
    run = load(single("Pad", {"x": ["n"], "pads": vector(2)}))
    for size, before, after in itertools.product([0, 1, 3], *[[-4, -1, 0, 2, 5]] * 2):
        x, length = normal(size), before + size + after
        if length < 0:
            with pytest.raises(ExecutionError, match="Pad"):
                run({"x": x, "pads": ints(before, after)})
        else:
            expected = np.pad(x, 9)[9 - before :][:length]
            assert_matches(run({"x": x, "pads": ints(before, after)})[0], expected)


def test_input_symbols():
    inputs = {"a": ["n", None, "?", -1, "a_dim1"], "b": ["n", "?", 0]}
    module = imported(model([node("Identity", "a")], inputs))
    a, b = (value.shape for value in module.main.params)
    assert (a[0], b[0], b[2]) == (n, n, 0)
    assert len({*a, b[1]}) == 6
