"""Pooling regions of interest. A native loop takes one region at a time, which stays in cache."""

from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ExecutionValueError, TypingError
from sorus.frontends.compose.control import Fresh, as_size, for_loop
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.sampling import Image, Taps, as_place, taps_at
from sorus.frontends.compose.terms import (
    cast,
    check,
    clamped,
    constant,
    counting,
    is_finite,
    reshaped,
    size_as,
)
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply, move_axis


def roi_align(
    ops: P.Ops,
    x: Value,
    boxes: Value,
    images: Value,
    bins: Sequence[int],
    fresh: Fresh,
    *,
    scale: float,
    samples: int,
    aligned: bool,
    use_max: bool = False,
) -> Value:
    """The mean of `samples` squared bilinear samples in each bin of the boxes x1, y1, x2, y2, or
    their greatest weighted corner. With no `samples`, there is one for each pixel."""

    def taps(start: Term, end: Term, size: Dim, count: int) -> Taps:
        inner, dtype = start.ops, start.value.dtype
        start, end = (edge * scale - 0.5 * aligned for edge in (start, end))
        length = end - start if aligned else apply(P.maximum, end - start, 1)
        extent, width = size_as(inner, size, dtype), length / count
        room: Dim
        if samples:
            steps, room = constant(inner, samples, dtype), samples
        else:
            # The samples take memory in proportion to the area.
            problem = "a region is NaN, or over four times as long as the image"
            check(length <= 4 * extent + 256, ExecutionValueError, problem)
            steps = apply(P.ceil, width)
            room = as_size(cast(apply(P.maximum, steps, 1), i64), fresh)
        number, bin_ = (cast(counting(inner, *axis), dtype) for axis in ((room, 1), (count,)))
        real = start + bin_ * width + (number + 0.5) * width / steps
        is_outside = (real < -1) | (real > extent) | (number >= steps)
        places, weights, _ = taps_at(clamped(real, 0, extent - 1), size, "linear", "edge")
        weights = weights if use_max else weights / steps
        flags = Term(inner, inner.broadcast(is_outside.value, places.value.shape))
        return Taps(*(reshaped(part, (2 * room, count)) for part in (places, weights, flags)))

    op = P.reduce_max if use_max else P.reduce_sum
    return _pooled(ops, x, boxes, images, bins, fresh, taps, op)


def max_roi_pool(
    ops: P.Ops,
    x: Value,
    boxes: Value,
    images: Value,
    bins: Sequence[int],
    fresh: Fresh,
    *,
    scale: float,
) -> Value:
    """The greatest pixel in each bin of the boxes x1, y1, x2, y2, or 0 if it has none."""
    check(is_finite(Term(ops, boxes)), ExecutionValueError, "a region is not finite")

    def taps(start: Term, end: Term, size: Dim, count: int) -> Taps:
        inner, dtype = start.ops, start.value.dtype
        start, end = (_rounded_away(edge * scale) for edge in (start, end))
        width = apply(P.maximum, end - start + 1, 1) / count
        bin_, extent = cast(counting(inner, count), dtype), size_as(inner, size, dtype)
        first = clamped(apply(P.floor, bin_ * width) + start, 0, extent)
        stop = clamped(apply(P.ceil, (bin_ + 1) * width) + start, 0, extent)
        longest = cast((stop - first).emit(P.reduce_max, axes=(0,)), i64)
        room = as_size(clamped(longest, 1, size_as(inner, size)), fresh)
        # A short bin repeats its last pixel.
        places = apply(P.minimum, first + cast(counting(inner, room, 1), dtype), stop - 1)
        one = reshaped(constant(inner, 1, dtype), (1, 1))
        return Taps(as_place(places, size), one, reshaped(stop <= first, (1, count)))

    return _pooled(ops, x, boxes, images, bins, fresh, taps, P.reduce_max)


def _rounded_away(x: Term) -> Term:
    """To the nearest whole number, with halves away from zero."""
    fraction = apply(P.fmod, x, 1)
    return x - fraction + (2 * fraction - apply(P.fmod, 2 * fraction, 1))


def _pooled(
    ops: P.Ops,
    x: Value,
    boxes: Value,
    images: Value,
    bins: Sequence[int],
    fresh: Fresh,
    taps_of: Callable[[Term, Term, Dim, int], Taps],
    op: Primitive,
) -> Value:
    """`taps_of(start, end, size, count)` gives those of one axis, with a column for each bin."""
    if x.rank != 4 or len(bins) != 2 or min(bins) < 1:
        raise ops.blamed(TypingError(f"can't pool regions of {x.type} into {list(bins)} bins"))
    count, dtype, index = images.type.size, accumulator(x.dtype), fresh()
    boxes = ops.cast(with_shape(ops, boxes, (count, 4), "the regions"), dtype)
    numbers = cast(Term(ops, with_shape(ops, images, (count,), "the batch indices")), i64)
    is_valid = (numbers >= 0) & (numbers < size_as(ops, x.shape[0]))
    check(
        is_valid, ExecutionIndexError, "a batch index is out of range for ", x.shape[0], " images"
    )
    image = Image(ops, x)

    def turn(results: Term) -> list[Term]:
        inner = results.ops
        box = inner.slice_axis(boxes, 0, index, 1)
        x1, y1, x2, y2 = (
            reshaped(Term(inner, inner.slice_axis(box, 1, i, 1)), ()) for i in range(4)
        )
        axes = []
        for ends, size, own, other in ((y1, y2), x.shape[2], 0, 2), ((x1, x2), x.shape[3], 1, 1):
            parts = filter(None, taps_of(*ends, size, bins[own]))
            axes.append(Taps(*(Term(inner, inner.unsqueeze(t.value, [other])) for t in parts)))
        number = reshaped(Term(inner, inner.slice_axis(numbers.value, 0, index, 1)), (1, 1))
        pooled = inner.unsqueeze(inner.cast(image.sampled(number, axes, op).value, x.dtype), [0])
        place = {"starts": (index, 0, 0, 0), "steps": (1,) * 4}
        new = inner.emit(P.update_slice, results.value, move_axis(inner, pooled, 3, 1), **place)
        return [Term(inner, new)]

    zeros = ops.broadcast(ops.scalar(0, x.dtype), (count, x.shape[1], *bins))
    return zeros if count == 0 else for_loop(count, index, [Term(ops, zeros)], turn)[0].value
