"""The register tile that matmul, convolution and attention share, and the panels that feed it.

A tile multiplies up to `ROWS` rows of A, wherever they lie, by one panel of B. A row is a list of
equally long segments, which is how a convolution's window is read without being copied.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.kernels.indexing import is_one, is_zero
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.native.target import Target

ROWS = 6
_UNROLL = 4
_MAX_FULL_UNROLL = 16
_STEPS_PER_PREFETCH = 2
_MOST_PANELS_TO_NARROW = 6
#: What it costs to spread the elements of A for one more panel, in vectors of that panel.
_PANEL_COST = 0.5


def panel_width(target: Target, dtype: DType, columns: Dim) -> int:
    """As many vectors as leave a few registers for operands, or fewer if `columns` then leave much
    less of the last panel empty."""
    lanes, most = target.lanes(dtype), (target.vector_registers - 4) // ROWS
    if not isinstance(columns, int):
        return most * lanes
    needed = max(-(-columns // lanes), 1)
    if needed <= most:
        return needed * lanes
    return lanes * min(range(most, 1, -1), key=lambda n: -(-needed // n) * (n + _PANEL_COST))


def last_panel_width(dtype: DType, columns: Dim, width: int) -> int:
    """How much of the last panel to multiply. After many, a narrower tile is not worth its code."""
    if not isinstance(columns, int) or columns > _MOST_PANELS_TO_NARROW * width:
        return width
    lanes = kl.target().lanes(dtype)
    return -(-(columns % width) // lanes) * lanes or width


def row_tiles(rows: kl.Index) -> Iterator[tuple[kl.Index, kl.Index, kl.Index]]:
    """Loop over (tile number, first row, row count). The tiles are as even as they can be, since
    a very short one has too few sums in flight to keep the multipliers busy."""
    tiles = kl.ceil_div(rows, ROWS)
    least, longer = rows // tiles, rows % tiles
    for tile in kl.loop(tiles):
        if is_zero(longer):
            yield tile, tile * least, least
            continue
        first = tile * least + kl.lesser(tile, longer)
        yield tile, first, least + kl.lesser(kl.greater(longer - tile, 0), 1)


class Rows(NamedTuple):
    """The left operand: element k of segment s of row r is at `base + rows[r] + segments[s] +
    k * stride`."""

    base: kl.Ptr
    rows: kl.Ptr
    segments: kl.Ptr
    segment_count: kl.Index
    length: kl.Index
    stride: kl.Index


def evenly_spaced(stride: kl.Index) -> kl.Ptr:
    """The `rows` of a tile whose rows are `stride` apart."""
    if isinstance(stride, int):
        return kl.table([row * stride for row in range(ROWS)])
    table = kl.stack(kl.i64, ROWS)
    for row in range(ROWS):
        table[row] = row * stride
    return table


def multiply_tile(
    a: Rows,
    row_count: kl.Index,
    panel: kl.Ptr,
    panel_stride: kl.Index,
    width: int,
    result: kl.Ptr,
    result_stride: kl.Index,
    upcoming: tuple[kl.Ptr, kl.Index] | None = None,
    adds: bool = False,
) -> None:
    """Write or add `row_count` rows of `width` sums to `result`. A packed panel that is not in the
    cache comes with `upcoming`, an address and a number of tiles: the tile also fetches one such
    share of a panel, starting there."""
    shape = _RowTile(panel.dtype, width)
    if upcoming and is_one(a.stride):
        length = a.length if isinstance(a.length, int) else None
        is_short = length is not None and length <= _MAX_FULL_UNROLL and not is_one(a.segment_count)
        unrolls_evenly = length is not None and length % _UNROLL == 0
        shape = _RowTile(panel.dtype, width, True, length if is_short else None, unrolls_evenly)
    ahead, tiles = upcoming or (panel, 1)
    ahead_step = kl.ceil_div(_STEPS_PER_PREFETCH * width * panel.dtype.itemsize, tiles)
    arguments = (*a, panel, panel_stride, result, result_stride, ahead, ahead_step)
    replace(shape, adds=adds).call(row_count, *arguments)


def accumulate_tile(
    base: kl.Ptr,
    rows: kl.Ptr,
    steps: kl.Ptr,
    depth: kl.Index,
    row_count: kl.Index,
    panel: kl.Ptr,
    panel_stride: int,
    width: int,
    result: kl.Ptr,
    adds: kl.Val | bool,
) -> None:
    """A tile that runs down the columns of A: element k of row r is at `base + rows[r] +
    steps[k]`. Its rows of `width` sums replace those at `result`, or add to them."""
    arguments = (
        base,
        rows,
        steps,
        depth,
        panel,
        result,
        kl.cast(kl.as_value(adds, kl.boolean), kl.i64),
    )
    _ColumnTile(panel.dtype, width, panel_stride).call(row_count, *arguments)


@dataclass(frozen=True)
class Tile(abc.ABC):
    """A function for each number of rows."""

    dtype: DType
    width: int

    @property
    @abc.abstractmethod
    def signature(self) -> kl.Signature: ...

    @abc.abstractmethod
    def write(self, rows: int, parameters: Sequence[Any]) -> None: ...

    def call(self, rows: kl.Index, *arguments: kl.Ptr | kl.Index) -> None:
        if isinstance(rows, int):
            self.function(rows)(*arguments)
            return
        module = kl.current_module()
        functions = [self.function(count) for count in range(1, ROWS + 1)]
        by_count = module.once(self, lambda: kl.function_table(module, functions))
        self.signature.call(kl.function_at(by_count, rows - 1), *arguments)

    def function(self, rows: int) -> kl.Function:
        module = kl.current_module()

        def define() -> kl.Function:
            return kl.private_function(
                module, "tile", self.signature, lambda *given: self.write(rows, given)
            )

        return module.once((self, rows), define)


class Sums:
    """The registers of a tile."""

    def __init__(self, dtype: DType, width: int, rows: int) -> None:
        self.lanes = kl.target().lanes(dtype)
        self.columns = range(0, width, self.lanes)
        zero = kl.const(0, dtype, self.lanes)
        self.rows = [[kl.Var(zero) for _ in self.columns] for _ in range(rows)]

    def add_product(self, lefts: Sequence[kl.Ptr], rights: kl.Ptr) -> None:
        self.add(lefts, [(rights + column).load(self.lanes) for column in self.columns])

    def add(self, lefts: Sequence[kl.Ptr], vectors: Sequence[kl.Val]) -> None:
        for left, totals in zip(lefts, self.rows, strict=True):
            factor = kl.splat(left[0], self.lanes)
            for total, vector in zip(totals, vectors, strict=True):
                total.value = kl.fma(factor, vector, total.value)
        kl.end_step([total for totals in self.rows for total in totals])

    def places(self, result: kl.Ptr, stride: kl.Index) -> Iterator[tuple[kl.Ptr, kl.Var]]:
        for row, totals in enumerate(self.rows):
            for column, total in zip(self.columns, totals, strict=True):
                yield result + (row * stride + column), total


@dataclass(frozen=True)
class _ColumnTile(Tile):
    panel_stride: int

    @property
    def signature(self) -> kl.Signature:
        data, offsets = kl.PointerTo(self.dtype), kl.PointerTo(kl.i64)
        return kl.Signature([data, offsets, offsets, kl.i64, data, data, kl.i64])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        base, row_offsets, steps, depth, panel, result, adds = parameters
        starts = [base + row_offsets[row] for row in range(rows)]
        sums = Sums(self.dtype, self.width, rows)
        for line in range(0, rows * self.width, kl.CACHE_LINE // self.dtype.itemsize):
            (result + line).prefetch()
        unrolled = depth - depth % _UNROLL
        for begin, end, count in (0, unrolled, _UNROLL), (unrolled, depth, 1):
            for k in kl.loop(begin, end, count):
                offsets, rights = steps + k, panel + k * self.panel_stride
                for i in range(count):
                    offset = offsets[i]
                    lefts = [start + offset for start in starts]
                    sums.add_product(lefts, rights + i * self.panel_stride)
        # Adding last, not first, sums in two levels, which keeps long sums accurate.
        with kl.when(adds != 0):
            for place, total in sums.places(result, self.width):
                total.value += place.load(sums.lanes)
        for place, total in sums.places(result, self.width):
            place.store(total.value)


@dataclass(frozen=True)
class _RowTile(Tile):
    """What is fixed in a tile's code. Little is, so a whole model needs only a few versions."""

    #: A tile that streams is unrolled and prefetches, and its operands are contiguous. The other
    #: kind takes any strides, and a fifth of the time to compile.
    streams: bool = False
    length: int | None = None
    unrolls_evenly: bool = False
    adds: bool = False

    @property
    def signature(self) -> kl.Signature:
        data, offsets, n = kl.PointerTo(self.dtype), kl.PointerTo(kl.i64), kl.i64
        return kl.Signature([data, offsets, offsets, n, n, n, data, n, data, n, kl.PointerTo(), n])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        a = Rows(*parameters[:6])
        panel, panel_stride, result, result_stride, ahead, ahead_step = parameters[6:]
        a_stride, panel_stride = (1, self.width) if self.streams else (a.stride, panel_stride)
        starts = [a.base + a.rows[row] for row in range(rows)]
        sums = Sums(self.dtype, self.width, rows)
        in_panel, fetched = kl.Var(0), kl.Var(0)

        def accumulate(position: kl.Index, steps: int) -> None:
            lefts, rights = [start + position for start in starts], panel + in_panel.value
            for k in range(steps):
                if self.streams and k % _STEPS_PER_PREFETCH == 0:
                    (ahead + fetched.value).prefetch()
                    fetched.value += ahead_step
                sums.add_product([left + k * a_stride for left in lefts], rights + k * panel_stride)
            in_panel.value += steps * panel_stride

        for segment in kl.loop(a.segment_count):
            offset = a.segments[segment]
            if self.length is not None:
                accumulate(offset, self.length)
                continue
            unrolled = a.length - a.length % _UNROLL if self.streams else 0
            for k in kl.loop(0, unrolled, _UNROLL):
                accumulate(offset + k, _UNROLL)
            if not self.unrolls_evenly:
                for k in kl.loop(unrolled, a.length):
                    accumulate(offset + k * a_stride, 1)

        for place, total in sums.places(result, result_stride):
            place.store(total.value + place.load(sums.lanes) if self.adds else total.value)


