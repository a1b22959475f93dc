"""Matrix products with a long sum, such as a weight's gradient over all rows of a batch.

Neither operand fits a cache, so a task keeps a block of sums and adds one slab of the depth after
another, packing each as it goes. An element's sum has the same order in any block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import count_of, is_zero, located, spans_of, unravel
from sorus.backends.cpu.kernels.matrices import Matrix, Panels
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.sizes import THREADS
from sorus.schedule.views import View, axes_of

#: A slab of the right operand stays in the second-level cache.
_SLAB, _MOST_COLUMNS = 128, 256
#: A strip of the left one, a whole number of both tiles and vectors, stays in the first.
_STRIP = 4 * ROWS
_MOST_ROWS = 22 * _STRIP


@dataclass(frozen=True)
class DeepProduct(Kernel):
    """Reads (batch..., rows, depth) and (batch..., depth, columns)."""

    @property
    def symbols(self) -> frozenset[str]:
        return THREADS.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        views, dtype, size = [*reads, *writes], writes[0].dtype, call.size
        batches = spans_of(axes_of(views, range(writes[0].rank - 2)), size)
        (rows, columns), depth = map(size, writes[0].shape[-2:]), size(reads[0].shape[-1])
        width = panel_width(kl.target(), dtype, writes[0].shape[-1])
        most_columns = -(-_MOST_COLUMNS // width) * width
        # The extra row of each panel keeps the panels out of each other's cache sets.
        lengths = _SLAB * _STRIP, (_SLAB + 1) * most_columns, (_MOST_ROWS + 1) * most_columns
        strip, slab, block = call.scratch(*((dtype, length) for length in lengths))

        block_columns = _even_share(columns, kl.ceil_div(columns, most_columns), width)
        column_blocks = kl.ceil_div(columns, block_columns)
        # Rows are cut finer until each thread has as many tasks as any other.
        others, threads = count_of(batches) * column_blocks, size(THREADS)
        wanted = kl.ceil_div(others * kl.ceil_div(rows, _MOST_ROWS), threads) * threads
        block_rows = _even_share(rows, kl.ceil_div(wanted, others), ROWS)
        counts = [count_of(batches), column_blocks, kl.ceil_div(rows, block_rows)]

        cycles = counts[0] * rows * kl.ceil_div(columns, width) * depth
        for task in call.tasks(others * counts[2], cycles):
            batch, column, row = unravel(task, counts)
            row, column = row * block_rows, column * block_columns
            height = kl.lesser(rows - row, block_rows)
            breadth = kl.lesser(columns - column, block_columns)
            a, b, result = (
                Matrix.of(start, view, size)
                for start, view in zip(located(call.pointers, batch, batches), views, strict=True)
            )
            a, b = a.below(row, height).transposed(), b.beside(column, breadth)
            right = Panels(slab, _SLAB + 1, breadth, width)
            sums = Panels(block, block_rows + 1, breadth, width)
            sums.clear()
            for begin in kl.loop(0, depth, _SLAB):
                count = _SLAB if is_zero(depth % _SLAB) else kl.lesser(depth - begin, _SLAB)
                right.pack(b.below(begin, count))
                _add_slab(sums, a.below(begin, count), strip, right, b.below(begin + _SLAB, _SLAB))
            sums.unpack(result.below(row, height).beside(column, breadth))


def _even_share(size: kl.Index, parts: kl.Index, unit: int) -> kl.Index:
    return kl.ceil_div(kl.ceil_div(size, parts), unit) * unit


def _add_slab(sums: Panels, a: Matrix, strip: kl.Ptr, right: Panels, next_right: Matrix) -> None:
    """Add `a.T @ right`. Each tile also fetches its share of what is packed next."""
    panels = kl.ceil_div(right.columns, right.width)
    right_fetcher = _Fetcher(next_right, kl.ceil_div(a.columns, ROWS) * panels)
    for first in kl.loop(0, a.columns, _STRIP):
        left = Panels(strip, _SLAB, kl.lesser(a.columns - first, _STRIP), _STRIP)
        left.pack(a.beside(first, left.columns))
        is_last = kl.as_value(first + _STRIP) >= a.columns
        next_left = a.below(kl.select(is_last, _SLAB, 0), _SLAB)
        next_left = next_left.beside(kl.select(is_last, 0, first + _STRIP), _STRIP)
        left_fetcher = _Fetcher(next_left, _STRIP // ROWS * panels)
        for row in kl.loop(0, left.columns, ROWS):
            for column in kl.loop(0, right.columns, right.width):
                left_fetcher.fetch_share()
                right_fetcher.fetch_share()
                _fetch_tile(sums.panel(column).below(first + row))
                tile = left.panel(0).beside(row, ROWS)
                sums.add_product(first + row, column, tile, right, 0, a.rows)


def _fetch_tile(sums: Matrix) -> None:
    """A block of sums outgrows the second-level cache, and a tile is first read when it is done."""
    assert isinstance(sums.columns, int)
    for place in range(0, ROWS * sums.columns, kl.CACHE_LINE // sums.start.dtype.itemsize):
        (sums.start + place).prefetch()


class _Fetcher:
    """Prefetches a matrix with contiguous rows, a few lines at a time."""

    def __init__(self, matrix: Matrix, shares: kl.Index) -> None:
        self.matrix, self.line = matrix, kl.CACHE_LINE // matrix.start.dtype.itemsize
        self.lines = kl.ceil_div(matrix.rows * kl.ceil_div(matrix.columns, self.line), shares)
        self.row, self.column = kl.Var(0), kl.Var(0)

    def fetch_share(self) -> None:
        for _ in kl.loop(self.lines):
            self.matrix.at(self.row.value, self.column.value).prefetch()
            following = self.column.value + self.line
            wraps = following >= self.matrix.columns
            self.row.value += kl.select(wraps, 1, 0)
            self.column.value = kl.select(wraps, 0, following)
