"""The one tile loop behind matrix products, convolutions and their gradients.

All views have one shape, and each repeats along the axes that it doesn't depend on. A convolution
differs only in its views, whose windows overlap, and in the border that stands for its padding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sorus.backends.cuda.kernels.expressions import Evaluation, size_value
from sorus.backends.cuda.kernels.spans import Border, Span, Tile, is_wide, length_of, power_of_two
from sorus.backends.cuda.kernels.values import triton_type
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import INTEGERS, DType, accumulator, f16, i32
from sorus.schedule.formula import Formula
from sorus.schedule.views import View, axes_of

DOWN, ACROSS = "[:, None]", "[None, :]"
#: Programs that run together cover so many tiles of rows, so both operands stay in the cache.
_BAND = 8


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    #: If not, each lane multiplies and adds by itself, and a factor may depend on any axis.
    uses_dot: bool = True


class Roles(NamedTuple):
    """The axes of each kind, from the outermost to the innermost."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]


def sum_dtype(result: DType) -> DType:
    return i32 if result in INTEGERS and result.itemsize < 4 else accumulator(result)


def dot_side(size: Dim, most: int) -> int:
    """A side of a tile for tensor cores, which need 16."""
    return max(power_of_two(size, most), 16)


def add_dot(code: Code, sums: str, a: str, b: str, tf32: bool) -> None:
    options = f'input_precision="{"tf32" if tf32 else "ieee"}", out_dtype={sums}.dtype'
    code.line(f"{sums} = tl.dot({a}, {b}, {sums}, {options})")


@dataclass(frozen=True)
class Product(Kernel):
    """The reads are the two factors, the parameters of each, and the operands of the epilogue."""

    epilogue: Formula
    roles: Roles
    tiling: Tiling
    tf32: bool
    #: How many each factor has: none, the zero points of its codes, or those and their scales.
    parameters: tuple[int, int]
    border: Border
    #: Whether the depth is shared out along axis 0, on which the factors repeat.
    is_split: bool

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        code.warps, code.stages = self.tiling.warps, self.tiling.stages
        program = _Program(self, code, [*reads, *writes, *self.border.places])
        total = f"{program.sums()}.to({triton_type(program.result)})"
        tile, before = program.result_tile(), 1 + sum(self.parameters)
        terms = Evaluation(code, self.epilogue, lambda i: tile.load(before + i) if i else total)
        results = terms.results()
        if len(writes) > 1 and len(reads) > before + 1:
            # One result may overwrite an operand that another thread has yet to load for the next.
            code.line("tl.debug_barrier()")
        for operand, value in enumerate(results, len(reads)):
            tile.store(operand, value)


