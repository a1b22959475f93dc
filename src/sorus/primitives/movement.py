"""Operations that move, select or count elements, and do no arithmetic on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.errors import ExecutionIndexError
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import INTEGERS, Array, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import (
    Checks,
    Fusion,
    Message,
    Primitive,
    Sample,
    Sharding,
    describe,
    failure,
)
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives import sharding as S
from sorus.primitives.rules import (
    Batch,
    Cotangent,
    Sparse,
    along_next_axes,
    is_untouched,
    move_axis,
    zeros,
)
from sorus.primitives.shapes import aligned, check_axes, with_size

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def _view(
    name: str,
    attrs: tuple[str, ...],
    type_rule: Callable[..., TensorType],
    reference: Callable[..., Array],
    samples: Sequence[Sample],
    gradient: Callable[..., Sequence[Cotangent]],
    batching: Callable[..., Value],
    sharding: Sharding,
) -> Primitive:
    return Primitive(
        name,
        ("x",),
        type_rule,
        reference,
        attrs=attrs,
        fusion=Fusion.VIEW,
        symbolic=reference,
        gradient=gradient,
        batching=batching,
        sharding=sharding,
        samples=samples,
    )


def _reshape_type(checks: Checks, x: TensorType, *, shape: Shape) -> TensorType:
    checks.shape(shape)
    message = "can't reshape ", *describe(x.shape), " to ", *describe(shape)
    checks.equal(x.size, dims.product(shape), *message)
    return TensorType(x.dtype, shape)


reshape = _view(
    "reshape",
    ("shape",),
    _reshape_type,
    lambda x, *, shape: x.reshape(shape),
    [Sample([(2, 3, 4)], {"shape": (6, 4)}), Sample([(0, 3)], {"shape": (5, 0)})],
    gradient=lambda ops, g, result, x, *, shape: [ops.reshape(g, x.shape)],
    batching=lambda ops, batch, x, *, shape: ops.reshape(x, (batch.size, *shape)),
    sharding=S.viewing(S.reshape_loops, S.result_shape),
)


def _transpose_type(checks: Checks, x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    checks.that(sorted(perm) == list(range(x.rank)), f"{list(perm)} doesn't permute the axes")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


transpose = _view(
    "transpose",
    ("perm",),
    _transpose_type,
    lambda x, *, perm: x.transpose(perm),
    [Sample([(11, 19)], {"perm": (1, 0)}), Sample([(2, 3, 4, 5)], {"perm": (0, 2, 1, 3)})],
    gradient=lambda ops, g, result, x, *, perm: [
        ops.transpose(g, [perm.index(axis) for axis in range(x.rank)])
    ],
    batching=lambda ops, batch, x, *, perm: ops.transpose(x, [0, *(axis + 1 for axis in perm)]),
    sharding=S.viewing(lambda shapes, *, perm: S.labelled(shapes, [sorted(perm), perm])),
)


def _broadcast_type(checks: Checks, x: TensorType, *, shape: Shape) -> TensorType:
    checks.shape(shape)
    message = "can't broadcast ", *describe(x.shape), " to ", *describe(shape)
    checks.at_least(len(shape), x.rank, *message)
    for have, want in zip(aligned(x.shape, len(shape)), shape, strict=True):
        checks.zero(dims.ifzero(have - 1, 0, have - want), *message)
    return TensorType(x.dtype, shape)


def _broadcast_batching(ops: Ops, batch: Batch, x: Value, *, shape: Shape) -> Value:
    x = ops.reshape(x, (batch.size, *aligned(x.shape[1:], len(shape))))
    return ops.broadcast(x, (batch.size, *shape))


#: Whether a symbolic size is 1, and so stretches, is decided at run time.
broadcast = _view(
    "broadcast",
    ("shape",),
    _broadcast_type,
    lambda x, *, shape: np.broadcast_to(x, shape),
    [Sample([(3, 1)], {"shape": (2, 3, 10)}), Sample([(1,)], {"shape": (0,)})],
    gradient=lambda ops, g, result, x, *, shape: [g],
    batching=_broadcast_batching,
    sharding=S.viewing(S.each_axis, S.result_shape),
)


def _slice_type(
    checks: Checks, x: TensorType, *, starts: Shape, shape: Shape, steps: tuple[int, ...]
) -> TensorType:
    checks.that(len(starts) == len(shape) == len(steps) == x.rank, "each axis needs one entry")
    checks.that(all(steps), "a step is zero")
    checks.shape(shape)
    for size, start, count, step in zip(x.shape, starts, shape, steps, strict=True):
        last = start + (count - 1) * step
        low, high = (start, last) if step > 0 else (last, start)
        outside = dims.ifzero(count, 0, dims.maximum(-low, high + 1 - size, 0))
        message = "elements ", low, " to ", high, " leave an axis of size ", size
        checks.zero(outside, ExecutionIndexError, *message)
    return TensorType(x.dtype, shape)


def _slice(x: Array, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> Array:
    for axis, (start, count, step) in enumerate(zip(starts, shape, steps, strict=True)):
        before = (slice(None),) * axis
        x = x[(*before, slice(start, None, step))][(*before, slice(count))]
    return x


def _slice_gradient(
    ops: Ops, g: Value, result: Value, x: Value, *, shape: Shape, **place: Any
) -> list[Cotangent]:
    if shape == x.shape:
        return [ops.emit(slice_, g, shape=shape, **place)]  # At most a reversal.

    def add_to(total: Value) -> Value:
        part = ops.emit(slice_, total, shape=shape, **place)
        added = g if is_untouched(total, shape, **place) else ops.emit(E.add, part, g)
        return ops.emit(update_slice, total, added, **place)

    return [Sparse(add_to)]


def _slice_batching(
    ops: Ops, batch: Batch, x: Value, *, starts: Shape, shape: Shape, steps: tuple[int, ...]
) -> Value:
    return ops.emit(slice_, x, starts=(0, *starts), shape=(batch.size, *shape), steps=(1, *steps))


#: On each axis, `shape` elements from `starts`, `steps` apart. Nothing is clamped.
slice_ = _view(
    "slice",
    ("starts", "shape", "steps"),
    _slice_type,
    _slice,
    [
        Sample([(5, 30)], {"starts": (1, 2), "shape": (3, 20), "steps": (1, 1)}),
        Sample([(5, 30)], {"starts": (4, 29), "shape": (3, 10), "steps": (-2, -3)}),
        Sample([(5, 30)], {"starts": (0, 10), "shape": (5, 15), "steps": (1, 1)}),
    ],
    gradient=_slice_gradient,
    batching=_slice_batching,
    sharding=S.viewing(S.slice_loops, S.slice_attrs),
)


def _update_slice_type(
    checks: Checks, x: TensorType, update: TensorType, *, starts: Shape, steps: tuple[int, ...]
) -> TensorType:
    _slice_type(checks, x, starts=starts, shape=update.shape, steps=steps)
    return TensorType(x.dtype, x.shape)


def _update_slice(x: Array, update: Array, *, starts: Sequence[int], steps: Sequence[int]) -> Array:
    result = np.array(x)
    _slice(result, starts=starts, shape=update.shape, steps=steps)[...] = update
    return result


def _update_slice_gradient(
    ops: Ops, g: Value, result: Value, x: Value, update: Value, **place: Any
) -> list[Cotangent]:
    part = ops.emit(slice_, g, shape=update.shape, **place)
    return [ops.emit(update_slice, g, zeros(ops, update.type), **place), part]


def _update_slice_batching(
    ops: Ops, batch: Batch, *inputs: Value, starts: Shape, steps: tuple[int, ...]
) -> Value:
    return ops.emit(
        update_slice, *batch.filled(ops, inputs), starts=(0, *starts), steps=(1, *steps)
    )


#: `x` with `update` in the place of a slice. It happens in place when `x` has no later use.
update_slice = Primitive(
    "update_slice",
    ("x", "update"),
    _update_slice_type,
    _update_slice,
    attrs=("starts", "steps"),
    updates=True,
    gradient=_update_slice_gradient,
    batching=_update_slice_batching,
    sharding=S.viewing(S.slice_loops, S.slice_attrs),
    samples=[
        Sample([(5, 30), (3, 20)], {"starts": (1, 2), "steps": (1, 1)}),
        Sample([(5, 30), (3, 10)], {"starts": (4, 29), "steps": (-2, -3)}),
        Sample([(5, 30), (5, 15)], {"starts": (0, 10), "steps": (1, 1)}),
    ],
)


def _concat_type(checks: Checks, first: TensorType, *rest: TensorType, axis: int) -> TensorType:
    check_axes(checks, [axis], first.rank)
    for part in rest:
        checks.that(part.rank == first.rank, "the ranks differ")
        message = "can't join ", *describe(first.shape), " and ", *describe(part.shape)
        for other in set(range(first.rank)) - {axis}:
            checks.equal(first.shape[other], part.shape[other], *message, f" on axis {axis}")
    length = dims.total(part.shape[axis] for part in (first, *rest))
    return TensorType(first.dtype, with_size(first.shape, axis, length))


def _concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _concat_gradient(ops: Ops, g: Value, result: Value, *parts: Value, axis: int) -> list[Value]:
    start: Dim = 0
    cotangents = []
    for part in parts:
        cotangents.append(ops.slice_axis(g, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return cotangents


concat = Primitive(
    "concat",
    ("first", "rest*"),
    _concat_type,
    _concat,
    attrs=("axis",),
    symbolic=_concat,
    gradient=_concat_gradient,
    batching=along_next_axes,
    sharding=S.viewing(S.concat_loops),
    samples=[Sample([(2, 9), (2, 0), (2, 3)], {"axis": 1}), Sample([(1, 4), (3, 4)], {"axis": 0})],
)


def _pad_type(
    checks: Checks, x: TensorType, value: TensorType, *, low: Shape, high: Shape
) -> TensorType:
    checks.that(value.rank == 0, "the value must be a scalar")
    checks.that(len(low) == len(high) == x.rank, "each axis needs one entry")
    for amount in (*low, *high):
        checks.at_least(amount, 0, "the padding ", amount, " is negative")
    return TensorType(x.dtype, tuple(map(dims.total, zip(low, x.shape, high, strict=True))))


def padded(x: Array, value: Any, *, low: Sequence[int], high: Sequence[int]) -> Array:
    result = np.full([sum(sizes) for sizes in zip(low, x.shape, high, strict=True)], value, x.dtype)
    result[tuple(slice(a, a + size) for a, size in zip(low, x.shape, strict=True))] = x
    return result


def _pad_gradient(
    ops: Ops, g: Value, result: Value, x: Value, value: Value, *, low: Shape, high: Shape
) -> list[Cotangent]:
    border, inside = _update_slice_gradient(ops, g, result, g, x, starts=low, steps=(1,) * x.rank)
    return [inside, border]


def _pad_batching(
    ops: Ops, batch: Batch, x: Value, value: Value, *, low: Shape, high: Shape
) -> Value:
    (x,) = batch.filled(ops, [x])
    low, high = (0, *low), (0, *high)
    if not batch.flags[1]:
        return ops.emit(pad, x, value, low=low, high=high)
    shape = tuple(map(dims.total, zip(low, x.shape, high, strict=True)))
    canvas = ops.broadcast(ops.unsqueeze(value, range(1, x.rank)), shape)
    return ops.emit(update_slice, canvas, x, starts=low, steps=(1,) * x.rank)


pad = Primitive(
    "pad",
    ("x", "value"),
    _pad_type,
    padded,
    attrs=("low", "high"),
    gradient=_pad_gradient,
    batching=_pad_batching,
    sharding=Sharding(S.pad_loops),
    samples=[
        Sample([(2, 3, 9), ()], {"low": (0, 1, 2), "high": (1, 0, 3)}),
        Sample([(5, 3), ()], {"low": (0, 2), "high": (0, 1)}),
        Sample([(0,), ()], {"low": (1,), "high": (1,)}),
    ],
)


def _gather_type(checks: Checks, x: TensorType, indices: TensorType, *, axis: int) -> TensorType:
    check_axes(checks, [axis], x.rank)
    checks.that(indices.dtype in INTEGERS, "the indices must be integers")
    return TensorType(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def bad_index(index: Any, axis: int, size: Dim) -> Message:
    problem = f" is out of range for axis {axis}, which has size "
    return ExecutionIndexError, "index ", index, problem, size


def _checked(indices: Array, axis: int, size: int) -> Array:
    bad = indices[(indices < -size) | (indices >= size)]
    if bad.size:
        raise failure(bad_index(int(bad[0]), axis, size))
    return indices.astype(i64)


def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    return np.asarray(np.take(x, _checked(indices, axis, x.shape[axis]), axis))


def _gather_sizes(x: Array, indices: Array, *, axis: int) -> Array | None:
    size = x.shape[axis]
    valid = all(isinstance(index, int) and -size <= index < size for index in indices.flat)
    return np.take(x, indices.astype(i64), axis) if valid else None


def _gather_gradient(
    ops: Ops, g: Value, result: Value, x: Value, indices: Value, *, axis: int
) -> list[Cotangent]:
    return [Sparse(lambda total: ops.emit(scatter, total, indices, g, axis=axis, add=True)), None]


def _merged_with_batch(ops: Ops, x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """Batched `x` with its batch merged into `axis`, and batched `indices` into that."""
    count, size = x.shape[0], x.shape[axis + 1]
    # This gather wraps negative indices, and fails on bad ones in the words of the first.
    places = ops.reshape(ops.emit(iota, size=size), (*(1,) * axis, size))
    places = ops.reshape(ops.emit(gather, places, indices, axis=axis), indices.shape)
    starts = ops.apply(E.mul, ops.emit(iota, size=count), ops.sizes([size], ()))
    places = ops.apply(E.add, places, ops.unsqueeze(starts, range(1, indices.rank)))
    shape = with_size(x.shape[1:], axis, count * size)
    return ops.reshape(move_axis(ops, x, 0, axis), shape), places


def _gather_batching(ops: Ops, batch: Batch, x: Value, indices: Value, *, axis: int) -> Value:
    if not batch.flags[1]:
        return ops.emit(gather, x, indices, axis=axis + 1)
    if batch.flags[0]:
        x, indices = _merged_with_batch(ops, x, indices, axis)
    return move_axis(ops, ops.emit(gather, x, indices, axis=axis), axis, 0)


#: NumPy's `take`: a negative index counts from the end, and one out of range is an error.
gather = Primitive(
    "gather",
    ("x", "indices"),
    _gather_type,
    _gather,
    attrs=("axis",),
    free_inputs=("indices",),
    may_fail=True,
    symbolic=_gather_sizes,
    gradient=_gather_gradient,
    batching=_gather_batching,
    sharding=Sharding(S.gather_loops),
    samples=[
        Sample([(5, 19), (2, 2)], {"axis": 0}, {1: np.array([[4, -5], [0, -1]])}),
        Sample([(2, 5, 3), ()], {"axis": 1}, {1: np.array(3, np.int32)}),
        Sample([(3, 4), (6,)], {"axis": 1}, {1: np.array([3, 0, 1, 1, 2, 0], np.uint8)}),
    ],
)


def _scatter_type(
    checks: Checks, x: TensorType, indices: TensorType, updates: TensorType, *, axis: int, add: bool
) -> TensorType:
    expected = _gather_type(checks, x, indices, axis=axis)
    checks.that(updates.shape == expected.shape, f"the updates must be {expected}")
    return TensorType(x.dtype, x.shape)


def _scatter(x: Array, indices: Array, updates: Array, *, axis: int, add: bool) -> Array:
    places = _checked(indices, axis, x.shape[axis])
    result = np.array(x)
    where: Any = (*(slice(None),) * axis, places)
    if add:
        np.add.at(result, where, updates)
    else:
        result[where] = updates
    return result


def _scatter_gradient(
    ops: Ops,
    g: Value,
    result: Value,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    add: bool,
) -> list[Cotangent]:
    picked = ops.emit(gather, g, indices, axis=axis)
    if add:
        return [g, None, picked]
    if indices.type.size != 1:
        # Of updates to one place, only the last has any effect.
        order = ops.reshape(ops.emit(iota, size=indices.type.size), indices.shape)
        last = zeros(ops, TensorType(i64, (x.shape[axis],)))
        last = ops.emit(scatter, last, indices, order, axis=0, add=False)
        stays = ops.apply(E.equal, ops.emit(gather, last, indices, axis=0), order)
        stays = ops.reshape(stays, indices.shape + (1,) * (x.rank - axis - 1))
        picked = ops.apply(E.where, stays, picked, 0)
    return [
        ops.emit(scatter, g, indices, zeros(ops, updates.type), axis=axis, add=False),
        None,
        picked,
    ]


def _scatter_batching(ops: Ops, batch: Batch, *inputs: Value, axis: int, add: bool) -> Value:
    x, indices, updates = batch.filled(ops, inputs)
    if not batch.flags[1]:
        return ops.emit(scatter, x, inputs[1], updates, axis=axis + 1, add=add)
    merged, places = _merged_with_batch(ops, x, indices, axis)
    merged = ops.emit(scatter, merged, places, move_axis(ops, updates, 0, axis), axis=axis, add=add)
    shape = (*x.shape[1 : axis + 1], batch.size, *x.shape[axis + 1 :])
    return move_axis(ops, ops.reshape(merged, shape), axis, 0)


#: `x` with `updates` added to, or put in the place of, what `gather` would read. They are applied
#: in order, so of equal indices the last one stays.
scatter = Primitive(
    "scatter",
    ("x", "indices", "updates"),
    _scatter_type,
    _scatter,
    attrs=("axis", "add"),
    updates=True,
    gradient=_scatter_gradient,
    batching=_scatter_batching,
    sharding=Sharding(S.scatter_loops),
    free_inputs=("indices",),
    may_fail=True,
    samples=[
        Sample(
            [(5, 19), (2, 2), (2, 2, 19)], {"axis": 0, "add": add}, {1: np.array([[4, -5], [0, 2]])}
        )
        for add in (False, True)
    ]
    + [Sample([(2, 5, 3), (), (2, 3)], {"axis": 1, "add": False}, {1: np.array(3, np.int32)})],
)


def _iota_type(checks: Checks, *, size: Dim) -> TensorType:
    checks.shape([size])
    return TensorType(i64, (size,))


iota = Primitive(
    "iota",
    (),
    _iota_type,
    lambda *, size: np.arange(size, dtype=i64),
    attrs=("size",),
    samples=[Sample([], {"size": 2001})],
)
