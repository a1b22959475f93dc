"""A few rows times a matrix that is not packed, and is read just once, in the order of memory.

A task keeps the sums of a strip of columns, and adds one slab of the depth after another. An
element's sum has the same order in any strip.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import (
    count_of,
    even_strip,
    is_zero,
    located,
    spans_of,
    unravel,
    vector_chunk,
)
from sorus.backends.cpu.kernels.matrices import Matrix, product
from sorus.backends.cpu.kernels.tiles import ROWS
from sorus.backends.cpu.sizes import THREADS
from sorus.ir import dims
from sorus.schedule.views import View, axes_of

#: Each row of a slab is a stream for the prefetcher, and they may all fall in one set of a cache.
_SLAB = 8
_MOST_STRIP_BYTES = 16 * 1024


@dataclass(frozen=True)
class ThinProduct(Kernel):
    """Reads (batch..., rows, depth) and (batch..., depth, columns), whose rows are contiguous."""

    @property
    def symbols(self) -> frozenset[str]:
        return THREADS.symbols

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        views, dtype, size = [*reads, *writes], writes[0].dtype, call.size
        batches = spans_of(axes_of(views, range(writes[0].rank - 2)), size)
        rows, columns = dims.typical(writes[0].shape[-2]), size(writes[0].shape[-1])
        depth, tiles = size(reads[0].shape[-1]), -(-rows // ROWS)
        height, target = -(-rows // tiles), kl.target()
        vectors = 4 if 4 * (height + 1) < target.vector_registers else 2
        width = vectors * target.lanes(dtype)
        most = min(_MOST_STRIP_BYTES // dtype.itemsize, dims.bounds(writes[0].shape[-1])[1])
        most = -(-most // width) * width
        # The extra line keeps the rows of sums out of each other's cache sets.
        pitch = most + kl.CACHE_LINE // dtype.itemsize
        (scratch,) = call.scratch((dtype, tiles * height * pitch))
        sums = Matrix(scratch, tiles * height, most, pitch)

        count = count_of(batches)
        strip = even_strip(count, columns, most, width, size(THREADS))
        strips = kl.ceil_div(columns, strip)

        cycles = count * depth * columns * (rows + 4) // (2 * target.lanes(dtype))
        for task in call.tasks(count * strips, cycles):
            batch, number = unravel(task, [count, strips])
            a, b, result = (
                Matrix.of(start, view, size)
                for start, view in zip(located(call.pointers, batch, batches), views, strict=True)
            )
            a, first = replace(a, height=height), number * strip
            for row in kl.loop(sums.rows):
                for column in kl.loop(0, strip, width):
                    sums.at(row, column).store(kl.const(0, dtype, width))
            for begin in kl.loop(0, depth, _SLAB):
                steps = _SLAB if is_zero(depth % _SLAB) else kl.lesser(depth - begin, _SLAB)
                left, slab = a.beside(begin, steps), b.below(begin, steps)
                for column, active in vector_chunk(number, strips, strip, columns, width):
                    for row in kl.loop(0, sums.rows, height):
                        panel = slab.beside(column, width)
                        parts = product(left.tile(row), a.stride, panel, 0, steps, active)
                        for offset, part in enumerate(parts):
                            place = sums.at(row + offset, column - first)
                            place.store(place.load(width) + part)
            for row in kl.loop(rows):
                for column, active in vector_chunk(number, strips, strip, columns, width):
                    total = sums.at(row, column - first).load(width)
                    result.at(row, column).store(total, active, result.stride)
