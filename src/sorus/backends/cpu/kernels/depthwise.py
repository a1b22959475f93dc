"""Convolution of each channel on its own, with vectors along the channels.

A tile is a few neighbouring results. It holds a run of taps in registers, and loads each input
under them once, for all the results that need it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue, column_offset
from sorus.backends.cpu.kernels.indexing import (
    Span,
    count_of,
    located,
    nest,
    scaled,
    spans_of,
    unravel,
    vector_chunk,
)
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import View, axes_of

#: With one input, these fill the registers of the targets that have fewest.
_TILE, _RUN = 8, 7
#: The results of a row that wait for the epilogue together.
_PIECE = 8 * _TILE
#: Tasks take bands of an image, as those of the products before and after do, unless it is small.
_FEWEST_PLACES, _MOST_PLACES, _BANDS = 240, 2048, 8


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Reads (N, places..., window..., C), the taps as (window..., C), and then the epilogue's
    operands. Those and the results are (N, places..., C)."""

    epilogue: Formula

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, taps, *extras), size, width = reads, call.size, CHANNEL_BLOCK
        last = writes[0].rank - 2
        rows = spans_of(axes_of([x, *extras, *writes], range(last)), size)
        along = Span.of(axes_of([x, *extras, *writes], [last])[0], size)
        channels, lanes = size(x.shape[-1]), kl.target().lanes(x.dtype)
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        sums, window = kl.stack(x.dtype, _PIECE * width), _Window(call, x, taps, last)
        tile = _tile_length(x.shape[last])

        pieces, panels = kl.ceil_div(along.size, _PIECE), kl.ceil_div(channels, width)
        lines, places = count_of(rows) * pieces, count_of(rows) * along.size
        band_places = kl.lesser(kl.greater(places // _BANDS, _FEWEST_PLACES), _MOST_PLACES)
        band = kl.ceil_div(lines, kl.ceil_div(places, band_places))
        bands = kl.ceil_div(lines, band)
        cycles = places * panels * (size(dims.product(taps.shape[:-1])) + 4)
        for task in call.tasks(bands * panels, cycles):
            number, panel = unravel(task, [bands, panels])
            for line in kl.loop(number * band, kl.lesser((number + 1) * band, lines)):
                row, piece = unravel(line, [count_of(rows), pieces])
                starts = located([call.pointers[0], *call.pointers[2:]], row, rows)
                image, *others = along.moved(starts, piece * _PIECE)
                length = kl.lesser(along.size - piece * _PIECE, _PIECE)
                whole = length - length % tile
                for column, count in vector_chunk(panel, panels, width, channels, lanes):
                    source = image + column_offset(call, x, column)
                    weights, target = call.pointers[1] + column, sums + (column - panel * width)
                    for begin, end, step in (0, whole, tile), (whole, length, 1):
                        for place in kl.loop(begin, end, step):
                            first = source + scaled(place, along.strides[0])
                            for i, total in enumerate(window.sums(first, weights, step, count)):
                                (target + (place + i) * width).store(total.value)
                steps = along.strides[1:]
                epilogue.apply(
                    sums,
                    others,
                    lambda view, place: scaled(place, steps[view]),  # noqa: B023
                    length,
                    panel,
                    panels,
                )


def _tile_length(places: Dim) -> int:
    """The one that leaves the fewest results to be computed alone."""
    if not isinstance(places, int) or places > _PIECE:
        return _TILE
    return min(range(_TILE, _TILE // 2 - 1, -1), key=lambda tile: places // tile + places % tile)


class _Window:
    def __init__(self, call: Invocation, x: View, taps: View, last_place: int) -> None:
        self.size, self.lanes = call.size, kl.target().lanes(x.dtype)
        axes = zip(taps.shape[:-1], x.strides[last_place + 1 : -1], taps.strides[:-1], strict=True)
        *outer, (length, self.tap_step, self.weight_step) = axes
        self.outer = [Span(call.size(n), list(map(call.size, steps))) for n, *steps in outer]
        self.length = dims.evaluate(length, {})
        self.place_step, self.channel_step = x.strides[last_place], call.size(x.strides[-1])

    def sums(
        self, image: kl.Ptr, weights: kl.Ptr, results: int, count: kl.Index | None
    ) -> list[kl.Var]:
        """Of so many neighbouring `results`, for `count` channels."""
        totals = [kl.Var(kl.const(0, image.dtype, self.lanes)) for _ in range(results)]
        inner = Span(self.length, [self.size(self.tap_step), self.size(self.weight_step)])
        rest = self.length % _RUN
        for starts in nest([image, weights], self.outer):
            for tap in kl.loop(0, self.length - rest, _RUN):
                self._add_run(totals, inner.moved(starts, tap), _RUN, count)
            self._add_run(totals, inner.moved(starts, self.length - rest), rest, count)
        return totals

    def _add_run(
        self, totals: Sequence[kl.Var], starts: Sequence[kl.Ptr], taps: int, count: kl.Index | None
    ) -> None:
        image, weights = starts
        users: dict[Dim, list[tuple[kl.Var, kl.Val]]] = {}
        factors = [
            (weights + self.size(tap * self.weight_step)).load(self.lanes, count)
            for tap in range(taps)
        ]
        for place, total in enumerate(totals):
            for tap, factor in enumerate(factors):
                offset = place * self.place_step + tap * self.tap_step
                users.setdefault(offset, []).append((total, factor))
        for offset, pairs in users.items():
            vector = (image + self.size(offset)).load(self.lanes, count, self.channel_step)
            for total, factor in pairs:
                total.value = kl.fma(vector, factor, total.value)
        kl.end_step()
