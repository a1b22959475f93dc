"""Views, and other operators that only move elements."""

import itertools
from collections.abc import Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, UnsupportedError
from sorus.frontends.compose.indexing import flattened, flipped, padded_axis, tiled
from sorus.frontends.torch.node_ops import NodeOps, Operand, exactly, example_of, fixed
from sorus.frontends.torch.registry import converts
from sorus.frontends.torch.strides import dense_order, dense_strides, owner_of, written
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.primitives.movement import bad_index
from sorus.primitives.shapes import aligned, with_size

# The result's shape says it all.
converts("squeeze squeeze.dim squeeze.dims unsqueeze")(lambda ops, x, dim=None: x)
converts("t")(lambda ops, x: ops.transpose(x, range(x.rank)[::-1]))
converts("permute")(lambda ops, x, axes: ops.transpose(x, [axis % x.rank for axis in axes]))


@converts("view.default _unsafe_view")
def view(ops: NodeOps, x: Value, size: Sequence[Dim]) -> Value:
    shape = ops.scope.sizes.find_all(ops.example.shape)
    if shape is None:
        rest = dims.product(dim for dim in size if dim != -1)
        shape = ops.result_shape([x.type.size // rest if dim == -1 else dim for dim in size])
    return ops.reshape(x, shape)


@converts("transpose.int")
def transpose(ops: NodeOps, x: Value, first: int, second: int) -> Value:
    (x, first), (_, second) = ops.along(x, first), ops.along(x, second)
    return ops.transpose(x, [{first: second, second: first}.get(i, i) for i in range(x.rank)])


@converts("expand")
def expand(ops: NodeOps, x: Value, size: Sequence[Dim], *, implicit: bool) -> Value:
    pairs = zip(aligned(x.shape, len(size)), size, strict=True)
    return ops.stretched(
        x, ops.result_shape([have if want == -1 else want for have, want in pairs])
    )


@converts("repeat")
def repeat(ops: NodeOps, x: Value, counts: Sequence[Dim]) -> Value:
    return tiled(ops, ops.reshape(x, aligned(x.shape, len(counts))), counts)


@converts("flip")
def flip(ops: NodeOps, x: Value, axes: Sequence[int]) -> Value:
    return flipped(ops, *ops.along_each(x, axes)) if axes else x


def _from_start(index: Dim, size: Dim) -> Dim:
    return dims.ifzero(dims.minimum(index, 0), index, index + size)


def _bound(index: Dim | None, size: Dim, default: Dim) -> Dim:
    """An end of a slice, which may still lie past the end of the axis."""
    return default if index is None else dims.maximum(_from_start(index, size), 0)


def _update(ops: NodeOps, x: Value, part: Value, axis: int, start: Dim, step: int = 1) -> Value:
    part = exactly(ops, ops.value(part), with_size(x.shape, axis, part.shape[axis]))
    starts, steps = with_size((0,) * x.rank, axis, start), with_size((1,) * x.rank, axis, step)
    return ops.emit(P.update_slice, x, part, starts=starts, steps=steps)


@converts("slice.Tensor", fixed="step")
def slice_(
    ops: NodeOps, x: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    axis, size = dim % x.rank, x.shape[dim]
    first, count = _bound(start, size, 0), ops.scope.sizes.find(ops.example.shape[axis])
    if count is None:
        stop = dims.minimum(_bound(end, size, size), size)
        count = dims.maximum(dims.ceildiv(stop - first, step), 0)
    return ops.slice_axis(x, axis, 0 if count == 0 else first, count, fixed(step))


@converts("slice_scatter", fixed="step")
def slice_scatter(
    ops: NodeOps, x: Value, part: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    if part.type.size == 0:
        return x
    return _update(ops, x, part, dim % x.rank, _bound(start, x.shape[dim], 0), fixed(step))


def _checked_index(ops: NodeOps, index: Dim, axis: int, size: Dim) -> Dim:
    ops.require_zero(dims.maximum(-size - index, index + 1 - size, 0), bad_index(index, axis, size))
    return _from_start(index, size)


@converts("select.int")
def select(ops: NodeOps, x: Value, dim: int, index: Dim) -> Value:
    axis = dim % x.rank
    return ops.slice_axis(x, axis, _checked_index(ops, index, axis, x.shape[axis]), 1)


@converts("select_scatter")
def select_scatter(ops: NodeOps, x: Value, part: Value, dim: int, index: Dim) -> Value:
    axis = dim % x.rank
    start = _checked_index(ops, index, axis, x.shape[axis])
    return _update(ops, x, ops.unsqueeze(part, [axis]), axis, start)


@converts("split_with_sizes")
def split(ops: NodeOps, x: Value, counts: Sequence[Dim], dim: int) -> list[Value]:
    total, size = dims.total(counts), x.shape[dim]
    ops.require_zero(total - size, (ExecutionIndexError, "can't split ", size, " into ", total))
    starts = itertools.accumulate(counts, initial=0)
    return [ops.slice_axis(x, dim % x.rank, *part) for part in zip(starts, counts, strict=False)]


@converts("cat")
def concatenate(ops: NodeOps, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector may be joined to anything.
    parts = [ops.value(part) for part in parts if part.shape != (0,)] or parts[:1]
    axis = dim % parts[0].rank
    return parts[0] if len(parts) == 1 else ops.emit(P.concat, *parts, axis=axis)


def _amounts(x: Value, pad: Sequence[Dim]) -> list[tuple[int, Dim, Dim]]:
    """PyTorch lists both ends of each axis, from the last axis on."""
    return list(zip(range(x.rank)[::-1], pad[::2], pad[1::2], strict=False))


@converts("constant_pad_nd")
def pad_with_constant(ops: NodeOps, x: Value, pad: Sequence[Dim], filler: Operand) -> Value:
    """A negative amount removes elements."""
    added = [dims.maximum(amount, 0) for amount in pad]
    lows, highs = ((*[0] * (x.rank - len(pad) // 2), *added[side::2][::-1]) for side in (0, 1))
    padded = ops.emit(P.pad, x, ops.value(filler), low=lows, high=highs)
    for axis, low, high in _amounts(x, pad):
        padded = ops.slice_axis(padded, axis, dims.maximum(-low, 0), x.shape[axis] + low + high)
    return padded


def _define_padding(name: str, mode: str) -> None:
    @converts(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def pad_with_copies(ops: P.Ops, x: Value, pad: Sequence[Dim]) -> Value:
        for amounts in _amounts(x, pad):
            x = padded_axis(ops, x, *amounts, mode)
        return x

    @converts(" ".join(f"{name}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def backward(ops: NodeOps, g: Value, x: Value, pad: Sequence[Dim]) -> Value:
        return ops.gradients(lambda ops, x: pad_with_copies(ops, x, pad), g, x)[0]


_define_padding("reflection", "reflect")
_define_padding("replication", "edge")


@converts("unfold")
def unfold(ops: NodeOps, x: Value, dim: int, size: Dim, step: Dim) -> Value:
    x, axis = ops.along(x, dim)
    strides = dense_strides(x.shape, range(x.rank))
    shape = (*with_size(x.shape, axis, (x.shape[axis] - size) // step + 1), size)
    strides = (*with_size(strides, axis, strides[axis] * step), strides[axis])
    return ops.emit(P.strided, flattened(ops, x), shape=shape, strides=strides, offset=0)


def _diagonal_view(x: Value, offset: int, first: int, second: int) -> dict[str, Any]:
    steps, first, second = dense_strides(x.shape, range(x.rank)), first % x.rank, second % x.rank
    down, right = max(-offset, 0), max(offset, 0)
    length = dims.maximum(dims.minimum(x.shape[first] - down, x.shape[second] - right), 0)
    others = [axis for axis in range(x.rank) if axis not in (first, second)]
    return {
        "shape": (*(x.shape[axis] for axis in others), length),
        "strides": (*(steps[axis] for axis in others), steps[first] + steps[second]),
        "offset": down * steps[first] + right * steps[second],
    }


@converts("diagonal")
def diagonal(ops: NodeOps, x: Value, *which: int) -> Value:
    return ops.emit(P.strided, flattened(ops, x), **_diagonal_view(x, *which))


@converts("diagonal_scatter")
def diagonal_scatter(ops: NodeOps, x: Value, part: Value, *which: int) -> Value:
    view = _diagonal_view(x, *which)
    new = written(ops, flattened(ops, x), ops.value(part), view["strides"], view["offset"])
    return ops.reshape(new, x.shape)


def _memory(ops: NodeOps, node: Any, offset: Dim | None) -> tuple[Value, tuple[int, ...], Dim]:
    """The tensor that owns the first operand's memory, with its axes in the order of memory; that
    order; and an offset into it."""
    owner, sizes = example_of(node), ops.scope.sizes
    order = dense_order(owner)
    if order is None:
        raise UnsupportedError("as_strided needs a tensor with no gaps or repeats in its memory")
    if offset is None:
        own = example_of(ops.node.args[0]).storage_offset()
        (offset,) = sizes.need([own - owner.storage_offset()])
    else:
        offset -= sizes.need([owner.storage_offset()])[0]
        ops.scope.anchored.add(node)
    return ops.transpose(ops.scope.values[node], order), order, offset


@converts("as_strided")
def as_strided(
    ops: NodeOps, x: Value, size: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Value:
    source: Any = ops.node.args[0]
    memory, _, offset = _memory(ops, owner_of(source), offset)
    place = {"shape": ops.result_shape(size), "strides": tuple(strides), "offset": offset}
    return ops.emit(P.strided, flattened(ops, memory), **place)


@converts("as_strided_scatter")
def as_strided_scatter(
    ops: NodeOps, x: Value, part: Value, size: object, strides: Sequence[Dim], offset: Dim | None
) -> Value:
    memory, order, offset = _memory(ops, ops.node.args[0], offset)
    new = written(ops, flattened(ops, memory), ops.value(part), tuple(strides), offset)
    return ops.transpose(ops.reshape(new, memory.shape), [order.index(i) for i in range(x.rank)])


@converts("resize")
def resize(ops: NodeOps, x: Value, size: Sequence[Dim]) -> Value:
    memory = flattened(ops, _memory(ops, ops.node.args[0], None)[0])
    resized = pad_with_constant(ops, memory, [0, dims.product(size) - x.type.size], 0)
    return ops.reshape(resized, size)
