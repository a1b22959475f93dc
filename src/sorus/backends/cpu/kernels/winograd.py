"""3x3 convolutions of stride 1, and their gradients, as one matrix product for each Winograd point.

At the points, images take 2.25 times their size and filters 4 times. So only the smaller of the two
is transformed by a launch of its own. The other is transformed piece by piece, into scratch memory.

Images are blocked, and seen as (N, H, W, C). Tiles are counted through the whole batch.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue, column_offset
from sorus.backends.cpu.kernels.filter_gradient import FilterResults, share_of
from sorus.backends.cpu.kernels.indexing import scaled, unravel
from sorus.backends.cpu.kernels.tiles import (
    ROWS,
    Rows,
    accumulate_tile,
    evenly_spaced,
    multiply_tile,
    row_tiles,
)
from sorus.backends.cpu.kernels.winograd_transforms import (
    POINTS,
    SIDE,
    TAPS,
    TILE,
    WINDOW,
    from_points,
    transform_filters,
    transform_patch,
)
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, f32, i16
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: Roughly the cycles to take a block of channels to the points or back.
TRANSFORM_CYCLES = 200


def point_dtype(dtype: DType) -> DType:
    return f32 if dtype == f32 else i16


def _run_length(channels: int, dtype: DType) -> int:
    """How many of a tile's channels lie side by side at a point."""
    return CHANNEL_BLOCK if dtype == f32 else channels


