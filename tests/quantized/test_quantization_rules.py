"""Each rule keeps the values, fires where it should, and leaves its look-alikes alone."""

import numpy as np
import pytest
from support.cpu import launches_of
from support.ir import build, op_names, run_passes, tensor
from support.quantized import codes

from sorus import compiler
from sorus import primitives as P
from sorus.frontends.compose.quantization import dequantize, quantize
from sorus.ir.dtypes import f32, i8, i64, u8
from sorus.passes.recognize import recognize
from sorus.passes.simplify import simplify
from sorus.primitives.windows import sliding


def floats(ops, x, scale=0.25, zero=3, axis=1, block=0):
    """Scales are powers of two, so that float sums are exact too."""
    x = ops.constant(x) if isinstance(x, np.ndarray) else x
    parameters = ops.constant(scale, f32), ops.constant(zero, x.dtype)
    return dequantize(ops, x, *parameters, axis, block_size=block)


def scales(*shape):
    return 2.0 ** (np.arange(np.prod(shape)).reshape(shape) % 3 - 4)


def rounded(ops, x, scale=0.25, zero=3):
    return quantize(ops, x, ops.constant(scale, f32), ops.constant(zero, u8))


def rewritten(function, *shape, dtype=u8):
    module = build(function, tensor(*shape, dtype=dtype))
    run_passes(module, simplify, recognize, simplify, exact=False)
    return op_names(module)


def max_pool(ops, x, padding=1):
    return ops.emit(P.pool, x, reduction="max", window=(2,), **sliding(1, 1, 1, padding, 0))


def conv(ops, x, w):
    return ops.emit(P.conv, x, w, groups=1, **sliding(1, 1, 1, 1, 1))


def zero_pad(ops, x, filler=0):
    return ops.emit(P.pad, x, ops.scalar(filler, f32), low=(0, 0, 1), high=(0, 0, 2))


def rows(ops, x):
    return ops.emit(P.gather, x, ops.constant([[1, -2], [0, 1]], i64), axis=0)


MOVES = {
    "transpose": lambda ops, x: ops.transpose(x, [2, 0, 1]),
    "reshape": lambda ops, x: ops.reshape(x, [2, 4, 2, 3]),
    "slice": lambda ops, x: ops.slice_axis(x, 1, 3, 2, -2),
    "gather": rows,
    "pool": max_pool,
    "pad": zero_pad,
    "concat": lambda ops, x: ops.emit(P.concat, x, x, axis=2),
}


@pytest.mark.parametrize("name", MOVES)
def test_movement_stays_in_bytes(name):
    def function(ops, x):
        return rounded(ops, MOVES[name](ops, floats(ops, x)))

    assert rewritten(function, 2, 4, 6) == [name]


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize(
    "parameters",
    [
        (scales(2), [1, 9], 0),
        (scales(4), 7, 1),
        (scales(2, 4, 2), 7, 2, 4),
        (scales(1, 4, 6), 7, 0, 2),
    ],
)
def test_movement_takes_the_parameters_along_or_declines(name, parameters):
    rewritten(lambda ops, x: MOVES[name](ops, floats(ops, x, *parameters)), 2, 4, 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x: max_pool(ops, floats(ops, x, -0.25)),
        lambda ops, x: max_pool(ops, floats(ops, x), padding=2),
        lambda ops, x: zero_pad(ops, floats(ops, x), 1),
        lambda ops, x: ops.emit(P.concat, floats(ops, x), floats(ops, x, zero=4), axis=0),
        lambda ops, x: rounded(ops, floats(ops, x), zero=4),
        lambda ops, x: rounded(ops, floats(ops, x, 1e37), 1e37),
        lambda ops, x: rounded(ops, floats(ops, x, 0), 0),
    ],
)
def test_look_alikes_are_dequantized_first(function):
    assert rewritten(function, 2, 4, 6)[0] == "dequantize"


@pytest.mark.parametrize(("scale", "zero", "stays"), [(0.25, 0, 0), (0.25, 1, 1), (-0.25, 0, 1)])
def test_saturation_does_the_work_of_relu(scale, zero, stays):
    def function(ops, x):
        return rounded(ops, ops.emit(P.relu, x), scale, zero)

    assert rewritten(function, 30, dtype=f32).count("relu") == stays


W = codes((16, 8), i8)


@pytest.mark.parametrize(
    ("left", "right", "product"),
    [
        ((), (W, scales(8), range(8), 1), "integer_matmul"),
        ((scales(3), [0, 5, 9], 0), (W,), "integer_matmul"),
        ((scales(16), 1, 1), (W,), "weight_only_matmul"),
        ((), (W, scales(2, 8), 0, 0, 8), "weight_only_matmul"),
        ((), (W, scales(16), 0, 0), "matmul"),
        ((), (W, scales(16, 2), 0, 1, 4), "matmul"),
        ((), (W, np.inf), "matmul"),
    ],
)
def test_the_product_depends_on_the_axes_of_the_scales(left, right, product):
    def function(ops, x):
        return ops.matmul(floats(ops, x, *left), floats(ops, *right))

    assert [name for name in rewritten(function, 3, 16) if "matmul" in name] == [product]


def test_weights_are_found_behind_a_transpose():
    def function(ops, x):
        return ops.matmul(x, ops.swap_last_axes(floats(ops, W.T, scales(8, 2), 0, 1, 8)))

    assert rewritten(function, "n", 16, dtype=f32) == ["weight_only_matmul"]


def test_a_sum_that_could_overflow_stays_in_floats():
    def function(ops, x):
        return ops.matmul(floats(ops, x), floats(ops, np.full((33_026, 1), -128, i8), zero=127))

    assert "integer_matmul" not in rewritten(function, 1, 33_026)


@pytest.mark.parametrize(
    ("image", "axis", "product"),
    [((), 0, "integer_conv"), ((), 1, "conv"), ((scales(4), 0, 1), 0, "conv")],
)
def test_convolution(image, axis, product):
    def function(ops, x):
        w = floats(ops, codes((4, 4, 3), i8), scales(4), range(4), axis)
        y = ops.apply(P.add, conv(ops, floats(ops, x, *image), w), ops.constant(scales(4, 1), f32))
        return rounded(ops, y, 8)

    assert [name for name in rewritten(function, "n", 4, 6) if "conv" in name] == [product]


def test_only_the_rows_of_a_table_that_are_asked_for_are_dequantized():
    def function(ops, indices):
        table = floats(ops, codes((50, 32), u8), scales(50, 2), 8, 1, 16)
        return ops.emit(P.gather, table, indices, axis=0)

    assert rewritten(function, 3, dtype=i64) == ["gather", "gather", "dequantize"]


def residual_block(ops, x):
    def layer(x, seed):
        return conv(ops, x, floats(ops, codes((16, 16, 3), i8, seed), scales(16), 0, 0))

    shortcut = floats(ops, rounded(ops, layer(floats(ops, x), 0)))
    inner = floats(ops, rounded(ops, ops.emit(P.relu, layer(shortcut, 1))))
    return rounded(ops, ops.apply(P.add, layer(inner, 2), shortcut))


def test_only_bytes_pass_between_layers():
    module = build(residual_block, tensor(1, 16, 20, dtype=u8))
    compiler.optimize(module)
    assert {y.dtype for node in module.main if node.op is P.fused for y in node.outputs} == {u8}
    names = launches_of(build(residual_block, tensor(1, 16, 20, dtype=u8)))
    assert ["integer_conv" in name for name in names if "quantize" in name] == [True] * 3
