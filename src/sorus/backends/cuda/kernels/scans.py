"""Running totals, and the places where a mask is true."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import primitives as P
from sorus.backends.cuda.kernels import tiling, values
from sorus.backends.cuda.kernels.expressions import size_value
from sorus.backends.cuda.kernels.grids import flat_span
from sorus.backends.cuda.kernels.operations import FORMS, combiner
from sorus.backends.cuda.kernels.spans import Span, Tile
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir.dtypes import accumulator
from sorus.ir.primitive import Primitive
from sorus.schedule.views import View, axes_of


@dataclass(frozen=True)
class Scan(Kernel):
    """Running totals along the axis that `rows` reduces, in the dtype of the result."""

    op: Primitive
    rows: tiling.Rows

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        (place,) = code.program(self.rows.programs)
        scanning = _Scanning(code, self.op, self.rows, [*reads, *writes], place)
        carried = code.let("carried", scanning.identity(self.rows.shape(1)))
        start, end = code.name("start"), size_value(code, self.rows.length)
        with code.block(f"for {start} in range(0, {end}, {self.rows.width})"):
            tile, elements = scanning.tile(start)
            tile.store(1, scanning.combined(carried, scanning.running(elements)))
            total = scanning.combined(carried, scanning.total(elements))
            code.line(f"{carried} = {scanning.rounded(total)}")


@dataclass(frozen=True)
class ScanTiles(Kernel):
    """With a program for each tile. Given one operand, it writes the total of each tile. Given the
    running totals of those too, it writes what `Scan` does."""

    op: Primitive
    rows: tiling.Rows

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        rows, views = self.rows, [*reads, *writes]
        place, number = code.program(rows.programs, rows.trips)
        scanning = _Scanning(code, self.op, rows, views, place)
        number = code.let("number", f"{number}.to(tl.int64)")
        tile, elements = scanning.tile(f"{number} * {rows.width}")
        row, step = Tile(code, views, scanning.kept), code.size(views[1].strides[rows.reduced[0]])
        if len(reads) == 1:
            address = f"{row.address(1)} + {number} * {step}"
            values.store(code, address, scanning.total(elements), row.mask())
            return
        address, mask = f"{row.address(1)} + ({number} - 1) * {step}", row.mask(f"({number} > 0)")
        before = code.let("before", values.load(address, mask, views[1].dtype, scanning.identity()))
        before = code.let("before", values.widened(before, views[1].dtype))
        tile.store(2, scanning.combined(before, scanning.running(elements)))


class _Scanning:
    def __init__(
        self, code: Code, op: Primitive, rows: tiling.Rows, views: Sequence[View], place: str
    ) -> None:
        self._code, self._op, self._rows, self._views = code, op, rows, views
        self._dtype = views[-1].dtype
        self._combine = combiner(code, op, accumulator(self._dtype))
        code.warps = tiling.warps_for(rows.height * rows.width)
        self.kept = Span.tile(code, axes_of(views, rows.kept), place, rows.height, rows.kept_side)

    def identity(self, shape: str = "()") -> str:
        assert self._op.identity
        number = -0.0 if self._op is P.reduce_sum else self._op.identity(self._dtype)
        return values.constant(number, self._dtype, shape)

    def tile(self, start: str) -> tuple[Tile, str]:
        code, rows, dtype = self._code, self._rows, self._views[0].dtype
        span = Span.starting(code, axes_of(self._views, rows.reduced), start, rows.width, rows.side)
        tile = Tile(code, self._views, self.kept, span)
        elements = values.cast(code, code.let("x", tile.load(0)), dtype, accumulator(self._dtype))
        # What lies past the end reaches no result, since it comes later.
        return tile, code.let("x", f"tl.broadcast_to({elements}, {rows.shape()})")

    def running(self, elements: str) -> str:
        scan = f"tl.associative_scan({elements}, {self._rows.axis}, {self._combine})"
        return self._code.let("running", scan)

    def total(self, elements: str) -> str:
        total = f"tl.reduce({elements}, {self._rows.axis}, {self._combine}, keep_dims=True)"
        return self._code.let("total", total)

    def combined(self, a: str, b: str) -> str:
        return FORMS[self._op](self._code, accumulator(self._dtype), a, b)

    def rounded(self, total: str) -> str:
        return values.widened(values.rounded(total, self._dtype), self._dtype)


@dataclass(frozen=True)
class Compact(Kernel):
    """Reads a mask, its running count and the result, and writes the places where it is true."""

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        span = flat_span(code, axes_of(reads[:2], [0]))
        tile = Tile(code, reads[:2], span)
        # A mask of one element loads as a scalar, and a store needs a pointer for each value.
        place = code.let("place", f"{tile.load(1)} - 1 + {span.index} * 0")
        is_kept = tile.mask(tile.load(0), f"({place} < {code.size(writes[0].size)})")
        values.store(code, f"{code.pointers[3]} + {place}", span.index, is_kept)
