"""Reading images at places that are real numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.frontends.compose.indexing import source_places, with_shape
from sorus.frontends.compose.terms import (
    cast,
    clamped,
    counting,
    magnitude,
    reshaped,
    size_as,
    taken,
    where,
)
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, accumulator, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply, move_axis

#: How many elements each mode reads along one axis.
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
#: From this many channels on, they fill a vector.
_MANY_CHANNELS = 8


class Taps(NamedTuple):
    """The elements that samples read along one axis. The first axis of each term counts the taps,
    and the others broadcast to the shape of the samples."""

    #: In range, even for a tap that is outside.
    places: Term
    weights: Term
    #: Which taps read a zero, or None if none does.
    is_outside: Term | None = None


def as_place(real: Term, size: Dim) -> Term:
    """The place on an axis that is nearest to a whole float. It is in range even for NaN."""
    return clamped(cast(clamped(real, 0, 2.0**50), i64), 0, size_as(real.ops, size - 1))


def cubic_weight(distance: Term, a: float) -> Term:
    """Keys's cubic convolution kernel."""
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance >= 2, 0, where(distance <= 1, near, far))


def taps_at(real: Term, size: Dim, mode: str, beyond: str = "zeros") -> Taps:
    """Taps around real places. `beyond` the ends are "zeros", or what a mode of padding gives."""
    ops, dtype, count = real.ops, real.value.dtype, _TAPS[mode]
    extent = size_as(ops, size, dtype)
    if beyond in ("zeros", "edge"):
        real = clamped(real, -3, extent + 2)  # An infinity has no fraction.
    base = apply(P.rint if mode == "nearest" else P.floor, real)
    steps = cast(counting(ops, count, real.value.rank), dtype) - (count - 1) // 2
    places, fraction = base + steps, real - base
    if mode == "linear":
        weights = where(steps.equals(0), 1 - fraction, fraction)
    else:
        weights = cubic_weight(magnitude(steps - fraction), -0.75) if count > 1 else steps + 1
    if beyond not in ("zeros", "edge"):
        return Taps(source_places(cast(places, i64), size, beyond), weights)
    is_outside = (places < 0) | (places >= extent) if beyond == "zeros" else None
    return Taps(as_place(places, size), weights, is_outside)


class Image:
    """N, C, spatial..., as a table with an entry for each pixel."""

    def __init__(self, ops: P.Ops, x: Value) -> None:
        count, channels, *self.sizes = x.shape
        self._by_rows = dims.typical(channels) >= _MANY_CHANNELS
        pixels = count * dims.product(self.sizes)
        x = move_axis(ops, x, 1, x.rank - 1 if self._by_rows else 0)
        self._table = ops.reshape(x, (pixels, channels) if self._by_rows else (channels, pixels))

    def sampled(self, images: Term, axes: Sequence[Taps], op: Primitive = P.reduce_sum) -> Term:
        """The weighted taps, combined by `op`, in the dtype of the weights. `images` says which
        image each sample reads, and has their rank. The channels are a new last axis."""
        ops, rank = images.ops, len(axes)
        places, weights, is_outside = images, None, None
        for number, (taps, size) in enumerate(zip(axes, self.sizes, strict=True)):
            # Each spatial axis gets an axis of taps to itself.
            own = [axis for axis in range(rank) if axis != number]
            index, weight, flag = (x and Term(ops, ops.unsqueeze(x.value, own)) for x in taps)
            assert index and weight
            places = places * size_as(ops, size) + index
            weights = weights * weight if weights else weight
            is_outside = is_outside | flag if is_outside and flag else is_outside or flag
        assert weights
        whole = places.value.shape
        shape = dims.product(whole[:rank]), dims.product(whole[rank:])

        def flat(x: Term) -> Term:
            return reshaped(Term(ops, ops.broadcast(x.value, whole)), shape)

        axis, dtype = 0 if self._by_rows else 1, weights.value.dtype
        if op is P.reduce_sum and self._table.dtype == dtype and shape[0] != 1:
            weights = where(is_outside, 0, weights) if is_outside else weights
            tables = flat(weights).value, flat(places).value
            result = ops.emit(P.blend, self._table, *tables, axis=axis)
        else:
            spread = (*shape, 1) if self._by_rows else shape
            values = cast(taken(Term(ops, self._table), flat(places), axis), dtype)
            values = values * reshaped(flat(weights), spread)
            values = where(reshaped(flat(is_outside), spread), 0, values) if is_outside else values
            result = ops.squeeze(values.emit(op, axes=(axis,)).value, [axis])
        result = result if self._by_rows else ops.swap_last_axes(result)
        return Term(ops, ops.reshape(result, (*whole[rank:], result.shape[1])))


def grid_sample(
    ops: P.Ops, x: Value, grid: Value, mode: str, padding: str, align_corners: bool
) -> Value:
    """N, C, spatial... read at a grid N, places..., rank, whose entries run from -1 to 1 and
    start with the last axis. `mode` is "nearest", "linear" or "cubic", and `padding` is "zeros",
    "border" or "reflection"."""
    rank = x.rank - 2
    if rank < 1 or grid.rank != x.rank:
        raise ops.blamed(TypingError(f"the grid {grid.type} doesn't suit {x.type}"))
    shape = (x.shape[0], *grid.shape[1:-1])
    grid = with_shape(ops, grid, (*shape, rank), "the grid")
    grid = ops.cast(grid, accumulator(grid.dtype))
    dtype = accumulator(x.dtype) if x.dtype in FLOATS else x.dtype if mode == "nearest" else f64
    mirror = "reflect" if align_corners else "symmetric"
    beyond = {"zeros": "zeros", "border": "edge", "reflection": mirror}[padding]
    axes = []
    for entry, size in zip(reversed(range(rank)), x.shape[2:], strict=True):
        share = reshaped(Term(ops, ops.slice_axis(grid, rank + 1, entry, 1)), shape) + 1
        share = cast(share, f64) if dtype == f64 else share
        extent = size_as(ops, size, share.value.dtype)
        real = share / 2 * (extent - 1) if align_corners else (share * extent - 1) / 2
        taps = taps_at(real, size, mode, beyond)
        axes.append(taps._replace(weights=cast(taps.weights, dtype)))
    samples = Image(ops, x).sampled(counting(ops, x.shape[0], rank), axes)
    return move_axis(ops, ops.cast(samples.value, x.dtype), rank + 1, 1)


def affine_grid(ops: P.Ops, theta: Value, sizes: Sequence[Dim], align_corners: bool) -> Value:
    """The grid for `grid_sample` that N matrices map an even grid of spatial `sizes` to."""
    rank, dtype = len(sizes), accumulator(theta.dtype)
    count = theta.shape[0] if theta.rank else 1
    matrices = ops.cast(with_shape(ops, theta, (count, rank, rank + 1), "theta"), dtype)

    def column(number: int) -> Term:
        entries = Term(ops, ops.slice_axis(matrices, 2, number, 1))
        return reshaped(entries, (count, *(1,) * rank, rank))

    grid = column(rank)
    for axis, size in enumerate(sizes):
        offsets = counting(ops, size, rank - axis) * 2 - size_as(ops, size - 1)
        width = size_as(ops, dims.maximum(size - 1, 1) if align_corners else size, dtype)
        grid = grid + column(rank - 1 - axis) * (cast(offsets, dtype) / width)
    return ops.cast(grid.value, theta.dtype)
