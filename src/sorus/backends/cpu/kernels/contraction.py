"""Matrix products and convolutions, with an elementwise epilogue on each tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue
from sorus.backends.cpu.kernels.indexing import (
    count_of,
    located,
    offset_of,
    scaled,
    spans_of,
    unravel,
)
from sorus.backends.cpu.kernels.tiles import (
    ROWS,
    Rows,
    evenly_spaced,
    multiply_tile,
    pack_panel,
    row_tiles,
)
from sorus.ir import dims
from sorus.schedule.formula import Formula
from sorus.schedule.views import Axis, View, axes_of, merged_axes

#: An operand of this size stays in the first-level cache, however it is laid out.
CACHED_BYTES = 32 * 1024
#: A block of rows is multiplied by one panel after another. Fewer rows than this would not repay
#: the fetching of a panel, and more would make tasks too coarse to balance.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 16 * ROWS, 40 * ROWS


@dataclass(frozen=True)
class Contraction(Kernel):
    """Reads A as (batch..., rows..., depth...), then B as (batch..., panels, depth, width), then
    the epilogue's operands. Those and the results are (batch..., rows..., columns)."""

    #: Its operand 0 is the product.
    epilogue: Formula

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        a, b, *extras = reads
        size = call.size
        batch_rank, row_end = b.rank - 3, writes[0].rank - 1
        batches = spans_of(axes_of([*reads, *writes], range(batch_rank)), call.size)
        panels, depth, width = size(b.shape[-3]), size(b.shape[-2]), dims.typical(b.shape[-1])
        next_panel, panel_stride = size(b.strides[-3]), size(b.strides[-2])
        rows = size(dims.product(a.shape[batch_rank:row_end]))

        *outer, inner = merged_axes(axes_of([a], range(row_end, a.rank))) or [Axis(1, (1,))]
        segments, segment_count = _segment_offsets(call, outer)
        length, stride = size(inner.size), size(inner.strides[0])
        row_offsets = _RowOffsets(call, [a, *extras, *writes], range(batch_rank, row_end))
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        sums = kl.stack(self.epilogue.terms[0].dtype, ROWS * width)

        # Half of the second-level cache holds a block of A, and the panels stream through the rest.
        fitting = kl.target().l2_bytes // 2 // (kl.greater(depth, 1) * a.dtype.itemsize)
        most = kl.lesser(kl.greater(fitting // ROWS * ROWS, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        block_rows = kl.ceil_div(kl.ceil_div(rows, kl.ceil_div(rows, most)), ROWS) * ROWS
        blocks = kl.ceil_div(rows, block_rows)
        tasks = count_of(batches) * blocks * panels
        cycles = count_of(batches) * panels * (rows + ROWS) * (depth + 8)

        b_bytes = dims.product(b.shape[-3:]) * b.dtype.itemsize
        streams = b.strides[-2] == width and dims.bounds(b_bytes)[1] > CACHED_BYTES

        for task in call.tasks(tasks, cycles):
            batch, block, panel = unravel(task, [count_of(batches), blocks, panels])
            a_start, b_start, *others = located(call.pointers, batch, batches)
            first_row = block * block_rows
            row_count = kl.lesser(rows - first_row, block_rows)
            row_offsets.tabulate(first_row, row_count)
            tiles = kl.ceil_div(row_count, ROWS)
            following = b_start + (panel + 1) % panels * next_panel if streams else b_start
            share = depth * width // tiles if streams else 0
            for tile, first, count in row_tiles(row_count):
                base, rows_of_tile = row_offsets.of_a(a_start, first_row, first)
                left = Rows(base, rows_of_tile, segments, segment_count, length, stride)
                offset = row_offsets.reader(first_row, first)
                epilogue.prefetch(others, offset, count, panel)
                multiply_tile(
                    left,
                    count,
                    b_start + panel * next_panel,
                    panel_stride,
                    width,
                    sums,
                    width,
                    (following + tile * share, tiles) if streams else None,
                )
                epilogue.apply(sums, others, offset, count, panel, panels)


def _segment_offsets(call: Invocation, axes: Sequence[Axis]) -> tuple[kl.Ptr, kl.Index]:
    spans = spans_of(axes, call.size)
    count = count_of(spans)
    if all(isinstance(n, int) for span in spans for n in (span.size, *span.strides)):
        assert isinstance(count, int)
        offsets = [offset_of(segment, spans) for segment in range(count)]
        return kl.table([offset for offset in offsets if isinstance(offset, int)]), count
    (table,) = call.scratch((kl.i64, dims.product(axis.size for axis in axes)))
    for segment in kl.loop(count):
        table[segment] = offset_of(segment, spans)
    return table, count


class _RowOffsets:
    """Where the rows of a block start in each view. Unless rows are evenly spaced, finding one
    takes divisions, so that is done once for a block."""

    def __init__(self, call: Invocation, views: Sequence[View], axes: Sequence[int]) -> None:
        self.spans = [spans_of(axes_of([view], axes), call.size) for view in views]
        self.tables = {
            index: kl.stack(kl.i64, _MAX_BLOCK_ROWS)
            for index, spans in enumerate(self.spans)
            if len(spans) > 1
        }
        self.tabulated = kl.Var(-1)
        self.even_rows = None if 0 in self.tables else evenly_spaced(offset_of(1, self.spans[0]))

    def tabulate(self, first_row: kl.Index, count: kl.Index) -> None:
        if not self.tables:
            return
        with kl.when(self.tabulated.value != first_row):
            self.tabulated.value = first_row
            for row in kl.loop(count):
                for index, table in self.tables.items():
                    table[row] = offset_of(first_row + row, self.spans[index])

    def of_a(self, a: kl.Ptr, block: kl.Index, tile: kl.Index) -> tuple[kl.Ptr, kl.Ptr]:
        """The `base` and `rows` of the tile that starts at row `tile` of the block."""
        if self.even_rows is None:
            return a, self.tables[0] + tile
        return a + offset_of(block + tile, self.spans[0]), self.even_rows

    def reader(self, block: kl.Index, tile: kl.Index) -> Callable[[int, kl.Index], kl.Index]:
        """From a view after A, and a row of the tile that starts at row `tile` of the block."""

        def offset(view: int, row: kl.Index) -> kl.Index:
            if view + 1 in self.tables:
                return self.tables[view + 1][tile + row]
            return offset_of(block + tile + row, self.spans[view + 1])

        return offset


@dataclass(frozen=True)
class Pack(Kernel):
    """Copies (batch..., depth, columns) to (batch..., panels, depth, width)."""

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (source,), (packed,), size = reads, writes, call.size
        batches = spans_of(axes_of([source, packed], range(source.rank - 2)), call.size)
        panels, depth, width = (
            size(packed.shape[-3]),
            size(packed.shape[-2]),
            dims.typical(packed.shape[-1]),
        )
        depth_stride, column_stride = map(size, source.strides[-2:])
        next_panel, panel_stride = map(size, packed.strides[-3:-1])
        tasks = count_of(batches) * panels
        for task in call.tasks(tasks, tasks * depth * 8):
            batch, panel = unravel(task, [count_of(batches), panels])
            start, result = located(call.pointers, batch, batches)
            columns = kl.lesser(size(source.shape[-1]) - panel * width, width)
            start += scaled(panel * width, column_stride)
            result += scaled(panel, next_panel)
            pack_panel(
                result, width, start, depth, depth_stride, columns, column_stride, panel_stride
            )
