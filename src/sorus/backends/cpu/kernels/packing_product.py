"""Products whose tasks pack the panels that they multiply.

With one block of rows, each panel has one reader. That thread packs it into its own cache, so the
packed matrix never exists, and nothing passes between cores. The sums are those of a plain tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.contraction import (
    MAX_BLOCK_ROWS,
    Block,
    Contraction,
    Multiplier,
    Upcoming,
)
from sorus.backends.cpu.kernels.indexing import is_one
from sorus.backends.cpu.kernels.tiles import ROWS, Sums, Tile, multiply_tile, pack_panel
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.views import View

#: A copying tile copies one row in so many steps, so as many tiles copy a panel.
_STEPS_PER_COPY = 4
_ROWS_AHEAD = 16
#: A tile that shares its prefetching with so many others stays where it starts.
_COUNTLESS = 1 << 16


@dataclass(frozen=True)
class PackingProduct(Contraction):
    """The rows of A are contiguous. The panels of B are still where they lie in a matrix of
    `columns` columns, and the last may overhang that."""

    columns: int

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return _Packer(call, operands[1], self.columns)


class _Packer(Multiplier):
    """Contiguous columns are prefetched as a packed panel is. Short, distant rows would evict each
    other before their turn, so tiles copy those of the next panel between their steps."""

    least_rows = MAX_BLOCK_ROWS

    def __init__(self, call: Invocation, b: View, columns: int) -> None:
        super().__init__(call, b)
        self.b, self.columns = b, columns
        self.depth, self.stride = call.size(b.shape[-2]), call.size(b.strides[-1])
        self.copies_ahead = is_one(self.stride)
        #: The task whose panel is being copied, or -1, and how many of its rows have been.
        self.awaited, self.copied = kl.Var(-1), kl.Var(0)

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        return self.b.dtype, (1 + self.copies_ahead) * self.b.shape[-2] * self.width

    def _packed(self, panel_number: kl.Index, scratch: kl.Ptr) -> kl.Ptr:
        half = panel_number % 2 if self.copies_ahead else 0
        return scratch + half * self.depth * self.width

    def begin(self, block: Block) -> None:
        width, number = self.width, block.panel_number
        task = block.number * self.columns + number
        remaining = kl.as_value(self.columns - number * width)
        done = kl.select(self.awaited.value == task, self.copied.value, 0)
        pack_panel(
            self._packed(number, block.scratch) + done * width,
            width,
            block.panel + done * self.panel_stride,
            self.depth - done,
            self.panel_stride,
            kl.lesser(remaining, width),
            self.stride,
        )
        if self.copies_ahead:
            self.awaited.value = kl.select(remaining >= 2 * width, task + 1, -1)
            self.copied.value = 0

    def multiply(
        self, block: Block, first: kl.Index, count: kl.Index, sums: kl.Ptr, upcoming: Upcoming
    ) -> None:
        left, width, number = block.rows_at(first), self.width, block.panel_number
        panel = self._packed(number, block.scratch)
        row, share = self.copied.value, self.depth // _STEPS_PER_COPY
        copies = (self.awaited.value >= 0) & (row + share <= self.depth)
        if self.copies_ahead:
            with kl.when(copies):
                source = block.panel + (row * self.panel_stride + width)
                target = self._packed(number + 1, block.scratch) + row * width
                factors = left.base, left.rows, count, self.depth, panel
                tile = _CopyingTile(panel.dtype, width)
                tile.call(ROWS, *factors, sums, source, self.panel_stride, target)
                self.copied.value = row + share
        with kl.when(~copies):
            ahead = upcoming or (panel, _COUNTLESS)
            multiply_tile(left, count, panel, width, width, sums, width, ahead)


@dataclass(frozen=True)
class _CopyingTile(Tile):
    """One function serves any `count` of rows: those past it repeat the last."""

    @property
    def signature(self) -> kl.Signature:
        data, n = kl.PointerTo(self.dtype), kl.i64
        return kl.Signature([data, kl.PointerTo(kl.i64), n, n, data, data, data, n, data])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        base, row_offsets, count, depth, panel, result, source, stride, target = parameters
        starts = [base + row_offsets[kl.lesser(row, count - 1)] for row in range(rows)]
        sums, width = Sums(self.dtype, self.width, rows), self.width

        def accumulate(k: kl.Index, steps: int) -> None:
            lefts, rights = [start + k for start in starts], panel + k * width
            for i in range(steps):
                sums.add_product([left + i for left in lefts], rights + i * width)

        for row in kl.loop(depth // _STEPS_PER_COPY):
            here = source + row * stride
            # A row that is not aligned ends in one line more.
            for column in (*range(0, width, kl.CACHE_LINE // self.dtype.itemsize), width - 1):
                (here + (_ROWS_AHEAD * stride + column)).prefetch()
            for column in sums.columns:
                (target + (row * width + column)).store((here + column).load(sums.lanes))
            kl.end_step()
            accumulate(row * _STEPS_PER_COPY, _STEPS_PER_COPY)
        for k in kl.loop(depth - depth % _STEPS_PER_COPY, depth):
            accumulate(k, 1)
        for place, total in sums.places(result, width):
            place.store(total.value)
