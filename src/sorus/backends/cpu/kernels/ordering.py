"""Running totals, sorting and searching."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import unravel
from sorus.ir.dtypes import DType
from sorus.primitives.ordering import RUNNING
from sorus.schedule.views import View

_TASK_ELEMENTS = 4096
#: Roughly what one element costs in a whole sort or search.
_CYCLES_TO_PLACE = 50
#: From this length, times the bytes in a key, a radix sort repays its passes over the buckets.
_RADIX_LENGTH_PER_BYTE = 24


def _rows(call: Invocation, count: kl.Index, length: kl.Index, cycles: int) -> Iterator[kl.Index]:
    """Share out `count` rows, each of `length` elements that take `cycles`."""
    per_task = kl.ceil_div(_TASK_ELEMENTS, length * cycles)
    for task in call.tasks(kl.ceil_div(count, per_task), count * length * cycles):
        yield from kl.loop(task * per_task, kl.lesser((task + 1) * per_task, count))


@dataclass(frozen=True)
class Cumulative(Kernel):
    """Reads (outer, axis, inner), and writes the same shape. Lanes run along `inner`."""

    reduction: str

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        outer, length, inner = map(call.size, reads[0].shape)
        outer_stride, stride, inner_stride = map(call.size, reads[0].strides)
        dtype, combine = reads[0].dtype, RUNNING[self.reduction][0].scalar
        assert combine is not None
        lanes = 1 if reads[0].shape[2] == 1 else kl.target().lanes(dtype)
        strips = kl.ceil_div(inner, lanes)
        for row in _rows(call, outer * strips, length, 4):
            block, column = row // strips, row % strips * lanes
            count = None if lanes == 1 else kl.lesser(inner - column, lanes)
            source = call.pointers[0] + (block * outer_stride + column * inner_stride)
            result = call.pointers[1] + (block * length * inner + column)
            total = kl.Var(source.load(lanes, count, inner_stride))
            result.store(total.value, count)
            for i in kl.loop(1, length):
                element = (source + i * stride).load(lanes, count, inner_stride)
                total.value = kl.cast(combine(total.value, element), dtype)
                (result + i * inner).store(total.value, count)


def _key_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{kl.register_dtype(dtype).itemsize}")


def _key(x: kl.Val) -> kl.Val:
    """An unsigned integer that compares as `x` sorts."""
    dtype = _key_dtype(x.dtype)
    middle = kl.const(1 << (8 * dtype.itemsize - 1), dtype)
    if not x.is_float:
        return kl.cast(x, dtype) ^ middle if x.dtype.kind == "i" else kl.cast(x, dtype)
    size = kl.bitcast(kl.absolute(x), dtype)
    return kl.select(x != x, np.iinfo(dtype).max, kl.select(x < 0.0, middle - size, middle + size))


@dataclass(frozen=True)
class Argsort(Kernel):
    """Reads (outer, axis, inner), and writes the same shape. Short rows get a merge sort, and long
    ones a radix sort."""

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        outer, length, inner = map(call.size, reads[0].shape)
        outer_stride, stride, inner_stride = map(call.size, reads[0].strides)
        # A merge looks one element past the end of a run.
        room = 2 * reads[0].shape[1] + 1
        keys, indices = call.scratch((_key_dtype(reads[0].dtype), room), (kl.i64, room))
        is_long = length >= _RADIX_LENGTH_PER_BYTE * keys.dtype.itemsize
        for row in _rows(call, outer * inner, length, _CYCLES_TO_PLACE):
            block, column = row // inner, row % inner
            source = call.pointers[0] + (block * outer_stride + column * inner_stride)
            for i in kl.loop(length):
                keys[i], indices[i] = _key(source[i * stride]), i
            halves = _Halves(keys, indices, length, kl.Var(kl.as_value(0)))
            if is_long is not False:
                with kl.when(is_long):
                    halves.radix_sort()
            if is_long is not True:
                with kl.when(~kl.as_value(is_long, kl.boolean)):
                    halves.merge_sort()
            result = call.pointers[1] + (block * length * inner + column)
            for i in kl.loop(length):
                result[i * inner] = indices[halves.start.value + i]


class _Halves(NamedTuple):
    """Keys and indices, which each pass of a sort moves to the other half of their arrays."""

    keys: kl.Ptr
    indices: kl.Ptr
    length: kl.Index
    #: Where they are now: at 0 or at `length`.
    start: kl.Var

    def move(self, source: kl.Index, destination: kl.Index) -> None:
        self.keys[destination] = self.keys[source]
        self.indices[destination] = self.indices[source]

    def merge_sort(self) -> None:
        width = kl.Var(kl.as_value(1))
        with kl.forever() as leave_if:
            run, here = width.value, self.start.value
            leave_if(run >= self.length)
            end = here + self.length
            for first in kl.loop(here, end, 2 * run):
                middle, stop = kl.lesser(first + run, end), kl.lesser(first + 2 * run, end)
                self.merge(first, middle, stop, self.length - 2 * here)
            width.value, self.start.value = 2 * run, self.length - here

    def merge(self, first: kl.Index, middle: kl.Index, stop: kl.Index, shift: kl.Index) -> None:
        """Merge two neighbouring runs into the place `shift` away, with no branch on the data."""
        left, right = kl.Var(kl.as_value(first)), kl.Var(kl.as_value(middle))
        for place in kl.loop(first + shift, stop + shift):
            i, j = left.value, right.value
            takes_left = (j >= stop) | ((i < middle) & (self.keys[i] <= self.keys[j]))
            step = kl.cast(takes_left, kl.i64)
            self.move(j + ((i - j) & -step), place)
            left.value, right.value = i + step, j + 1 - step

    def radix_sort(self) -> None:
        """A byte at a time, from the least significant."""
        places = kl.stack(kl.i64, 256)

        def digit(i: kl.Index, shift: kl.Index) -> kl.Val:
            return (kl.cast(self.keys[i], kl.i64) >> shift) & 255

        for shift in kl.loop(0, 8 * self.keys.dtype.itemsize, 8):
            here = self.start.value
            for byte in kl.loop(256):
                places[byte] = 0
            for i in kl.loop(here, here + self.length):
                places[digit(i, shift)] += 1
            with kl.when(places[digit(here, shift)] != self.length):
                taken = kl.Var(self.length - here)
                for byte in kl.loop(256):
                    places[byte], taken.value = taken.value, taken.value + places[byte]
                for i in kl.loop(here, here + self.length):
                    bucket = places + digit(i, shift)
                    place = bucket[0]
                    bucket[0] = place + 1
                    self.move(i, place)
                self.start.value = self.length - here


@dataclass(frozen=True)
class SearchSorted(Kernel):
    """Reads (rows, entries) and (rows, keys), and writes (rows, keys)."""

    right: bool

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        tables, x, result = call.pointers
        length, (rows, count) = call.size(reads[0].shape[1]), map(call.size, reads[1].shape)
        table_gap, table_stride = map(call.size, reads[0].strides)
        gap, stride = map(call.size, reads[1].strides)
        for i in _rows(call, rows * count, 1, _CYCLES_TO_PLACE):
            row, column = unravel(i, [rows, count])
            table, key = tables + row * table_gap, _key(x[row * gap + column * stride])
            low, high = kl.Var(kl.as_value(0)), kl.Var(kl.as_value(length))
            with kl.forever() as leave_if:
                leave_if(low.value >= high.value)
                middle = (low.value + high.value) >> 1
                entry = _key(table[middle * table_stride])
                is_before = entry <= key if self.right else entry < key
                low.value = kl.select(is_before, middle + 1, low.value)
                high.value = kl.select(is_before, high.value, middle)
            result[i] = low.value
