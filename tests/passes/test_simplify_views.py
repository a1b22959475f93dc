"""Operations that only move elements are removed, merged and moved out of the way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.ir import body_text, build, only_node, op_names, program, run_passes, tensor

from sorus import primitives as P
from sorus.backends.reference import run
from sorus.errors import ExecutionError
from sorus.ir import dims
from sorus.ir.dtypes import f64
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget


def simplified(function, *types, **options):
    module = build(function, *types)
    run_passes(module, simplify, **options)
    return module


@pytest.mark.parametrize(
    "line",
    [
        "reshape(%x, shape=[<n>, 1, 4])",
        "transpose(%x, perm=[0, 1, 2])",
        "broadcast(%x, shape=[<n>, 1, 4])",
        "slice(%x, starts=[0, 0, 0], shape=[<n>, 1, 4], steps=[1, -1, 1])",
        "cast(%x, dtype=f32)",
        "pad(%x, %value, low=[0, 0, 0], high=[0, 0, 0])",
        "concat(%x, axis=1)",
        "concat(%empty, %x, %empty, axis=2)",
        "copy(%x)",
    ],
)
def test_identity(line):
    params = "%x: f32[n, 1, 4], %value: f32[], %empty: f32[n, 1, 0]"
    module = program(params, f"%y: f32[n, 1, 4] = {line}", "return(%y)")
    run_passes(module, simplify)
    assert body_text(module) == ["return(%0)"]


@pytest.mark.parametrize(
    "line",
    [
        " = transpose(%x, perm=[1, 0, 2])",
        " = slice(%x, starts=[0, 0, 3], shape=[4, 4, 4], steps=[1, 1, -1])",
        "@channels_last = copy(%x)",
    ],
)
def test_the_same_shape_does_not_make_an_identity(line):
    module = program("%x: f32[4, 4, 4]", f"%y: f32[4, 4, 4]{line}", "return(%y)")
    assert run_passes(module, simplify) == []


def test_a_concat_of_empty_parts_keeps_its_shape():
    module = simplified(lambda ops, x: ops.emit(P.concat, x, x, axis=0), tensor(0, 3))
    assert op_names(module) == []


def test_an_empty_part_is_still_checked_against_the_others():
    module = simplified(
        lambda ops, empty, x: ops.emit(P.concat, empty, x, x, axis=0),
        *(tensor(0, "n"), tensor(2, "m")),
        sizes={"n": 3, "m": 3},
    )
    assert op_names(module) == ["require", "concat", "reshape"]
    with pytest.raises(ExecutionError, match="can't join"):
        run(module, [np.ones((0, 2), np.float32), np.ones((2, 3), np.float32)])


def test_squeeze_and_unsqueeze_cancel():
    module = simplified(lambda ops, x: ops.unsqueeze(ops.squeeze(x, [1]), [1]), tensor("n", 1, 4))
    assert op_names(module) == []


def test_reshapes_that_can_never_agree_still_fail_only_when_they_run():
    def function(ops, x, y):
        return ops.reshape(ops.reshape(x, y.shape), [8])

    module = build(function, tensor(6), tensor("n"))
    simplify(module, Budget())
    with pytest.raises(ExecutionError, match=r"can't reshape \[6\] to \[8\]"):
        run(module, [np.ones(6, np.float32), np.ones(8, np.float32)])


def test_transposes_compose():
    def function(ops, x):
        return ops.transpose(ops.transpose(x, [1, 2, 0]), [0, 2, 1])

    module = simplified(function, tensor(3, 3, 3))
    assert only_node(module, P.transpose).attrs["perm"] == (1, 0, 2)


@pytest.mark.parametrize(("middle", "left"), [(1, "reshape"), ("n", "transpose")])
def test_a_transpose_of_unit_axes_is_a_reshape(middle, left):
    module = simplified(lambda ops, x: ops.transpose(x, [1, 0, 2]), tensor(2, middle, 4))
    assert op_names(module) == [left]


def test_an_identity_transpose_before_matmul_transposes_nothing():
    def function(ops, a, b, c):
        return ops.apply(P.add, ops.matmul(ops.emit(P.transpose, a, perm=(0, 1)), b), c)

    assert op_names(simplified(function, *[tensor(2, 2)] * 3)) == ["matmul", "add"]


def test_a_transposed_weight_gradient_swaps_its_operands():
    def gradient(ops, x, g):
        return ops.swap_last_axes(ops.matmul(ops.swap_last_axes(x), g))

    def look_alike(ops, x, g):
        return ops.swap_last_axes(ops.matmul(x, g))

    assert op_names(simplified(gradient, tensor(5, 3), tensor(5, 4))) == ["transpose", "matmul"]
    assert op_names(simplified(look_alike, tensor(3, 5), tensor(5, 4))) == ["matmul", "transpose"]


def test_slices_that_fill_zeros_are_joined():
    def filling(*starts):
        def function(ops, *parts):
            total = ops.broadcast(ops.scalar(0, f64), (parts[0].shape[0], 6))
            for start, part in zip(starts, parts, strict=True):
                total = ops.emit(P.update_slice, total, part, starts=(0, start), steps=(1, 1))
            return total

        parts = [tensor("n", 2, dtype=f64)] * len(starts)
        return op_names(simplified(function, *parts, sizes={"n": 3}))

    assert filling(4, 0, 2) == ["concat"]
    for look_alike in (0, 2), (0, 1, 4), (0, 2, 2), (0, 2, 4, 1):
        assert "update_slice" in filling(*look_alike)


def test_symbolic_slices_compose():
    def function(ops, x):
        backwards = ops.slice_axis(x, 0, x.shape[0] - 1, x.shape[0], -1)
        return ops.slice_axis(backwards, 0, 1, x.shape[0] // 2, 2)

    module = simplified(function, tensor("n"), sizes={"n": 9})
    n = dims.symbol("n")
    assert only_node(module, P.slice_).attrs == {
        "starts": (n - 2,),
        "shape": (n // 2,),
        "steps": (-2,),
    }


def random_view(data, ops, x):
    axis = data.draw(st.integers(0, x.rank - 1))
    size = x.shape[axis]
    kind = data.draw(st.sampled_from(["slice", "transpose", "reshape", "broadcast", "add"]))
    if kind == "slice":
        picked = range(size)[data.draw(st.slices(size))]
        return ops.slice_axis(x, axis, max(picked.start, 0), len(picked), picked.step)
    if kind == "transpose":
        return ops.emit(P.transpose, x, perm=tuple(data.draw(st.permutations(range(x.rank)))))
    if kind == "reshape":
        return ops.emit(P.reshape, x, shape=tuple(data.draw(st.permutations(x.shape))))
    if kind == "broadcast":
        sizes = [data.draw(st.integers(1, 2)) if n == 1 else n for n in x.shape]
        return ops.emit(P.broadcast, x, shape=tuple(sizes))
    ramp = np.arange(size).reshape([size] + [1] * (x.rank - axis - 1))
    return ops.apply(P.add, x, ops.constant(ramp, x.dtype))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data(), st.lists(st.sampled_from([1, 1, 2, 3, 6]), min_size=1, max_size=4))
def test_any_chain_of_views_keeps_its_values_and_is_settled(data, shape):
    def function(ops, x):
        for _ in range(5):
            x = random_view(data, ops, x)
        return x

    module = simplified(function, tensor(*shape))
    assert run_passes(module, simplify) == []


@pytest.mark.parametrize("size", [1, 5])
def test_broadcasts_compose_whichever_axes_stretch_at_run_time(size):
    def function(ops, x):
        return ops.broadcast(ops.broadcast(x, [5]), [2, 5])

    module = simplified(function, tensor("n"), sizes={"n": size})
    assert op_names(module) == ["require", "broadcast"]


@pytest.mark.parametrize(
    ("x", "y", "left"),
    [
        (tensor("n", 1), tensor("n", 5), ["add"]),
        (tensor(5), tensor("n", 1), ["add"]),
        (tensor(5), tensor(5), ["broadcast", "add"]),
        (tensor("m", 5), tensor("n", 5), ["require", "broadcast", "add"]),
    ],
)
def test_a_broadcast_goes_only_where_it_would_happen_anyway(x, y, left):
    def function(ops, x, y, like):
        return ops.apply(P.add, ops.broadcast(x, like.shape), y)

    assert op_names(simplified(function, x, y, tensor("n", 5), sizes={"m": 1})) == left


def gather(index):
    return lambda ops, x: ops.emit(P.gather, x, ops.constant(index), axis=1)


@pytest.mark.parametrize("index", [0, 3, -1, -4])
def test_a_gather_of_one_index_is_a_view(index):
    assert op_names(simplified(gather(index), tensor(2, 4, 3))) == ["slice", "reshape"]


@pytest.mark.parametrize("index", [2, -3])
def test_a_gather_from_a_symbolic_axis_keeps_its_error(index):
    module = simplified(gather(index), tensor(2, "n"))
    assert op_names(module) == ["require", "slice", "reshape"]
    with pytest.raises(ExecutionError, match=f"index {index} is out of range for axis 1"):
        run(module, [np.ones((2, 2), np.float32)])


@pytest.mark.parametrize("size", [4, "n"])
@pytest.mark.parametrize("index", [2**63 - 1, -(2**63), 4, -5])
def test_a_gather_out_of_range_fails_when_it_runs(index, size):
    module = build(gather(index), tensor(2, size))
    simplify(module, Budget())
    with pytest.raises(ExecutionError, match=f"index {index} is out of range"):
        run(module, [np.ones((2, 4), np.float32)])


@pytest.mark.parametrize(
    ("value", "low", "left"),
    [
        (0, (0, 0, 2), ["conv"]),
        (1, (0, 0, 2), ["pad", "conv"]),
        (0, (1, 0, 2), ["pad", "conv"]),
    ],
)
def test_only_spatial_zero_padding_joins_a_convolution(value, low, left):
    def function(ops, x, w):
        padded = ops.emit(P.pad, x, ops.scalar(value, x.dtype), low=low, high=(0, 0, 1))
        window = {"strides": (2,), "dilations": (1,), "low": (1,), "high": (0,)}
        return ops.emit(P.conv, padded, w, groups=1, **window)

    assert op_names(simplified(function, tensor(2, 3, "n"), tensor(4, 3, 3))) == left


def gemm_on_rows(shape, bias=None, keep_product=False):
    def function(ops, x, w):
        product = ops.matmul(ops.reshape(x, [x.shape[0] * x.shape[1], 4]), w)
        biased = product
        if bias is not None:
            ramp = np.arange(np.prod(bias, dtype=int)).reshape(bias)
            biased = ops.apply(P.add, ops.constant(ramp, x.dtype), product)
        return [ops.reshape(biased, shape or (*x.shape[:2], 6)), *[product] * keep_product]

    return function


@pytest.mark.parametrize("bias", [None, (), (6,), (1, 6), (1, 1, 1, 6)])
def test_a_product_of_flattened_rows_loses_both_reshapes(bias):
    module = simplified(gemm_on_rows(None, bias), tensor("b", "s", 4), tensor(4, 6), exact=False)
    assert op_names(module) == ["matmul", "add"][: 1 + (bias is not None)]


@pytest.mark.parametrize(
    "function",
    [
        gemm_on_rows((6, 2, 3)),
        gemm_on_rows((36,)),
        gemm_on_rows(None, bias=(6, 1)),
        gemm_on_rows(None, bias=(6, 6)),
        gemm_on_rows(None, bias=(6,), keep_product=True),
    ],
)
def test_a_reshape_stays_after_a_product_when_it_must(function):
    assert op_names(simplified(function, tensor(2, 3, 4), tensor(4, 6)))[-1] == "reshape"


def test_a_product_with_no_columns_says_nothing_about_its_rows():
    def function(ops, a, w):
        return ops.reshape(ops.matmul(a, w), [5, w.shape[1]])

    module = simplified(function, tensor("m", 4), tensor(4, "n"), sizes={"n": 0})
    assert op_names(module) == ["matmul", "require", "reshape"]


def test_a_product_is_not_moved_into_a_loop():
    module = program(
        "%c: bool[], %a: f32[6, 4], %w: f32[4, 5], %s: f32[2, 3, 5]",
        "%p: f32[6, 5] = matmul(%a, %w)",
        "%r: f32[2, 3, 5] = while(%c, %s) body(%t: f32[2, 3, 5]) {",
        "%u: f32[2, 3, 5] = reshape(%p, shape=[2, 3, 5])",
        "%no: bool[] = constant(value=bool[]{false})  return(%no, %u) }",
        "return(%r)",
    )
    run_passes(module, simplify)
    assert only_node(module, P.matmul).graph is module.main


def squeezed_block(axis=2, keep_middle=False):
    def function(ops, x, scale):
        normalized = ops.apply(P.add, ops.apply(P.mul, ops.squeeze(x, [2]), scale), 0.5)
        swish = ops.apply(P.mul, normalized, ops.apply(P.sigmoid, normalized))
        return [ops.unsqueeze(ops.cast(swish, f64), [axis]), *[normalized] * keep_middle]

    return function


def test_squeeze_and_unsqueeze_cancel_around_elementwise_work():
    module = simplified(squeezed_block(), tensor("n", 3, 1, 3), tensor(3, 1))
    assert op_names(module) == ["reshape", "mul", "add", "sigmoid", "mul", "cast"]
    assert only_node(module, P.reshape).inputs[0] is module.main.params[1]


@pytest.mark.parametrize("function", [squeezed_block(axis=1), squeezed_block(keep_middle=True)])
def test_squeeze_and_unsqueeze_stay_when_they_would_not_both_go(function):
    assert run_passes(build(function, tensor(3, 3, 1, 3), tensor(3, 1)), simplify) == []


@pytest.mark.parametrize(("scale", "reshapes"), [(tensor(), 0), (tensor(2), 2)])
def test_other_reshapes_cancel_only_around_scalar_operands(scale, reshapes):
    def function(ops, x, scale):
        return ops.reshape(ops.apply(P.mul, ops.reshape(x, [3, 2]), scale), [2, 3])

    assert op_names(simplified(function, tensor(2, 3), scale)).count("reshape") == reshapes
