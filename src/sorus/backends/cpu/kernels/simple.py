"""Kernels with no arithmetic to speak of."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.contraction import CACHED_BYTES
from sorus.backends.cpu.kernels.indexing import is_one, runs
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType
from sorus.ir.graph import sizes_in
from sorus.ir.primitive import Message
from sorus.primitives.movement import bad_index
from sorus.schedule.views import View

_TASK_ELEMENTS, _TASK_COLUMNS = 4096, 256
#: That share an index, if it selects one element of each.
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 64
#: So many indices are checked one by one.
_FEW = 64


def place_of(index: kl.Val, extent: kl.Index) -> kl.Val:
    wide = kl.cast(index, kl.i64)
    return kl.select(wide < 0, wide + extent, wide) if index.dtype.kind == "i" else wide


def checked_index(call: Invocation, index: kl.Val, axis: int, size: Dim) -> kl.Val:
    """An index as a place from 0 to `size`. The program stops if it is out of range."""
    extent, wide = call.size(size), kl.cast(index, kl.i64)
    place = place_of(index, extent)
    # Without its sign, a negative place is beyond any extent.
    is_outside = kl.cast(place, kl.u64) >= kl.cast(kl.as_value(extent), kl.u64)
    call.fail_if(is_outside, *bad_index(wide, axis, size))
    return place


def _any_outside(indices: kl.Ptr, count: kl.Index, extent: kl.Index) -> kl.Val:
    lanes = kl.target().lanes(kl.i64)
    signs = kl.Var(kl.const(0, kl.i64, lanes))
    for i, active in kl.vector_loop(0, count, lanes):
        places = place_of((indices + i).load(lanes, active), extent)
        signs.value |= kl.keep_first(places | (extent - 1 - places), active, 0)
    return kl.any_lane(signs.value < 0)


@dataclass(frozen=True)
class CheckIndices(Kernel):
    """Reads what `Gather` reads, and checks the indices when they select nothing: a kernel with
    nothing to write doesn't run."""

    axis: int
    #: Whether to check them in any case, as `Scatter` needs.
    always: bool = False

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> dims.Dim:
        return reads[1].size

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        table, indices = reads
        outer, extent, inner = table.shape
        count = call.size(indices.size)
        scans = self.always and indices.strides[0] == 1 and dims.bounds(indices.size)[1] > _FEW
        is_suspect = _any_outside(call.pointers[1], count, call.size(extent)) if scans else True
        with kl.when(is_suspect if self.always else call.size(outer * inner) == 0):
            for i in kl.loop(count):
                index = call.pointers[1][i * call.size(indices.strides[0])]
                checked_index(call, index, self.axis, extent)


