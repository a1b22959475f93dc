"""Weights that are packed several to a byte, with a scale for each block."""

import math

import numpy as np

from sorus import primitives as P
from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.quantization import dequantize
from sorus.frontends.onnx import narrow
from sorus.frontends.onnx.declarations import MICROSOFT, declare
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators.windows import Ints
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, f16, f32, i8, i64, u8, u16
from sorus.ir.graph import Value
from sorus.ir.literal import Literal

declare(
    "MatMulNBits",
    "A B:uint8 scales zero_points:ANY? g_idx:int32? bias?",
    "Y",
    K=int,
    N=int,
    block_size=int,
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
declare(
    "GatherBlockQuantized",
    "data:Q indices:INDEX scales zero_points:Q?",
    "output",
    bits=4,
    block_size=128,
    quantize_axis=1,
    gather_axis=0,
)


def _unpacked(ops: NodeOps, x: Value, bits: int) -> Value:
    """The fields of each u8 along the last axis, from the lowest bits up."""
    if bits not in (1, 2, 4, 8):
        raise UnsupportedError(f"fields of {bits} bits are not supported")
    shape = (*x.shape[:-1], x.shape[-1] * (8 // bits))
    # The builder would leave a constant that grows to be computed at each run.
    if literal := literal_of(x):
        sizes = [dims.evaluate(size, {}) for size in shape]
        fields = Literal(u8, sizes, lambda: narrow.unpacked(literal.read(), u8, bits), [literal])
        return ops.constant(fields)
    starts = ops.constant(range(0, 8, bits), u8)
    shifted = ops.apply(P.shift_right, ops.unsqueeze(x, [x.rank]), starts)
    return ops.reshape(ops.apply(P.and_, shifted, (1 << bits) - 1), shape)


def _sized(ops: NodeOps, x: Value, rows: Dim, columns: Dim, name: str) -> Value:
    """Older files have these matrices as vectors."""
    message = f"the input {name} has ", x.type.size, " elements, and needs ", rows * columns
    ops.require_zero(x.type.size - rows * columns, message)
    return ops.reshape(x, (rows, columns))


@converts("MatMulNBits", MICROSOFT)
def matmul_n_bits(
    ops: NodeOps,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    bits: int,
    block_size: int,
    accuracy_level: int,
) -> Value:
    """`accuracy_level` only allows less accuracy, and is not taken up."""
    if min(K, N) < 0 or block_size <= 0 or block_size % 8:
        raise ModelError("K and N can't be negative, and block_size must be a multiple of 8")
    blocks = -(-K // block_size)
    codes = _unpacked(ops, _sized(ops, b, N, blocks * block_size * bits // 8, "B"), bits)
    codes, scales = ops.slice_axis(codes, 1, 0, K), _sized(ops, scales, N, blocks, "scales")
    if zero_points is None:
        zero_points = ops.scalar(1 << (bits - 1), u8)
    elif zero_points.dtype == u8:
        packed = _sized(ops, zero_points, N, -(-blocks * bits // 8), "zero_points")
        zero_points = ops.slice_axis(_unpacked(ops, packed, bits), 1, 0, blocks)
    else:
        zero_points = _sized(ops, zero_points, N, blocks, "zero_points")
    if groups:
        groups, block_size = with_shape(ops, groups, [K], "g_idx"), 1
        scales, zero_points = (
            ops.emit(P.gather, x, groups, axis=1) if x.rank else x for x in (scales, zero_points)
        )
    weights = dequantize(ops, codes, scales, zero_points, 1, block_size=block_size)
    product = ops.matmul(a, ops.swap_last_axes(weights))
    return ops.apply(P.add, product, with_shape(ops, bias, [N], "the bias")) if bias else product


@converts("GatherBlockQuantized", MICROSOFT)
def gather_block_quantized(
    ops: NodeOps,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int,
    block_size: int,
    quantize_axis: int,
    gather_axis: int,
) -> Value:
    """An index that is out of range gives zeros."""
    axis = ops.axis(gather_axis, data.rank)
    if block_size <= 0:
        raise ModelError(f"block_size is {block_size}, and must be positive")
    if narrow.bits_of(data) == 8 and data.dtype == u8:
        data = _unpacked(ops, data, bits)
        if zero_points and zero_points.rank and scales.rank:
            zero_points = _unpacked(ops, zero_points, bits)
            zero_points = ops.slice_axis(zero_points, zero_points.rank - 1, 0, scales.shape[-1])
        zero_points = zero_points or ops.scalar(1 << (bits - 1), u8)
    table = dequantize(ops, data, scales, zero_points, quantize_axis, block_size=block_size)
    indices, size = ops.cast(indices, i64), ops.sizes([data.shape[axis]], ())
    above_start = ops.apply(P.less_equal, ops.apply(P.neg, size), indices)
    is_valid = ops.apply(P.and_, above_start, ops.apply(P.less, indices, size))
    rows = ops.emit(P.gather, table, ops.apply(P.where, is_valid, indices, 0), axis=axis)
    is_valid = ops.reshape(is_valid, (*indices.shape, *[1] * (data.rank - 1 - axis)))
    return ops.apply(P.where, is_valid, rows, 0)


#: The fields of a GGUF block of 32 weights, with their bytes.
_GGUF_BLOCKS = {
    "gguf:q4_0": {"scale": 2, "nibbles": 16},
    "gguf:q4_1": {"scale": 2, "least": 2, "nibbles": 16},
    "gguf:q5_0": {"scale": 2, "fifth_bits": 4, "nibbles": 16},
    "gguf:q5_1": {"scale": 2, "least": 2, "fifth_bits": 4, "nibbles": 16},
    "gguf:q8_0": {"scale": 2, "codes": 32},
    "gguf:q8_1": {"scale": 2, "sum": 2, "codes": 32},
}
_GGUF_BLOCK = 32


@converts("DequantizePacked")
def dequantize_packed(
    ops: NodeOps, x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    if format not in _GGUF_BLOCKS:
        raise UnsupportedError(f"the format {format!r} is not among {', '.join(_GGUF_BLOCKS)}")
    if (
        not shape
        or min(shape) < 0
        or shape[-1] % _GGUF_BLOCK
        or dtype_of(output_dtype) not in FLOATS
    ):
        raise ModelError(f"the output must be floats, in rows of whole blocks of {_GGUF_BLOCK}")
    lengths, count = _GGUF_BLOCKS[format], math.prod(shape) // _GGUF_BLOCK
    x = with_shape(ops, x, [count * sum(lengths.values())], "the input")
    blocks, starts = (
        ops.reshape(x, (count, sum(lengths.values()))),
        np.cumsum([0, *lengths.values()]),
    )
    fields = {
        name: ops.slice_axis(blocks, 1, int(start), length)
        for (name, length), start in zip(lengths.items(), starts, strict=False)
    }
    if "codes" in fields:
        codes, middle = ops.cast(fields["codes"], i8), 0
    else:
        # The low halves of the bytes come first, and then the high halves.
        pairs = ops.reshape(_unpacked(ops, fields["nibbles"], 4), (count, _GGUF_BLOCK // 2, 2))
        codes, middle = ops.reshape(ops.swap_last_axes(pairs), (count, _GGUF_BLOCK)), 8
    if "fifth_bits" in fields:
        sixteens = ops.apply(P.shift_left, _unpacked(ops, fields["fifth_bits"], 1), 4)
        codes, middle = ops.apply(P.or_, codes, sixteens), 16
    scale = _float16(ops, fields["scale"])
    if "least" in fields:
        steps = ops.apply(P.mul, ops.cast(codes, f32), scale)
        weights = ops.reshape(ops.apply(P.add, steps, _float16(ops, fields["least"])), shape)
    else:
        scale = ops.reshape(scale, (*shape[:-1], shape[-1] // _GGUF_BLOCK))
        codes, zero_point = ops.reshape(codes, shape), ops.scalar(middle, codes.dtype)
        weights = dequantize(ops, codes, scale, zero_point, -1, block_size=_GGUF_BLOCK)
    return ops.cast(weights, dtype_of(output_dtype))


def _float16(ops: NodeOps, pairs: Value) -> Value:
    """From rows of two bytes to a column of float32."""
    low, high = (ops.cast(ops.slice_axis(pairs, 1, place, 1), u16) for place in (0, 1))
    bits = ops.apply(P.or_, low, ops.apply(P.shift_left, high, 8))
    return ops.cast(ops.emit(P.bitcast, bits, dtype=f16), f32)
