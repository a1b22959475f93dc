"""Sorting and searching, both by bisection. NaN comes last, and the two zeros are equal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sorus import primitives as P
from sorus.backends.cuda.kernels import values
from sorus.backends.cuda.kernels.expressions import size_value
from sorus.backends.cuda.kernels.grids import flat_span
from sorus.backends.cuda.kernels.operations import FORMS
from sorus.backends.cuda.kernels.spans import Tile
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, DType, accumulator, i64
from sorus.primitives.shapes import with_size
from sorus.schedule.views import View, axes_of

#: Each step of a search waits for a load, so it takes many threads with few elements.
_BLOCK = 256


def _comes_before(code: Code, dtype: DType, a: str, b: str) -> str:
    is_less = f"({FORMS[P.less](code, accumulator(dtype), a, b)})"
    return f"({is_less} | (({a} == {a}) & ({b} != {b})))" if dtype in FLOATS else is_less


def _bisect(code: Code, low: str, high: str, most: Dim, precedes: Callable[[str, str], str]) -> str:
    """The first place from `low` to `high`, which are at most `most` apart, whose entry doesn't
    precede. `precedes(place, mask)` tests those."""
    low, high, left = code.let("low", low), code.let("high", high), code.name("left")
    code.line(f"{left} = {size_value(code, most)}")
    with code.block(f"while {left} > 0"):
        is_open = code.let("open", f"{low} < {high}")
        middle = code.let("middle", f"({low} + {high}) >> 1")
        is_before = code.let("before", f"{is_open} & {precedes(middle, is_open)}")
        code.line(f"{low} = tl.where({is_before}, {middle} + 1, {low})")
        code.line(f"{high} = tl.where({is_before}, {high}, {middle})")
        code.line(f"{left} = {left} >> 1")
    return low


def _entry(code: Code, row: str, stride: Dim, dtype: DType, place: str, mask: str | None) -> str:
    entry = values.load(f"{row} + {place} * {code.size(stride)}", mask, dtype)
    return code.let("entry", values.widened(entry, dtype))


def _row_starts(view: View, axis: int, like: View) -> View:
    return replace(view, shape=like.shape, strides=with_size(view.strides, axis, 0))


@dataclass(frozen=True)
class SearchSorted(Kernel):
    """Reads tables along the last axis, and keys."""

    right: bool

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        (table, keys), (result,) = reads, writes
        dtype, length, stride = table.dtype, table.shape[-1], table.strides[-1]
        views = [_row_starts(table, table.rank - 1, keys), keys, result]
        span = flat_span(code, axes_of(views, result.order()), _BLOCK)
        tile = Tile(code, views, span)
        key = code.let("key", values.widened(tile.load(1), dtype))

        def precedes(place: str, mask: str) -> str:
            entry = _entry(code, tile.address(0), stride, dtype, place, tile.mask(mask))
            if self.right:
                return f"~{_comes_before(code, dtype, key, entry)}"
            return _comes_before(code, dtype, entry, key)

        low = code.let("low", values.constant(0, i64, f"{span.index}.shape"))
        tile.store(2, _bisect(code, low, f"{low} + {code.size(length)}", length, precedes))


@dataclass(frozen=True)
class Merge(Kernel):
    """Makes one sorted run along `axis` of every `ways` runs. Each element counts those that come
    before it in each run, which gives its place.

    It reads elements and, unless these are still there, their first places. It writes both."""

    axis: int
    run: Dim
    ways: int

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        x, axis, run = reads[0], self.axis, code.size(self.run)
        dtype, length = x.dtype, code.size(x.shape[axis])
        counting = replace(x, strides=with_size((0,) * x.rank, axis, 1))
        views = [*reads, *writes]
        starts = [*(_row_starts(view, axis, x) for view in views), counting]
        span = flat_span(code, axes_of(starts, writes[0].order()), _BLOCK)
        tile = Tile(code, starts, span)

        def address(operand: int, place: str) -> str:
            return f"{tile.address(operand)} + {place} * {code.size(views[operand].strides[axis])}"

        own = code.let("own", f"{tile.offset(len(views))}.to(tl.int64)")
        element = code.let("element", values.load(address(0, own), span.mask, dtype))
        key = code.let("key", values.widened(element, dtype))

        def precedes(place: str, mask: str) -> str:
            entry = _entry(code, tile.address(0), x.strides[axis], dtype, place, tile.mask(mask))
            # Equal elements keep their order.
            is_not_later = f"~{_comes_before(code, dtype, key, entry)}"
            is_earlier = _comes_before(code, dtype, entry, key)
            return f"tl.where({place} < {own}, {is_not_later}, {is_earlier})"

        start = code.let("start", f"{own} - {own} % ({run} * {self.ways})")
        target = code.let("target", start)
        with code.block(f"for _ in range({self.ways})"):
            end = code.let("end", f"tl.minimum({start} + {run}, {length})")
            code.line(f"{target} += {_bisect(code, start, end, self.run, precedes)} - {start}")
            code.line(f"{start} = {end}")
        origin = values.load(address(1, own), span.mask, i64) if len(reads) > 1 else own
        values.store(code, address(len(reads), target), element, span.mask)
        values.store(code, address(len(reads) + 1, target), origin, span.mask)
