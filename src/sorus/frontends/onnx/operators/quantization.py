"""The standard operators of linear quantization."""

from typing import Any

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.frontends.compose.quantization import dequantize, quantize
from sorus.frontends.onnx.narrow import NARROW_TYPES, NarrowLiteral, bits_of
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators import windows
from sorus.frontends.onnx.operators.windows import Ints
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of, type_name
from sorus.frontends.windows import sliding
from sorus.ir.core import literal_of
from sorus.ir.dtypes import FLOATS, accumulator, f32, f64, u8
from sorus.ir.graph import Value
from sorus.primitives.shapes import aligned, with_size


@converts("QuantizeLinear")
def quantize_linear(
    ops: NodeOps,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` applies only to 8-bit floats."""
    dtype, bits = (zero_point.dtype, bits_of(zero_point)) if zero_point else (u8, 8)
    if output_dtype:
        wanted = NARROW_TYPES.get(output_dtype) or (dtype_of(output_dtype), 0)
        if zero_point and wanted not in ((dtype, bits), (dtype, 0 if bits >= 8 else bits)):
            raise TypingError(f"the zero point's dtype is not {type_name(output_dtype)}")
        dtype, bits = wanted[0], wanted[1] or 8 * wanted[0].itemsize
    scale = ops.cast(scale, dtype_of(precision)) if precision else scale
    scale = scale if scale.dtype in FLOATS else ops.cast(scale, f64)
    low = -(1 << (bits - 1)) if dtype.kind == "i" else 0
    zero_point, limits = zero_point or ops.scalar(0, dtype), (low, low + (1 << bits) - 1)
    codes = quantize(ops, x, scale, zero_point, axis, block_size=block_size, limits=limits)
    literal = literal_of(codes)
    if literal and bits < 8:
        return ops.constant(NarrowLiteral(dtype, literal.shape, literal.read, bits))
    return codes


@converts("DequantizeLinear")
def dequantize_linear(
    ops: NodeOps,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if dtype not in FLOATS:
        raise TypingError(f"the output must be a float, not {type_name(output_dtype)}")
    return dequantize(ops, x, ops.cast(scale, dtype), zero_point, axis, block_size=block_size)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(ops: NodeOps, x: Value) -> list[Value]:
    # A normalization finds the ends of each row in its own sweep. Images have short rows.
    rows = (x.rank - 1,) if 1 < x.rank < 4 else ()
    reductions = P.reduce_min, P.reduce_max
    by_row = [ops.emit(op, x, axes=rows) if rows else x for op in reductions]
    least, most = (
        ops.emit(op, ends, axes=tuple(range(x.rank))) if x.rank else ends
        for op, ends in zip(reductions, by_row, strict=True)
    )
    least, most = ops.apply(P.minimum, least, 0), ops.apply(P.maximum, most, 0)
    span = ops.apply(P.sub, most, least)
    scale = ops.apply(P.where, ops.apply(P.equal, span, 0), 1, ops.apply(P.div, span, 255))
    zero_point = quantize(ops, ops.apply(P.neg, least), scale)
    codes = quantize(ops, x, scale, zero_point)
    return [codes, ops.reshape(scale, ()), ops.reshape(zero_point, ())]


def for_lines(ops: NodeOps, parameter: Value, matrices: Value, depth_axis: int) -> Value:
    """One number, or one for each row of a left operand (whose `depth_axis` is -1) or each column
    of a right one (-2), with the operand's rank."""
    if parameter.type.size == 1:
        return ops.reshape(parameter, (1,) * matrices.rank)
    if parameter.rank == 1 and depth_axis == -1:
        parameter = ops.unsqueeze(parameter, [1])
    lines = with_size(matrices.shape, max(matrices.rank + depth_axis, 0), 1)
    parameter = ops.fitted(parameter, lines)
    return ops.reshape(parameter, aligned(parameter.shape, matrices.rank))


@converts("MatMulInteger")
def matmul_integer(
    ops: NodeOps, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    def multiply(a: Value, b: Value) -> Value:
        zeros = (
            for_lines(ops, zero or ops.scalar(0, x.dtype), x, axis)
            for x, zero, axis in ((a, a_zero, -1), (b, b_zero, -2))
        )
        return ops.emit(P.integer_matmul, a, b, *zeros)

    return ops.matmul(a, b, multiply)


def dequantized_operand(
    ops: NodeOps, x: Value, scale: Value, zero_point: Value | None, depth_axis: int
) -> Value:
    """An operand of a matrix product, in float32."""
    parameters = ops.cast(scale, f32), zero_point or ops.scalar(0, x.dtype)
    shaped = (for_lines(ops, parameter, x, depth_axis) for parameter in parameters)
    return ops.emit(P.dequantize, x, *shaped, blocks=(1,) * x.rank)


def requantized(ops: NodeOps, x: Value, scale: Value, zero_point: Value) -> Value:
    scale = ops.cast(ops.as_scalar(scale, "the output's scale"), accumulator(x.dtype))
    return quantize(ops, x, scale, ops.as_scalar(zero_point, "the output's zero point"))


@converts("QLinearMatMul")
def linear_matmul(
    ops: NodeOps,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    a = dequantized_operand(ops, a, a_scale, a_zero, -1)
    b = dequantized_operand(ops, b, b_scale, b_zero, -2)
    return requantized(ops, ops.matmul(a, b), scale, zero_point)


@converts("ConvInteger")
def conv_integer(
    ops: NodeOps,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    axes = windows.conv_axes(x, w, kernel_shape, strides, dilations, pads, auto_pad)
    x_zero = ops.as_scalar(x_zero or ops.scalar(0, x.dtype), "the input's zero point")
    w_zero = w_zero or ops.scalar(0, w.dtype)
    w_zero = ops.reshape(w_zero, ()) if w_zero.type.size == 1 else ops.fitted(w_zero, w.shape[:1])
    return ops.emit(P.integer_conv, x, w, x_zero, w_zero, groups=group, **sliding(axes))


@converts("QLinearConv")
def linear_conv(
    ops: NodeOps,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    x_scale = ops.as_scalar(x_scale, "the input's scale")
    x = dequantize(ops, x, x_scale, ops.as_scalar(x_zero, "the input's zero point"))
    w = dequantize(ops, w, w_scale, w_zero, 0)
    bias = bias and dequantize(ops, bias, ops.apply(P.mul, x_scale, w_scale), None, 0)
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads}
    y = windows.conv(
        ops, x, w, bias, auto_pad=auto_pad, group=group, kernel_shape=kernel_shape, **window
    )
    return requantized(ops, y, scale, zero_point)
