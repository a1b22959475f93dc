"""A contraction whose panels are too deep for the first-level cache.

Each tile would read the whole panel from the next level, where it and the one to come crowd out the
images. So all the tiles of a task take one slab of the panel before any takes the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.contraction import (
    CACHED_BYTES,
    Block,
    Contraction,
    Multiplier,
    Upcoming,
)
from sorus.backends.cpu.kernels.tiles import ROWS, multiply_tile, row_tiles
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.views import View

_SLAB_BYTES = CACHED_BYTES // 2


class _BySlabs(Multiplier):
    def __init__(self, call: Invocation, b: View) -> None:
        super().__init__(call, b)
        self.dtype = b.dtype

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        return self.dtype, (rows + ROWS) * self.width

    def begin(self, block: Block) -> None:
        width, whole = self.width, block.rows_at(0)
        for row in kl.loop(block.row_count):
            (block.scratch + row * width).store(kl.const(0, self.dtype, width))
        most = kl.greater(_SLAB_BYTES // (width * self.dtype.itemsize) // whole.length, 1)
        step = kl.ceil_div(whole.segment_count, kl.ceil_div(whole.segment_count, most))
        tiles = kl.ceil_div(block.row_count, ROWS)
        for start in kl.loop(0, whole.segment_count, step):
            segments = kl.lesser(whole.segment_count - start, step)
            slab = block.panel + start * whole.length * width
            length = segments * whole.length * width
            share = length // tiles
            for tile, first, count in row_tiles(block.row_count):
                left = block.rows_at(first)
                left = left._replace(segments=left.segments + start, segment_count=segments)
                sums, upcoming = (
                    block.scratch + first * width,
                    (slab + (length + tile * share), tiles),
                )
                multiply_tile(left, count, slab, width, width, sums, width, upcoming, adds=True)

    def multiply(
        self, block: Block, first: kl.Index, count: kl.Index, sums: kl.Ptr, upcoming: Upcoming
    ) -> None:
        for place in kl.loop(0, count * self.width, self.width):
            (sums + place).store((block.scratch + (first * self.width + place)).load(self.width))


@dataclass(frozen=True)
class SlabContraction(Contraction):
    """The panels are packed, and the depth of A has many short runs."""

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return _BySlabs(call, operands[1])
