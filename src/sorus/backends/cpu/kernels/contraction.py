"""Matrix products and convolutions, with an elementwise epilogue on each tile."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue
from sorus.backends.cpu.kernels.indexing import (
    Span,
    count_of,
    is_one,
    is_zero,
    located,
    offset_of,
    scaled,
    spans_of,
    unravel,
)
from sorus.backends.cpu.kernels.streams import STREAMS, multiply_panels
from sorus.backends.cpu.kernels.tiles import (
    ROWS,
    Rows,
    evenly_spaced,
    last_panel_width,
    multiply_tile,
    row_tiles,
)
from sorus.backends.cpu.sizes import Sizes
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.formula import Formula
from sorus.schedule.views import Axis, View, axes_of, merged_axes

#: An operand of this size stays in the first-level cache, however it is laid out.
CACHED_BYTES = 32 * 1024
#: A block of rows is multiplied by one panel after another. More rows than this would make tasks
#: too coarse to balance.
MAX_BLOCK_ROWS = 40 * ROWS
ENOUGH_TASKS, _TASK_CYCLES = 8, 10_000
#: A group of panels is read again for each tile, from the second-level cache at worst.
_GROUP_BYTES, _LEAST_GROUP, _MOST_GROUP = 64 * 1024, 4, 64

#: Where a tile's share of the next panel starts, and the number of tiles. None if it is cached.
Upcoming: TypeAlias = tuple[kl.Ptr, kl.Index] | None


class Block(NamedTuple):
    """A task: some rows of A times one panel of B."""

    #: Tasks with the same number have the same rows.
    number: kl.Index
    row_count: kl.Index
    #: The tile that starts at a row of the block.
    rows_at: Callable[[kl.Index], Rows]
    panel_number: kl.Index
    panel: kl.Ptr
    scratch: kl.Ptr


class Multiplier:
    """How a contraction gets its sums. This one multiplies both operands as they lie."""

    #: A block of fewer rows would not repay the fetching of a panel.
    least_rows = 16 * ROWS

    def __init__(self, call: Invocation, b: View) -> None:
        #: As the tiles read them.
        self.panels, self.width = b, dims.typical(b.shape[-1])
        self.panel_count, self.next_panel = call.size(b.shape[-3]), call.size(b.strides[-3])
        self.panel_stride = call.size(b.strides[-2])

    @property
    def is_plain(self) -> bool:
        """Others prepare one panel for all the tiles of a task, and have their own tiles."""
        return type(self).multiply is Multiplier.multiply

    def row_bytes(self, depth: Dim, dtype: DType) -> Dim:
        """What a row of A takes in the cache."""
        return depth * dtype.itemsize

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        """The array that it needs for blocks of so many rows."""
        return kl.u8, 0

    def fetch(
        self, matrix: kl.Ptr, batch: kl.Index, first: kl.Index, count: kl.Index, scratch: kl.Ptr
    ) -> tuple[kl.Ptr, kl.Ptr]:
        """Where the `count` panels of a task start, and where those to prefetch do."""
        following = (first + count) % self.panel_count
        return matrix + first * self.next_panel, matrix + following * self.next_panel

    def begin(self, block: Block) -> None:
        """Prepare what the tiles of a task share."""

    def multiply(
        self, block: Block, first: kl.Index, count: kl.Index, sums: kl.Ptr, upcoming: Upcoming
    ) -> None:
        left, width = block.rows_at(first), self.width
        multiply_tile(left, count, block.panel, self.panel_stride, width, sums, width, upcoming)


@dataclass(frozen=True)
class Contraction(Kernel):
    """Reads A as (batch..., rows..., depth...), then B as (batch..., panels, depth, width), then
    the epilogue's operands. Those and the results are (batch..., rows..., columns)."""

    #: Its operand 0 is the product.
    epilogue: Formula
    #: Whether a lone row of a depth above 0 comes multiplied: each panel then starts with its sums.
    takes_lone_row: bool = field(default=False, kw_only=True)
    #: How many of the reads are for the multiplier.
    factors: ClassVar[int] = 2

    @property
    def symbols(self) -> frozenset[str]:
        return self.epilogue.symbols

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return Multiplier(call, operands[1])

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (a, b), extras, size = reads[:2], reads[self.factors :], call.size
        multiplier = self.multiplier(call, reads[: self.factors])
        batch_rank, row_end, width = b.rank - 3, writes[0].rank - 1, multiplier.width
        batches = spans_of(axes_of([a, b, *extras, *writes], range(batch_rank)), size)
        pointers = [*call.pointers[:2], *call.pointers[self.factors :]]
        is_uncopied, b = multiplier.panels is b, multiplier.panels
        panels, steps, next_panel = map(size, (*b.shape[-3:-1], b.strides[-3]))
        all_rows = dims.product(a.shape[batch_rank:row_end])

        # Half of the second-level cache holds a block of A, and the panels stream through the rest.
        row_bytes = multiplier.row_bytes(dims.product(a.shape[row_end:]), a.dtype)
        fitting = (
            dims.floordiv(kl.target().l2_bytes // 2, dims.maximum(row_bytes, 1)) // ROWS * ROWS
        )
        most = dims.minimum(dims.maximum(fitting, multiplier.least_rows), MAX_BLOCK_ROWS)
        rows = size(all_rows)
        cycles = count_of(batches) * panels * (rows + ROWS) * (steps + 8)
        is_plain = multiplier.is_plain
        group = _group(size, b, writes[0], all_rows) if is_plain else 1
        may_wait = is_plain and is_uncopied and not self.takes_lone_row
        may_wait = may_wait and _may_wait(a, b, all_rows, row_end)
        waits = kl.as_value(rows) <= ROWS if may_wait else None
        if waits is not None:
            group = kl.select(waits, STREAMS, kl.as_value(group))
        groups = kl.ceil_div(panels, group)
        # With few panels, only smaller blocks give every thread some of the work.
        enough = kl.lesser(cycles // _TASK_CYCLES, ENOUGH_TASKS)
        others = kl.greater(count_of(batches) * groups, 1)
        blocks = kl.greater(kl.ceil_div(rows, size(most)), kl.ceil_div(enough, others))
        # Threads that shared the middle block would write to the same pages.
        blocks += kl.lesser(blocks - 1, count_of(batches) * blocks % 2)
        block_rows = kl.ceil_div(kl.ceil_div(rows, blocks), ROWS) * ROWS
        blocks = kl.ceil_div(rows, block_rows)
        tasks = count_of(batches) * blocks * groups

        *outer, inner = merged_axes(axes_of([a], range(row_end, a.rank))) or [Axis(1, (1,))]
        wanted = multiplier.scratch(dims.minimum(all_rows, most))
        segments, segment_count, scratch = _segments_and_scratch(call, outer, wanted)
        depth = segments, segment_count, size(inner.size), size(inner.strides[0])
        row_offsets = _RowOffsets(call, [a, *extras, *writes], range(batch_rank, row_end))
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, width)
        sums = kl.stack(self.epilogue.terms[0].dtype, ROWS * width)

        b_bytes = dims.product(b.shape[-3:]) * b.dtype.itemsize
        is_dense = b.strides[-2] == b.shape[-1] or b.strides[-2:] == (1, b.shape[-2])
        streams = is_dense and dims.bounds(b_bytes)[1] > CACHED_BYTES

        is_summed = (kl.as_value(rows) == 1) & (steps > 0) if self.takes_lone_row else waits
        streamed = kl.stack(b.dtype, STREAMS * ROWS * width) if may_wait else None
        shortcuts = _Shortcuts(multiplier, epilogue, row_offsets.spans[-1], is_plain, is_summed)

        def run(batch: kl.Index, number: kl.Index, panel: kl.Index) -> None:
            a_start, b_start, *others = located(pointers, batch, batches)
            first_row = number * block_rows
            row_count = kl.lesser(rows - first_row, block_rows)
            row_offsets.tabulate(first_row, row_count)

            def rows_at(first: kl.Index) -> Rows:
                base, offsets = row_offsets.of_a(a_start, first_row, first)
                return Rows(base, offsets, *depth)

            members = 1 if is_one(group) else kl.lesser(panels - panel, group)
            start, following = multiplier.fetch(b_start, batch, panel, members, scratch)
            block = Block(batch * blocks + number, row_count, rows_at, panel, start, scratch)
            multiplier.begin(block)
            if waits is not None and streamed is not None:
                with kl.when(waits):
                    factors = rows_at(0), row_count, block.panel, next_panel
                    multiply_panels(*factors, members, width, streamed)
            tiles = kl.ceil_div(row_count, ROWS)
            share = steps * size(b.shape[-1]) // tiles if streams else 0
            for tile, first, count in row_tiles(row_count):
                offset = row_offsets.reader(first_row, first)
                for i in kl.loop(members):
                    skipped = scaled(i, next_panel)
                    own = block._replace(panel_number=panel + i, panel=block.panel + skipped)
                    epilogue.prefetch(others, offset, count, own.panel_number)
                    upcoming = (following + (skipped + tile * share), tiles) if streams else None
                    place = others[-1] + offset(len(others) - 1, 0) if shortcuts.is_direct else sums
                    summed = own.panel if streamed is None else streamed + i * (ROWS * width)
                    for _ in shortcuts.multiply(own, first, count, sums, upcoming, place, summed):
                        epilogue.apply(sums, others, offset, count, own.panel_number, panels)

        for task in call.tasks(tasks, cycles):
            batch, number, which = unravel(task, [count_of(batches), blocks, groups])
            run(batch, number, which * group)


class _Shortcuts:
    """With no epilogue, a whole tile goes straight to the result. A last panel that is mostly
    surplus gets a narrower tile. And where `is_summed`, the sums are only copied."""

    def __init__(
        self,
        multiplier: Multiplier,
        epilogue: TileEpilogue,
        rows: Sequence[Span],
        is_plain: bool,
        is_summed: kl.Val | None,
    ) -> None:
        result, width = epilogue.views[-1], multiplier.width
        has_rows = len(rows) <= 1 and result.strides[-1] == 1 and not result.blocks
        self.is_direct = is_plain and has_rows and epilogue.formula == Formula.copy(result.dtype)
        self.row_stride = offset_of(1, rows) if self.is_direct else width
        dtype = epilogue.formula.terms[0].dtype
        self.narrow = last_panel_width(dtype, result.shape[-1], width) if is_plain else width
        self.lanes = kl.target().lanes(dtype)
        #: Whether the run decides how much of the last panel to multiply.
        self.may_narrow = is_plain and not isinstance(epilogue.columns, int) and width > self.lanes
        self.multiplier, self.columns, self.is_summed = multiplier, epilogue.columns, is_summed

    def multiply(
        self,
        block: Block,
        first: kl.Index,
        count: kl.Index,
        sums: kl.Ptr,
        upcoming: Upcoming,
        place: kl.Ptr,
        summed: kl.Ptr,
    ) -> Iterator[None]:
        """Yields where `sums` await the epilogue. `place` is the tile's first row in the result,
        and `summed` is where its sums may already be."""
        width, panel = self.multiplier.width, block.panel_number
        has_ways = self.is_direct or self.narrow != width or self.may_narrow
        if not has_ways and self.is_summed is None:
            self.multiplier.multiply(block, first, count, sums, upcoming)
            yield
            return

        def tile(breadth: int, start: kl.Ptr, stride: kl.Index, column: kl.Index = 0) -> None:
            factors = (
                block.rows_at(first),
                count,
                block.panel + column,
                self.multiplier.panel_stride,
            )
            with kl.when(True if self.is_summed is None else ~self.is_summed):
                multiply_tile(
                    *factors, breadth, start, stride, upcoming if breadth == width else None
                )
            if self.is_summed is not None:
                with kl.when(self.is_summed):
                    for row in kl.loop(count):
                        (start + row * stride).store(
                            (summed + (row * width + column)).load(breadth)
                        )

        is_whole = kl.as_value(panel) < self.columns // width
        with kl.when(is_whole if has_ways else True):
            tile(width, place + panel * width if self.is_direct else sums, self.row_stride)
        rest = self.columns % width
        if has_ways and not is_zero(rest):
            with kl.when(~is_whole):
                with kl.when(rest > width // 2 if self.may_narrow else True):
                    tile(self.narrow, sums, width)
                if self.may_narrow:
                    with kl.when(rest <= width // 2):
                        for column in kl.loop(0, rest, self.lanes):
                            tile(self.lanes, sums + column, width, column)
        if not self.is_direct:
            yield
        elif not is_zero(rest):
            with kl.when(~is_whole):
                yield


def _may_wait(a: View, b: View, rows: Dim, first_depth_axis: int) -> bool:
    """Whether a single tile of plain rows may meet many packed panels that no near cache holds."""
    panels, _, width = b.shape[-3:]
    nbytes = dims.typical(dims.product(b.shape[-3:])) * b.dtype.itemsize
    is_far = nbytes > kl.target().l2_bytes and dims.typical(panels) >= 4 * STREAMS
    has_plain_rows = a.strides[first_depth_axis:] == (1,)
    return is_far and has_plain_rows and b.strides[-2] == width and dims.bounds(rows)[0] <= ROWS


def _group(size: Sizes, b: View, result: View, rows: Dim) -> kl.Index:
    """How many panels a tile's rows meet in turn. After a short sum, writing the result is much of
    the work, and going down one panel would write its rows in pieces too short to prefetch."""
    panels, fitting = b.shape[-3], most_grouped(b)
    if result.blocks or result.strides[-1] != 1 or dims.bounds(fitting)[1] < _LEAST_GROUP:
        return 1
    return size(dims.maximum(dims.minimum(fitting, dims.minimum(panels, rows // ROWS)), 1))


def most_grouped(b: View) -> Dim:
    """The most panels that a task can have."""
    panel_bytes = dims.maximum(b.shape[-2], 1) * b.shape[-1] * b.dtype.itemsize
    return dims.minimum(dims.maximum(dims.floordiv(_GROUP_BYTES, panel_bytes), 1), _MOST_GROUP)


def _segments_and_scratch(
    call: Invocation, axes: Sequence[Axis], wanted: tuple[DType, Dim]
) -> tuple[kl.Ptr, kl.Index, kl.Ptr]:
    """The offsets of a row's segments, their number, and the array that is `wanted`."""
    spans = spans_of(axes, call.size)
    count = count_of(spans)
    if all(isinstance(n, int) for span in spans for n in (span.size, *span.strides)):
        assert isinstance(count, int)
        offsets = [offset_of(segment, spans) for segment in range(count)]
        (scratch,) = call.scratch(wanted) if wanted[1] != 0 else [kl.pointer_at(0, wanted[0])]
        return kl.table([offset for offset in offsets if isinstance(offset, int)]), count, scratch
    table, scratch = call.scratch((kl.i64, dims.product(axis.size for axis in axes)), wanted)
    for segment in kl.loop(count):
        table[segment] = offset_of(segment, spans)
    return table, count, scratch


class _RowOffsets:
    """Where the rows of a block start in each view. Unless rows are evenly spaced, finding one
    takes divisions, so that is done once for a block."""

    def __init__(self, call: Invocation, views: Sequence[View], axes: Sequence[int]) -> None:
        self.spans = [spans_of(axes_of([view], axes), call.size) for view in views]
        self.tables = {
            index: kl.stack(kl.i64, MAX_BLOCK_ROWS)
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
