"""Walking several strided operands at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.sizes import Sizes
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.views import Axis, merged_axes


class Span(NamedTuple):
    """An `Axis` with its sizes evaluated."""

    size: kl.Index
    strides: Sequence[kl.Index]

    @staticmethod
    def of(axis: Axis, size: Sizes) -> Span:
        return Span(size(axis.size), [size(stride) for stride in axis.strides])

    def moved(self, pointers: Sequence[kl.Ptr], index: kl.Index) -> list[kl.Ptr]:
        pairs = zip(pointers, self.strides, strict=True)
        return [pointer + scaled(index, stride) for pointer, stride in pairs]


class Slide(NamedTuple):
    """How the windows move along one axis."""

    window: int
    stride: int
    dilation: int
    low: Dim
    high: Dim


def spans_of(axes: Sequence[Axis], size: Sizes) -> list[Span]:
    return [Span.of(axis, size) for axis in merged_axes(axes)]


def is_zero(number: kl.Index) -> bool:
    """Whether a number is known to be zero at compile time."""
    return isinstance(number, int) and number == 0


def is_one(number: kl.Index) -> bool:
    return isinstance(number, int) and number == 1


def is_within(place: kl.Index, size: kl.Index) -> kl.Val:
    """Whether `0 <= place < size`, in one comparison."""
    return kl.cast(kl.as_value(place), kl.u64) < kl.cast(kl.as_value(size), kl.u64)


def scaled(index: kl.Index, stride: kl.Index) -> kl.Index:
    return 0 if is_zero(stride) or is_zero(index) else index * stride


def is_dense(stride: Dim) -> bool:
    """Whether one load makes a vector. A stride that is 0 or 1, as the run decides, comes from a
    size that may be broadcast."""
    low, high = dims.bounds(stride)
    return low >= 0 and high <= 1


class Reader:
    """Loads vectors of elements that lie `stride` apart."""

    def __init__(self, stride: Dim, size: Sizes) -> None:
        self.stride = size(stride)
        self._may_repeat = is_dense(stride) and not isinstance(stride, int)

    def __call__(self, pointer: kl.Ptr, lanes: int, count: kl.Index | None) -> kl.Val:
        if not self._may_repeat or lanes == 1:
            return pointer.load(lanes, count, self.stride)
        vector = kl.Var(pointer.load(lanes, stride=0))
        with kl.when(self.stride != 0):
            vector.value = pointer.load(lanes, count)
        return vector.value


def count_of(spans: Sequence[Span]) -> kl.Index:
    return math.prod((span.size for span in spans), start=1)


def unravel(flat: kl.Index, sizes: Sequence[kl.Index]) -> list[kl.Index]:
    """The index on each axis of the element numbered `flat` in row-major order."""
    indices: list[kl.Index] = []
    for axis, size in reversed(list(enumerate(sizes))):
        if is_one(size):
            indices.append(0)
        elif all(map(is_one, sizes[:axis])):
            indices.append(flat)
        else:
            quotient = flat // size
            indices.append(flat - quotient * size)
            flat = quotient
    return indices[::-1]


def located(pointers: Sequence[kl.Ptr], flat: kl.Index, spans: Sequence[Span]) -> list[kl.Ptr]:
    for span, index in zip(spans, unravel(flat, [s.size for s in spans]), strict=True):
        pointers = span.moved(pointers, index)
    return list(pointers)


def offset_of(flat: kl.Index, spans: Sequence[Span]) -> kl.Index:
    """The offset of an element in the only operand of `spans`."""
    pairs = zip(spans, unravel(flat, [span.size for span in spans]), strict=True)
    return sum((scaled(index, span.strides[0]) for span, index in pairs), start=0)


def nest(pointers: Sequence[kl.Ptr], spans: Sequence[Span]) -> Iterator[Sequence[kl.Ptr]]:
    """Loop over all of `spans`, outermost first."""
    if not spans:
        yield pointers
        return
    for index in kl.loop(spans[0].size):
        yield from nest(spans[0].moved(pointers, index), spans[1:])


def vector_chunk(
    number: kl.Index, chunks: kl.Index, length: kl.Index, size: kl.Index, lanes: int
) -> Iterator[tuple[kl.Index, kl.Index | None]]:
    """`vector_loop` over one of the `chunks` pieces of an axis. Only the last has a remainder, so
    a size that is known at compile time needs no masks."""
    if isinstance(chunks, int) and chunks == 1:
        yield from kl.vector_loop(0, size, lanes)
        return
    begin = number * length
    remainder = size % lanes if lanes > 1 else 0
    for place in kl.loop(begin, kl.lesser(begin + length, size - remainder), lanes):
        yield place, None
    if not (isinstance(remainder, int) and remainder == 0):
        with kl.when((begin + length >= size) & (remainder > 0)):
            yield size - remainder, remainder


def even_strip(
    count: kl.Index, columns: kl.Index, most: int, unit: int, threads: kl.Index
) -> kl.Index:
    """The width of the strips into which to cut `count` sets of columns, so that each thread has
    about as many as any other. It is a multiple of `unit`, as `most` must be."""
    wanted = kl.ceil_div(count * kl.ceil_div(columns, most), threads) * threads
    return kl.ceil_div(kl.ceil_div(columns, kl.ceil_div(wanted, count)), unit) * unit


def walk(
    pointers: Sequence[kl.Ptr], spans: Sequence[Span], begin: kl.Index, end: kl.Index
) -> Iterator[Sequence[kl.Ptr]]:
    """Loop over the elements `begin` to `end` of `spans`, dividing once a run, not each time."""
    if len(spans) <= 1:
        for index in kl.loop(begin, end):
            yield located(pointers, index, spans)
        return
    *outer, inner = spans
    for run, first, last in runs(begin, end, inner.size):
        starts = located(pointers, run, outer)
        for index in kl.loop(first, last):
            yield inner.moved(starts, index)


def runs(
    begin: kl.Index, end: kl.Index, length: kl.Index
) -> Iterator[tuple[kl.Index, kl.Index, kl.Index]]:
    """Loop over the rows of `length` that the elements `begin` to `end` touch: each row's number,
    and where they start and stop in it."""
    position = kl.Var(begin)
    with kl.forever() as leave_if:
        flat = position.value
        leave_if(flat >= end)
        run = flat // length
        first = flat - run * length
        last = kl.lesser(first + end - flat, length)
        yield run, first, last
        position.value = flat + last - first
