"""Operators that copy elements to new places, or make patterns of them."""

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError
from sorus.frontends.compose import indexing
from sorus.frontends.compose.terms import check, counting, size_as, where
from sorus.frontends.onnx.node_ops import NodeOps, one_of
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import i64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.primitives.rules import Term


@converts("Tile")
def tile(ops: NodeOps, x: Value, repeats: Value) -> Value:
    counts = ops.shape_from(repeats)
    if len(counts) != x.rank:
        raise ModelError(f"repeats has {len(counts)} entries, and needs {x.rank}")
    ops.require_zero(dims.minimum(0, *counts), ("can't repeat ", *describe(counts), " times"))
    return indexing.tiled(ops, x, counts)


@converts("Trilu")
def trilu(ops: NodeOps, x: Value, k: Value | None = None, *, upper: int) -> Value:
    if x.rank < 2:
        raise TypingError(f"the input needs at least two axes, but is {x.type}")
    diagonal = ops.as_scalar(k, "k") if k else ops.scalar(0, i64)
    return indexing.triangle(ops, x, diagonal, upper=bool(upper))


@converts("EyeLike")
def eye_like(ops: NodeOps, x: Value, *, k: int, dtype: int | None = None) -> Value:
    if x.rank != 2:
        raise TypingError(f"the input must be a matrix, not {x.type}")
    flags = indexing.compare_with_diagonal(ops, P.equal, x.shape[0], x.shape[1], ops.scalar(k, i64))
    return ops.cast(flags, x.dtype if dtype is None else dtype_of(dtype))


@converts("OneHot")
def one_hot(ops: NodeOps, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count = ops.size_from(ops.cast(ops.as_scalar(depth, "the depth"), i64))
    places = Term(ops, ops.cast(indices, i64))
    if ops.opset >= 11 and indices.dtype.kind != "u":
        places = where(places < 0, places + size_as(ops, count), places)
    values = indexing.with_shape(ops, values, [2], "the values")
    off, on = (ops.slice_axis(values, 0, i, 1) for i in range(2))
    is_on = indexing.one_hot(ops, places.value, count, ops.axis(axis, indices.rank + 1))
    return ops.apply(P.where, is_on, on, off)


@converts("ReverseSequence")
def reverse_sequence(
    ops: NodeOps, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ModelError(f"batch_axis and time_axis must be the first two axes of {x.type}")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    lengths = indexing.with_shape(ops, lengths, [batch], "sequence_lens")
    ends, time = Term(ops, ops.unsqueeze(lengths, [time_axis])), counting(ops, steps, batch_axis)
    is_valid = (ends >= 0) & (ends <= size_as(ops, steps))
    check(is_valid, ExecutionValueError, "sequence_lens must lie between 0 and ", steps)
    places = [
        where(time < ends, ends - 1 - time, time).value,
        counting(ops, batch, time_axis).value,
    ]
    flat = indexing.flat_places(ops, places[::-1] if time_axis else places, x.shape[:2])
    return ops.emit(P.gather, ops.reshape(x, (batch * steps, *x.shape[2:])), flat, axis=0)


def _divided(ops: NodeOps, x: Value, blocksize: int, divisors: tuple[int, ...]) -> list[Dim]:
    if x.rank != 4 or not 1 <= blocksize < 1 << 24:
        raise TypingError(f"{x.type} is no image with blocks of size {blocksize}")
    for size, divisor in zip(x.shape, divisors, strict=True):
        ops.require_zero(size % divisor, ("the size ", size, f" is no multiple of {divisor}"))
    return [size // divisor for size, divisor in zip(x.shape, divisors, strict=True)]


#: For each mode, how N, C, H, row in block, W, column in block are ordered when stored by depth.
_BY_DEPTH = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


@converts("DepthToSpace")
def depth_to_space(ops: NodeOps, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = _BY_DEPTH[one_of("mode", mode, _BY_DEPTH)]
    n, c, h, w = _divided(ops, x, blocksize, (1, blocksize**2, 1, 1))
    blocks = ops.reshape(x, [(n, c, h, blocksize, w, blocksize)[axis] for axis in order])
    blocks = ops.transpose(blocks, [order.index(axis) for axis in range(6)])
    return ops.reshape(blocks, (n, c, h * blocksize, w * blocksize))


@converts("SpaceToDepth")
def space_to_depth(ops: NodeOps, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = _BY_DEPTH[one_of("mode", mode, _BY_DEPTH)]
    n, c, h, w = _divided(ops, x, blocksize, (1, 1, blocksize, blocksize))
    blocks = ops.transpose(ops.reshape(x, (n, c, h, blocksize, w, blocksize)), order)
    return ops.reshape(blocks, (n, c * blocksize**2, h, w))
