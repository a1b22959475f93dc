"""Multiply quantized tensors as they are, and not as the floats that they stand for."""

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of, scalar_of
from sorus.ir.dtypes import accumulator, f32
from sorus.ir.graph import Node, Value
from sorus.passes.rules import folding
from sorus.passes.rules.common import unchecked
from sorus.passes.rules.quantization import Quantized, dequantized, has, is_not_finite
from sorus.primitives.quantization import BYTES
from sorus.primitives.shapes import with_size
from sorus.rewrite import any_of, const, node, rule

#: No sum of so many products of two differences of bytes can overflow i32.
_MAX_DEPTH = (2**31 - 1) // 255**2
#: Parameters for fewer rows than this would take about as much memory as the floats.
_LEAST_BLOCK = 8


def _scaled(ops: P.Ops, sums: Value | None, a_scale: Value, b_scale: Value) -> Value | None:
    if sums is None:
        return None
    dtype, wide = a_scale.dtype, accumulator(a_scale.dtype)
    factors = [ops.cast(scale, wide) for scale in (a_scale, b_scale)]
    # With a scale for each row and each column, their product would be as large as the result.
    if any(factor.type.size == 1 for factor in factors):
        factors = [ops.emit(P.mul, *factors)]
    result = ops.cast(sums, wide)
    for factor in factors:
        result = ops.emit(P.mul, result, factor)
    return ops.cast(result, dtype)


@rule(node(P.matmul, dequantized("a"), dequantized("b")))
def multiply_codes(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    left, right = Quantized.behind(a), Quantized.behind(b)
    depth = min(dims.bounds(a.shape[-1])[1], dims.bounds(b.shape[-2])[1])
    columns = [axis for axis in range(b.rank) if axis != b.rank - 2]
    if depth > _MAX_DEPTH or not (
        left.factors_out(range(a.rank - 1)) and right.factors_out(columns)
    ):
        return None
    inputs = [left.codes, right.codes, left.zero_point, right.zero_point]
    return _scaled(ops, unchecked(ops, P.integer_matmul, inputs), left.scale, right.scale)


@rule(node(P.conv, dequantized("x"), dequantized("w")))
def convolve_codes(ops: P.Ops, root: Node, x: Value, w: Value) -> Value | None:
    image, filters = Quantized.behind(x), Quantized.behind(w)
    depth = dims.bounds(dims.product(w.shape[1:]))[1]
    if depth > _MAX_DEPTH or not (image.factors_out([]) and filters.factors_out([0])):
        return None
    each_filter = () if filters.zero_point.type.size == 1 else w.shape[:1]
    zeros = ops.reshape(image.zero_point, ()), ops.reshape(filters.zero_point, each_filter)
    sums = unchecked(ops, P.integer_conv, [image.codes, filters.codes, *zeros], **root.attrs)
    by_channel = with_size((1,) * x.rank, 1, filters.scale.type.size)
    return _scaled(ops, sums, image.scale, ops.reshape(filters.scale, by_channel))


_SUMS = node(P.cast, any_of(node(P.integer_matmul), node(P.integer_conv))).named("sums")
_SCALED = node(P.mul, _SUMS, const("factor")).used_once()
_BIASED = any_of(_SCALED, node(P.add, _SCALED, const("bias")).used_once())


@rule(node(P.quantize, _BIASED, const("scale"), "zero_point"))
def requantize_by_multiplying(
    ops: P.Ops,
    root: Node,
    sums: Value,
    factor: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
) -> Value | None:
    """A division costs as much as the rest of a product's epilogue."""
    if scalar_of(scale) in (None, 1):
        return None
    terms = [ops.emit(P.div, term, scale) for term in (factor, bias) if term]
    if any(has(term, is_not_finite) for term in terms):
        return None
    steps = ops.emit(P.mul, sums, terms[0])
    steps = ops.emit(P.add, steps, terms[1]) if bias else steps
    return ops.emit(P.quantize, steps, ops.scalar(1, scale.dtype), zero_point, **root.attrs)


@rule(node(P.matmul, "a", dequantized("b")))
def multiply_by_codes(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    q = Quantized.behind(b)
    if b.rank != 2 or accumulator(b.dtype) != f32 or not all(map(literal_of, q[:3])):
        return None
    if (q.varies_along(1) and q.blocks[1] != 1) or has(q.scale, is_not_finite):
        return None
    if q.varies_along(0) and q.blocks[0] < _LEAST_BLOCK:
        return None
    zero_point = q.zero_point if q.zero_point.dtype in BYTES else ops.cast(q.zero_point, f32)
    inputs = [ops.cast(a, f32), q.codes, ops.cast(q.scale, f32), zero_point]
    product = unchecked(ops, P.weight_only_matmul, inputs, block=q.blocks[0])
    return product and ops.cast(product, a.dtype)


@rule(node(P.dequantize, const(), const(), const()))
def dequantize_constants(ops: P.Ops, root: Node) -> Value | None:
    literals = [literal for literal in map(literal_of, root.inputs) if literal]
    return ops.fold_constants(root.op, literals, root.attrs, root.output.type)


RULES = [multiply_codes, convolve_codes, multiply_by_codes]
#: Once no product can use a constant's codes.
FINAL_RULES = [dequantize_constants, *folding.RULES, requantize_by_multiplying]