def pack_panel(
    panel: kl.Ptr,
    width: int,
    source: kl.Ptr,
    depth: kl.Index,
    depth_stride: kl.Index,
    columns: kl.Index,
    column_stride: kl.Index,
    panel_stride: kl.Index | None = None,
) -> None:
    """Copy `depth` rows of 1 to `width` columns into a panel. Surplus columns get zeros or repeats
    of real ones, and their sums are never used."""
    is_contiguous = is_one(column_stride)
    transposes = is_one(depth_stride) and not is_contiguous

    def write(panel: kl.Ptr, source: kl.Ptr, *sizes: kl.Val) -> None:
        depth, depth_stride, columns, column_stride, panel_stride = sizes
        if transposes:
            _pack_transposed(panel, panel_stride, width, source, depth, columns, column_stride)
            return
        stride = 1 if is_contiguous else column_stride
        for applies, count in (columns == width, None), (columns != width, columns):
            with kl.when(applies):
                for k in kl.loop(depth):
                    row = (source + k * depth_stride).load(width, count, stride)
                    (panel + k * panel_stride).store(row)

    module = kl.current_module()
    signature = kl.Signature([kl.PointerTo(panel.dtype)] * 2 + [kl.i64] * 5)
    function = module.once(
        (pack_panel, panel.dtype, width, is_contiguous, transposes),
        lambda: kl.private_function(module, "panel", signature, write),
    )
    panel_stride = width if panel_stride is None else panel_stride
    function(panel, source, depth, depth_stride, columns, column_stride, panel_stride)


def _pack_transposed(
    panel: kl.Ptr,
    panel_stride: kl.Val,
    width: int,
    source: kl.Ptr,
    depth: kl.Val,
    columns: kl.Val,
    column_stride: kl.Val,
) -> None:
    lanes = kl.target().lanes(panel.dtype)
    for first in kl.loop(0, width, lanes):
        starts = [source + kl.lesser(first + i, columns - 1) * column_stride for i in range(lanes)]
        for k, count in kl.vector_loop(0, depth, lanes):
            square = kl.transpose([(start + k).load(lanes, count) for start in starts])
            for i in reversed(range(lanes)):
                # Rows past the end land on the last row, which is then put right.
                row = i if count is None else kl.lesser(i, count - 1)
                (panel + ((k + row) * panel_stride + first)).store(square[i])
