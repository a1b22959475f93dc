"""Addressing the elements of a tile.

Each side of a tile runs along a *span*: several axes that are counted through as one. An operand
that is contiguous over them needs no division to find its elements, whatever the others need.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sorus.backends.cuda.kernels import values
from sorus.backends.cuda.source import Code
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.schedule.views import Axis, View, merged_axes

#: The offsets of several spans, each below this, add up without overflowing an int32.
_NARROW = 1 << 29


def power_of_two(size: Dim, most: int) -> int:
    """The least that covers a size, or else `most`."""
    return min(1 << (max(dims.bounds(size)[1], 1) - 1).bit_length(), most)


def length_of(axes: Sequence[Axis]) -> Dim:
    return dims.product(axis.size for axis in axes)


def is_wide(axes: Sequence[Axis]) -> bool:
    """Whether an index or an offset along these axes may need 64 bits."""

    def largest(dim: Dim) -> int:
        return max(map(abs, dims.bounds(dim)))

    reaches = ([largest(axis.size) * largest(step) for step in axis.strides] for axis in axes)
    return max([largest(length_of(axes)), *map(sum, zip(*reaches, strict=True))]) >= _NARROW


class Span:
    """The places `index` along some axes, of which those in `mask` exist."""

    def __init__(self, code: Code, axes: Sequence[Axis], index: str, mask: str | None) -> None:
        self._code, self._axes = code, axes
        self.index, self.mask = index, mask

    @staticmethod
    def at(code: Code, axes: Sequence[Axis], place: str) -> Span:
        """One place, which exists."""
        index = code.let("index", f"{place}.to(tl.int64)") if is_wide(axes) else place
        return Span(code, axes, index, None)

    @staticmethod
    def starting(code: Code, axes: Sequence[Axis], start: str, block: int, side: str = "") -> Span:
        """`block` places from a multiple of that. `side` puts them on one side of the tile."""
        lanes, length = f"tl.arange(0, {block}){side}", length_of(axes)
        lanes += ".to(tl.int64)" if is_wide(axes) else ""
        index = code.let("index", lanes if start == "0" else f"{start} + {lanes}")
        least, most = dims.bounds(length)
        # A span that always fits one tile is visited even if it is empty.
        is_whole = length % block == 0 and (least > 0 or most > block)
        mask = None if is_whole else code.let("inside", f"{index} < {code.size(length)}")
        return Span(code, axes, index, mask)

    @staticmethod
    def tile(code: Code, axes: Sequence[Axis], place: str, block: int, side: str = "") -> Span:
        """The places of the tile that has the number `place`."""
        number = f"{place}.to(tl.int64)" if is_wide(axes) else place
        return Span.starting(code, axes, f"{number} * {block}", block, side)

    def offset(self, operand: int) -> str | None:
        """None if the operand is the same all along."""
        own = merged_axes([Axis(axis.size, (axis.strides[operand],)) for axis in self._axes])
        parts = []
        for position, (size, (stride,)) in enumerate(own):
            if stride == 0:
                continue
            place, inner = self.index, length_of(own[position + 1 :])
            if inner not in (0, 1):
                place += f" // {self._divisor(inner)}"
            if position and size != 0:
                place += f" % {self._divisor(size)}"
            parts.append(place if stride == 1 else f"{place} * {self._code.size(stride)}")
        return f"({' + '.join(parts)})" if parts else None

    def _divisor(self, size: Dim) -> str:
        """Only a short span is ever visited although it is empty."""
        is_short = dims.bounds(length_of(self._axes))[1] < _NARROW
        return self._code.size(dims.maximum(size, 1) if is_short else size)


class Border(NamedTuple):
    """Padding that is not in memory, around the first few operands."""

    operands: int
    filler: float
    #: For each padded axis, a view whose offsets are places along it. Those up to its size exist.
    places: tuple[View, ...]
    sizes: Shape


class Tile:
    """The operands of a kernel, by their numbers, at the places of some spans. The places of a
    border come last among the views."""

    def __init__(
        self, code: Code, views: Sequence[View], *spans: Span, border: Border | None = None
    ) -> None:
        self._code, self._views, self._spans, self._border = code, views, spans, border

    def offset(self, operand: int) -> str:
        """For each place of the tile, even if the operand is the same at all of them."""
        return f"({' + '.join(x.offset(operand) or f'{x.index} * 0' for x in self._spans)})"

    def address(self, operand: int) -> str:
        """As `offset`, but in memory."""
        offsets = (span.offset(operand) or f"{span.index} * 0" for span in self._spans)
        return " + ".join([self._code.pointers[operand], *offsets])

    def mask(self, *conditions: str) -> str | None:
        return " & ".join([*(x.mask for x in self._spans if x.mask), *conditions]) or None

    def load(self, operand: int, shift: str | None = None) -> str:
        """Once along each span on which the operand is the same. `shift` is a further offset."""
        dtype, border = self._views[operand].dtype, self._border
        if border and operand < border.operands:
            filler = values.constant(border.filler, dtype)
            return values.load(self.address(operand), self.inside(border), dtype, filler)
        own = Tile(self._code, self._views, *(x for x in self._spans if x.offset(operand)))
        address = " + ".join(filter(None, [own.address(operand), shift]))
        return values.load(address, own.mask(), dtype)

    def store(self, operand: int, value: str) -> None:
        values.store(self._code, self.address(operand), value, self.mask())

    def inside(self, border: Border) -> str | None:
        code, conditions = self._code, []
        for operand, size in enumerate(border.sizes, len(self._views) - len(border.sizes)):
            start = code.size(self._views[operand].offset)
            place = code.let("place", f"{self.offset(operand)} + {start}")
            conditions += [f"({place} >= 0)", f"({place} < {code.size(size)})"]
        return self.mask(*conditions)
