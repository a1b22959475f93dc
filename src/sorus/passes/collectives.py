"""Put collectives in the forms that MPI does well, and gets right for every dtype.

Those are an `all_reduce` of integers or a sum or product of wide floats, a gather along the first
axis, and a swap of blocks between vectors. Packing and arithmetic become ordinary nodes.
What travels depends only on what all members share.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import FLOATS, accumulator, boolean, i32, u8
from sorus.ir.graph import Module, Value
from sorus.ir.primitive import Primitive
from sorus.primitives.shapes import with_size

_REDUCTIONS = {"sum": P.reduce_sum, "max": P.reduce_max, "min": P.reduce_min, "prod": P.reduce_prod}
_ON_BOOLS = {"sum": "max", "max": "max", "min": "min", "prod": "min"}


def simplify_collectives(module: Module, for_mpi: bool) -> None:
    """Those of a group of one are dropped for any backend."""
    for node in [node for node in module.walk() if node.op.communicates and "group" in node.attrs]:
        assert node.graph is not None
        (result,), ops = node.inputs, P.Ops(node.graph, node, node.origin)
        if len(node.attrs["group"]) > 1:
            if not for_mpi or node.op not in _FORMS:
                continue
            result = _FORMS[node.op](ops, result, **node.attrs)
        node.output.replace_with(ops.reshape(result, node.output.shape))
        node.erase()


def _all_reduce(ops: P.Ops, x: Value, *, op: str, group: Any) -> Value:
    if x.dtype in FLOATS and op in ("max", "min"):
        return _extreme(ops, x, op, group)
    wide, op = (u8, _ON_BOOLS[op]) if x.dtype == boolean else (accumulator(x.dtype), op)
    # NCCL has no integers of 16 bits.
    wide = i32 if wide.itemsize == 2 else wide
    return ops.cast(ops.emit(P.all_reduce, ops.cast(x, wide), op=op, group=group), x.dtype)


def _extreme(ops: P.Ops, x: Value, op: str, group: Any) -> Value:
    """MPI's own may drop a NaN. So floats travel as integers in the same order, where NaN wins."""
    bits = np.dtype(f"i{x.dtype.itemsize}")
    limits = np.iinfo(bits)

    def flipped(y: Value) -> Value:
        return ops.apply(P.where, ops.apply(P.less, y, 0), ops.apply(P.xor, y, limits.max), y)

    keys, nan = flipped(ops.emit(P.bitcast, x, dtype=bits)), getattr(limits, op)
    keys = ops.apply(P.where, ops.apply(P.not_equal, x, x), nan, keys)
    best = _all_reduce(ops, keys, op=op, group=group)
    return ops.emit(P.bitcast, flipped(best), dtype=x.dtype)


def _reduce_scatter(
    ops: P.Ops, x: Value, *, op: str, axis: int, sizes: Shape, group: Any, member: int
) -> Value:
    """It moves the same bytes as MPI's own, which takes twice the operand in hidden memory."""
    sent = _counts(x.shape, axis, sizes)
    attrs = {"sent": sent, "received": (sent[member],) * len(group), "member": member}
    parts = ops.emit(P.swap_blocks, _packed(ops, x, axis, sizes), group=group, **attrs)
    reduction = _REDUCTIONS[_ON_BOOLS[op] if x.dtype == boolean else op]
    return ops.emit(reduction, ops.reshape(parts, (len(group), sent[member])), axes=(0,))


def _all_gather(ops: P.Ops, x: Value, *, axis: int, sizes: Shape, **members: Any) -> Value:
    if axis == 0:
        return ops.emit(P.all_gather, x, axis=0, sizes=sizes, **members)
    counts = _counts(x.shape, axis, sizes)
    flat = ops.emit(P.all_gather, ops.reshape(x, [x.type.size]), axis=0, sizes=counts, **members)
    return _unpacked(ops, flat, x.shape, axis, sizes)


def _all_to_all(
    ops: P.Ops, x: Value, *, axis: int, sizes: Shape, join_axis: int, join_sizes: Shape, **rest: Any
) -> Value:
    shape = with_size(x.shape, axis, sizes[rest["member"]])
    sent, received = _counts(x.shape, axis, sizes), _counts(shape, join_axis, join_sizes)
    flat = ops.emit(
        P.swap_blocks, _packed(ops, x, axis, sizes), sent=sent, received=received, **rest
    )
    return _unpacked(ops, flat, shape, join_axis, join_sizes)


def _counts(shape: Shape, axis: int, sizes: Shape) -> Shape:
    return tuple(dims.product(with_size(shape, axis, size)) for size in sizes)


def _packed(ops: P.Ops, x: Value, axis: int, sizes: Shape) -> Value:
    """A vector that holds each block along `axis` in turn."""
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    if outer == 1:
        return ops.reshape(x, [x.type.size])
    if len(set(sizes)) == 1:
        blocks = ops.transpose(ops.reshape(x, (outer, len(sizes), sizes[0] * inner)), (1, 0, 2))
        return ops.reshape(blocks, [blocks.type.size])
    cuts = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    parts = [ops.slice_axis(x, axis, start, size) for start, size in cuts]
    return ops.emit(P.concat, *(ops.reshape(part, [part.type.size]) for part in parts), axis=0)


def _unpacked(ops: P.Ops, flat: Value, shape: Shape, axis: int, sizes: Shape) -> Value:
    """The elements that `_packed` was given, in some shape. `shape` is that of any block."""
    outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    if outer == 1:
        return flat
    if len(set(sizes)) == 1:
        return ops.transpose(ops.reshape(flat, (len(sizes), outer, sizes[0] * inner)), (1, 0, 2))
    counts = _counts(shape, axis, sizes)
    cuts = zip(itertools.accumulate(counts, initial=0), counts, sizes, strict=False)
    parts = [
        ops.reshape(ops.slice_axis(flat, 0, start, count), with_size(shape, axis, size))
        for start, count, size in cuts
    ]
    return ops.emit(P.concat, *parts, axis=axis)


_FORMS: dict[Primitive, Callable[..., Value]] = {
    P.all_reduce: _all_reduce,
    P.reduce_scatter: _reduce_scatter,
    P.all_gather: _all_gather,
    P.all_to_all: _all_to_all,
}
