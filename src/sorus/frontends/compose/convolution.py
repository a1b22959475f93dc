"""Convolutions and windows that go beyond what the primitives take."""

from collections.abc import Sequence

from sorus import primitives as P
from sorus.frontends.compose.indexing import coordinates, flat_places, with_shape
from sorus.frontends.compose.sampling import Image, taps_at
from sorus.frontends.compose.terms import cast, counting, reshaped, size_as
from sorus.frontends.windows import Axis, sliding
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.primitives.rules import Term, apply, move_axis

#: The primitive `conv_transpose` compiles a launch for each tap that lies within one stride.
_MOST_PHASES = 256


def window_count(ops: P.Ops, axis: Axis) -> Dim:
    room = axis.low + axis.size + axis.high
    message = "a window of ", axis.span, " doesn't fit a padded size of ", room
    ops.require_zero(dims.maximum(axis.span - room, 1 - axis.window, 0), message)
    return (room - axis.span) // axis.stride + 1


def _tap_places(ops: P.Ops, axes: Sequence[Axis]) -> list[Term]:
    """On each padded axis, the place of every tap of every window. The terms broadcast to the
    axes window..., places..."""
    rank = len(axes)
    return [
        counting(ops, axis.window, 2 * rank - i - 1) * axis.dilation
        + counting(ops, window_count(ops, axis), rank - i - 1) * axis.stride
        for i, axis in enumerate(axes)
    ]


def _flat_taps(ops: P.Ops, axes: Sequence[Axis]) -> tuple[Value, list[Dim]]:
    """Those places in the flattened padded image, and that image's sizes."""
    sizes = [axis.low + axis.size + axis.high for axis in axes]
    return flat_places(ops, [x.value for x in _tap_places(ops, axes)], sizes), sizes


def _zero_padded(ops: P.Ops, x: Value, low: Sequence[Dim], high: Sequence[Dim]) -> Value:
    if all(amount == 0 for amount in (*low, *high)):
        return x
    return ops.emit(P.pad, x, ops.scalar(0, x.dtype), low=(0, 0, *low), high=(0, 0, *high))


def unfolded(ops: P.Ops, x: Value, axes: Sequence[Axis]) -> Value:
    """The windows of N, C, spatial..., as N, C, window..., places... Any size may be symbolic."""
    places, sizes = _flat_taps(ops, axes)
    x = _zero_padded(ops, x, [axis.low for axis in axes], [axis.high for axis in axes])
    return ops.emit(P.gather, ops.reshape(x, (*x.shape[:2], dims.product(sizes))), places, axis=2)


def folded(ops: P.Ops, columns: Value, axes: Sequence[Axis]) -> Value:
    """The transpose of `unfolded`, from N, C and any axes that hold the taps of all windows."""
    (places, sizes), leading = _flat_taps(ops, axes), columns.shape[:2]
    updates = ops.reshape(ops.cast(columns, accumulator(columns.dtype)), leading + places.shape)
    total = ops.broadcast(ops.scalar(0, updates.dtype), (*leading, dims.product(sizes)))
    total = ops.emit(P.scatter, total, places, updates, axis=2, add=True)
    total = ops.reshape(total, (*leading, *sizes))
    for number, axis in enumerate(axes, 2):
        total = ops.slice_axis(total, number, axis.low, axis.size)
    return ops.cast(total, columns.dtype)