@dataclass(frozen=True)
class Gather(Kernel):
    """Reads (outer, axis, inner) and a vector of indices, and writes (outer, indices, inner)."""

    #: The axis as the user knows it.
    axis: int

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> dims.Dim:
        return writes[0].size

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (table, indices, result), size = call.pointers, call.size
        outer, _, inner = map(size, reads[0].shape)
        outer_stride, stride, inner_stride = map(size, reads[0].strides)
        count, index_stride = size(reads[1].shape[0]), size(reads[1].strides[0])
        lanes = 1 if reads[0].shape[2] == 1 else kl.target().lanes(table.dtype)
        rows = outer * count
        rows_per_task = kl.ceil_div(_TASK_ELEMENTS, inner)

        if is_one(inner) and dims.typical(reads[0].shape[0]) >= 4 * _FEWEST_BLOCKS:
            self._write_columns(call, *reads)
            return

        for task in call.tasks(kl.ceil_div(rows, rows_per_task), rows * (inner // 2 + 8)):
            begin = task * rows_per_task
            end = kl.lesser(begin + rows_per_task, rows)
            for block, first, last in (
                [(0, begin, end)] if is_one(outer) else runs(begin, end, count)
            ):
                for j in kl.loop(first, last):
                    index = indices[j * index_stride]
                    place = checked_index(call, index, self.axis, reads[0].shape[1])
                    source = table + block * outer_stride + place * stride
                    for i, active in kl.vector_loop(0, inner, lanes):
                        elements = (source + i * inner_stride).load(lanes, active, inner_stride)
                        (result + ((block * count + j) * inner + i)).store(elements, active)

    def _write_columns(self, call: Invocation, view: View, chosen: View) -> None:
        """Where an index selects one element, several blocks share the work of checking it."""
        (table, indices, result), size = call.pointers, call.size
        outer, count, index_stride = size(view.shape[0]), size(chosen.size), size(chosen.strides[0])
        extent, outer_stride, stride = map(size, (view.shape[1], *view.strides[:2]))
        fitting = CACHED_BYTES // kl.greater(extent * table.dtype.itemsize, 1)
        together = kl.lesser(kl.greater(fitting, _FEWEST_BLOCKS), _MOST_BLOCKS)
        total, lanes = kl.ceil_div(outer, together) * count, kl.target().lanes(table.dtype)
        places = kl.stack(kl.i64, lanes)

        def copy(group: kl.Index, j: kl.Index, active: kl.Index) -> None:
            for i in kl.loop(lanes):
                index = indices[(j + kl.lesser(i, active - 1)) * index_stride]
                places[i] = checked_index(call, index, self.axis, view.shape[1])
            for take in _ways_to_take(places, table.dtype, extent, stride):
                for block in kl.loop(group * together, kl.lesser((group + 1) * together, outer)):
                    vector, target = (
                        take(table + block * outer_stride),
                        result + (block * count + j),
                    )
                    with kl.when(active == lanes):
                        target.store(vector)
                    with kl.when(active != lanes):
                        target.store(vector, active)

        for task in call.tasks(kl.ceil_div(total, _TASK_COLUMNS), outer * count * 2):
            begin = task * _TASK_COLUMNS
            for group, first, last in runs(begin, kl.lesser(begin + _TASK_COLUMNS, total), count):
                for j in kl.loop(first, last, lanes):
                    copy(group, j, kl.lesser(last - j, lanes))


def _ways_to_take(
    places: kl.Ptr, dtype: DType, extent: kl.Index, stride: kl.Index
) -> Iterator[Callable[[kl.Ptr], kl.Val]]:
    """Branch over how to read a vector's `places` from a row. One load may hold them all, as it
    does in upsampling."""
    lanes = kl.target().lanes(dtype)
    is_far: kl.Val | bool = True
    if is_one(stride) and dtype.itemsize == 4:
        each = [places[i] for i in range(lanes)]
        start = functools.reduce(kl.lesser, each, kl.as_value(extent - lanes))
        is_far = (start < 0) | (functools.reduce(kl.greater, each) - start >= lanes)
        with kl.when(~is_far):
            picks = kl.cast(places.load(lanes) - start, kl.i32)
            yield lambda row: kl.permute((row + start).load(lanes), picks)
    with kl.when(is_far):
        offsets = [places[i] * stride for i in range(lanes)]
        yield lambda row: kl.from_lanes([row[offset] for offset in offsets])


@dataclass(frozen=True)
class Iota(Kernel):
    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        lanes = kl.target().lanes(kl.i64)
        for i, active in kl.vector_loop(0, call.size(writes[0].size), lanes):
            (call.pointers[0] + i).store(kl.const_vector(range(lanes), kl.i64) + i, active)


@dataclass(frozen=True)
class StoreSizes(Kernel):
    values: Shape

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of(self.values)

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> dims.Dim:
        return writes[0].size

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (result,) = call.pointers
        for i, dim in enumerate(self.values):
            result[i] = kl.cast(kl.as_value(call.size(dim)), result.dtype)


@dataclass(frozen=True)
class Assert(Kernel):
    message: Message

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of(sizes_in(self.message))

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> dims.Dim:
        return 1

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        call.fail_if(~call.pointers[0][0], *self.message)
