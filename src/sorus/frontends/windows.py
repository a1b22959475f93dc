"""The geometry of sliding windows, which all frontends share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Value


class Axis(NamedTuple):
    """How a window slides along one spatial axis."""

    size: Dim
    window: Dim
    stride: int
    dilation: int
    low: Dim
    high: Dim
    #: How far the last window may reach past the padding, under ceil_mode.
    overhang: Dim = 0

    @property
    def span(self) -> Dim:
        return (self.window - 1) * self.dilation + 1

    def padded_same(self, *, extra_goes_high: bool) -> "Axis":
        total = dims.maximum(self.span - 1 - (self.size - 1) % self.stride, 0)
        low = (total if extra_goes_high else total + 1) // 2
        # Padding up to span - 1 in all adds no window, and keeps a symbolic count simple.
        return self._replace(
            low=low, high=(total if isinstance(total, int) else self.span - 1) - low
        )

    def rounded_up(self) -> "Axis":
        """Take in a last, partial window, unless it would start in the padding."""
        high = dims.minimum(self.high, self.span - 1)
        overhang = dims.minimum(self.stride - 1, self.span - 1 - high)
        if isinstance(self.size, int):
            unused = (self.size + self.low + high + overhang - self.span) % self.stride
            overhang = dims.maximum(overhang - unused, 0)
        return self._replace(high=high, overhang=overhang)


def sliding(axes: Sequence[Axis]) -> dict[str, Any]:
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "low": tuple(axis.low for axis in axes),
        "high": tuple(axis.high + axis.overhang for axis in axes),
    }


def averaged(ops: P.Ops, x: Value, axes: Sequence[Axis], count_include_pad: bool) -> Value:
    window = tuple(axis.window for axis in axes)
    wide = ops.cast(x, accumulator(x.dtype))
    sums = ops.emit(P.pool, wide, reduction="sum", window=window, **sliding(axes))
    divisor = ops.scalar(1, wide.dtype)
    for place, axis in enumerate(axes, 2):
        if count_include_pad:
            axis = axis._replace(size=axis.low + axis.size + axis.high, low=0, high=0)
        counts = ops.cast(_elements_covered(ops, axis, sums.shape[place]), wide.dtype)
        counts = ops.reshape(counts, [*counts.shape, *[1] * (x.rank - 1 - place)])
        divisor = ops.apply(P.mul, divisor, counts)
    return ops.cast(ops.apply(P.div, sums, divisor), x.dtype)


def _elements_covered(ops: P.Ops, axis: Axis, windows: Dim) -> Value:
    """How many of each window's places hold an element, and not padding."""
    if (axis.low, axis.high, axis.overhang) == (0, 0, 0):
        return ops.sizes([axis.window])
    starts = ops.apply(P.mul, ops.emit(P.iota, size=windows), axis.stride)

    def places_before(position: Dim) -> Value:
        distance = ops.apply(P.sub, ops.sizes([position + axis.dilation - 1], ()), starts)
        places = ops.apply(P.floor_div, distance, axis.dilation)
        return ops.apply(P.minimum, ops.apply(P.maximum, places, 0), ops.sizes([axis.window]))

    return ops.apply(P.sub, places_before(axis.low + axis.size), places_before(axis.low))
