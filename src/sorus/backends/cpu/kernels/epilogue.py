"""The elementwise work that follows a product, done on each tile while it is in the cache."""

from collections.abc import Callable, Sequence

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.evaluation import Evaluation
from sorus.backends.cpu.kernels.indexing import Reader, scaled, vector_chunk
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
        for column, count in vector_chunk(panel, panels, self.width, self.columns, self.lanes):
            starts = self.at_column(pointers, column)
            sums = tile + (column - panel * self.width)
            for row in kl.loop(rows):
                here = [start + row_offset(view, row) for view, start in enumerate(starts)]
                self.finish((sums + row * self.width).load(self.lanes), here, count)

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
        def load(operand: int) -> kl.Val:
            return self.readers[operand - 1](pointers[operand - 1], self.lanes, count)

        terms = Evaluation(self.formula, self.call.size, load, {0: product})
        results = [terms[term] for term in self.formula.results]
        for view, value in enumerate(results, self.first_result):
            pointers[view].store(kl.splat(value, self.lanes), count, self.strides[view])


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
