"""Reads and writes at indices. `CheckIndices` reports a bad one, and the others pass over it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sorus.backends.cuda.kernels import tiling, values
from sorus.backends.cuda.kernels.expressions import size_value
from sorus.backends.cuda.kernels.grids import ordered_tile
from sorus.backends.cuda.kernels.spans import Span, Tile, power_of_two
from sorus.backends.cuda.source import Code, Found, Kernel
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, i64
from sorus.primitives.movement import bad_index
from sorus.schedule.views import View, axes_of


def _place_of(code: Code, index: str, dtype: DType, extent: Dim) -> tuple[str, str]:
    """An index as an int64 that counts from the start, and whether it is in range."""
    place, size = code.let("place", f"{index}.to(tl.int64)"), code.size(extent)
    if dtype.kind == "i":
        place = code.let("place", f"tl.where({place} < 0, {place} + {size}, {place})")
    return place, code.let("valid", f"({place} >= 0) & ({place} < {size})")


def _spread(view: View, shape: Shape, axis: int) -> View:
    """A view whose axes are those of `shape` from `axis` on, and which repeats along the others."""
    return view.extended(shape[axis + view.rank :]).broadcast(shape)


def _pinned(table: View, shape: Shape, axis: int) -> View:
    """A table that stays at place 0 of `axis`, in the shape that indices give it."""
    zeros = (0,) * (len(shape) - table.rank + 1)
    strides = (*table.strides[:axis], *zeros, *table.strides[axis + 1 :])
    return replace(table, shape=shape, strides=strides)


def _counting(view: View) -> View:
    """A view whose offsets number the elements in row-major order."""
    return View.dense(view.buffer, view.type)


@dataclass(frozen=True)
class CheckIndices(Kernel):
    axis: int
    extent: Dim

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        (indices,) = reads
        axes, count = axes_of(reads, range(indices.rank)), size_value(code, indices.size)
        block = power_of_two(indices.size, tiling.TILE)
        code.warps = tiling.warps_for(block)
        programs = dims.minimum(dims.ceildiv(indices.size, block), tiling.BUSY)
        (program,) = code.program(programs)

        def first_bad(start: str, step: Dim) -> str:
            first = code.let("first", values.constant(dims.MAX_SIZE, i64, f"[{block}]"))
            begin = code.name("start")
            with code.block(f"for {begin} in range({start}, {count}, {code.size(step)})"):
                span = Span.starting(code, axes, begin, block)
                tile = Tile(code, reads, span)
                _, is_valid = _place_of(code, tile.load(0), indices.dtype, self.extent)
                earlier = f"tl.minimum({first}, {span.index})"
                code.line(f"{first} = tl.where({tile.mask(f'~{is_valid}')}, {earlier}, {first})")
            return code.let("first", f"tl.min({first})")

        with code.block(f"if {first_bad(f'{program} * {block}', programs * block)} < {count}"):
            # Whichever program comes first, it reports the index that comes first.
            first = first_bad("0", block)
            found = f"{Tile(code, reads, Span(code, axes, first, None)).load(0)}.to(tl.int64)"
            code.fail_if(f"{first} < {count}", found, *bad_index(Found, self.axis, self.extent))


class _Lookup:
    """A tile of what a gather would give. The indices are operand 0, and those operands that are
    `tables` have their own size on `axis`."""

    def __init__(
        self, code: Code, views: Sequence[View], tables: Sequence[int], axis: int, like: View
    ) -> None:
        self._code, self._views, self._axis = code, views, axis
        shape, indices = like.shape, views[0]
        spread = [_spread(indices, shape, axis)]
        for operand, view in enumerate(views[1:], 1):
            spread.append(_pinned(view, shape, axis) if operand in tables else view)
        spread.append(_spread(_counting(indices), shape, axis))
        self.tile = ordered_tile(code, spread, like.order())
        extent = views[tables[0]].shape[axis]
        self.place, is_valid = _place_of(code, self.tile.load(0), indices.dtype, extent)
        self.mask = code.let("valid", f"{self.tile.mask(is_valid)}")

    @property
    def number(self) -> str:
        """Of each element's index, among the indices."""
        return self.tile.offset(len(self._views))

    def address(self, table: int) -> str:
        stride = self._code.size(self._views[table].strides[self._axis])
        return f"{self.tile.address(table)} + {self.place} * {stride}"

    def load(self, table: int) -> str:
        dtype = self._views[table].dtype
        element = values.load(self.address(table), self.mask, dtype, values.constant(0, dtype))
        return self._code.let("element", element)


