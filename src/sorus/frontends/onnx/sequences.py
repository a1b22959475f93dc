"""Sequences of tensors whose length or positions are only known when the program runs."""

import functools
from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps, if_negative
from sorus.frontends.onnx.operands import Listed, Packed, Sizes, TensorSequence
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import i64
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, zeros
from sorus.primitives.shapes import with_size


def length(sequence: TensorSequence) -> Dim:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.shapes.shape[0]


def common_sizes(a: Sizes, b: Sizes) -> Sizes:
    if len(a) != len(b):
        raise UnsupportedError(
            f"a tensor has {len(a)} axes or {len(b)} depending on the run, and its rank must be "
            "known: export the model with fixed sizes for the axes that it squeezes"
        )
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def sizes_of(sequence: TensorSequence) -> Sizes | None:
    """None if it is known to be empty."""
    if isinstance(sequence, Packed):
        return sequence.sizes
    shapes: list[Sizes] = [item.shape for item in sequence.items]
    return functools.reduce(common_sizes, shapes) if shapes else None


def packed(ops: NodeOps, sequence: TensorSequence, sizes_if_empty: Sizes = ()) -> Packed:
    if isinstance(sequence, Packed):
        return sequence
    sizes = sizes_of(sequence)
    if sizes is None:
        types = TensorType(sequence.dtype, (0,)), TensorType(i64, (0, len(sizes_if_empty)))
        return Packed(zeros(ops, types[0]), zeros(ops, types[1]), sizes_if_empty)
    elements = _joined(ops, [ops.reshape(x, [x.type.size]) for x in sequence.items])
    every_size = [size for x in sequence.items for size in x.shape]
    return Packed(elements, ops.sizes(every_size, (len(sequence.items), len(sizes))), sizes)


def position(ops: NodeOps, sequence: TensorSequence, given: Value, *, spare: int = 0) -> Dim:
    """Counted from the start. It may lie `spare` places past the last tensor."""
    (place,), count = ops.integers(ops.as_scalar(given, "the position"), "it"), length(sequence)
    outside = dims.maximum(-count - place, place - count + 1 - spare, 0)
    message = "position ", place, " is out of range for a sequence of ", count, " tensors"
    ops.require_zero(outside, (ExecutionIndexError, *message))
    return ops.shortened(if_negative(place, place + count, place))


def item(ops: NodeOps, sequence: TensorSequence, place: Dim) -> Value:
    if isinstance(sequence, Listed) and isinstance(place, int):
        return sequence.items[place]
    whole = packed(ops, sequence)
    shape = _shape_at(ops, whole, place)
    start, count = _start_of(ops, whole, place), dims.product(shape)
    return ops.reshape(ops.slice_axis(whole.elements, 0, start, count), shape)


def spliced(
    ops: NodeOps, sequence: TensorSequence, place: Dim, removed: int, added: Sequence[Value]
) -> TensorSequence:
    """With `added` in the stead of `removed` tensors from `place` on."""
    if isinstance(sequence, Listed) and isinstance(place, int):
        items = sequence.items
        return Listed(sequence.dtype, (*items[:place], *added, *items[place + removed :]))
    old = packed(ops, sequence, added[0].shape if added else ())
    new = packed(ops, Listed(old.dtype, tuple(added)), old.sizes)
    sizes = common_sizes(old.sizes, new.sizes)

    def replaced(x: Value, start: Dim, stop: Dim, middle: Value) -> Value:
        # Even an empty slice would be a reader, and hide from a loop that this only appends.
        after = [] if stop == x.shape[0] else [ops.slice_axis(x, 0, stop, x.shape[0] - stop)]
        return _joined(ops, [ops.slice_axis(x, 0, 0, start), middle, *after])

    start = _start_of(ops, old, place)
    stop = _start_of(ops, old, place + removed) if removed else start
    elements = replaced(old.elements, start, stop, new.elements)
    return Packed(elements, replaced(old.shapes, place, place + removed, new.shapes), sizes)


