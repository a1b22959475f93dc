"""Choosing elements by their values, so that the size of the result depends on the data."""

from typing import NamedTuple

from sorus import primitives as P
from sorus.frontends.compose.control import Fresh, as_size, while_loop
from sorus.frontends.compose.indexing import coordinates, flattened
from sorus.frontends.compose.ordering import sort_order
from sorus.frontends.compose.terms import (
    cast,
    constant,
    counting,
    differs,
    filled,
    inverted,
    is_nan,
    reshaped,
    size_as,
    taken,
    where,
)
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import boolean, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply, move_axis


def true_places(ops: P.Ops, mask: Value, fresh: Fresh) -> Value:
    """Where a tensor is not zero, counting its elements in row-major order."""
    flags = Term(ops, flattened(ops, ops.cast(mask, boolean)))
    count = as_size(cast(flags, i64).emit(P.reduce_sum, axes=(0,)), fresh)
    return flags.emit(P.nonzero, count=count).value


def stacked_coordinates(ops: P.Ops, flat: Value, shape: dims.Shape, axis: int) -> Value:
    """For a vector of row-major places, a matrix with their coordinates along `axis`."""
    parts = [ops.unsqueeze(part, [axis]) for part in coordinates(ops, flat, shape)]
    if not parts:
        return ops.slice_axis(ops.unsqueeze(flat, [axis]), axis, 0, 0)
    return ops.emit(P.concat, *parts, axis=axis)


class Unique(NamedTuple):
    values: Value
    #: Where each value first occurs.
    firsts: Value
    #: Which of the values each place holds.
    inverse: Value
    counts: Value


def unique(ops: P.Ops, x: Value, axis: int, fresh: Fresh, *, ascending: bool = True) -> Unique:
    """The distinct slices along `axis`, sorted or else as they first occur. NaNs are equal."""
    count, width = x.shape[axis], dims.product((*x.shape[:axis], *x.shape[axis + 1 :]))
    rows = reshaped(Term(ops, move_axis(ops, x, axis, 0)), (count, width))
    order, numbers = _row_order(rows), counting(ops, count)
    own, before = (taken(rows, taken(order, apply(P.maximum, numbers - i, 0))) for i in (0, 1))
    changes = differs(own, before) & inverted(is_nan(own) & is_nan(before))
    is_new = reshaped(changes.emit(P.reduce_max, axes=(1,)), [count]) | numbers.equals(0)
    starts = Term(ops, true_places(ops, is_new.value, fresh))
    groups = cast(is_new, i64).emit(P.cumulative, axis=0, reduction="sum") - 1
    firsts, inverse = taken(order, starts), _placed(groups, order)
    if not ascending:
        by_first = firsts.emit(P.argsort, axis=0)
        ranks = _placed(counting(ops, starts.value.shape[0]), by_first)
        firsts, inverse = taken(firsts, by_first), taken(ranks, inverse)
    none, ones = filled(firsts, 0, i64).value, filled(inverse, 1, i64).value
    counts = ops.emit(P.scatter, none, inverse.value, ones, axis=0, add=True)
    return Unique(taken(Term(ops, x), firsts, axis).value, firsts.value, inverse.value, counts)


def _placed(x: Term, places: Term) -> Term:
    """The inverse of taking a permutation."""
    return Term(x.ops, x.ops.emit(P.scatter, x.value, places.value, x.value, axis=0, add=False))


def _row_order(rows: Term) -> Term:
    """A stable sort by each column, from the last to the first, puts rows in dictionary order."""
    count, width = rows.value.shape
    if width == 1:
        return reshaped(rows, [count]).emit(P.argsort, axis=0)

    def turn(order: Term, column: Term) -> tuple[Term, ...]:
        keys = taken(taken(Term(order.ops, rows.value), column, 1), order)
        return column > 0, taken(order, keys.emit(P.argsort, axis=0)), column - 1

    last = size_as(rows.ops, width - 1)
    return while_loop(last >= 0, [counting(rows.ops, count), last], turn)[0]


def non_max_suppression(
    corners: list[Term], scores: Term, is_candidate: Term, most: Term, overlap: Term, fresh: Fresh
) -> Value:
    """Rows of image, class and box. `corners` holds the two least and then the two greatest
    coordinates, each by image and box, and `scores` has the classes between those axes. In each
    class the best box stays, and drops those whose intersection over union is above `overlap`."""
    ops, (_, classes, boxes) = scores.ops, scores.value.shape
    found = Term(ops, true_places(ops, (is_candidate & (most > 0)).value, fresh))
    ratings = taken(reshaped(scores, [scores.value.type.size]), found)
    found = taken(found, Term(ops, sort_order(ops, ratings.value, 0, descending=True)))
    found = taken(found, apply(P.floor_div, found, size_as(ops, boxes)).emit(P.argsort, axis=0))
    image, kind, box = (Term(ops, x) for x in coordinates(ops, found.value, scores.value.shape))
    groups = (image * size_as(ops, classes) + kind).value
    ends = ops.emit(P.searchsorted, groups, groups, right=True)
    numbers = image * size_as(ops, boxes) + box
    sides = [taken(reshaped(x, [x.value.type.size]), numbers).value for x in corners]

    def turn(stays: Term, best: Term, kept: Term) -> tuple[Term, ...]:
        inner, end = best.ops, taken(Term(best.ops, ends), best)
        start, count = as_size(best + 1, fresh), as_size(end - best - 1, fresh)

        def part(x: Value, first: Dim, length: Dim) -> Term:
            return Term(inner, inner.slice_axis(x, 0, first, length))

        winner, rivals = (
            [part(x, *span) for x in sides] for span in ((start - 1, 1), (start, count))
        )
        survives = inverted(_overlaps(winner, rivals, overlap)) & (kept + 1 < most)
        survives = survives & part(stays.value, start, count)
        new = inner.emit(P.update_slice, stays.value, survives.value, starts=(start,), steps=(1,))
        places = where(survives, counting(inner, count) + (best + 1), end)
        best = apply(P.minimum, reshaped(places.emit(P.reduce_min, axes=(0,)), ()), end)
        return best < total, Term(inner, new), best, where(best.equals(end), 0, kept + 1)

    total, zero = size_as(ops, found.value.shape[0]), constant(ops, 0, i64)
    stays = while_loop(total > 0, [filled(found, True), zero, zero], turn)[0]
    chosen = taken(found, Term(ops, true_places(ops, stays.value, fresh)))
    return stacked_coordinates(ops, chosen.value, scores.value.shape, 1)


def _overlaps(a: list[Term], b: list[Term], limit: Term) -> Term:
    height, width = (
        apply(P.minimum, a[i + 2], b[i + 2]) - apply(P.maximum, a[i], b[i]) for i in (0, 1)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    ratio = shared / (first + second - shared)
    return (height > 0) & (width > 0) & (ratio > Term(ratio.ops, limit.value))
