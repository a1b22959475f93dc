"""Operators on sequences and optionals."""

import itertools

from onnx import TensorProto, TypeProto

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ModelError, TypingError
from sorus.frontends.onnx import sequences, tensors
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Listed, Nothing, Operand, Packed, TensorSequence
from sorus.frontends.onnx.registry import converts
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import boolean, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply, move_axis

#: A split into more pieces is packed, so that the graph doesn't grow with a tensor's size.
_MOST_LISTED = 128


@converts("SequenceEmpty")
def sequence_empty(ops: NodeOps, *, dtype: int = TensorProto.FLOAT) -> Listed:
    return Listed(tensors.dtype_of(dtype), ())


@converts("SequenceConstruct")
def sequence_construct(ops: NodeOps, *items: Value) -> Listed:
    return Listed(items[0].dtype, items)


@converts("SequenceLength")
def sequence_length(ops: NodeOps, sequence: TensorSequence) -> Value:
    return ops.sizes([sequences.length(sequence)], ())


@converts("SequenceAt")
def sequence_at(ops: NodeOps, sequence: TensorSequence, position: Value) -> Value:
    _require_items(ops, sequence)
    return sequences.item(ops, sequence, sequences.position(ops, sequence, position))


@converts("SequenceInsert")
def sequence_insert(
    ops: NodeOps, sequence: TensorSequence, x: Value, position: Value | None = None
) -> TensorSequence:
    if x.dtype != sequence.dtype:
        raise TypingError(f"{x.type} can't go in a sequence of {sequence.dtype}")
    place = sequences.length(sequence)
    if position:
        place = sequences.position(ops, sequence, position, spare=1)
    return sequences.spliced(ops, sequence, place, 0, [x])


@converts("SequenceErase")
def sequence_erase(
    ops: NodeOps, sequence: TensorSequence, position: Value | None = None
) -> TensorSequence:
    _require_items(ops, sequence)
    place = sequences.length(sequence) - 1
    if position:
        place = sequences.position(ops, sequence, position)
    return sequences.spliced(ops, sequence, place, 1, [])


def _require_items(ops: NodeOps, sequence: TensorSequence) -> None:
    ops.require_nonzero(sequences.length(sequence), ExecutionIndexError, "the sequence is empty")


@converts("ConcatFromSequence")
def concat_from_sequence(
    ops: NodeOps, sequence: TensorSequence, *, axis: int, new_axis: int
) -> Value:
    _require_items(ops, sequence)
    stacks = bool(new_axis)
    if isinstance(sequence, Packed):
        axis = ops.axis(axis, len(sequence.sizes) + stacks)
        return sequences.concatenated(ops, sequence, axis, stacks=stacks)
    axis = ops.axis(axis, min(x.rank for x in sequence.items) + stacks)
    parts = [ops.unsqueeze(x, [axis] * stacks) for x in sequence.items]
    return ops.emit(P.concat, *parts, axis=axis)


@converts("SplitToSequence")
def split_to_sequence(
    ops: NodeOps, x: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> TensorSequence:
    axis = ops.axis(axis, x.rank)
    size = x.shape[axis]
    if split is None:
        stack = move_axis(ops, x, axis, 0)
        stack = ops.unsqueeze(stack, [axis + 1]) if keepdims else stack
        if not isinstance(size, int) or size > _MOST_LISTED:
            return sequences.uniform(ops, stack)
        rows = (ops.slice_axis(stack, 0, index, 1) for index in range(size))
        return Listed(x.dtype, tuple(ops.squeeze(row, [0]) for row in rows))
    if split.rank > 1:
        raise TypingError(f"split must be a scalar or a vector, not {split.type}")
    widths = _stated_widths(ops, split, size) if split.rank else _even_widths(ops, split, size)
    known = core.sizes_of(widths)
    if known is None:
        return sequences.split(ops, x, axis, widths)
    cuts = zip(itertools.accumulate(known, initial=0), known, strict=False)
    return Listed(x.dtype, tuple(ops.slice_axis(x, axis, *cut) for cut in cuts))


def _even_widths(ops: NodeOps, split: Value, size: Dim) -> Value:
    (width,) = ops.integers(split, "split")
    ops.require_zero(dims.minimum(width - 1, 0), ("split is ", width, ", and must be positive"))
    width = ops.settled(dims.minimum(width, dims.MAX_SIZE))
    count = dims.ceildiv(size, width)
    if isinstance(count, int) and count <= _MOST_LISTED:
        return ops.sizes([dims.minimum(width, size - index * width) for index in range(count)])
    each, total = (Term(ops, ops.sizes([n], ())) for n in (width, size))
    return apply(P.minimum, each, total - Term(ops, ops.emit(P.iota, size=count)) * each).value


def _stated_widths(ops: NodeOps, split: Value, size: Dim) -> Value:
    widths, total = Term(ops, ops.cast(split, i64)), Term(ops, ops.sizes([size], ()))
    are_in_range = ((widths >= 0) & (widths <= total)).emit(P.reduce_min, axes=(0,))
    fits = are_in_range & widths.emit(P.reduce_sum, axes=(0,)).equals(total)
    problem = "the entries of split must be sizes that add up to that of the axis"
    ops.require_true(ops.reshape(fits.value, ()), problem)
    return widths.value


@converts("Optional")
def optional(ops: NodeOps, x: Operand | None = None, *, type: TypeProto | None = None) -> Operand:
    if x is None and type is None:
        raise ModelError("it needs an input or a type")
    return Nothing() if x is None else x


@converts("OptionalHasElement")
def optional_has_element(ops: NodeOps, x: Operand | None = None) -> Value:
    return ops.scalar(x is not None and not isinstance(x, Nothing), boolean)


@converts("OptionalGetElement")
def optional_get_element(ops: NodeOps, x: Operand) -> Operand:
    if isinstance(x, Nothing):
        raise TypingError("the optional is empty")
    return x
