"""What ONNX Runtime's quantizer writes in its own domain. Each is the float operation between
`dequantize` and `quantize`, of which rules then make integer work."""

from collections.abc import Callable
from typing import Any

from sorus import primitives as P
from sorus.errors import ModelError
from sorus.frontends.compose.quantization import dequantize
from sorus.frontends.onnx.declarations import MICROSOFT, declare
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators import activations, linear, pooling
from sorus.frontends.onnx.operators.quantization import (
    dequantize_linear,
    dequantized_operand,
    dynamic_quantize_linear,
    quantize_linear,
    requantized,
)
from sorus.frontends.onnx.operators.windows import Ints
from sorus.frontends.onnx.registry import converts
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import move_axis


def _quantized(name: str, kind: str = "Q") -> str:
    return f"{name}:{kind} {name}_scale:float {name}_zero_point:{kind}?"


_RESULT = "Y_scale:float Y_zero_point:Q?"
_UNARY = f"{_quantized('X')} {_RESULT}"
_OPERANDS = f"{_quantized('A')} {_quantized('B')}"

declare("QuantizeLinear", "x y_scale y_zero_point:CODE?", "y:CODE", axis=1)
declare("DequantizeLinear", "x:CODE x_scale x_zero_point:CODE?", "y", axis=1)
declare("DynamicQuantizeMatMul", "A:float B:Q b_scale:float b_zero_point:Q? bias:float?", "Y")
declare(
    "MatMulIntegerToFloat", "A:Q B:R a_scale b_scale a_zero_point:Q? b_zero_point:R? bias?", "Y"
)
declare(
    "QGemm",
    f"{_quantized('A')} {_quantized('B', 'R')} C:int32? y_scale:float? y_zero_point:CODE?",
    "Y:ANY",
    alpha=1.0,
    transA=0,
    transB=0,
)
declare("QLinearAdd", f"{_OPERANDS} {_RESULT}", "Y:Q")
declare("QLinearMul", f"{_OPERANDS} {_RESULT}", "Y:Q")
declare("QLinearWhere", f"condition:bool {_OPERANDS} {_RESULT}", "Y:Q")
declare("QLinearConcat", f"{_RESULT} inputs:ANY*", "Y:Q", axis=int)
declare("QLinearSigmoid", _UNARY, "Y:Q")
declare("QLinearLeakyRelu", _UNARY, "Y:Q", alpha=0.01)
declare("QLinearSoftmax", _UNARY, "Y:Q", axis=-1, opset=int)
declare("QLinearGlobalAveragePool", _UNARY, "Y:Q", channels_last=0)
declare(
    "QLinearAveragePool",
    _UNARY,
    "Y:Q",
    kernel_shape=tuple,
    strides=tuple,
    pads=tuple,
    auto_pad="NOTSET",
    ceil_mode=0,
    count_include_pad=0,
    channels_last=0,
)

converts("QuantizeLinear", MICROSOFT)(quantize_linear)
converts("DequantizeLinear", MICROSOFT)(dequantize_linear)


