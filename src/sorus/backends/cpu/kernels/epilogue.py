"""The elementwise work that follows a product, done on each tile while it is in the cache."""

import itertools
from collections.abc import Callable, Sequence

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.evaluation import Evaluation
from sorus.backends.cpu.kernels.indexing import Reader, is_one, scaled, vector_chunk
from sorus.ir import dims
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import View


class TileEpilogue:
    """The last axis of each view is the columns, and only that one may be blocked."""

    def __init__(
        self,
        call: Invocation,
        formula: Formula,
        extras: Sequence[View],
        writes: Sequence[View],
        width: int,
    ) -> None:
        self.call, self.formula, self.width = call, formula, width
        self.views = [*extras, *writes]
        self.first_result = len(extras)
        self.strides = [call.size(view.strides[-1]) for view in self.views]
        self.readers = [Reader(view.strides[-1], call.size) for view in extras]
        columns, lanes = writes[0].shape[-1], kl.target().lanes(formula.terms[0].dtype)
        self.columns = call.size(columns)
        # Two registers at a time hide latency, where they divide the columns and fit a block.
        pair = 2 * lanes
        fits = CHANNEL_BLOCK % pair == 0 or not any(view.blocks for view in self.views)
        self.lanes = pair if fits and width % pair == columns % pair == 0 else lanes

    def apply(
        self,
        tile: kl.Ptr,
        pointers: Sequence[kl.Ptr],
        row_offset: Callable[[int, kl.Index], kl.Index],
        rows: kl.Index,
        panel: kl.Index,
        panels: kl.Index,
    ) -> None:
        """`tile` holds `rows` rows of `width` products. `row_offset` takes a view and a row."""
        # A long chain of operations leaves the CPU idle unless several are interleaved.
        is_long = any(term.op and term.op.costly for term in self.formula.terms)
        step = 2 if is_long and not is_one(rows) else 1
        for column, count in vector_chunk(panel, panels, self.width, self.columns, self.lanes):
            starts = self.at_column(pointers, column)
            sums = tile + (column - panel * self.width)
            for first in kl.loop(0, rows, step):
                # An odd last row is paired with itself.
                own = [first, kl.lesser(first + 1, rows - 1)] if step == 2 else [first]
                places = [[x + row_offset(i, row) for i, x in enumerate(starts)] for row in own]
                products = [(sums + row * self.width).load(self.lanes) for row in own]
                self._finish_rows(products, places, count)

    def prefetch(
        self,
        pointers: Sequence[kl.Ptr],
        row_offset: Callable[[int, kl.Index], kl.Index],
        rows: kl.Index,
        panel: kl.Index,
    ) -> None:
        """Fetch what `apply` will touch, where a tile's rows are too far apart for the CPU to."""
        scattered = [i for i, view in enumerate(self.views) if _has_distant_rows(view)]
        if not scattered:
            return
        starts = self.at_column(pointers, panel * self.width)
        for row in kl.loop(rows):
            for i in scattered:
                for column in range(0, self.width, kl.CACHE_LINE // self.views[i].dtype.itemsize):
                    (starts[i] + (row_offset(i, row) + column)).prefetch()

    def at_column(self, pointers: Sequence[kl.Ptr], column: kl.Index) -> list[kl.Ptr]:
        pairs = zip(pointers, self.views, strict=True)
        return [pointer + column_offset(self.call, view, column) for pointer, view in pairs]

    def finish(self, product: kl.Val, pointers: Sequence[kl.Ptr], count: kl.Index | None) -> None:
        self._finish_rows([product], [pointers], count)

    def _finish_rows(
        self, products: Sequence[kl.Val], rows: Sequence[Sequence[kl.Ptr]], count: kl.Index | None
    ) -> None:
        """One row, or two as one wider vector."""
        lanes = self.lanes

        def joined(vectors: Sequence[kl.Val]) -> kl.Val:
            if len(vectors) == 1:
                return vectors[0]
            first, second = (kl.splat(vector, lanes) for vector in vectors)
            return kl.shuffle(first, second, range(2 * lanes))

        def load(operand: int) -> kl.Val:
            read = self.readers[operand - 1]
            return joined([read(pointers[operand - 1], lanes, count) for pointers in rows])

        terms = Evaluation(self.formula, self.call.size, load, {0: joined(products)})
        results = [kl.splat(terms[term], len(rows) * lanes) for term in self.formula.results]
        for start, pointers in zip(itertools.count(0, lanes), rows):
            for view, value in enumerate(results, self.first_result):
                if len(rows) > 1:
                    value = kl.shuffle(value, value, range(start, start + lanes))
                pointers[view].store(value, count, self.strides[view])


def _has_distant_rows(view: View) -> bool:
    is_large = dims.bounds(view.distinct_size)[1] * view.dtype.itemsize > kl.target().l2_bytes
    return is_large and view.strides[-1] == 1 and view.strides[-2] != 0 and not view.blocks


def column_offset(call: Invocation, view: View, column: kl.Index) -> kl.Index:
    """The offset of an element along the last axis, which may be blocked."""
    stride = call.size(view.strides[-1])
    if view.blocks is None:
        return scaled(column, stride)
    block = column // CHANNEL_BLOCK * call.size(view.blocks.stride)
    return block + scaled(column % CHANNEL_BLOCK, stride)
