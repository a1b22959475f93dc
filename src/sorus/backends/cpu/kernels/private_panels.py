"""Products whose threads each pack the panels that they need, into their own scratch memory.

Packing a small matrix again costs less than taking it from another core's cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.contraction import Contraction, Multiplier, most_grouped
from sorus.backends.cpu.kernels.tiles import pack_panel
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.views import View


@dataclass(frozen=True)
class PrivatePanels(Contraction):
    """The panels of B are still where they lie in a matrix of `columns` columns, and the last may
    overhang that."""

    columns: Dim
    #: Whether a thread keeps a whole matrix for later blocks of rows, or only a task's panels.
    keeps_all: bool

    @property
    def symbols(self) -> frozenset[str]:
        return super().symbols | dims.symbols_of([self.columns])

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return _Keeper(call, operands[1], self)


class _Keeper(Multiplier):
    def __init__(self, call: Invocation, b: View, kernel: PrivatePanels) -> None:
        panels, depth, width = b.shape[-3:]
        super().__init__(call, replace(b, strides=(*b.strides[:-3], depth * width, width, 1)))
        self.columns, self.depth = call.size(kernel.columns), call.size(depth)
        self.source_strides = [call.size(stride) for stride in b.strides[-3:]]
        self.room = panels if kernel.keeps_all else dims.minimum(panels, most_grouped(b))
        #: For the first panel of each task, the batch that it was packed from.
        self.held = kl.stack(kl.i64, dims.bounds(panels)[1]) if kernel.keeps_all else None
        if self.held is not None:
            for panel in kl.loop(call.size(panels)):
                self.held[panel] = -1

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        return self.panels.dtype, self.room * dims.product(self.panels.shape[-2:])

    def fetch(
        self, matrix: kl.Ptr, batch: kl.Index, first: kl.Index, count: kl.Index, scratch: kl.Ptr
    ) -> tuple[kl.Ptr, kl.Ptr]:
        width, (next_panel, next_row, next_column) = self.width, self.source_strides
        start = scratch if self.held is None else scratch + first * self.depth * width
        with kl.when(True if self.held is None else self.held[first] != batch):
            if self.held is not None:
                self.held[first] = batch
            for i in kl.loop(count):
                packed, source = start + i * self.depth * width, matrix + (first + i) * next_panel
                columns = kl.lesser(self.columns - (first + i) * width, width)
                pack_panel(packed, width, source, self.depth, next_row, columns, next_column)
        return start, start
