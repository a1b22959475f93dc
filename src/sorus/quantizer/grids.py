"""Choosing scales and zero points, and rounding weights to them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from sorus.ir.dtypes import Array, f32, f64

_TINY = float(np.finfo(f32).tiny)
_U8_MAX, _U4_MAX = 255, 15
#: Rounding at most doubles a weight, so sums that are planned to stay below this fit in int32.
_MOST_SUM = 2**30 - 2**10


class Grid(NamedTuple):
    """The 256 values that an activation is rounded to."""

    scale: np.float32
    zero_point: np.uint8

    @staticmethod
    def covering(low: float, high: float) -> "Grid":
        """Zero is always on the grid, so that padding is exact."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = np.float32(max((high - low or 1.0) / _U8_MAX, _TINY))
        return Grid(scale, np.uint8(min(round(-low / float(scale)), _U8_MAX)))

    def clips_to(self, low: float, high: float) -> bool:
        """Whether clipping to these bounds first would change no value's code."""
        with np.errstate(over="ignore"):
            codes = np.rint(np.array([low, high], f32) / self.scale) + self.zero_point
        return bool(codes[0] <= 0 and codes[1] >= _U8_MAX)


class Rounded(NamedTuple):
    """Weights as `(codes - zero_points) * scales`."""

    codes: Array
    scales: Array
    zero_points: Array
    error: float


def relative_error(squared_difference: float, squared_value: float) -> float:
    if not squared_difference:
        return 0.0
    ratio = squared_difference / squared_value if squared_value else np.inf
    return float(np.inf if np.isnan(ratio) else np.sqrt(ratio))


def sum_of_squares(x: Array) -> float:
    flat = x.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=f64))


def _error(restored: Array, weights: Array) -> float:
    return relative_error(sum_of_squares(restored - weights), sum_of_squares(weights))


def least_scales(weights: Array, axis: int, bias: Array | None, grid: Grid | None) -> Array:
    """For each channel, the finest scale at which no input overflows its int32 sum. The bias
    counts where it is part of that sum, which is when the input has a fixed grid."""
    others = tuple(n for n in range(weights.ndim) if n != axis)
    reach: Array = np.abs(weights).sum(others, f64) * _U8_MAX
    if bias is None or grid is None:
        return reach / _MOST_SUM
    input_scale = float(grid.scale)
    least: Array = (reach + np.abs(bias, dtype=f64) / input_scale) / _MOST_SUM
    # The bias's scale is the product of the two, and must not underflow.
    return np.maximum(least, _TINY / input_scale)


def _usable(scales: Array) -> Array:
    """As float32. A scale of 0 belongs to weights that are all 0, which any other suits."""
    return np.where(scales == 0, 1, np.clip(scales, _TINY, np.finfo(f32).max)).astype(f32)


def symmetric(
    weights: Array, axis: int, bits: int, per_channel: bool, least: Array | float = 0.0
) -> Rounded:
    most = 2 ** (bits - 1) - 1
    others = tuple(n for n in range(weights.ndim) if n != axis)
    wanted = np.maximum(np.abs(weights).max(others).astype(f64) / most, least)
    scales = _usable(wanted if per_channel else wanted.max())
    steps = np.expand_dims(scales, others) if per_channel else scales
    codes = np.clip(np.rint(weights / steps), -most, most)
    error = _error(codes * steps, weights)
    return Rounded(codes.astype(np.int8), scales, np.zeros(scales.shape, np.int8), error)


def in_blocks(matrix: Array, axis: int, block_size: int) -> Rounded:
    """4-bit codes, with a scale and a zero point for each block along `axis`."""
    starts = np.arange(0, matrix.shape[axis], block_size)
    low = np.minimum(np.minimum.reduceat(matrix, starts, axis), 0).astype(f64)
    high = np.maximum(np.maximum.reduceat(matrix, starts, axis), 0)
    scales = _usable((high - low) / _U4_MAX)
    zero_points = np.clip(np.rint(-low / scales), 0, _U4_MAX).astype(f32)
    blocks = np.arange(matrix.shape[axis]) // block_size
    steps, offsets = scales.take(blocks, axis), zero_points.take(blocks, axis)
    codes = np.clip(np.rint(matrix / steps) + offsets, 0, _U4_MAX)
    error = _error((codes - offsets) * steps, matrix)
    uint4 = ml_dtypes.uint4
    return Rounded(codes.astype(uint4), scales, zero_points.astype(uint4), error)


def bias_codes(bias: Array, scales: Array) -> Array:
    codes: Array = np.rint(bias.astype(f64) / scales)
    return codes.astype(np.int32)