def gathered(table: View, indices: View, axis: int) -> View:
    """Only its shape and its order mean anything."""
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    return View.dense(table.buffer, replace(table.type, shape=shape))


@dataclass(frozen=True)
class Gather(Kernel):
    """Reads indices and a table."""

    axis: int

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        lookup = _Lookup(code, [*reads, *writes], [1], self.axis, writes[0])
        lookup.tile.store(2, lookup.load(1))


@dataclass(frozen=True)
class Scatter(Kernel):
    """Reads indices, updates and the table that it changes. Where indices may repeat and nothing
    is added, it also reads a table of the last index that names each place."""

    axis: int
    add: bool

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        views, target = [*reads, *writes], len(reads)
        like = gathered(writes[0], reads[0], self.axis)
        lookup = _Lookup(code, views, range(2, len(views)), self.axis, like)
        update = code.let("update", lookup.tile.load(1))
        address, mask = lookup.address(target), lookup.mask
        if self.add:
            update = values.cast(code, update, reads[1].dtype, writes[0].dtype)
            code.line(f'tl.atomic_add({address}, {update}, {mask}, "relaxed")')
            return
        if len(reads) > 3:
            mask = f"{mask} & ({lookup.load(3)} == {lookup.number})"
        values.store(code, address, update, mask)


@dataclass(frozen=True)
class CopyPlaces(Kernel):
    """Reads indices, a table and the one that it changes, to whose dtype it casts. Repeated indices
    store the same."""

    axis: int

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        like = gathered(writes[0], reads[0], self.axis)
        lookup = _Lookup(code, [*reads, *writes], [1, 2, 3], self.axis, like)
        element = values.cast(code, lookup.load(1), reads[1].dtype, writes[0].dtype)
        values.store(code, lookup.address(3), element, lookup.mask)


@dataclass(frozen=True)
class Claim(Kernel):
    """Reads indices and the vector that it changes, where it leaves the number of the last index
    that names each place. Those places must not hold more."""

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        lookup = _Lookup(code, [*reads, *writes], [1, 2], 0, _counting(reads[0]))
        code.line(f'tl.atomic_max({lookup.address(2)}, {lookup.number}, {lookup.mask}, "relaxed")')


@dataclass(frozen=True)
class Blend(Kernel):
    """Reads a table, and matrices of weights and of places that have a row for each tap."""

    axis: int

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        (table, *matrices), (result,) = reads, writes
        axis, dtype, shape = self.axis, table.dtype, result.shape
        rows = (replace(x, shape=x.shape[1:], strides=x.strides[1:]) for x in matrices)
        views = [_pinned(table, shape, axis), *(_spread(x, shape, axis) for x in rows), result]
        tile, tap = ordered_tile(code, views, result.order()), code.name("tap")
        total = code.let("total", values.constant(0, dtype, f"{tile.offset(3)}.shape"))
        with code.block(f"for {tap} in range({size_value(code, matrices[0].shape[0])})"):
            weight, place = (
                tile.load(operand, f"{tap} * {code.size(reads[operand].strides[0])}")
                for operand in (1, 2)
            )
            weight = code.let("weight", values.widened(weight, dtype))
            place = f"tl.maximum(tl.minimum({place}, {code.size(table.shape[axis] - 1)}), 0)"
            address = f"{tile.address(0)} + {place} * {code.size(table.strides[axis])}"
            element = values.widened(values.load(address, tile.mask(), dtype), dtype)
            code.line(f"{total} += tl.where({weight} == 0, 0, {element} * {weight})")
        tile.store(3, total)
