"""Convolution of each channel on its own, with vectors along the channels.

A tile is a few neighbouring results. It holds a run of taps in registers, and loads each input
under them once, for all the results that need it.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue, column_offset
from sorus.backends.cpu.kernels.indexing import (
    Slide,
    Span,
    count_of,
    is_within,
    located,
    nest,
    scaled,
    spans_of,
    unravel,
    vector_chunk,
)
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import View, axes_of

#: With one input, these fill the registers of the targets that have fewest.
_TILE, RUN = 8, 7
#: The results of a row that wait for the epilogue together.
_PIECE = 8 * _TILE
#: Tasks take bands of an image, as those of the products before and after do, unless it is small.
_FEWEST_PLACES, _MOST_PLACES, _BANDS = 240, 2048, 8


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Reads (N, places..., window..., C), the taps as (window..., C), and then the epilogue's
    operands. Those and the results are (N, places..., C)."""

    epilogue: Formula
    #: Given if the padding is not in memory. It is then fixed, and the window's rows are one run.
    slides: tuple[Slide, ...] = ()
    sizes: Shape = ()

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols | dims.symbols_of(self.sizes)

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, taps, *extras), size, width = reads, call.size, CHANNEL_BLOCK
        last = writes[0].rank - 2
        rows = spans_of(axes_of([x, *extras, *writes], range(last)), size)
        along = Span.of(axes_of([x, *extras, *writes], [last])[0], size)
        channels, lanes = size(x.shape[-1]), kl.target().lanes(x.dtype)
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        sums = kl.stack(x.dtype, _PIECE * width)
        window = (_Overhanging if self.slides else _Window)(call, x, taps, self)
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
                start = piece * _PIECE
                image, *others = along.moved(starts, start)
                length = kl.lesser(along.size - start, _PIECE)
                whole = length - length % tile
                window.enter(row)
                for column, count in vector_chunk(panel, panels, width, channels, lanes):
                    source = image + column_offset(call, x, column)
                    weights, target = call.pointers[1] + column, sums + (column - panel * width)
                    for begin, end, step in (0, whole, tile), (whole, length, 1):
                        for place in kl.loop(begin, end, step):
                            first = source + scaled(place, along.strides[0])
                            totals = window.sums(first, weights, start + place, step, count)
                            for i, total in enumerate(totals):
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
    def __init__(self, call: Invocation, x: View, taps: View, kernel: Depthwise) -> None:
        self.size, self.lanes, last_place = call.size, kl.target().lanes(x.dtype), taps.rank - 1
        axes = zip(taps.shape[:-1], x.strides[last_place + 1 : -1], taps.strides[:-1], strict=True)
        *outer, (length, self.tap_step, self.weight_step) = axes
        self.outer = [Span(call.size(n), list(map(call.size, steps))) for n, *steps in outer]
        self.length = dims.evaluate(length, {})
        self.place_step, self.channel_step = x.strides[last_place], call.size(x.strides[-1])

    def enter(self, row: kl.Index) -> None:
        """Prepare for a row of results, counted through the whole batch."""

    def sums(
        self, image: kl.Ptr, weights: kl.Ptr, place: kl.Index, results: int, count: kl.Index | None
    ) -> list[kl.Var]:
        """Of so many neighbouring `results` from a place of the row on, for `count` channels."""
        totals = self._zeros(image, results)
        inner = Span(self.length, [self.size(self.tap_step), self.size(self.weight_step)])
        rest = self.length % RUN
        for starts in nest([image, weights], self.outer):
            for tap in kl.loop(0, self.length - rest, RUN):
                self._add_run(totals, inner.moved(starts, tap), RUN, count)
            self._add_run(totals, inner.moved(starts, self.length - rest), rest, count)
        return totals

    def _zeros(self, image: kl.Ptr, results: int) -> list[kl.Var]:
        return [kl.Var(kl.const(0, image.dtype, self.lanes)) for _ in range(results)]

    def _add_run(
        self,
        totals: Sequence[kl.Var],
        starts: Sequence[kl.Ptr],
        taps: int,
        count: kl.Index | None,
        guard: Callable[[kl.Ptr, int, int], kl.Ptr] = lambda input_, place, tap: input_,
    ) -> None:
        image, weights = starts
        users: dict[Dim, list[tuple[int, int]]] = {}
        factors = self._factors(weights, taps, count)
        for place, tap in itertools.product(range(len(totals)), range(taps)):
            offset = place * self.place_step + tap * self.tap_step
            users.setdefault(offset, []).append((place, tap))
        for offset, pairs in users.items():
            source = guard(image + self.size(offset), *pairs[0])
            vector = source.load(self.lanes, count, self.channel_step)
            for place, tap in pairs:
                totals[place].value = kl.fma(vector, factors[tap], totals[place].value)
        kl.end_step()

    def _factors(self, weights: kl.Ptr, taps: int, count: kl.Index | None) -> list[kl.Val]:
        places = (weights + self.size(tap * self.weight_step) for tap in range(taps))
        return [place.load(self.lanes, count) for place in places]


class _Overhanging(_Window):
    """Of one or two axes, over contiguous channels. Padding is still multiplied, so that an
    infinite weight gives the NaN that it would in memory."""

    def __init__(self, call: Invocation, x: View, taps: View, kernel: Depthwise) -> None:
        super().__init__(call, x, taps, kernel)
        self.slides, self.sizes = kernel.slides, [call.size(size) for size in kernel.sizes]
        self.rows, self.top = call.size(x.shape[1]), kl.Var(0)
        self.padding = kl.stack(x.dtype, self.lanes)
        self.padding.store(kl.const(0, x.dtype, self.lanes))

    def enter(self, row: kl.Index) -> None:
        if self.outer:
            self.top.value = row % self.rows * self.slides[0].stride - self.size(self.slides[0].low)

    def sums(
        self, image: kl.Ptr, weights: kl.Ptr, place: kl.Index, results: int, count: kl.Index | None
    ) -> list[kl.Var]:
        totals, (taps, stride, dilation, low, high) = self._zeros(image, results), self.slides[-1]
        left = place * stride - self.size(low)
        reach = (results - 1) * stride + (taps - 1) * dilation

        def guard(input_: kl.Ptr, result: int, tap: int) -> kl.Ptr:
            distance = result * stride + tap * dilation
            if dims.typical(low) <= distance <= reach - dims.typical(high):
                return input_
            is_inside = is_within(left + distance, self.sizes[-1])
            address = kl.select(is_inside, input_.address(), self.padding.address())
            return kl.pointer_at(address, image.dtype)

        if not self.outer:
            self._add_run(totals, [image, weights], taps, count, guard)
            return totals
        for row in kl.loop(self.outer[0].size):
            starts = self.outer[0].moved([image, weights], row)
            is_inside = is_within(self.top.value + row * self.slides[0].dilation, self.sizes[0])
            with kl.when(is_inside):
                self._add_run(totals, starts, taps, count, guard)
            with kl.when(~is_inside):
                zeros = [factor * 0 for factor in self._factors(starts[1], taps, count)]
                zero = functools.reduce(operator.add, zeros)
                for total in totals:
                    total.value += zero
        return totals
