"""Tensors as offsets and strides into buffers. Most data movement ends here, as addressing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType
from sorus.ir.types import CHANNEL_BLOCK, Layout, TensorType
from sorus.primitives.shapes import aligned, with_size
from sorus.schedule.buffers import Buffer, Home

_NOWHERE = Buffer(Home.ARENA, 0)


class Blocks(NamedTuple):
    """An axis cut into blocks `stride` apart. The view's own stride steps within a block."""

    axis: int
    stride: Dim


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: DType
    shape: Shape
    #: In elements, like `offset`. The stride of an axis of size 1 is 0.
    strides: Shape
    offset: Dim = 0
    blocks: Blocks | None = None

    def __post_init__(self) -> None:
        pairs = zip(self.shape, self.strides, strict=True)
        object.__setattr__(self, "strides", tuple(0 if n == 1 else s for n, s in pairs))

    @staticmethod
    def dense(buffer: Buffer, type_: TensorType, order: Sequence[int] | None = None) -> View:
        """A view that fills `buffer`, in the type's layout or with axes in the given order."""
        shape, rank = type_.shape, type_.rank
        if type_.layout is Layout.BLOCKED:
            physical = (shape[0], shape[1] // CHANNEL_BLOCK, *shape[2:], CHANNEL_BLOCK)
            *outer, inner = _row_major(physical)
            strides = with_size(tuple(outer), 1, inner)
            return View(buffer, type_.dtype, shape, strides, 0, Blocks(1, outer[1]))
        if order is None:
            order = range(rank) if type_.layout is Layout.PLAIN else (0, *range(2, rank), 1)
        by_axis = dict(zip(order, _row_major([shape[axis] for axis in order]), strict=True))
        return View(buffer, type_.dtype, shape, tuple(by_axis[axis] for axis in range(rank)))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def distinct_size(self) -> Dim:
        """The number of elements, not counting the repeats along broadcast axes."""
        return dims.product(n for n, s in zip(self.shape, self.strides, strict=True) if s != 0)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_row_major(self) -> bool:
        return replace(self, offset=0) == View.dense(self.buffer, self.type)

    @property
    def fills(self) -> bool:
        """Whether it has an element for each place in its buffer."""
        return self.distinct_size * self.dtype.itemsize == self.buffer.nbytes

    @property
    def fixed_offset(self) -> int:
        """The part of the offset that is known at compile time."""
        return dims.terms_of(self.offset).get((), 0)

    @property
    def symbols(self) -> frozenset[str]:
        block_stride = self.blocks.stride if self.blocks else 0
        return dims.symbols_of([*self.shape, *self.strides, self.offset, block_stride])

    def anonymous(self) -> View:
        """What a kernel needs to know. Equal kernels over equal anonymous views share code."""
        return replace(self, buffer=_NOWHERE, offset=self.offset - self.fixed_offset)

    def renamed(self, symbols: Mapping[str, Dim]) -> View:
        def new(dim: Dim) -> Dim:
            return dims.substitute(dim, symbols)

        return replace(
            self,
            shape=tuple(map(new, self.shape)),
            strides=tuple(map(new, self.strides)),
            offset=new(self.offset),
            blocks=self.blocks and self.blocks._replace(stride=new(self.blocks.stride)),
        )

    def order(self) -> list[int]:
        """The axes, from the outermost in memory to the innermost."""
        return sorted(range(self.rank), key=lambda axis: -abs(dims.typical(self.strides[axis])))

    def transposed(self, perm: Sequence[int]) -> View:
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in perm),
            strides=tuple(self.strides[axis] for axis in perm),
            blocks=self.blocks and self.blocks._replace(axis=list(perm).index(self.blocks.axis)),
        )

    def broadcast(self, shape: Shape) -> View:
        added = len(shape) - self.rank
        axes = zip(aligned(self.shape, len(shape)), shape, (0,) * added + self.strides, strict=True)
        return replace(
            self,
            shape=shape,
            strides=tuple(
                s if have == want else dims.ifzero(have - 1, 0, s) for have, want, s in axes
            ),
            blocks=self.blocks and self.blocks._replace(axis=self.blocks.axis + added),
        )

    def sliced(self, axis: int, start: Dim, count: Dim, step: int = 1) -> View:
        """A blocked axis can only be cut between blocks."""
        skipped = start * self.strides[axis]
        if self.blocks and self.blocks.axis == axis:
            assert step == 1 and start % CHANNEL_BLOCK == 0 and count % CHANNEL_BLOCK == 0
            skipped = start // CHANNEL_BLOCK * self.blocks.stride
        return replace(
            self,
            shape=with_size(self.shape, axis, count),
            strides=with_size(self.strides, axis, self.strides[axis] * step),
            offset=self.offset + skipped,
        )

    def strided(self, shape: Shape, strides: Shape, offset: Dim) -> View:
        """A view of a vector, in units of its elements."""
        (step,) = self.strides
        scaled = tuple(stride * step for stride in strides)
        return replace(self, shape=shape, strides=scaled, offset=self.offset + offset * step)

    def split(self, axis: int, outer: Dim, inner: Dim) -> View:
        """One axis as two. Splitting a blocked axis at its blocks leaves plain strides."""
        stride, blocks = self.strides[axis], self.blocks
        outer_stride = stride * inner
        if blocks and blocks.axis == axis:
            assert inner == CHANNEL_BLOCK
            outer_stride, blocks = blocks.stride, None
        elif blocks and blocks.axis > axis:
            blocks = blocks._replace(axis=blocks.axis + 1)
        return replace(
            self,
            shape=(*self.shape[:axis], outer, inner, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], outer_stride, stride, *self.strides[axis + 1 :]),
            blocks=blocks,
        )

    def split_blocks(self, axis: int) -> View:
        return self.split(axis, self.shape[axis] // CHANNEL_BLOCK, CHANNEL_BLOCK)

    def extended(self, shape: Shape, strides: Shape | None = None) -> View:
        """More axes at the end, along which the view repeats unless `strides` are given."""
        strides = (0,) * len(shape) if strides is None else strides
        return replace(self, shape=self.shape + shape, strides=self.strides + strides)

    def reshaped(self, shape: Shape) -> View | None:
        """The view with another shape, if strides can express it."""
        if self.blocks:
            return None
        if self.is_row_major or self.size == 0:
            return replace(self, shape=shape, strides=_row_major(shape))
        runs = merged_axes([Axis(n, (s,)) for n, s in zip(self.shape, self.strides, strict=True)])
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            if size != 1 and not runs:
                return None
            strides.append(runs[-1].strides[0] * covered if runs else 0)
            covered *= size
            if runs and covered == runs[-1].size:
                runs.pop()
                covered = 1
        return None if runs else replace(self, shape=shape, strides=tuple(reversed(strides)))


def _row_major(shape: Sequence[Dim]) -> Shape:
    strides: list[Dim] = []
    stride: Dim = 1
    for size in reversed(shape):
        strides.append(stride)
        # A stride of 0 would say that the axis is broadcast.
        stride *= 1 if size == 0 else size
    return tuple(reversed(strides))


class Axis(NamedTuple):
    """One loop over several views: its length, and the stride of each view along it."""

    size: Dim
    strides: Shape


def axes_of(views: Sequence[View], which: Sequence[int]) -> list[Axis]:
    return [Axis(views[0].shape[i], tuple(view.strides[i] for view in views)) for i in which]


def merged_axes(axes: Sequence[Axis]) -> list[Axis]:
    """The fewest loops that visit the same elements in the same order."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if merged and merged[-1].strides == tuple(s * axis.size for s in axis.strides):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged
