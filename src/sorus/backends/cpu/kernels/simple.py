"""Kernels with no arithmetic to speak of."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import is_one, runs
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import sizes_in
from sorus.ir.primitive import Message
from sorus.primitives.movement import bad_index
from sorus.schedule.views import View

_TASK_ELEMENTS = 4096
_BLOCKS_AT_ONCE = 4


def place_of(index: kl.Val, extent: kl.Index) -> kl.Val:
    wide = kl.cast(index, kl.i64)
    return kl.select(wide < 0, wide + extent, wide) if index.dtype.kind == "i" else wide


def checked_index(call: Invocation, index: kl.Val, axis: int, size: Dim) -> kl.Val:
    """An index as a place from 0 to `size`. The program stops if it is out of range."""
    extent, wide = call.size(size), kl.cast(index, kl.i64)
    place = place_of(index, extent)
    call.fail_if((place < 0) | (place >= extent), *bad_index(wide, axis, size))
    return place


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
        with kl.when(self.always or call.size(outer * inner) == 0):
            for i in kl.loop(call.size(indices.size)):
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

        if is_one(inner) and dims.typical(reads[0].shape[0]) >= 4 * _BLOCKS_AT_ONCE:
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
        outer_stride, stride = map(size, view.strides[:2])
        total = kl.ceil_div(outer, _BLOCKS_AT_ONCE) * count
        for task in call.tasks(kl.ceil_div(total, _TASK_ELEMENTS), outer * count * 2):
            begin = task * _TASK_ELEMENTS
            for group, first, last in runs(begin, kl.lesser(begin + _TASK_ELEMENTS, total), count):
                # The last group repeats a block to make up its number.
                own = (group * _BLOCKS_AT_ONCE + i for i in range(_BLOCKS_AT_ONCE))
                blocks = [kl.lesser(block, outer - 1) for block in own]
                pairs = [(table + i * outer_stride, result + i * count) for i in blocks]
                for j in kl.loop(first, last):
                    index = indices[j * index_stride]
                    offset = checked_index(call, index, self.axis, view.shape[1]) * stride
                    for source, target in pairs:
                        target[j] = source[offset]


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
