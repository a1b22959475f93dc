"""Padding contiguous rows in one pass, so that a row and its margins are written by one core."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import count_of, is_within, located, nest, runs, spans_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.views import View, axes_of

_TASK_ELEMENTS = 4096


@dataclass(frozen=True)
class PadRows(Kernel):
    """Reads (planes..., rows, columns) and the filler. The result has more rows and columns."""

    above: Dim
    before: Dim

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols_of([self.above, self.before])

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, _), (whole,), size = reads, writes, call.size
        source, filler, result = call.pointers
        order = [axis for axis in whole.order() if axis != x.rank - 1]
        cut = order.index(x.rank - 2)
        outer = spans_of(axes_of([x, whole], order[:cut]), size)
        inner = spans_of(axes_of([x, whole], order[cut + 1 :]), size)
        next_row, next_padded_row = size(x.strides[-2]), size(whole.strides[-2])
        (height, width), (rows, columns) = (map(size, view.shape[-2:]) for view in (x, whole))
        above, before, lanes = size(self.above), size(self.before), kl.target().lanes(x.dtype)
        fillers = kl.splat(filler[0], lanes)

        def fill(start: kl.Ptr, length: kl.Index) -> None:
            for column, active in kl.vector_loop(0, length, lanes):
                (start + column).store(fillers, active)

        count = count_of(outer) * rows
        row_length = kl.greater(count_of(inner) * columns, 1)
        band, cycles = kl.ceil_div(_TASK_ELEMENTS, row_length), count * (row_length // lanes + 4)
        for task in call.tasks(kl.ceil_div(count, band), cycles):
            for plane, first, last in runs(task * band, kl.lesser((task + 1) * band, count), rows):
                image, padded = located([source, result], plane, outer)
                for row in kl.loop(first, last):
                    place = kl.as_value(row - above)
                    is_inside = is_within(place, height)
                    starts = image + place * next_row, padded + row * next_padded_row
                    for start, target in nest(starts, inner):
                        with kl.when(is_inside):
                            fill(target, before)
                            for column, active in kl.vector_loop(0, width, lanes):
                                vector = (start + column).load(lanes, active)
                                (target + (before + column)).store(vector, active)
                            fill(target + (before + width), columns - before - width)
                        with kl.when(~is_inside):
                            fill(target, columns)
