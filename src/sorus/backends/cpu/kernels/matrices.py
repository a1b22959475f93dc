"""Matrices and their packed panels, for kernels that chain products within one thread's caches.

Their tile has a fixed number of rows and is written inline, so that its sums stay in registers for
whatever comes next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sorus import kernel as kl
from sorus.backends.cpu.kernels.indexing import is_one, is_zero, scaled
from sorus.backends.cpu.kernels.tiles import ROWS, Sums, pack_panel
from sorus.backends.cpu.sizes import Sizes
from sorus.schedule.views import View

_UNROLL = 4


@dataclass(frozen=True)
class Matrix:
    start: kl.Ptr
    rows: kl.Index
    columns: kl.Index
    row_stride: kl.Index
    stride: kl.Index = 1
    #: The rows of a tile.
    height: int = ROWS

    @staticmethod
    def of(start: kl.Ptr, view: View, size: Sizes) -> Matrix:
        """The last two axes of a view."""
        rows, columns, row_stride, stride = map(size, (*view.shape[-2:], *view.strides[-2:]))
        return Matrix(start, rows, columns, row_stride, stride)

    def at(self, row: kl.Index, column: kl.Index = 0) -> kl.Ptr:
        return self.start + (scaled(row, self.row_stride) + scaled(column, self.stride))

    def transposed(self) -> Matrix:
        return Matrix(self.start, self.columns, self.rows, self.stride, self.row_stride)

    def below(self, row: kl.Index, count: kl.Index = ROWS) -> Matrix:
        return replace(self, start=self.at(row), rows=count)

    def beside(self, column: kl.Index, count: kl.Index) -> Matrix:
        return replace(self, start=self.at(0, column), columns=count)

    def tile(self, first: kl.Index = 0) -> list[kl.Ptr]:
        """Where a tile's rows start. Those past the end repeat the last."""
        return [self.at(kl.lesser(first + row, self.rows - 1)) for row in range(self.height)]

    def store_tile(
        self, first: kl.Index, column: kl.Index, count: kl.Index | None, rows: Sequence[kl.Val]
    ) -> None:
        # Surplus rows land on the last row, which is then put right.
        for start, row in reversed(list(zip(self.tile(first), rows, strict=True))):
            (start + scaled(column, self.stride)).store(row, count, self.stride)

    def prefetch(self, first: kl.Index) -> None:
        """Fetch a tile's rows. If they are short and far apart, the CPU wouldn't."""
        if is_one(self.stride):
            for column in kl.loop(0, self.columns, kl.CACHE_LINE // self.start.dtype.itemsize):
                for row in range(ROWS):
                    self.at(first + row, column).prefetch()


def product(
    left: Sequence[kl.Ptr],
    stride: kl.Index,
    panel: Matrix,
    begin: kl.Index,
    end: kl.Index,
    columns: kl.Index | None = None,
) -> list[kl.Val]:
    """For each row in `left`, the sum of `row[k * stride] * panel[k]` from `begin` to `end`.
    With `columns`, only so many of the panel's are read."""
    width = panel.columns
    assert isinstance(width, int)
    sums = Sums(panel.start.dtype, width, len(left))

    def step(k: kl.Index, count: int) -> None:
        right, lefts = panel.at(k), [row + scaled(k, stride) for row in left]
        for i in range(count):
            vector = (right + scaled(i, panel.row_stride)).load(width, columns)
            registers = [kl.shuffle(vector, vector, range(c, c + sums.lanes)) for c in sums.columns]
            sums.add([row + scaled(i, stride) for row in lefts], registers)

    unroll = _UNROLL if is_zero((end - begin) % _UNROLL) else 1
    for k in kl.loop(begin, end, unroll):
        step(k, unroll)
    return [_joined([total.value for total in totals]) for totals in sums.rows]


def _joined(registers: Sequence[kl.Val]) -> kl.Val:
    width = sum(register.lanes for register in registers)
    while len(registers) > 1:
        pairs = zip(registers[::2], [*registers[1::2], registers[-1]], strict=False)
        registers = [kl.shuffle(a, b, range(min(2 * a.lanes, width))) for a, b in pairs]
    return registers[0]


@dataclass(frozen=True)
class Panels:
    """A matrix cut into strips of `width` columns. Each is contiguous, and has room for `depth`
    rows."""

    start: kl.Ptr
    depth: kl.Index
    columns: kl.Index
    width: int

    def panel(self, column: kl.Index) -> Matrix:
        return Matrix(self.start + column * self.depth, self.depth, self.width, self.width)

    def pack(self, source: Matrix) -> None:
        if is_one(source.stride):
            # In the order of the source, which is what may not be in the cache.
            for row in kl.loop(source.rows):
                for column, count in kl.vector_loop(0, source.columns, self.width):
                    self.panel(column).at(row).store(source.at(row, column).load(self.width, count))
            return
        for column in kl.loop(0, source.columns, self.width):
            pack_panel(
                self.panel(column).start,
                self.width,
                source.at(0, column),
                source.rows,
                source.row_stride,
                kl.lesser(source.columns - column, self.width),
                source.stride,
            )

    def unpack(self, target: Matrix) -> None:
        for row in kl.loop(target.rows):
            for column, count in kl.vector_loop(0, target.columns, self.width):
                vector = self.panel(column).at(row).load(self.width)
                target.at(row, column).store(vector, count, target.stride)

    def clear(self) -> None:
        for row in kl.loop(kl.ceil_div(self.columns, self.width) * self.depth):
            (self.start + row * self.width).store(kl.const(0, self.start.dtype, self.width))

    def multiply_into(
        self, result: Matrix, left: Matrix, first: kl.Index, end: kl.Index, begin: kl.Index = 0
    ) -> None:
        """Write a tile of `left` times the columns from `begin` to `end`, in whole panels."""
        rows = left.tile(first)
        for column in kl.loop(begin, end, self.width):
            sums = product(rows, left.stride, self.panel(column), 0, left.columns)
            result.store_tile(0, column, None, sums)

    def add_product(
        self,
        row: kl.Index,
        column: kl.Index,
        left: Matrix,
        right: Panels,
        begin: kl.Index,
        end: kl.Index,
    ) -> None:
        """Add `left.T @ right`, summed from `begin` to `end`, to one tile. It takes the first
        `ROWS` columns of `left`, and both that and this need room for so many."""
        rows = [left.start + offset for offset in range(ROWS)]
        sums = product(rows, left.row_stride, right.panel(column), begin, end)
        tile = self.panel(column).at(row)
        for offset, total in enumerate(sums):
            place = tile + offset * self.width
            place.store(place.load(self.width) + total)
