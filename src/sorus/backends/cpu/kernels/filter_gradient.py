"""The gradient of a convolution's filters: a small result, summed over very many places.

A task owns a block of the result, and goes through the places in chunks that fit the cache. Where
the result has too few blocks to share, the places are cut into *parts*, each with a result of its
own. The sums are kept with the filters side by side, and transposed at the end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue, column_offset
from sorus.backends.cpu.kernels.indexing import (
    count_of,
    offset_of,
    scaled,
    spans_of,
    unravel,
    walk,
)
from sorus.backends.cpu.kernels.tiles import ROWS, accumulate_tile, row_tiles
from sorus.ir import dims
from sorus.schedule.formula import Formula
from sorus.schedule.views import View, axes_of

#: A chunk of both operands stays in the first-level cache, and repays the call of a tile.
_CHUNK = 64


class FilterResults:
    """The epilogue over views of (parts, groups, filters, rows), a row being a channel's tap."""

    def __init__(
        self, call: Invocation, formula: Formula, extras: Sequence[View], writes: Sequence[View]
    ) -> None:
        self.lanes = kl.target().lanes(formula.terms[0].dtype)
        self.epilogue = TileEpilogue(call, formula, extras, writes, self.lanes)
        self.square = kl.stack(formula.terms[0].dtype, self.lanes**2)
        views = self.epilogue.views
        self.pointers = call.pointers[-len(views) :]
        self.strides = [[call.size(stride) for stride in view.strides] for view in views]

    def store(
        self,
        sums: kl.Ptr,
        width: int,
        corner: Sequence[kl.Index],
        filters: kl.Index,
        rows: kl.Index,
    ) -> None:
        """Finish the block that starts at the index `corner`. `sums` has a row of `width` filters
        for each row, and room for a whole number of vectors of rows."""
        lanes = self.lanes
        starts = [
            pointer + sum(map(scaled, corner, strides))
            for pointer, strides in zip(self.pointers, self.strides, strict=True)
        ]
        for first in kl.loop(0, filters, lanes):
            for row, count in kl.vector_loop(0, rows, lanes):
                block = [(sums + ((row + i) * width + first)).load(lanes) for i in range(lanes)]
                for place, vector in enumerate(kl.transpose(block)):
                    (self.square + place * lanes).store(vector)
                for i in kl.loop(kl.lesser(filters - first, lanes)):
                    here = [
                        start + (scaled(first + i, strides[2]) + scaled(row, strides[3]))
                        for start, strides in zip(starts, self.strides, strict=True)
                    ]
                    self.epilogue.finish((self.square + i * lanes).load(lanes), here, count)


def share_of(total: kl.Index, part: kl.Index, parts: int) -> tuple[kl.Index, kl.Index]:
    """Where one of `parts` even pieces of a range begins and ends."""
    length = kl.ceil_div(total, parts)
    return part * length, kl.lesser((part + 1) * length, total)


@dataclass(frozen=True)
class FilterGradient(Kernel):
    """Reads the windows as (groups, places..., rows...) and the result's gradient as (groups,
    places..., filters). The epilogue's operands and the results are as `FilterResults` has them."""

    epilogue: Formula
    #: The rows of a task, and its panels of `width` filters.
    rows: int
    panels: int
    width: int

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        x, g, *extras = reads
        parts, groups, filters, rows = (dims.evaluate(size, {}) for size in writes[0].shape)
        dtype, width, columns = x.dtype, self.width, self.width * self.panels
        lanes = kl.target().lanes(dtype)
        places = spans_of(axes_of([g, x], range(1, g.rank - 1)), call.size)
        taps = spans_of(axes_of([x], range(g.rank - 1, x.rank)), call.size)
        results = FilterResults(call, self.epilogue, extras, writes)
        panel_size = dims.ceildiv(self.rows, lanes) * lanes * width
        sums, packed = call.scratch((dtype, self.panels * panel_size), (dtype, _CHUNK * columns))
        row_offsets, steps = kl.stack(kl.i64, self.rows), kl.stack(kl.i64, _CHUNK)

        counts = [parts, groups, -(-rows // self.rows), -(-filters // columns)]
        cycles = groups * (count_of(places) + 8) * (rows + ROWS) * kl.ceil_div(filters, width)
        for task in call.tasks(math.prod(counts), cycles):
            part, group, row_block, column_block = unravel(task, counts)
            first_row, first_column = row_block * self.rows, column_block * columns
            row_count = kl.lesser(rows - first_row, self.rows)
            column_count = kl.lesser(filters - first_column, columns)
            panels = kl.ceil_div(column_count, width)
            image = call.pointers[0] + scaled(group, call.size(x.strides[0]))
            slopes = call.pointers[1] + scaled(group, call.size(g.strides[0]))
            for row in kl.loop(row_count):
                row_offsets[row] = offset_of(first_row + row, taps)
            for i in kl.loop(0, self.panels * call.size(panel_size), lanes):
                (sums + i).store(kl.const(0, dtype, lanes))

            begin, end = share_of(count_of(places), part, parts)
            for start in kl.loop(begin, end, _CHUNK):
                depth, step = kl.lesser(end - start, _CHUNK), kl.Var(0)
                for slope, window in walk([slopes, image], places, start, start + depth):
                    steps[step.value] = (window.address() - image.address()) // dtype.itemsize
                    self._pack(call, g, slope, first_column, filters, packed + step.value * width)
                    step.value += 1
                for panel in kl.loop(panels):
                    for _, first, count in row_tiles(row_count):
                        totals = sums + (panel * call.size(panel_size) + first * width)
                        right = packed + panel * _CHUNK * width
                        left = image, row_offsets + first, steps, depth
                        accumulate_tile(*left, count, right, width, width, totals, True)

            for panel in kl.loop(panels):
                corner = part, group, first_column + panel * width, first_row
                count = kl.lesser(column_count - panel * width, width)
                results.store(sums + panel * call.size(panel_size), width, corner, count, row_count)

    def _pack(
        self, call: Invocation, g: View, row: kl.Ptr, first: kl.Index, filters: int, to: kl.Ptr
    ) -> None:
        """Copy one place's filters to each panel. Surplus columns repeat the last vector."""
        lanes = kl.target().lanes(g.dtype)
        for column in range(0, self.panels * self.width, lanes):
            source = kl.lesser(first + column, (filters - 1) // lanes * lanes)
            count = kl.lesser(filters - source, lanes) if filters % lanes else None
            start = row + column_offset(call, g, source)
            panel, within = divmod(column, self.width)
            vector = start.load(lanes, count, call.size(g.strides[-1]))
            (to + (panel * _CHUNK * self.width + within)).store(vector)
