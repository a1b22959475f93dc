"""Packing a variable matrix into the panels that tiles read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import count_of, located, scaled, spans_of, unravel
from sorus.backends.cpu.kernels.tiles import pack_panel
from sorus.ir import dims
from sorus.schedule.views import View, axes_of

#: The rows and the panels of a task.
_SLAB = 16, 64


@dataclass(frozen=True)
class Pack(Kernel):
    """Copies (batch..., depth, columns) to (batch..., panels, depth, width)."""

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (source,), (packed,), size = reads, writes, call.size
        batches = spans_of(axes_of([source, packed], range(source.rank - 2)), call.size)
        panels, depth, width = (
            size(packed.shape[-3]),
            size(packed.shape[-2]),
            dims.typical(packed.shape[-1]),
        )
        depth_stride, column_stride = map(size, source.strides[-2:])
        next_panel, panel_stride = map(size, packed.strides[-3:-1])
        # Contiguous rows are read a few at a time and far along, as prefetchers expect.
        slab, group = _SLAB if source.strides[-1] == 1 else (kl.greater(depth, 1), 1)
        counts = [count_of(batches), kl.ceil_div(depth, slab), kl.ceil_div(panels, group)]
        for task in call.tasks(math.prod(counts), count_of(batches) * panels * depth * 8):
            batch, slab_number, group_number = unravel(task, counts)
            starts, results = located(call.pointers, batch, batches)
            row, first = slab_number * slab, group_number * group
            rows = kl.lesser(depth - row, slab)
            for panel in kl.loop(first, kl.lesser(first + group, panels)):
                columns = kl.lesser(size(source.shape[-1]) - panel * width, width)
                start = starts + (scaled(row, depth_stride) + scaled(panel * width, column_stride))
                result = results + (scaled(row, panel_stride) + scaled(panel, next_panel))
                pack_panel(
                    result, width, start, rows, depth_stride, columns, column_stride, panel_stride
                )