@converts("MatMulIntegerToFloat", MICROSOFT)
def matmul_to_float(
    ops: NodeOps,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a = dequantized_operand(ops, a, a_scale, a_zero, -1)
    product = ops.matmul(a, dequantized_operand(ops, b, b_scale, b_zero, -2))
    if bias:
        product = ops.apply(P.add, product, ops.fitted(ops.cast(bias, a.dtype), product.shape))
    return ops.cast(product, a_scale.dtype)


@converts("DynamicQuantizeMatMul", MICROSOFT)
def dynamic_matmul(
    ops: NodeOps,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, scale, zero_point = dynamic_quantize_linear(ops, a)
    return matmul_to_float(ops, codes, b, scale, b_scale, zero_point, b_zero, bias)


@converts("QGemm", MICROSOFT)
def gemm(
    ops: NodeOps,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    c: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Value:
    dtype, a_scale = a.dtype, ops.as_scalar(a_scale, "the scale of A")
    a, b = _floats(ops, a, a_scale, a_zero), dequantize(ops, b, b_scale, b_zero, 1 - bool(transB))
    c = c and ops.apply(P.mul, ops.cast(c, a.dtype), ops.apply(P.mul, a_scale, b_scale))
    y = linear.gemm(ops, a, b, c, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return requantized(ops, y, scale, zero_point or ops.scalar(0, dtype)) if scale else y


def _floats(ops: NodeOps, x: Value, scale: Value, zero_point: Value | None) -> Value:
    zero_point = zero_point and ops.as_scalar(zero_point, "a zero point")
    return dequantize(ops, x, ops.as_scalar(scale, "a scale"), zero_point)


def _operands(ops: NodeOps, inputs: tuple[Any, ...]) -> list[Value]:
    """From the codes, the scale and the zero point of each."""
    return [_floats(ops, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]


def _between(
    ops: NodeOps, inputs: tuple[Any, ...], count: int, layer: Callable[..., Value]
) -> Value:
    """`inputs` are `count` quantized operands, and then the result's scale and zero point."""
    scale, *rest = inputs[3 * count :]
    zero_point = rest[0] if any(rest) else ops.scalar(0, inputs[0].dtype)
    y = layer(*_operands(ops, inputs[: 3 * count]))
    return requantized(ops, y, scale, zero_point)


def _elementwise(op_type: str, op: Primitive) -> None:
    @converts(op_type, MICROSOFT)
    def convert(ops: NodeOps, *inputs: Value | None) -> Value:
        return _between(ops, inputs, len(op.inputs), lambda *xs: ops.apply(op, *xs))


_elementwise("QLinearAdd", P.add)
_elementwise("QLinearMul", P.mul)
_elementwise("QLinearSigmoid", P.sigmoid)


@converts("QLinearWhere", MICROSOFT)
def where(ops: NodeOps, condition: Value, *inputs: Value | None) -> Value:
    return _between(ops, inputs, 2, lambda x, y: ops.apply(P.where, condition, x, y))


@converts("QLinearLeakyRelu", MICROSOFT)
def leaky_relu(ops: NodeOps, *inputs: Value | None, alpha: float) -> Value:
    return _between(ops, inputs, 1, lambda x: activations.leaky_relu(ops, x, alpha=alpha))


@converts("QLinearSoftmax", MICROSOFT)
def softmax(ops: NodeOps, *inputs: Value | None, axis: int, opset: int) -> Value:
    def layer(x: Value) -> Value:
        first = ops.axis(axis, x.rank)
        return ops.emit(P.softmax, x, axes=tuple(range(first, x.rank if opset < 13 else first + 1)))

    return _between(ops, inputs, 1, layer)


@converts("QLinearConcat", MICROSOFT)
def concat(
    ops: NodeOps, scale: Value, zero_point: Value | None, *inputs: Value, axis: int
) -> Value:
    if len(inputs) % 3:
        raise ModelError("each tensor needs a scale and a zero point")
    parts, zero_point = _operands(ops, inputs), zero_point or ops.scalar(0, inputs[0].dtype)
    codes = [requantized(ops, part, scale, zero_point) for part in parts]
    return ops.emit(P.concat, *codes, axis=ops.axis(axis, parts[0].rank))


def _pooled(
    ops: NodeOps, inputs: tuple[Any, ...], channels_last: int, pool: Callable[[Value], Value]
) -> Value:
    def layer(x: Value) -> Value:
        axis = ops.axis(-1 if channels_last else 1, x.rank)
        return move_axis(ops, pool(move_axis(ops, x, axis, 1)), 1, axis)

    return _between(ops, inputs, 1, layer)


@converts("QLinearGlobalAveragePool", MICROSOFT)
def global_average_pool(ops: NodeOps, *inputs: Value | None, channels_last: int) -> Value:
    return _pooled(ops, inputs, channels_last, lambda x: pooling.global_average_pool(ops, x))


@converts("QLinearAveragePool", MICROSOFT)
def average_pool(
    ops: NodeOps,
    *inputs: Value | None,
    auto_pad: str,
    ceil_mode: int,
    channels_last: int,
    count_include_pad: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    def pool(x: Value) -> Value:
        return pooling.average_pool(
            ops,
            x,
            auto_pad=auto_pad,
            count_include_pad=count_include_pad,
            kernel_shape=kernel_shape,
            strides=strides,
            pads=pads,
            ceil_mode=ceil_mode,
        )

    return _pooled(ops, inputs, channels_last, pool)