def _by_group(ops: P.Ops, x: Value, w: Value, groups: int, channels: Dim) -> Value:
    """The filters as a matrix for each group, if the input has the `channels` that they need."""
    ops.require_zero(int(groups < 1), (f"there can't be {groups} groups",))
    ops.require_zero(w.shape[0] % groups, (f"the filters don't form {groups} groups",))
    ops.require_zero(x.shape[1] - channels, ("expected ", channels, " channels, got ", x.shape[1]))
    return ops.reshape(w, (groups, w.shape[0] // groups, dims.product(w.shape[1:])))


def _filtered(ops: P.Ops, patches: Value, w: Value, groups: int) -> Value:
    """The convolution whose windows are N, C, window..., places..."""
    filters, count = _by_group(ops, patches, w, groups, w.shape[1] * groups), patches.shape[0]
    places = patches.shape[w.rank :]
    columns = ops.reshape(patches, (count, groups, filters.shape[2], dims.product(places)))
    return ops.reshape(ops.matmul(filters, columns), (count, w.shape[0], *places))


def convolved(ops: P.Ops, x: Value, w: Value, axes: Sequence[Axis], groups: int) -> Value:
    """The primitive `conv`, or a slower matrix product if the filters have symbolic sizes."""
    if w.type.is_static:
        return ops.emit(P.conv, x, w, groups=groups, **sliding(axes))
    return _filtered(ops, unfolded(ops, x, axes), w, groups)


def conv_transposed(ops: P.Ops, x: Value, w: Value, axes: Sequence[Axis], groups: int) -> Value:
    """The transpose of a convolution, with filters C, M / groups, window... `axes` has the sizes
    of `x`. Its padding is cut off the result, and where it is negative the result grows."""
    inner, added, more = [], [], []
    for axis in axes:
        whole = (axis.size - 1) * axis.stride + axis.span
        message = "the padding leaves less than nothing of ", *describe(x.shape)
        ops.require_zero(dims.minimum(whole - axis.low - axis.high, 0), message)
        low, high = dims.maximum(axis.low, 0), dims.maximum(axis.high, 0)
        inner.append(axis._replace(size=whole - low - axis.high, low=low, high=high))
        added.append(low - axis.low)
        # A longer result has room for more windows than the input has elements.
        more.append((high - axis.high) // axis.stride)
    none, sizes = (0,) * len(axes), tuple(axis.size for axis in inner)
    x = _zero_padded(ops, x, none, more)
    phases = dims.product(dims.minimum(axis.stride, axis.window) for axis in axes)
    if w.type.is_static and dims.bounds(phases)[1] <= _MOST_PHASES:
        result = ops.emit(P.conv_transpose, x, w, groups=groups, sizes=sizes, **sliding(inner))
    else:
        filters, places = _by_group(ops, x, w, groups, w.shape[0]), dims.product(x.shape[2:])
        rows = ops.reshape(x, (x.shape[0], *filters.shape[:2], places))
        shape = x.shape[0], groups * w.shape[1], dims.product(w.shape[2:]), places
        columns = ops.reshape(ops.matmul(ops.swap_last_axes(filters), rows), shape)
        result = folded(ops, columns, inner)
    return _zero_padded(ops, result, added, none)


def deformed_conv(
    ops: P.Ops,
    x: Value,
    w: Value,
    offsets: Value,
    mask: Value | None,
    axes: Sequence[Axis],
    groups: int,
    offset_groups: int,
) -> Value:
    """A convolution whose taps move by `offsets`, and are weighted by `mask`."""
    (count, channels, *sizes), rank, dtype = x.shape, len(axes), accumulator(x.dtype)
    message = "can't split ", channels, f" channels into {offset_groups} groups of offsets"
    ops.require_zero(1 if offset_groups < 1 else channels % offset_groups, message)
    window, places = w.shape[2:], [window_count(ops, axis) for axis in axes]
    images, taps = count * offset_groups, dims.product(window)
    offsets = with_shape(ops, offsets, (count, offset_groups * taps * rank, *places), "the offsets")
    offsets = ops.reshape(ops.cast(offsets, dtype), (images, taps, rank, *places))
    shape, all_taps = (images, *window, *places), []
    for number, (axis, place) in enumerate(zip(axes, _tap_places(ops, axes), strict=True)):
        offset = reshaped(Term(ops, ops.slice_axis(offsets, 2, number, 1)), shape)
        real = cast(place - size_as(ops, axis.low), dtype) + offset
        all_taps.append(taps_at(real, axis.size, "linear"))
    image = Image(ops, ops.reshape(x, (images, channels // offset_groups, *sizes)))
    patches = image.sampled(counting(ops, images, 2 * rank), all_taps)
    patches = Term(ops, move_axis(ops, patches.value, 2 * rank + 1, 1))
    if mask:
        mask = with_shape(ops, mask, (count, offset_groups * taps, *places), "the mask")
        patches = patches * reshaped(Term(ops, ops.cast(mask, dtype)), (images, 1, *shape[1:]))
    patches = reshaped(patches, (count, channels, *shape[1:]))
    return ops.cast(_filtered(ops, patches.value, ops.cast(w, dtype), groups), x.dtype)


def max_pool_places(ops: P.Ops, x: Value, axes: Sequence[Axis]) -> list[Value]:
    """For each spatial axis, where the first greatest element of each window lies."""
    window = tuple(axis.window for axis in axes)
    choice = ops.cast(ops.emit(P.pool, x, reduction="argmax", window=window, **sliding(axes)), i64)
    places = []
    for number, (axis, tap) in enumerate(zip(axes, coordinates(ops, choice, window), strict=True)):
        numbers = counting(ops, choice.shape[2 + number], len(axes) - number - 1)
        start = numbers * axis.stride - size_as(ops, axis.low)
        # Padding is chosen only if all elements are as low as it is. The first of them is meant.
        first = -apply(P.floor_div, start, axis.dilation)
        places.append((start + apply(P.maximum, Term(ops, tap), first) * axis.dilation).value)
    return places
