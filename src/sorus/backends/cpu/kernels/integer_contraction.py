"""Products of bytes, summed exactly in i32. Zero points are left to the epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.contraction import Block, Contraction, Multiplier, Upcoming
from sorus.backends.cpu.kernels.indexing import count_of, located, scaled, spans_of, unravel
from sorus.backends.cpu.kernels.tiles import ROWS, Rows, Sums, Tile, evenly_spaced, row_tiles
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, i8, i32, u8
from sorus.kernel.dots import DotForm
from sorus.schedule.views import View, axes_of

_UNROLL = 4


def packed_shape(form: DotForm, depth: Dim, columns: Dim, width: int) -> tuple[Dim, Dim, int]:
    """B is (panels, steps, width * group) in i8. A step holds, for each column, the group of rows
    that one `dot` takes. Zeros fill the steps up to a number that needs no remainder loop."""
    group = form.depth
    return (
        dims.ceildiv(columns, width),
        dims.ceildiv(depth, group * _UNROLL) * _UNROLL,
        width * group,
    )


def packing_shift(dtype: DType, packed: DType) -> int:
    """What packing adds to each byte, so that it fits the dtype that `dot` takes."""
    return {(u8, i8): -128, (i8, u8): 128}.get((dtype, packed), 0)


def _packed(codes: kl.Val, dtype: DType) -> kl.Val:
    return kl.cast(codes + packing_shift(codes.dtype, dtype), dtype)


@dataclass(frozen=True)
class IntegerContraction(Contraction):
    """A is i8 or u8. The product is of both operands as they are packed."""

    form: DotForm

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return _IntegerMultiplier(call, operands[1], self.form)


class _IntegerMultiplier(Multiplier):
    """A block of A is copied to scratch memory once, in the form that `dot` takes. For a
    convolution, that spells out the block's windows."""

    least_rows = 8 * ROWS

    def __init__(self, call: Invocation, b: View, form: DotForm) -> None:
        super().__init__(call, b)
        self.form = form
        self.width //= self.form.depth
        line = kl.CACHE_LINE // self.form.left.itemsize
        # An odd number of lines keeps the rows of a tile out of each other's cache sets.
        self.row_length = (dims.ceildiv(b.shape[-2] * self.form.depth, line) // 2 * 2 + 1) * line
        self.steps, self.row_stride = call.size(b.shape[-2]), call.size(self.row_length)
        self.rows, self.held = evenly_spaced(self.row_stride), kl.Var(-1)

    def row_bytes(self, depth: Dim, dtype: DType) -> Dim:
        return self.row_length * self.form.left.itemsize

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        return self.form.left, rows * self.row_length

    def begin(self, block: Block) -> None:
        with kl.when(self.held.value != block.number):
            self.held.value = block.number
            for _, first, count in row_tiles(block.row_count):
                rows = block.rows_at(first)
                for row in kl.loop(count):
                    _pack_row(rows, row, block.scratch + (first + row) * self.row_stride)

    def multiply(
        self, block: Block, first: kl.Index, count: kl.Index, sums: kl.Ptr, upcoming: Upcoming
    ) -> None:
        left = block.scratch + first * self.row_stride, self.rows, self.steps * self.form.depth
        multiply_integers(*left, count, block.panel, self.width, sums, upcoming)


def multiply_integers(
    a: kl.Ptr,
    rows: kl.Ptr,
    depth: kl.Index,
    row_count: kl.Index,
    panel: kl.Ptr,
    width: int,
    result: kl.Ptr,
    upcoming: Upcoming,
    adds: kl.Val | bool = False,
) -> None:
    """As `multiply_tile`, for contiguous rows at `a + rows[r]` and a panel of `packed_shape`. The
    sums replace those at `result`, or add to them."""
    ahead, tiles = upcoming or (panel, 1)
    form = kl.dot_form(kl.target(), small_pairs=a.dtype == u8)
    turn_bytes = _UNROLL * form.depth * width * panel.dtype.itemsize
    ahead_step = kl.ceil_div(turn_bytes, tiles) if upcoming else 0
    tile = _IntegerTile(i32, width, form, panel.dtype)
    tile.call(
        row_count, a, rows, depth, panel, result, ahead, ahead_step, kl.as_value(adds, kl.boolean)
    )


def _pack_row(rows: Rows, row: kl.Index, result: kl.Ptr) -> None:
    start, length = rows.base + rows.rows[row], rows.length
    lanes = kl.target().vector_bytes // result.dtype.itemsize
    for segment in kl.loop(rows.segment_count):
        source, place = start + rows.segments[segment], result + segment * length

        def copy(k: kl.Index, lanes: int, source: kl.Ptr = source, place: kl.Ptr = place) -> None:
            codes = (source + scaled(k, rows.stride)).load(lanes, stride=rows.stride)
            (place + k).store(_packed(codes, result.dtype))

        if not isinstance(length, int):
            whole = length - length % lanes
            for begin, end, step in (0, whole, lanes), (whole, length, 1):
                for k in kl.loop(begin, end, step):
                    copy(k, step)
        elif length:
            # Few targets can mask bytes, so the last vector overlaps the one before it.
            step = min(lanes, 1 << (length.bit_length() - 1))
            looped = length - length % (_UNROLL * step)
            for k in kl.loop(0, looped, _UNROLL * step):
                for offset in range(0, _UNROLL * step, step):
                    copy(k + offset, step)
            for offset in range(looped, length, step):
                copy(min(offset, length - step), step)


@dataclass(frozen=True)
class _IntegerTile(Tile):
    form: DotForm
    right: DType

    @property
    def signature(self) -> kl.Signature:
        left, n = kl.PointerTo(self.form.left), kl.i64
        rows, right, sums = map(kl.PointerTo, (kl.i64, self.right, i32))
        return kl.Signature([left, rows, n, right, sums, kl.PointerTo(), n, kl.boolean])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        a, offsets, depth, panel, result, ahead, ahead_step, adds = parameters
        group = self.form.depth
        starts = [a + offsets[row] for row in range(rows)]
        sums, fetched = Sums(self.dtype, self.width, rows), kl.Var(0)
        with kl.when(adds):
            for place, total in sums.places(result, self.width):
                total.value = place.load(sums.lanes)
        for k in kl.loop(0, depth, _UNROLL * group):
            (ahead + fetched.value).prefetch()
            fetched.value += ahead_step
            lefts, rights = [start + k for start in starts], panel + k * self.width
            for step in range(0, _UNROLL * group, group):
                places = (step * self.width + column * group for column in sums.columns)
                vectors = [(rights + place).load(sums.lanes * group) for place in places]
                for left, totals in zip(lefts, sums.rows, strict=True):
                    factors = kl.dot_factors(left + step)
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value = kl.dot(total.value, factors, vector)
                kl.end_step()
        for place, total in sums.places(result, self.width):
            place.store(total.value)


@dataclass(frozen=True)
class PackIntegers(Kernel):
    """Copies (batch..., depth, columns) to (batch...) and then the axes of `packed_shape`."""

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (source,), (packed,), size = reads, writes, call.size
        batches = spans_of(axes_of([source, packed], range(source.rank - 2)), size)
        group = kl.dot_form(kl.target()).depth
        panels, steps = map(size, packed.shape[-3:-1])
        width = dims.typical(packed.shape[-1]) // group
        depth, columns, depth_stride, stride = map(size, (*source.shape[-2:], *source.strides[-2:]))
        tasks = count_of(batches) * panels
        for task in call.tasks(tasks, tasks * steps * 8):
            batch, panel = unravel(task, [count_of(batches), panels])
            start, result = located(call.pointers, batch, batches)
            start += scaled(panel * width, stride)
            result += panel * steps * (width * group)
            for step in kl.loop(steps):
                rows = kl.stack(i8, group * width)
                rows.store(kl.const(0, i8, group * width))
                for k in kl.loop(step * group, kl.lesser((step + 1) * group, depth)):
                    row, place = start + scaled(k, depth_stride), rows + k % group * width
                    _pack_columns(
                        row, stride, kl.lesser(columns - panel * width, width), place, width
                    )
                vectors = [(rows + k * width).load(width) for k in range(group)]
                (result + step * (width * group)).store(kl.interleave(vectors))


def _pack_columns(
    source: kl.Ptr, stride: kl.Index, count: kl.Index, result: kl.Ptr, width: int
) -> None:
    with kl.when(count == width):
        result.store(_packed(source.load(width, stride=stride), i8))
    with kl.when(count != width):
        for column in kl.loop(count):
            result[column] = _packed(source[scaled(column, stride)], i8)