def concatenated(ops: NodeOps, sequence: Packed, axis: int, *, stacks: bool) -> Value:
    """With `stacks`, along a new axis."""
    count, first = length(sequence), _shape_at(ops, sequence, 0)
    for other, size in enumerate(sequence.sizes):
        if size is None and (stacks or other != axis):
            same = _column(ops, sequence, other).equals(Term(ops, ops.sizes([first[other]], ())))
            all_same = ops.reshape(ops.emit(P.reduce_min, same.value, axes=(0,)), ())
            ops.require_true(all_same, f"the tensors differ in their sizes on axis {other}")
    if stacks or sequence.sizes[axis] is not None:
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(first) + 1)]
        stack = ops.transpose(ops.reshape(sequence.elements, (count, *first)), order)
        return stack if stacks else ops.reshape(stack, with_size(first, axis, count * first[axis]))
    widths = _column(ops, sequence, axis)
    shape = with_size(first, axis, _total(ops, widths.value))
    if axis == 0:
        return ops.reshape(sequence.elements, shape)
    rows = ops.reshape(sequence.elements, _as_rows(shape, axis))
    return ops.reshape(ops.emit(P.gather, rows, _packed_rows(widths, shape, axis), axis=0), shape)


def split(ops: NodeOps, x: Value, axis: int, widths: Value) -> Packed:
    """`widths` are not negative, and add up to the size of the axis."""
    rows, count = ops.reshape(x, _as_rows(x.shape, axis)), widths.shape[0]
    if axis:
        places = _packed_rows(Term(ops, widths), x.shape, axis)
        rows = ops.emit(P.scatter, zeros(ops, rows.type), places, rows, axis=0, add=False)
    is_split = ops.constant([other == axis for other in range(x.rank)])
    shapes = ops.apply(P.where, is_split, ops.reshape(widths, (count, 1)), ops.sizes(x.shape))
    sizes = (*x.shape[:axis], None, *x.shape[axis + 1 :])
    return Packed(ops.reshape(rows, [x.type.size]), shapes, sizes)


def uniform(ops: NodeOps, stack: Value) -> Packed:
    """The slices along the first axis."""
    count, *shape = stack.shape
    shapes = ops.broadcast(ops.sizes(shape), (count, len(shape)))
    return Packed(ops.reshape(stack, [stack.type.size]), shapes, tuple(shape))


def _as_rows(shape: Shape, axis: int) -> Shape:
    return dims.product(shape[: axis + 1]), dims.product(shape[axis + 1 :])


def _packed_rows(widths: Term, shape: Shape, axis: int) -> Value:
    """For each row of a tensor, its place once the pieces along `axis` lie end to end."""
    ops, outer = widths.ops, dims.product(shape[:axis])
    ends = widths.emit(P.cumulative, axis=0, reduction="sum")
    along = Term(ops, ops.emit(P.iota, size=shape[axis]))
    piece = ops.emit(P.searchsorted, ends.value, along.value, right=True)
    width, end = (Term(ops, ops.emit(P.gather, x.value, piece, axis=0)) for x in (widths, ends))
    before = Term(ops, ops.reshape(ops.emit(P.iota, size=outer), (outer, 1)))
    rows = (end - width) * Term(ops, ops.sizes([outer - 1], ())) + along + before * width
    return ops.reshape(rows.value, [outer * shape[axis]])


def _joined(ops: NodeOps, parts: Sequence[Value]) -> Value:
    filled = [part for part in parts if part.shape[0] != 0] or parts[:1]
    return ops.emit(P.concat, *filled, axis=0) if len(filled) > 1 else filled[0]


def _column(ops: NodeOps, sequence: Packed, axis: int) -> Term:
    return Term(ops, ops.reshape(ops.slice_axis(sequence.shapes, 1, axis, 1), [length(sequence)]))


def _total(ops: NodeOps, numbers: Value) -> Dim:
    summed = ops.emit(P.reduce_sum, numbers, axes=tuple(range(numbers.rank)))
    return ops.size_from(ops.reshape(summed, ()))


def _shape_at(ops: NodeOps, sequence: Packed, place: Dim) -> Shape:
    def stated(axis: int) -> Dim:
        entry = ops.slice_axis(_column(ops, sequence, axis).value, 0, place, 1)
        return ops.size_from(ops.reshape(entry, ()))

    return tuple(stated(axis) if n is None else n for axis, n in enumerate(sequence.sizes))


def _start_of(ops: NodeOps, sequence: Packed, place: Dim) -> Dim:
    known = [size for size in sequence.sizes if size is not None]
    if place == length(sequence):
        return sequence.elements.shape[0]
    if place == 0 or len(known) == len(sequence.sizes):
        return place * dims.product(known)
    earlier = ops.slice_axis(sequence.shapes, 0, 0, place)
    return _total(ops, ops.emit(P.reduce_prod, earlier, axes=(1,)))
