"""Operators that read or write at the places that a tensor of indices names."""

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ModelError
from sorus.frontends.compose import indexing
from sorus.frontends.compose.terms import check, counting, reshaped, size_as
from sorus.frontends.onnx.node_ops import NodeOps, one_of
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply
from sorus.primitives.shapes import with_size

_SINCE = {"none": 0, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _reduction(ops: NodeOps, name: str) -> str:
    return one_of("reduction", name, [key for key, opset in _SINCE.items() if opset <= ops.opset])


@converts("GatherElements")
def gather_elements(ops: NodeOps, x: Value, indices: Value, *, axis: int) -> Value:
    return indexing.gather_elements(ops, x, indices, ops.axis(axis, x.rank))


@converts("GatherND")
def gather_nd(ops: NodeOps, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexing.gather_nd(ops, x, indices, batch_dims)


@converts("Scatter")
@converts("ScatterElements")
def scatter_elements(
    ops: NodeOps, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    axis, reduction = ops.axis(axis, x.rank), _reduction(ops, reduction)
    return indexing.scatter_elements(ops, x, indices, updates, axis, reduction)


@converts("ScatterND")
def scatter_nd(
    ops: NodeOps, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return indexing.scatter_nd(ops, x, indices, updates, _reduction(ops, reduction))


@converts("TensorScatter")
def tensor_scatter(
    ops: NodeOps, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    axis, mode = ops.axis(axis, cache.rank), one_of("mode", mode, ("linear", "circular"))
    if axis == 0 or update.rank != cache.rank:
        raise ModelError(f"axis {axis} of {cache.type} can't be updated with {update.type}")
    room, length = cache.shape[axis], update.shape[axis]
    update = indexing.with_shape(ops, update, with_size(cache.shape, axis, length), "the update")
    problem = ExecutionIndexError, "an update of ", length, " doesn't fit the cache of ", room
    ops.require_zero(dims.maximum(length - room, 0), problem)
    if starts is None:
        origin, steps = (0,) * cache.rank, (1,) * cache.rank
        return ops.emit(P.update_slice, cache, update, starts=origin, steps=steps)
    batch, others, rest = cache.shape[0], dims.product(cache.shape[1:axis]), cache.shape[axis + 1 :]
    first = Term(ops, indexing.with_shape(ops, starts, [batch], "write_indices"))
    first, extent = reshaped(first, (batch, 1, 1)), size_as(ops, room)
    if mode == "linear":
        check((first >= 0) & (first <= size_as(ops, room - length)), *problem, " at write_indices")
    places = apply(P.remainder, apply(P.remainder, first, extent) + counting(ops, length), extent)
    places = reshaped(counting(ops, batch * others), (batch, others, 1)) * extent + places
    rows = ops.reshape(cache, (batch * others * room, *rest))
    update = ops.reshape(update, (batch, others, length, *rest))
    return ops.reshape(indexing.scatter(ops, rows, places.value, update, 0), cache.shape)
