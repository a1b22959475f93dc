"""Convolution with too few filters to fill a vector. Vectors run along the image's rows instead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue
from sorus.backends.cpu.kernels.indexing import (
    Span,
    count_of,
    is_one,
    is_zero,
    located,
    nest,
    scaled,
    spans_of,
    unravel,
)
from sorus.ir import dims
from sorus.schedule.formula import Formula
from sorus.schedule.views import Axis, View, axes_of, merged_axes

_MOST_VECTORS, _MOST_UNROLLED, _TASK_CYCLES = 8, 7, 20_000


@dataclass(frozen=True)
class FewFilters(Kernel):
    """Reads the windows as (rows..., columns, depth...), the weights as (rows..., filters,
    depth...), and then the epilogue's operands. Those and the results are (rows..., filters,
    columns)."""

    epilogue: Formula

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, w, *extras), size, rank = reads, call.size, writes[0].rank - 2
        rows = spans_of(axes_of([*reads, *writes], range(rank)), size)
        filters, lanes = dims.evaluate(w.shape[rank], {}), kl.target().lanes(x.dtype)
        vectors = min(max((kl.target().vector_registers - 4) // filters, 1), _MOST_VECTORS)
        columns = size(x.shape[rank])
        if isinstance(columns, int):
            needed = max(-(-columns // lanes), 1)
            vectors = -(-needed // -(-needed // vectors))
        width = vectors * lanes
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        next_filter = [size(view.strides[rank]) for view in epilogue.views]
        tile = _Tile(call, x, w, rank, width)

        panels, rest = kl.ceil_div(columns, width), columns % width
        tiles = count_of(rows) * panels
        cycles = (size(dims.product(x.shape[rank + 1 :])) // 2 + 4) * (filters + 1) * vectors
        share = kl.ceil_div(_TASK_CYCLES, cycles)
        for task in call.tasks(kl.ceil_div(tiles, share), tiles * cycles):
            for number in kl.loop(task * share, kl.lesser((task + 1) * share, tiles)):
                row, panel = unravel(number, [count_of(rows), panels])
                image, weights, *others = located(call.pointers, row, rows)
                image += scaled(panel * width, tile.step)
                is_whole = is_zero(rest) or kl.as_value(panel) < columns // width
                with kl.when(is_whole):
                    tile.multiply(image, weights, 0, [None] * vectors)
                if not isinstance(is_whole, bool):
                    with kl.when(~is_whole):
                        tile.multiply_part(image, weights, rest)
                epilogue.apply(
                    tile.sums,
                    others,
                    lambda view, index: scaled(index, next_filter[view]),
                    filters,
                    panel,
                    panels,
                )


class _Tile:
    """All the filters, at up to `width` places."""

    def __init__(self, call: Invocation, x: View, w: View, rank: int, width: int) -> None:
        depth = merged_axes(axes_of([x, w], range(rank + 1, x.rank))) or [Axis(1, (0, 0))]
        *self.outer, self.inner = (Span.of(axis, call.size) for axis in depth)
        self.step, self.next_filter = call.size(x.strides[rank]), call.size(w.strides[rank])
        self.filters, self.width = dims.evaluate(w.shape[rank], {}), width
        self.lanes = kl.target().lanes(x.dtype)
        self.sums = kl.stack(x.dtype, self.filters * width)

    def multiply_part(self, image: kl.Ptr, weights: kl.Ptr, columns: kl.Index) -> None:
        if isinstance(columns, int):
            counts = [min(columns - i, self.lanes) for i in range(0, columns, self.lanes)]
            self.multiply(image, weights, 0, counts)
            return
        for column in kl.loop(0, columns, self.lanes):
            self.multiply(image, weights, column, [kl.lesser(columns - column, self.lanes)])

    def multiply(
        self, image: kl.Ptr, weights: kl.Ptr, first: kl.Index, counts: Sequence[kl.Index | None]
    ) -> None:
        """From the column `first` on, a vector for each count of lanes."""
        lanes = self.lanes
        zero = kl.const(0, image.dtype, lanes)
        totals = [[kl.Var(zero) for _ in range(self.filters)] for _ in counts]
        for starts in nest([image + scaled(first, self.step), weights], self.outer):
            for k, vectors in self._inputs(starts[0], counts):
                taps = starts[1] + scaled(k, self.inner.strides[1])
                for index in range(self.filters):
                    factor = kl.splat(taps[scaled(index, self.next_filter)], lanes)
                    for vector, row in zip(vectors, totals, strict=True):
                        row[index].value = kl.fma(factor, vector, row[index].value)
                kl.end_step()
        for i, row in enumerate(totals):
            for index, total in enumerate(row):
                (self.sums + (first + (index * self.width + i * lanes))).store(total.value)

    def _inputs(
        self, start: kl.Ptr, counts: Sequence[kl.Index | None]
    ) -> Iterator[tuple[kl.Index, list[kl.Val]]]:
        """Loop over a run of taps, with the vectors that each multiplies."""
        lanes, length, tap_step = self.lanes, self.inner.size, self.inner.strides[0]

        def load(k: kl.Index, times: int, stride: kl.Index) -> list[kl.Val]:
            first = start + scaled(k, tap_step)
            places = (first + scaled(i * lanes, self.step) for i in range(len(counts)))
            sizes = (None if count is None else times * count for count in counts)
            return [p.load(times * lanes, n, stride) for p, n in zip(places, sizes, strict=True)]

        if not isinstance(length, int) or length > _MOST_UNROLLED:
            yield from ((k, load(k, 1, self.step)) for k in kl.loop(length))
            return
        # With a stride of 2, neighbouring taps take the even and the odd lanes of the same loads.
        shares = isinstance(self.step, int) and self.step == 2 and is_one(tap_step)
        paired = length // 2 * 2 if shares else 0
        for k in range(0, paired, 2):
            both = load(k, 2, 1)
            for odd in 0, 1:
                yield k + odd, [kl.shuffle(x, x, range(odd, 2 * lanes, 2)) for x in both]
        yield from ((k, load(k, 1, self.step)) for k in range(paired, length))
