"""Detection boxes as offsets from anchors. A box is x1, y1, x2, y2, and includes both corners."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sorus.frontends.python.networks.arguments import Tensor, checked, expect
from sorus.ir.dtypes import FLOATS, DType, accumulator

_Four: TypeAlias = float | Sequence[float]


def _operands(name: str, anchors: Tensor, other: str, rows: Tensor) -> tuple[Tensor, Tensor, DType]:
    """Both in the dtype to compute in, and the result's dtype."""
    anchors = checked(anchors, f"{name}'s array of anchors", (..., 4), dtype="fi")
    pattern = (..., *anchors.shape)
    rows = checked(rows, f"{name}'s array of {other}", pattern, dtype="fi", anchors=anchors)
    floats = [x.dtype for x in (anchors, rows) if x.dtype in FLOATS]
    dtype = np.result_type(*floats) if floats else np.dtype(np.float32)
    return anchors.astype(accumulator(dtype)), rows.astype(accumulator(dtype)), dtype


def _four(x: _Four, name: str, like: Tensor) -> Tensor:
    return checked(x, name, (), (4,), dtype="fi").astype(like.dtype)


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes[..., :2], boxes[..., 2:]
    return (low + high) / 2, high - low + 1


def _clamped(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    # Unlike np.clip, this gives the whole gradient to an element that lies on a bound.
    return np.where(x < low, low, np.where(x > high, high, x))


def box_encode(anchors: Tensor, boxes: Tensor, means: _Four = 0, stds: _Four = 1) -> Tensor:
    """For each row of [..., 4], the shift of the centre in anchor sizes and the logarithm of the
    growth, as dx, dy, dw, dh, less `means` and divided by `stds`."""
    anchors, boxes, dtype = _operands("box_encode", anchors, "boxes", boxes)
    (origin, unit), (centre, size) = _centres_and_sizes(anchors), _centres_and_sizes(boxes)
    deltas = np.concatenate([(centre - origin) / unit, np.log(size / unit)], -1)
    return ((deltas - _four(means, "means", deltas)) / _four(stds, "stds", deltas)).astype(dtype)


def box_decode(
    anchors: Tensor,
    deltas: Tensor,
    means: _Four = 0,
    stds: _Four = 1,
    max_shape: Sequence[float] | None = None,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    """The inverse of `box_encode`. A side changes by at most the factor `wh_ratio_clip` or its
    inverse, and `max_shape=(H, W)` clamps x to the range from 0 to W, and y from 0 to H."""
    anchors, deltas, dtype = _operands("box_decode", anchors, "deltas", deltas)
    expect(wh_ratio_clip > 0, "wh_ratio_clip must be positive")
    deltas = deltas * _four(stds, "stds", deltas) + _four(means, "means", deltas)
    origin, unit = _centres_and_sizes(anchors)
    limit = np.abs(np.log(wh_ratio_clip)).astype(deltas.dtype)
    centre = origin + unit * deltas[..., :2]
    reach = (unit * np.exp(_clamped(deltas[..., 2:], -limit, limit)) - 1) / 2
    corners = [centre - reach, centre + reach]
    if max_shape is not None:
        sides = checked(max_shape, "max_shape", (2,), dtype="fi")[::-1].astype(deltas.dtype)
        corners = [_clamped(corner, 0, sides) for corner in corners]
    return np.concatenate(corners, -1).astype(dtype)
