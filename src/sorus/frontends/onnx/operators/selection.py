"""Operators that choose elements by their values."""

import functools

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError
from sorus.frontends.compose import ordering, selection
from sorus.frontends.compose.indexing import flattened, one_hot, with_shape
from sorus.frontends.compose.terms import check, constant, filled, reshaped
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dtypes import f32, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply


def _arg_extreme(
    op: Primitive, ops: NodeOps, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Value:
    axis = ops.axis(axis, x.rank)
    ops.require_nonzero(x.shape[axis], ExecutionValueError, f"axis {axis} is empty")
    indices = ordering.arg_extreme(ops, op, x, axis, bool(select_last_index))
    return indices if keepdims else ops.squeeze(indices, [axis])


converts("ArgMax")(functools.partial(_arg_extreme, P.reduce_max))
converts("ArgMin")(functools.partial(_arg_extreme, P.reduce_min))


@converts("Hardmax")
def hardmax(ops: NodeOps, x: Value, *, axis: int) -> Value:
    axis = ops.axis(axis, x.rank)
    rows = x if ops.opset >= 13 else ops.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    first = ops.squeeze(ordering.arg_extreme(ops, P.reduce_max, rows, axis), [axis])
    return ops.reshape(ops.cast(one_hot(ops, first, rows.shape[axis], axis), x.dtype), x.shape)


# A sorted result is right for either value of `sorted`.
@converts("TopK")
def top_k(
    ops: NodeOps, x: Value, k: Value, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    count = ops.size_from(ops.as_scalar(k, "k"))
    return ordering.top_k(ops, x, count, ops.axis(axis, x.rank), bool(largest))


@converts("NonZero")
def nonzero(ops: NodeOps, x: Value) -> Value:
    places = selection.true_places(ops, x, ops.symbols.fresh)
    return selection.stacked_coordinates(ops, places, x.shape, 0)


def _along(ops: NodeOps, x: Value, axis: int | None) -> tuple[Value, int]:
    return (flattened(ops, x), 0) if axis is None else (x, ops.axis(axis, x.rank))


@converts("Compress")
def compress(ops: NodeOps, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.rank != 1:
        raise TypingError(f"the condition must be a vector, not {condition.type}")
    x, axis = _along(ops, x, axis)
    places = selection.true_places(ops, condition, ops.symbols.fresh)
    return ops.emit(P.gather, x, places, axis=axis)


@converts("Unique")
def unique(ops: NodeOps, x: Value, *, sorted: int, axis: int | None = None) -> selection.Unique:
    x, axis = _along(ops, x, axis)
    return selection.unique(ops, x, axis, ops.symbols.fresh, ascending=bool(sorted))


@converts("NonMaxSuppression")
def non_max_suppression(
    ops: NodeOps,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    if scores.rank != 3:
        raise TypingError(f"the scores need the axes batch, class and box, but are {scores.type}")
    if center_point_box not in (0, 1):
        raise ModelError(f"center_point_box must be 0 or 1, not {center_point_box}")

    def option(given: Value | None, name: str) -> Term | None:
        return Term(ops, ops.as_scalar(given, name)) if given and given.type.size != 0 else None

    shape, ratings = (scores.shape[0], scores.shape[2]), Term(ops, scores)
    boxes = with_shape(ops, boxes, (*shape, 4), "the boxes")
    sides = [reshaped(Term(ops, ops.slice_axis(boxes, 2, i, 1)), shape) for i in range(4)]
    pairs = list(zip(sides[:2], sides[2:], strict=True))
    if center_point_box:
        corners = [centre + length * half for half in (-0.5, 0.5) for centre, length in pairs]
    else:
        corners = [apply(op, *pair) for op in (P.minimum, P.maximum) for pair in pairs]
    overlap = option(iou_threshold, "iou_threshold") or constant(ops, 0, f32)
    is_valid = (overlap >= 0) & (overlap <= 1)
    check(is_valid, ExecutionValueError, "iou_threshold must lie between 0 and 1")
    floor = option(score_threshold, "score_threshold")
    is_candidate = ratings > floor if floor else filled(ratings, True)
    limit = option(most, "max_output_boxes_per_class") or constant(ops, 0, i64)
    fresh = ops.symbols.fresh
    return selection.non_max_suppression(corners, ratings, is_candidate, limit, overlap, fresh)
