"""Reductions down long columns, for the kernel of fused loops.

Going down one vector of columns would take only a line or two from each page. So a task keeps the
totals of a wide strip in memory, and adds one slab of rows after another. An element's total has
the same order in any strip.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sorus import kernel as kl
from sorus import primitives as P
from sorus.backends.cpu.kernels.evaluation import combined, identity_of
from sorus.backends.cpu.kernels.indexing import (
    count_of,
    even_strip,
    is_dense,
    located,
    nest,
    unravel,
    vector_chunk,
)
from sorus.backends.cpu.sizes import THREADS
from sorus.ir import dims
from sorus.ir.dtypes import DType
from sorus.schedule.formula import Term
from sorus.schedule.views import Axis

if TYPE_CHECKING:
    from sorus.backends.cpu.kernels.loops import Nest

_LEAST_ROW_BYTES, _LEAST_STEPS = 1024, 64
_SLAB, _MOST_STRIP = 8, 4096


def are_long_columns(
    vector: Axis, kept: Sequence[Axis], reduced: Sequence[Axis], dtype: DType
) -> bool:
    """`vector` is one of the axes that are kept."""
    if not reduced or not all(map(is_dense, vector.strides)):
        return False
    columns, steps = (dims.bounds(axis.size)[1] for axis in (vector, reduced[-1]))
    elements = dims.bounds(dims.product(axis.size for axis in (*kept, *reduced)))[1]
    is_cached = elements * dtype.itemsize <= kl.target().l2_bytes
    return columns * dtype.itemsize >= _LEAST_ROW_BYTES and steps >= _LEAST_STEPS and not is_cached


def write_strips(loops: Nest, cycles: kl.Index) -> None:
    """For a formula that takes one sweep."""
    call, vector, lanes = loops.call, loops.vector, loops.lanes
    sets, columns = count_of(loops.kept), vector.size
    width = even_strip(sets, columns, _MOST_STRIP, lanes, call.size(THREADS))
    strips = kl.ceil_div(columns, width)
    due = loops.formula.reductions_of(0)
    arrays = call.scratch(*((_total_dtype(term), _MOST_STRIP) for term in due.values()))
    totals = dict(zip(due, arrays, strict=True))
    *outer, inner = loops.reduced
    for task in call.tasks(sets * strips, cycles):
        number, strip = unravel(task, [sets, strips])
        starts, first = located(call.pointers, number, loops.kept), strip * width
        for column in kl.loop(0, width, lanes):
            for index, memory in totals.items():
                start = kl.cast(identity_of(due[index], lanes), memory.dtype)
                (memory + column).store(start)
        for pointers in nest(starts, outer):
            for begin in kl.loop(0, inner.size, _SLAB):
                slab = inner._replace(size=kl.lesser(inner.size - begin, _SLAB))
                for column, count in vector_chunk(strip, strips, width, columns, lanes):
                    here = vector.moved(inner.moved(pointers, begin), column)
                    known = loops.settled(loops.at(here, lanes, count, {}), 0)
                    for index, part in loops.sweep(0, here, count, known, [slab]).items():
                        place = totals[index] + (column - first)
                        wide = kl.cast(part, place.dtype)
                        place.store(combined(due[index], place.load(lanes), wide))
        for column, count in vector_chunk(strip, strips, width, columns, lanes):
            here = vector.moved(starts, column)
            known = {
                index: kl.cast((memory + (column - first)).load(lanes), due[index].dtype)
                for index, memory in totals.items()
            }
            loops.store(here, loops.at(here, lanes, count, known), lanes, count, varying=False)


def _total_dtype(reduction: Term) -> DType:
    """Slabs are short, so a long sum of them needs more digits."""
    dtype = kl.register_dtype(reduction.dtype)
    return kl.f64 if reduction.op is P.reduce_sum and dtype == kl.f32 else dtype
