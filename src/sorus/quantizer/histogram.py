"""A histogram of an activation, and the range to round it in.

The bins grow geometrically and cover all of float32. So they need no range in advance: one pass
over the data fills them, in any order.
"""

import numpy as np

from sorus import primitives as P
from sorus.ir.dtypes import Array, f64, i32, i64
from sorus.ir.graph import Value

_PER_OCTAVE = 32
_LEAST_EXPONENT, _OCTAVES = -126, 254
#: The bins for one sign. The first has the zeros, and whatever is below the normal numbers.
_SIDE = _OCTAVES * _PER_OCTAVE + 1
BINS = 2 * _SIDE
_STEPS = 255
#: The bounds that are tried, as fractions of the extreme value.
_FRACTIONS = 2 ** (-np.arange(160) / 16)


def counts_of(ops: P.Ops, x: Value) -> Value:
    """For a vector: the counts of positive values by magnitude, and then of negative ones."""
    exponent = ops.apply(P.sub, ops.emit(P.log2, ops.emit(P.abs_, x)), _LEAST_EXPONENT)
    place = ops.apply(P.add, ops.apply(P.mul, exponent, _PER_OCTAVE), 1)
    place = ops.apply(P.minimum, place, _SIDE - 1)
    place = ops.apply(P.where, ops.apply(P.less, 0, place), place, 0)  # NaN too.
    bins = ops.cast(place, i32)
    bins = ops.apply(P.where, ops.apply(P.less, x, 0), ops.apply(P.add, bins, _SIDE), bins)
    zeros = ops.broadcast(ops.scalar(0, i64), (BINS,))
    ones = ops.broadcast(ops.scalar(1, i64), x.shape)
    return ops.emit(P.scatter, zeros, bins, ones, axis=0, add=True)


def _filled(counts: Array, position: float, low: float, high: float) -> tuple[Array, Array]:
    """In rising order, a value for each bin that isn't empty, and its count. `position` is where
    in its bin the value lies, from 0 at the edge near zero to 1 at the other."""
    magnitudes = 2 ** ((np.arange(_SIDE) - 1 + position) / _PER_OCTAVE + _LEAST_EXPONENT)
    magnitudes[0] = 0
    values = np.concatenate([-magnitudes[::-1], magnitudes])
    ordered = np.concatenate([counts[_SIDE:][::-1], counts[:_SIDE]]).astype(f64)
    return np.clip(values[ordered > 0], low, high), ordered[ordered > 0]


def percentile_range(counts: Array, low: float, high: float, percent: float) -> tuple[float, float]:
    """Each end leaves out at most `100 - percent` percent of the values that aren't zero."""
    values, weights = _filled(counts, 1, low, high)
    values, weights = values[values != 0], weights[values != 0]
    if percent == 100 or not values.size:
        return low, high
    spare = weights.sum() * (1 - percent / 100)
    first = np.searchsorted(np.cumsum(weights), spare, "right")
    last = np.searchsorted(np.cumsum(weights[::-1]), spare, "right")
    return float(values[first]), float(values[-1 - last])


def least_squares_range(counts: Array, low: float, high: float) -> tuple[float, float]:
    """The range in which clipping and rounding together give the least squared error."""
    values, weights = _filled(counts, 0.5, low, high)

    def errors(lows: Array, highs: Array) -> Array:
        lows, highs = lows[:, None], highs[:, None]
        clipped = np.clip(values, lows, highs)
        # A value that is far less than a step rounds to zero.
        rounding = np.minimum(np.square((highs - lows) / _STEPS) / 12, np.square(clipped))
        total: Array = (np.square(values - clipped) + rounding) @ weights
        return total

    lowest, highest = low, high
    for _ in range(2 if lowest and highest else 1):
        high = highest * _FRACTIONS[errors(np.array([low]), highest * _FRACTIONS).argmin()]
        low = lowest * _FRACTIONS[errors(lowest * _FRACTIONS, np.array([high])).argmin()]
    return float(low), float(high)