class _Program:
    def __init__(self, kernel: Product, code: Code, views: Sequence[View]) -> None:
        self.kernel, self.code, self.views, self.tiling = kernel, code, views, kernel.tiling
        self.result = kernel.epilogue.terms[0].dtype
        self.wide = sum_dtype(self.result)
        batch, self.rows, self.columns, self.depth = (axes_of(views, x) for x in kernel.roles)
        parts = axes_of(views, [0] if kernel.is_split else [])
        down = dims.ceildiv(length_of(self.rows), self.tiling.rows)
        across = dims.ceildiv(length_of(self.columns), self.tiling.columns)
        if dims.bounds(across)[1] <= _BAND:
            places = code.program(length_of(parts), length_of(batch), down, across)
        else:
            *places, place = code.program(length_of(parts), length_of(batch), down * across)
            places += self._in_bands(place, down, across)
        self.part, number, self.row, self.column = places
        outer = (parts, self.part), (batch, number)
        self.outer = [Span.at(code, axes, place) for axes, place in outer if axes]

    def _in_bands(self, place: str, down: Dim, across: Dim) -> list[str]:
        let = self.code.let
        rows, tiles = (f"{size_value(self.code, n)}.to(tl.int32)" for n in (down, _BAND * across))
        first, within = let("first", f"{place} // {tiles} * {_BAND}"), f"{place} % {tiles}"
        height = let("height", f"tl.minimum({rows} - {first}, {_BAND})")
        return [
            let("row", f"{first} + {within} % {height}"),
            let("column", f"{within} // {height}"),
        ]

    def _sides(self, down: str, across: str) -> tuple[Span, Span]:
        rows = Span.tile(self.code, self.rows, self.row, self.tiling.rows, down)
        return rows, Span.tile(self.code, self.columns, self.column, self.tiling.columns, across)

    def result_tile(self) -> Tile:
        return Tile(self.code, self.views, *self.outer, *self._sides(DOWN, ACROSS))

    def sums(self) -> str:
        code, tiling = self.code, self.tiling
        middle = () if tiling.uses_dot else (tiling.depth,)
        shape = tiling.rows, *middle, tiling.columns
        sums = code.let("sums", f"tl.zeros({shape}, {triton_type(self.wide)})")
        sides = ("[:, None, None]", "[None, None, :]") if middle else (DOWN, ACROSS)
        (rows, columns), start = self._sides(*sides), code.name("start")
        with code.block(f"for {start} in range({self._share()}, {tiling.depth})"):
            (self._step_by_lanes if middle else self._step_by_dot)(sums, rows, columns, start)
        return code.let("sums", f"tl.sum({sums}, 1)") if middle else sums

    def _share(self) -> str:
        """Where this program's part of the depth starts and ends."""
        code, length, width = self.code, length_of(self.depth), self.tiling.depth
        size = size_value if is_wide(self.depth) else Code.size
        if not self.kernel.is_split:
            return f"0, {size(code, length)}"
        steps = size(code, dims.ceildiv(dims.ceildiv(length, width), self.views[0].shape[0]))
        first = code.let("first", f"{self.part} * {steps} * {width}")
        return f"{first}, tl.minimum({first} + {steps} * {width}, {size(code, length)})"

    def _along_depth(self, start: str, side: str) -> list[Span]:
        """A step that stays within the innermost axis has one tap, or one scale, for all lanes."""
        code, width, outer, inner = self.code, self.tiling.depth, self.depth[:-1], self.depth[-1:]
        length = length_of(inner)
        if not (outer and isinstance(length, int) and length and length % width == 0):
            return [Span.starting(code, self.depth, start, width, side)]
        index = code.let("index", f"tl.cast({start}, tl.int{64 if is_wide(self.depth) else 32})")
        return [
            Span(code, outer, code.let("index", f"{index} // {length}"), None),
            Span.starting(code, inner, f"{index} % {length} // {width} * {width}", width, side),
        ]

    def _step_by_dot(self, sums: str, rows: Span, columns: Span, start: str) -> None:
        # Centered bytes are exact in float16, and one step's sum of products is so in float32.
        dtype = f16 if self.wide in INTEGERS else self.views[0].dtype
        a = self._factor(0, [rows, *self._along_depth(start, ACROSS)], dtype)
        b = self._factor(1, [columns, *self._along_depth(start, DOWN)], dtype)
        if self.wide in INTEGERS:
            self.code.line(f"{sums} += tl.dot({a}, {b}).to(tl.int32)")
        else:
            add_dot(self.code, sums, a, b, self.kernel.tf32)

    def _step_by_lanes(self, sums: str, rows: Span, columns: Span, start: str) -> None:
        depth, factors = self._along_depth(start, "[None, :, None]"), []
        for operand in 0, 1:
            is_bordered = operand < self.kernel.border.operands
            own = [operand, *self._parameters(operand)]
            sides = [x for x in (rows, columns) if is_bordered or any(map(x.offset, own))]
            factors.append(self._factor(operand, [*sides, *depth], self.wide))
        a, b = factors
        more = f"{sums} + {a} * {b}" if self.wide in INTEGERS else f"tl.fma({a}, {b}, {sums})"
        self.code.line(f"{sums} = {more}")

    def _parameters(self, operand: int) -> range:
        first = 2 + operand * self.kernel.parameters[0]
        return range(first, first + self.kernel.parameters[operand])

    def _factor(self, operand: int, spans: Sequence[Span], dtype: DType) -> str:
        """With zeros beyond its border and the end of the depth."""
        code, border, kind = self.code, self.kernel.border, triton_type(dtype)
        if operand >= border.operands:
            border = Border(2, 0, (), ())
        tile = Tile(code, self.views, *self.outer, *spans, border=border)
        x = code.let("factor", f"{tile.load(operand)}.to({kind})")
        for parameter, sign in zip(self._parameters(operand), "-*", strict=False):
            x = code.let("factor", f"{x} {sign} {tile.load(parameter)}.to({kind})")
        inside = self._parameters(operand) and tile.inside(border)
        return code.let("factor", f"tl.where({inside}, {x}, 0)") if inside else x