def point_stride(elements: int, dtype: DType = f32) -> int:
    """From one point's matrix to the next: an odd number of cache lines, since a transform touches
    all of the matrices at once, and they must not share a set."""
    line = kl.CACHE_LINE // dtype.itemsize
    return (-(-elements // line) | 1) * line


def _fixed(size: Dim) -> int:
    return dims.evaluate(size, {})


class Tiling(NamedTuple):
    """How the result of a convolution is cut into tiles, and those into blocks."""

    #: The result's N, H and W.
    shape: Shape
    #: The padding before the image's rows and columns. A negative amount crops.
    low: Shape
    block: int
    zero_point: int = 0

    @property
    def grid(self) -> Shape:
        count, *sizes = self.shape
        return count, *(dims.ceildiv(size, TILE) for size in sizes)

    @property
    def tiles(self) -> Dim:
        return dims.product(self.grid)

    @property
    def blocks(self) -> Dim:
        return dims.ceildiv(self.tiles, self.block)

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of(self.shape + self.low)

    def corner(self, call: Invocation, tile: kl.Index) -> list[kl.Index]:
        image, row, column = unravel(tile, [call.size(size) for size in self.grid])
        return [image, row * TILE, column * TILE]

    def transform(
        self,
        call: Invocation,
        side: int,
        image: tuple[View, kl.Ptr],
        tiles: tuple[kl.Index, kl.Index],
        channels: tuple[kl.Index, int],
        points: kl.Ptr,
        width: int = CHANNEL_BLOCK,
        only: kl.Index | None = None,
    ) -> None:
        """Write (points, channels / width, block, width) for ranges of tiles and channels, each
        given by its start and its length. With `only`, do just that block of those channels."""
        view, pointer = image
        height, length = map(call.size, view.shape[1:3])
        strides = [*map(call.size, view.strides[:2]), CHANNEL_BLOCK]
        above, before = map(call.size, self.low) if side == SIDE else (0, 0)
        every = kl.loop(0, channels[1], CHANNEL_BLOCK)
        for channel in every if only is None else [only * CHANNEL_BLOCK]:
            plane = pointer + column_offset(call, view, channels[0] + channel)
            panel = points + (channel // width * self.block * width + channel % width)
            for tile in kl.loop(tiles[1]):
                number, row, column = self.corner(call, tiles[0] + tile)
                row, column = row - above, column - before
                corner = plane + sum(map(scaled, (number, row, column), strides))
                inside = (-row, height - row), (-column, length - column)
                result = panel + tile * width, point_stride(self.block * channels[1], points.dtype)
                transform_patch(side, corner, strides[1], *inside, *result, self.zero_point)


def _transform_panel(
    filters: View, start: kl.Ptr, panel: kl.Index, flipped: bool, points: kl.Ptr
) -> None:
    """From (panels, width, channels, taps) to one panel's (points, channels, width)."""
    _, width, channels, _ = map(_fixed, filters.shape)
    next_panel, next_filter, next_channel, next_tap = map(_fixed, filters.strides)
    for channel in kl.loop(channels):
        source = start + (panel * next_panel + channel * next_channel)
        destination, stride = points + channel * width, point_stride(channels * width, points.dtype)
        transform_filters(source, (next_filter, next_tap), flipped, destination, stride, width)


@dataclass(frozen=True)
class TransformFilters(Kernel):
    """Reads (panels, width, channels, taps), and writes a row for each panel."""

    flipped: bool

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (filters,), (source, result) = reads, call.pointers
        panels, _, channels, _ = map(_fixed, filters.shape)
        for panel in call.tasks(panels, panels * channels * TRANSFORM_CYCLES):
            points = result + panel * _fixed(writes[0].shape[1])
            _transform_panel(filters, source, panel, self.flipped, points)


@dataclass(frozen=True)
class TransformImages(Kernel):
    """Writes a row for each block of tiles."""

    tiling: Tiling

    @property
    def symbols(self) -> frozenset[str]:
        return self.tiling.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x,), (source, result), tiling = reads, call.pointers, self.tiling
        tiles, channels = call.size(tiling.tiles), _fixed(x.shape[-1])
        counts = [call.size(tiling.blocks), channels // CHANNEL_BLOCK]
        for task in call.tasks(math.prod(counts), tiles * counts[1] * TRANSFORM_CYCLES):
            block, only = unravel(task, counts)
            first = block * tiling.block
            own = first, kl.lesser(tiles - first, tiling.block)
            points = result + block * _fixed(writes[0].shape[1])
            run = _run_length(channels, points.dtype)
            tiling.transform(call, SIDE, (x, source), own, (0, channels), points, run, only)


class RawFilters(NamedTuple):
    """A panel that a task has to transform."""

    view: View
    start: kl.Ptr
    panel: kl.Index
    #: The panel that the thread transformed last.
    held: kl.Var

    def transform(self, flipped: bool, points: kl.Ptr) -> None:
        with kl.when(self.held.value != self.panel):
            self.held.value = self.panel
            _transform_panel(self.view, self.start, self.panel, flipped, points)


class AtPoints(NamedTuple):
    """The matrices of a task, with a row for each of its tiles."""

    images: kl.Ptr
    filters: kl.Ptr
    products: kl.Ptr
    #: Of each of those, from one point to the next.
    strides: tuple[int, int, int]
    rows: kl.Index
    run: int
    width: int

    def tiles(
        self,
    ) -> Iterator[tuple[kl.Index, kl.Ptr, kl.Index, kl.Ptr, kl.Ptr, tuple[kl.Ptr, kl.Index]]]:
        """Loop over register tiles: (number, left, row count, right, sums, upcoming)."""
        x_stride, w_stride, product_stride = self.strides
        passes = kl.ceil_div(self.rows, ROWS)
        for point in kl.loop(POINTS):
            right = self.filters + point * w_stride
            for number, row, rows in row_tiles(self.rows):
                left = self.images + (point * x_stride + row * self.run)
                sums = self.products + (point * product_stride + row * self.width)
                upcoming = right + (w_stride + number * (w_stride // passes)), passes
                yield point * passes + number, left, rows, right, sums, upcoming


@dataclass(frozen=True)
class Winograd(Kernel):
    """Reads the images and the filters, one of them already transformed, and then the epilogue's
    operands. Those and the results are (N, H, W, filters)."""

    epilogue: Formula
    tiling: Tiling
    channels: int
    width: int
    flipped: bool
    #: How many channels of a panel of filters a task transforms at once.
    slab: int

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols | self.tiling.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        x, w, *extras = reads
        tiling, channels, width = self.tiling, self.channels, self.width
        tiles, blocks = call.size(tiling.tiles), call.size(tiling.blocks)
        panels = _fixed(writes[0].shape[-1]) // width
        dtype, sum_dtype = point_dtype(x.dtype), self.epilogue.terms[0].dtype
        takes_images, run = w.rank == 2, _run_length(channels, dtype)
        x_stride = point_stride(tiling.block * channels, dtype)
        w_stride = point_stride((channels if takes_images else self.slab) * width, dtype)
        product_stride = point_stride(tiling.block * width)
        own, products = call.scratch(
            (dtype, POINTS * (x_stride if takes_images else w_stride)),
            (sum_dtype, POINTS * product_stride),
        )
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        square, held = kl.stack(sum_dtype, TILE**2 * width), kl.Var(-1)

        for task in call.tasks(blocks * panels, tiles * panels * channels * POINTS):
            # Neighbouring tasks share the operand that they have to transform.
            if takes_images:
                block, panel = unravel(task, [blocks, panels])
            else:
                panel, block = unravel(task, [panels, blocks])
            first = block * tiling.block
            count = kl.lesser(tiles - first, tiling.block)
            if takes_images:
                images, filters = own, call.pointers[1] + panel * POINTS * w_stride
                with kl.when(held.value != block):
                    held.value = block
                    source = x, call.pointers[0]
                    tiling.transform(call, SIDE, source, (first, count), (0, channels), own, run)
            else:
                images, filters = call.pointers[0] + block * POINTS * x_stride, own
            strides = x_stride, w_stride, product_stride
            raw = None if takes_images else RawFilters(w, call.pointers[1], panel, held)
            self.multiply(AtPoints(images, filters, products, strides, count, run, width), raw)
            for tile in kl.loop(count):
                from_points(TILE, products + tile * width, product_stride, square, width)
                self._finish(call, epilogue, square, first + tile, panel, panels)

    def multiply(self, points: AtPoints, raw: RawFilters | None) -> None:
        if raw and self.slab < self.channels:
            self._multiply_slabs(points, raw)
            return
        if raw:
            raw.transform(self.flipped, points.filters)
        block, run, width = self.tiling.block, points.run, self.width
        segments = kl.table(range(0, self.channels * block, block * run))
        for _, base, rows, right, sums, upcoming in points.tiles():
            left = Rows(base, evenly_spaced(run), segments, self.channels // run, run, 1)
            multiply_tile(left, rows, right, width, width, sums, width, upcoming)

    def _multiply_slabs(self, points: AtPoints, raw: RawFilters) -> None:
        """The filters stay in the cache from their transform to their use. Meanwhile the tiles
        fetch the images for the next point, and the filters for the next slab."""
        block, slab, width = self.tiling.block, self.slab, self.width
        segments = kl.table(range(0, slab * block, block * points.run))
        depth = evenly_spaced(points.run), segments, slab // points.run, points.run, 1
        view, lanes = raw.view.sliced(2, 0, slab), kl.target().lanes(f32)
        for place in kl.loop(0, POINTS * points.strides[2], lanes):
            (points.products + place).store(kl.const(0, f32, lanes))
        passes, line = kl.ceil_div(points.rows, ROWS), kl.CACHE_LINE // f32.itemsize
        share = kl.ceil_div(slab * TAPS * width, POINTS * passes * line) * line
        for first in kl.loop(0, self.channels, slab):
            start = raw.start + (
                raw.panel * _fixed(view.strides[0]) + first * _fixed(view.strides[2])
            )
            _transform_panel(view, start, 0, self.flipped, points.filters)
            own = points._replace(images=points.images + first * block)
            for call, base, rows, right, sums, _ in own.tiles():
                if view.strides[1] == 1:
                    for place in kl.loop(0, share, line):
                        (start + (slab * TAPS * width + call * share + place)).prefetch()
                number = call % passes
                ahead = own.images + (
                    (call // passes + 1) * points.strides[0] + number * (slab * block // passes)
                )
                upcoming = ahead, kl.greater(width * passes // block, 1)
                multiply_tile(
                    Rows(base, *depth), rows, right, width, width, sums, width, upcoming, True
                )

    def _finish(
        self,
        call: Invocation,
        epilogue: TileEpilogue,
        square: kl.Ptr,
        tile: kl.Index,
        panel: kl.Index,
        panels: int,
    ) -> None:
        number, top, left = self.tiling.corner(call, tile)
        _, height, length = map(call.size, self.tiling.shape)
        strides = [[call.size(stride) for stride in view.strides] for view in epilogue.views]
        for row in kl.loop(kl.lesser(height - top, TILE)):
            starts = [
                pointer + sum(map(scaled, (number, top + row, left), steps))
                for pointer, steps in zip(call.pointers[2:], strides, strict=True)
            ]
            epilogue.apply(
                square + row * TILE * self.width,
                starts,
                lambda view, column: scaled(column, strides[view][2]),
                kl.lesser(length - left, TILE),
                panel,
                panels,
            )


@dataclass(frozen=True)
class WinogradFilterGradient(Kernel):
    """Reads the images and the result's gradient. The rest is as for `FilterGradient`."""

    epilogue: Formula
    tiling: Tiling
    #: Of a task. They divide those of the convolution, and `width` divides `filters`.
    channels: int
    filters: int
    width: int

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols | self.tiling.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        x, g, *extras = reads
        tiling, channels, filters, width = self.tiling, self.channels, self.filters, self.width
        tiles, chunk, parts = call.size(tiling.tiles), tiling.block, _fixed(writes[0].shape[0])
        x_stride, g_stride = point_stride(chunk * channels), point_stride(chunk * filters)
        sum_stride, spacing = point_stride(channels * filters), max(width, CHANNEL_BLOCK)
        images, slopes, sums, taps = call.scratch(
            *((f32, POINTS * stride) for stride in (x_stride, g_stride, sum_stride)),
            (f32, channels * TAPS * width),
        )
        places = (divmod(channel, CHANNEL_BLOCK) for channel in range(channels))
        rows = kl.table([block * chunk * CHANNEL_BLOCK + within for block, within in places])
        steps = kl.table(range(0, chunk * CHANNEL_BLOCK, CHANNEL_BLOCK))
        results = FilterResults(call, self.epilogue, extras, writes)

        counts = [parts, _fixed(x.shape[-1]) // channels, _fixed(g.shape[-1]) // filters]
        tasks = math.prod(counts)
        for task in call.tasks(tasks, tasks * (tiles + 8) * channels * filters):
            part, channel_block, filter_block = unravel(task, counts)
            own_channels = channel_block * channels, channels
            own_filters = filter_block * filters, filters
            begin, end = share_of(tiles, part, parts)
            # With no tiles at all, one empty chunk writes the zeros.
            for start in kl.loop(begin, kl.greater(end, begin + 1), chunk):
                depth = kl.greater(kl.lesser(end - start, chunk), 0)
                own = start, depth
                tiling.transform(call, SIDE, (x, call.pointers[0]), own, own_channels, images)
                source = g, call.pointers[1]
                tiling.transform(call, TILE, source, own, own_filters, slopes, spacing)
                for point in kl.loop(POINTS):
                    for column in kl.loop(0, filters, width):
                        panel = column // spacing * chunk * spacing + column % spacing
                        right = slopes + (point * g_stride + panel)
                        for _, first, count in row_tiles(channels):
                            left = images + point * x_stride, rows + first, steps, depth
                            totals = sums + (point * sum_stride + column * channels + first * width)
                            adds = start != begin
                            accumulate_tile(*left, count, right, spacing, width, totals, adds)

            for column in kl.loop(0, filters, width):
                for channel in kl.loop(channels):
                    totals = sums + (column * channels + channel * width)
                    from_points(WINDOW, totals, sum_stride, taps + channel * TAPS * width, width)
                corner = part, 0, own_filters[0] + column, own_channels[0] * TAPS
                results.store(taps, width, corner, width, channels * TAPS)
