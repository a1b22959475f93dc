"""Running a program for each tile of views that have one shape."""

import math
from collections.abc import Iterator, Sequence

from sorus.backends.cuda.kernels import tiling
from sorus.backends.cuda.kernels.spans import Span, Tile, length_of, power_of_two
from sorus.backends.cuda.source import Code
from sorus.ir import dims
from sorus.schedule.views import Axis, View, axes_of, merged_axes

_VECTOR_BYTES = 16


def flat_span(code: Code, axes: Sequence[Axis], most: int = tiling.TILE) -> Span:
    """Each program takes a run of places, whatever axes it crosses."""
    block = power_of_two(length_of(axes), most)
    code.warps = tiling.warps_for(block)
    (place,) = code.program(dims.ceildiv(length_of(axes), block))
    return Span.tile(code, axes, place, block)


def ordered_tile(code: Code, views: Sequence[View], order: Sequence[int]) -> Tile:
    """Where the innermost axis makes whole rows of a tile, what is the same along a row, such as
    an index or a channel's scale, is loaded once for it."""
    axes = merged_axes(axes_of(views, order))
    width = math.gcd(tiling.TILE, *dims.terms_of(axes[-1].size).values()) if axes else 1
    if len(axes) < 2 or width < tiling.WARP:
        return Tile(code, views, flat_span(code, axes))
    height = power_of_two(length_of(axes[:-1]), tiling.TILE // width)
    return _planar_tile(code, views, [], axes[:-1], axes[-1:], height, width)


def elementwise_tiles(code: Code, reads: Sequence[View], writes: Sequence[View]) -> Iterator[Tile]:
    """The caller writes its code for each of these, of which a program runs one."""
    views, order = [*reads, *writes], writes[0].order()
    axes, crossing = merged_axes(axes_of(views, order)), tiling.crossing(reads, writes)
    if crossing is not None:
        at = order.index(crossing)
        outer, down, across = (axes_of(views, x) for x in (order[:at], [crossing], order[at + 1 :]))
        blocks = tiling.crossed_blocks(length_of(down), length_of(across))
        yield _planar_tile(code, views, outer, down, across, *blocks)
    elif _has_a_ragged_end(axes, writes[0]):
        # A mask that may end inside a vector would cost every program its vector loads.
        span, whole = flat_span(code, axes), code.size(length_of(axes) // tiling.TILE)
        with code.block(f"if tl.program_id(0) < {whole}"):
            yield Tile(code, views, Span(code, axes, span.index, None))
        with code.block("else"):
            yield Tile(code, views, span)
    else:
        yield ordered_tile(code, views, order)


def _has_a_ragged_end(axes: Sequence[Axis], result: View) -> bool:
    if len(axes) != 1 or dims.bounds(axes[0].size)[1] < tiling.BUSY * tiling.TILE:
        return False
    return axes[0].size * result.dtype.itemsize % _VECTOR_BYTES != 0


def _planar_tile(
    code: Code,
    views: Sequence[View],
    outer: Sequence[Axis],
    down: Sequence[Axis],
    across: Sequence[Axis],
    height: int,
    width: int,
) -> Tile:
    code.warps = min(tiling.warps_for(height * width), 8)
    counts = [dims.ceildiv(length_of(down), height), dims.ceildiv(length_of(across), width)]
    *plane, row, column = code.program(*[length_of(outer)] * bool(outer), *counts)
    return Tile(
        code,
        views,
        *(Span.at(code, outer, place) for place in plane),
        Span.tile(code, down, row, height, tiling.SIDES[0]),
        Span.tile(code, across, column, width, tiling.SIDES[1]),
    )
