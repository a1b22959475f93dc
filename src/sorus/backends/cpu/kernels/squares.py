"""Operands that lie across the vectors, for the kernel of fused loops.

Gathering such an operand would take a load for each lane. So a task transposes a patch of it, a
square of registers at a time, and the formula reads that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sorus import kernel as kl
from sorus.backends.cpu.kernels.indexing import (
    count_of,
    is_dense,
    is_zero,
    located,
    unravel,
    vector_chunk,
)
from sorus.backends.cpu.kernels.tiles import pack_panel
from sorus.ir import dims
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import Axis

if TYPE_CHECKING:
    from sorus.backends.cpu.kernels.loops import Nest

_PATCH, _PATCHES_PER_TASK = 1024, 8
#: Each takes a patch of the stack.
_MOST_OPERANDS = 3
#: Anything smaller is not worth the code.
_LEAST_ELEMENTS = 2048


def crossing_axis(formula: Formula, reads: int, vector: Axis, others: Sequence[Axis]) -> int | None:
    """Which of `others` all the operands lie along that are scattered along `vector`."""
    scattered = [i for i, stride in enumerate(vector.strides) if not is_dense(stride)]
    if not 0 < len(scattered) <= _MOST_OPERANDS or scattered[-1] >= reads:
        return None
    dtypes = {term.dtype for term in formula.terms if term.op is None and term.operand in scattered}
    elements = dims.typical(dims.product(axis.size for axis in (vector, *others)))
    if any(dtype.itemsize != 4 for dtype in dtypes) or elements < _LEAST_ELEMENTS:
        return None
    for number, axis in enumerate(others):
        is_square = min(dims.typical(axis.size), dims.typical(vector.size)) >= CHANNEL_BLOCK // 2
        if is_square and all(axis.strides[i] == 1 for i in scattered):
            return number
    return None


def write_squares(loops: Nest, vector: Axis, crossing: int, cycles: kl.Index) -> None:
    """For a formula with no reduction. `crossing` is one of the axes that it keeps."""
    call, along, lanes, outer = loops.call, loops.vector, loops.lanes, list(loops.kept)
    across = outer.pop(crossing)
    is_narrow = dims.typical(vector.size) <= CHANNEL_BLOCK
    width = max(CHANNEL_BLOCK, lanes) if is_narrow else _PATCH // CHANNEL_BLOCK
    depth = _PATCH // width
    patches = {
        i: kl.stack(call.pointers[i].dtype, _PATCH)
        for i, stride in enumerate(vector.strides)
        if not is_dense(stride)
    }
    counts = [count_of(outer), kl.ceil_div(across.size, depth), kl.ceil_div(along.size, width)]
    total = counts[0] * counts[1] * counts[2]

    def prefetch(number: kl.Index) -> None:
        """A patch has more runs of memory, and shorter ones, than the CPU follows."""
        place, slab, strip = unravel(number, counts)
        starts = across.moved(located(call.pointers, place, outer), slab * depth)
        for i, corner in enumerate(along.moved(starts, strip * width)):
            runs, length, span = (width, depth, along) if i in patches else (depth, width, across)
            if not is_zero(span.strides[i]) and vector.strides[i] != 0:
                for run in kl.loop(runs):
                    for line in range(0, length, kl.CACHE_LINE // corner.dtype.itemsize):
                        (corner + (run * span.strides[i] + line)).prefetch()

    for task in call.tasks(kl.ceil_div(total, _PATCHES_PER_TASK), cycles):
        begin = task * _PATCHES_PER_TASK
        for number in kl.loop(begin, kl.lesser(begin + _PATCHES_PER_TASK, total)):
            prefetch(number + 1)
            place, slab, strip = unravel(number, counts)
            starts = across.moved(located(call.pointers, place, outer), slab * depth)
            rows, first = kl.lesser(across.size - slab * depth, depth), strip * width
            corners, columns = along.moved(starts, first), kl.lesser(along.size - first, width)
            for i, patch in patches.items():
                pack_panel(patch, width, corners[i], rows, 1, columns, along.strides[i])
            for row in kl.loop(rows):
                for column, count in vector_chunk(strip, counts[2], width, along.size, lanes):
                    here = along.moved(across.moved(starts, row), column)
                    within = row * width + (column - first)
                    known = {
                        index: (patches[term.operand] + within).load(lanes)
                        for index, term in enumerate(loops.formula.terms)
                        if term.op is None and term.operand in patches
                    }
                    terms = loops.at(here, lanes, count, known)
                    loops.store(here, terms, lanes, count, varying=False)
