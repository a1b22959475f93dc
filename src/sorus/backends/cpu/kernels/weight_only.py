"""Products of floats with weights that stay 8 or 4 bits wide in memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.contraction import Block, Contraction, Multiplier, Upcoming
from sorus.backends.cpu.kernels.indexing import is_one, scaled
from sorus.backends.cpu.kernels.tiles import ROWS, Sums, Tile, multiply_tile
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, f32, i8, i32, u8
from sorus.schedule.views import View

#: Sums that are in flight at once, for each vector of columns, to hide an addition's latency.
_CHAINS = 4
_PREFETCH_BYTES = 2048


class Coding(NamedTuple):
    """How a panel of weights is stored."""

    #: 1 for i8. With 2, the low half of a byte is one row, and the high half the next.
    rows_per_byte: int
    #: The rows of bytes, in all and in a block that shares its scales and zero points.
    steps: int
    block: int
    zero_dtype: DType
    #: The zero point, if all are the same. They are then not read.
    zero: float | None

    @property
    def dtype(self) -> DType:
        return i8 if self.rows_per_byte == 1 else u8


@dataclass(frozen=True)
class WeightOnlyContraction(Contraction):
    """After A, it reads B as (panels, steps, width), and its scales and zero points as (panels,
    blocks, width)."""

    coding: Coding
    factors = 4

    def multiplier(self, call: Invocation, operands: Sequence[View]) -> Multiplier:
        return _DecodingMultiplier(call, self.coding, operands)


class _DecodingMultiplier(Multiplier):
    """One tile decodes weights in its registers. Several share a panel that is decoded first."""

    def __init__(self, call: Invocation, coding: Coding, operands: Sequence[View]) -> None:
        a, b, *parameters = operands
        super().__init__(call, b)
        self.coding = coding
        self.parameters = [
            (pointer, call.size(view.strides[0]))
            for pointer, view in zip(call.pointers[2:], parameters, strict=False)
        ]
        least, most = dims.bounds(dims.product(a.shape[:-1]))
        self.has_few_rows, self.has_many_rows = least <= ROWS, most > ROWS

    def scratch(self, rows: Dim) -> tuple[DType, Dim]:
        return f32, self.coding.steps * self.coding.rows_per_byte * self.width * self.has_many_rows

    def _panel(self, block: Block) -> list[kl.Ptr]:
        parameters = (start + scaled(block.panel_number, step) for start, step in self.parameters)
        return [block.panel, *parameters]

    def _is_shared(self, block: Block) -> kl.Val | bool:
        return block.row_count > ROWS if self.has_few_rows else True

    def begin(self, block: Block) -> None:
        if self.has_many_rows:
            with kl.when(self._is_shared(block)):
                _Panel(self.coding, self.width, *self._panel(block)).decode(block.scratch)

    def multiply(
        self, block: Block, first: kl.Index, count: kl.Index, sums: kl.Ptr, upcoming: Upcoming
    ) -> None:
        left, width = block.rows_at(first), self.width
        if self.has_many_rows:
            ahead, tiles = upcoming or (block.panel, 1 << 16)
            # The next panel is that much smaller than the decoded one.
            upcoming = ahead, tiles * (f32.itemsize * self.coding.rows_per_byte)
            with kl.when(self._is_shared(block)):
                multiply_tile(left, count, block.scratch, width, width, sums, width, upcoming)
        if self.has_few_rows:
            with kl.when(block.row_count <= ROWS):
                tile = _DecodingTile(f32, width, self.coding, is_one(left.stride))
                tile.call(count, left.base, left.rows, left.stride, *self._panel(block), sums)


@dataclass(frozen=True)
class _Panel:
    coding: Coding
    width: int
    codes: kl.Ptr
    scales: kl.Ptr
    zeros: kl.Ptr

    @property
    def lanes(self) -> int:
        return kl.target().lanes(f32)

    def vectors(self, start: kl.Ptr) -> list[kl.Val]:
        return [(start + column).load(self.lanes) for column in range(0, self.width, self.lanes)]

    def blocks(self) -> Iterator[tuple[kl.Index, kl.Index, kl.Ptr, list[kl.Val]]]:
        """Loop over (first step, end, scales, zero points)."""
        steps, block = self.coding.steps, self.coding.block
        for number in kl.loop(-(-steps // block)):
            begin = number * block
            end = begin + block if steps % block == 0 else kl.lesser(begin + block, steps)
            yield begin, end, self.scales + number * self.width, self._zeros(number)

    def _zeros(self, block: kl.Index) -> list[kl.Val]:
        if self.coding.zero is not None:
            return [kl.const(self.coding.zero, f32)] * (self.width // self.lanes)
        return [kl.cast(vector, f32) for vector in self.vectors(self.zeros + block * self.width)]

    def rows(self, codes: kl.Ptr, zeros: Sequence[kl.Val]) -> Iterator[list[kl.Val]]:
        """The rows of one step, less their zero points."""
        words = [kl.cast(vector, i32) for vector in self.vectors(codes)]
        for half in range(self.coding.rows_per_byte):
            fields = words
            if self.coding.rows_per_byte == 2:
                fields = [word >> 4 if half else word & 15 for word in words]
            row = [kl.cast(field, f32) for field in fields]
            yield row if self.coding.zero == 0 else list(map(operator.sub, row, zeros))

    def decode(self, result: kl.Ptr) -> None:
        for begin, end, scales, zeros in self.blocks():
            factors = self.vectors(scales)
            for step in kl.loop(begin, end):
                place = result + step * (self.coding.rows_per_byte * self.width)
                for row in self.rows(self.codes + step * self.width, zeros):
                    for vector, factor in zip(row, factors, strict=True):
                        place.store(vector * factor)
                        place += self.lanes


@dataclass(frozen=True)
class _DecodingTile(Tile):
    coding: Coding
    is_contiguous: bool

    @property
    def signature(self) -> kl.Signature:
        data, codes = kl.PointerTo(self.dtype), kl.PointerTo(self.coding.dtype)
        zeros = kl.PointerTo(self.coding.zero_dtype)
        return kl.Signature([data, kl.PointerTo(kl.i64), kl.i64, codes, data, zeros, data])

    def write(self, rows: int, parameters: Sequence[Any]) -> None:
        base, offsets, stride, *weights, result = parameters
        stride = 1 if self.is_contiguous else stride
        panel, per_byte = _Panel(self.coding, self.width, *weights), self.coding.rows_per_byte
        starts = [base + offsets[row] for row in range(rows)]
        for place in range(0, rows * self.width, panel.lanes):
            (result + place).store(kl.const(0, self.dtype, panel.lanes))
        unroll = _CHAINS if rows < _CHAINS else 1
        is_even = self.coding.steps % unroll == self.coding.block % unroll == 0
        for begin, end, scales, zeros in panel.blocks():
            chains = [Sums(self.dtype, self.width, rows) for _ in range(max(_CHAINS // rows, 1))]
            unrolled = end if is_even else end - (end - begin) % unroll
            for first, last, count in [(begin, unrolled, unroll), (unrolled, end, 1)][
                : 2 - is_even
            ]:
                for step in kl.loop(first, last, count):
                    codes = panel.codes + step * self.width
                    (codes + _PREFETCH_BYTES).prefetch()
                    lefts = [start + step * per_byte * stride for start in starts]
                    decoded = (
                        row
                        for i in range(count)
                        for row in panel.rows(codes + i * self.width, zeros)
                    )
                    for k, row in enumerate(decoded):
                        chains[k % len(chains)].add([left + k * stride for left in lefts], row)
            factors = panel.vectors(scales) * rows
            totals = zip(*(chain.places(result, self.width) for chain in chains), strict=True)
            for factor, parts in zip(factors, totals, strict=True):
                place = parts[0][0]
                total = functools.reduce(operator.add, (part.value for _, part in parts))
                place.store(kl.fma(total, factor, place.load(panel.lanes)))
