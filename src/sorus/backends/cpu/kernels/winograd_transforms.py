"""The transforms of Winograd's F(4x4, 3x3), which takes 36 products for 144.

Along one axis, a filter of 3 and a tile of 4 are polynomials, and their product is fixed by its
values at six *points*: 0, A, -A, B, -B and infinity. A correlation and both of its gradients are
transposes of that product. Vectors run along channels, so no transform shuffles.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from sorus import kernel as kl
from sorus.backends.cpu.kernels import winograd_integers as integers
from sorus.ir.dtypes import DType
from sorus.ir.types import CHANNEL_BLOCK

TILE, WINDOW = 4, 3
SIDE = TILE + WINDOW - 1
POINTS, TAPS = SIDE**2, WINDOW**2

#: Exact in binary, and near 1 / sqrt(2) and sqrt(2), which round less than the usual 1 and 2.
_A, _B = 0.6875, 1.4375
#: The reciprocals of the Lagrange denominators at 0, A and B. The filters take them.
_SCALES = 1 / (_A * _B) ** 2, 0.5 / _A**2 / (_A**2 - _B**2), 0.5 / _B**2 / (_B**2 - _A**2)

_Line: TypeAlias = Sequence[kl.Val]
_Transform: TypeAlias = Callable[[_Line], _Line]


def _plus(total: kl.Val, factor: float, x: kl.Val) -> kl.Val:
    return kl.fma(kl.const(factor, kl.f32, x.lanes), x, total)


def _pair(even: kl.Val, point: float, odd: kl.Val) -> list[kl.Val]:
    return [_plus(even, point, odd), _plus(even, -point, odd)]


def _image_to_points(d: _Line) -> _Line:
    a2, b2 = _A**2, _B**2
    even_a, odd_a = _plus(d[4], -b2, d[2]), _plus(d[3], -b2, d[1])
    even_b, odd_b = _plus(d[4], -a2, d[2]), _plus(d[3], -a2, d[1])
    zero = _plus(even_a, -a2, _plus(d[2], -b2, d[0]))
    infinity = _plus(_plus(d[5], -b2, d[3]), -a2, odd_a)
    return [zero, *_pair(even_a, _A, odd_a), *_pair(even_b, _B, odd_b), infinity]


def _tile_to_points(y: _Line) -> _Line:
    pairs = [_pair(_plus(y[0], p * p, y[2]), p, _plus(y[1], p * p, y[3])) for p in (_A, _B)]
    return [y[0], *pairs[0], *pairs[1], y[3]]


def _points_to_tile(m: _Line) -> _Line:
    sum_a, sum_b, odd_a, odd_b = m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]
    return [
        m[0] + sum_a + sum_b,
        _plus(odd_a * _A, _B, odd_b),
        _plus(sum_a * _A**2, _B**2, sum_b),
        _plus(_plus(m[5], _A**3, odd_a), _B**3, odd_b),
    ]


def _filter_to_points(w: _Line) -> _Line:
    points = zip((_A, _B), _SCALES[1:], strict=True)
    pairs = [_pair(_plus(w[0] * s, s * p * p, w[2]), s * p, w[1]) for p, s in points]
    return [w[0] * _SCALES[0], *pairs[0], *pairs[1], w[2]]


def _points_to_filter(m: _Line) -> _Line:
    zero, a, b = _SCALES
    sum_a, sum_b, odd_a, odd_b = m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]
    return [
        _plus(_plus(m[0] * zero, a, sum_a), b, sum_b),
        _plus(odd_a * (a * _A), b * _B, odd_b),
        _plus(_plus(m[5], a * _A**2, sum_a), b * _B**2, sum_b),
    ]


def _lanes(dtype: DType) -> int:
    return min(kl.target().vector_bytes // dtype.itemsize, CHANNEL_BLOCK)


def _load(start: kl.Ptr, count: int, stride: kl.Index, dtype: DType | None = None) -> _Line:
    dtype = start.dtype if dtype is None else dtype
    return [kl.cast((start + i * stride).load(_lanes(dtype)), dtype) for i in range(count)]


def _store(start: kl.Ptr, line: _Line, stride: kl.Index) -> None:
    for i, vector in enumerate(line):
        (start + i * stride).store(vector)


def _shared(key: Hashable, write: Callable[..., None], *arguments: kl.Ptr | kl.Index) -> None:
    """Call `write` as a function of its own, so that a program has each transform only once."""
    module = kl.current_module()
    kinds = [kl.PointerTo(x.dtype) if isinstance(x, kl.Ptr) else kl.i64 for x in arguments]
    key, signature = (key, *kinds), kl.Signature(kinds)
    module.once(key, lambda: kl.private_function(module, "transform", signature, write))(*arguments)


def transform_patch(
    side: int,
    corner: kl.Ptr,
    row_stride: kl.Index,
    rows: tuple[kl.Index, kl.Index],
    columns: tuple[kl.Index, kl.Index],
    points: kl.Ptr,
    point_stride: kl.Index,
    zero_point: int = 0,
) -> None:
    """Take one block of channels of a square patch to the points: of the image if `side` is `SIDE`,
    and of the result's gradient if it is `TILE`. Only the ranges `rows` and `columns` of the patch
    are read, and the rest is zero. An image of bytes has its `zero_point` taken off."""
    transform: _Transform = _image_to_points if side == SIDE else _tile_to_points
    dtype, row_size = points.dtype, side * CHANNEL_BLOCK
    lanes, is_float = _lanes(dtype), dtype == kl.f32
    transform = transform if is_float else integers.image_to_points

    def load(place: kl.Ptr) -> kl.Val:
        return place.load(lanes) if is_float else kl.cast(place.load(lanes), dtype) - zero_point

    def write(corner: kl.Ptr, points: kl.Ptr, *sizes: kl.Val) -> None:
        row_stride, top, bottom, left, right, point_stride = sizes
        zero, halfway = kl.const(0, dtype, lanes), kl.stack(dtype, SIDE * row_size)
        word = int.from_bytes([zero_point % 256] * 8, signed=True)
        zeros = kl.table([word] * (row_size // 2)).address()
        starts = []
        for row in range(side):
            is_inside = (row >= top) & (row < bottom)
            address = kl.select(is_inside, (corner + row * row_stride).address(), zeros)
            starts.append(kl.pointer_at(address, corner.dtype))
        for column in kl.loop(side):
            is_inside = (column >= left) & (column < right)
            places = [column * CHANNEL_BLOCK + lane for lane in range(0, CHANNEL_BLOCK, lanes)]
            with kl.when(is_inside):
                for place in places:
                    given = [load(start + place) for start in starts]
                    _store(halfway + place, transform(given), row_size)
            with kl.when(~is_inside):
                for place in places:
                    _store(halfway + place, [zero] * SIDE, row_size)
        for index in kl.loop(SIDE):
            for lane in range(0, CHANNEL_BLOCK, lanes):
                line = _load(halfway + (index * row_size + lane), side, CHANNEL_BLOCK)
                _store(points + (index * SIDE * point_stride + lane), transform(line), point_stride)

    key = transform_patch, side, zero_point
    _shared(key, write, corner, points, row_stride, *rows, *columns, point_stride)


def from_points(
    side: int, points: kl.Ptr, point_stride: kl.Index, result: kl.Ptr, width: int
) -> None:
    """Take `width` columns from the points to a square: a tile if `side` is `TILE`, and a filter's
    gradient if it is `WINDOW`. The result has a row of `width` for each place in the square."""
    transform: _Transform = _points_to_tile if side == TILE else _points_to_filter
    lanes, is_float = _lanes(points.dtype), points.dtype == kl.f32
    transform = transform if is_float else integers.points_to_tile

    def write(points: kl.Ptr, result: kl.Ptr, point_stride: kl.Val) -> None:
        halfway = kl.stack(points.dtype, side * SIDE * width)
        for row in kl.loop(SIDE):
            for lane in range(0, width, lanes):
                line = _load(points + (row * SIDE * point_stride + lane), SIDE, point_stride)
                _store(halfway + (row * side * width + lane), transform(line), width)
        for place in kl.loop(0, side * width, lanes):
            line = transform(_load(halfway + place, SIDE, side * width))
            _store(result + place, line if is_float else integers.unscaled(line), side * width)

    _shared((from_points, side, width), write, points, result, point_stride)


def transform_filters(
    filters: kl.Ptr,
    strides: tuple[int, int],
    flipped: bool,
    points: kl.Ptr,
    point_stride: kl.Index,
    width: int,
) -> None:
    """Take one channel of `width` filters to the points. `strides` are those between filters and
    between taps, of which one is 1."""
    lanes, (filter_stride, tap_stride) = _lanes(points.dtype), strides
    transform = _filter_to_points if points.dtype == kl.f32 else integers.filter_to_points

    def taps_of(start: kl.Ptr, filter_stride: kl.Val) -> _Line:
        if tap_stride != 1:
            return _load(start, TAPS, tap_stride, points.dtype)
        taps: list[kl.Val] = []
        while TAPS - len(taps) > 1:
            count = min(TAPS - len(taps), lanes)
            rows = [
                (start + (i * filter_stride + len(taps))).load(lanes, count) for i in range(lanes)
            ]
            taps += kl.transpose(rows)[:count]
        return taps + [
            (start + tap).load(lanes, None, filter_stride) for tap in range(len(taps), TAPS)
        ]

    def write(filters: kl.Ptr, points: kl.Ptr, filter_stride: kl.Val, point_stride: kl.Val) -> None:
        halfway = kl.stack(points.dtype, SIDE * WINDOW * width)
        for lane in kl.loop(0, width, lanes):
            taps = taps_of(filters + lane * filter_stride, filter_stride)[:: -1 if flipped else 1]
            for column in range(WINDOW):
                line = transform(taps[column::WINDOW])
                _store(halfway + (column * width + lane), line, WINDOW * width)
        for row in kl.loop(SIDE):
            for lane in range(0, width, lanes):
                line = transform(_load(halfway + (row * WINDOW * width + lane), WINDOW, width))
                _store(points + (row * SIDE * point_stride + lane), line, point_stride)

    key = transform_filters, tap_stride, flipped, width
    _shared(key, write, filters, points, filter_stride, point_stride)
