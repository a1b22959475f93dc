"""Pooling over images whose rows are contiguous, one direction at a time and with no padded copy.

For a band of the result, the rows under each window are first combined into one padded row of
scratch memory. The windows then slide along those.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.epilogue import TileEpilogue
from sorus.backends.cpu.kernels.indexing import (
    Slide,
    Span,
    count_of,
    is_within,
    located,
    runs,
    spans_of,
)
from sorus.ir import dims
from sorus.ir.primitive import Primitive
from sorus.schedule.formula import Formula
from sorus.schedule.views import View, axes_of

_BAND_ELEMENTS = 2048


@dataclass(frozen=True)
class PoolPlanes(Kernel):
    """Reads the images, and then the epilogue's operands. All views are N, C, rows, columns."""

    reduction: Primitive
    down: Slide
    across: Slide
    epilogue: Formula

    @property
    def symbols(self) -> frozenset[str]:
        padding = [self.down.low, self.across.low, self.across.high]
        return self.epilogue.symbols | dims.symbols_of(padding)

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, *extras), size, down, across = reads, call.size, self.down, self.across
        views, lanes = [*reads, *writes], kl.target().lanes(x.dtype)
        planes = spans_of(axes_of(views, (0, 1)), size)
        rows, columns = map(size, writes[0].shape[2:])
        height, width, row_stride = map(size, (*x.shape[2:], x.strides[2]))
        result_rows = Span.of(axes_of(views[1:], (2,))[0], size)
        epilogue = TileEpilogue(call, self.epilogue, extras, writes, lanes)

        # A row has room for the last vector's surplus lanes.
        room = across.low + x.shape[3] + across.high + (lanes - 1) * across.stride
        pitch = dims.ceildiv(room, lanes) * lanes
        most = dims.minimum(
            dims.floordiv(_BAND_ELEMENTS, pitch) + 1, x.shape[1] * writes[0].shape[2]
        )
        padding, combined = call.scratch(
            (x.dtype, pitch), (kl.register_dtype(x.dtype), most * pitch)
        )
        band, step = size(most), size(pitch)
        assert self.reduction.identity
        filler = kl.const(self.reduction.identity(x.dtype), combined.dtype, lanes)
        for start, length in (padding, step), (combined, band * step):
            for place in kl.loop(0, length, lanes):
                (start + place).store(filler)

        def source_row(image: kl.Ptr, row: kl.Index, tap: int) -> kl.Ptr:
            place = kl.as_value(row * down.stride + (tap * down.dilation - size(down.low)))
            inside, is_inside = image + place * row_stride, is_within(place, height)
            return kl.pointer_at(kl.select(is_inside, inside.address(), padding.address()), x.dtype)

        count = count_of(planes) * rows
        cycles = count * (width * down.window + columns * across.window) // lanes
        for task in call.tasks(kl.ceil_div(count, band), cycles):
            for plane, first, last in runs(task * band, kl.lesser((task + 1) * band, count), rows):
                image, *others = located(call.pointers, plane, planes)
                for row in kl.loop(first, last):
                    sources = [source_row(image, row, tap) for tap in range(down.window)]
                    target = combined + ((row - first) * step + size(across.low))
                    for column, active in kl.vector_loop(0, width, lanes):
                        total = self._total(
                            [(each + column).load(lanes, active) for each in sources]
                        )
                        (target + column).store(kl.keep_first(total, active, filler))
                for row in kl.loop(first, last):
                    source, starts = combined + (row - first) * step, result_rows.moved(others, row)
                    for column, active in kl.vector_loop(0, columns, lanes):
                        window = source + column * across.stride
                        taps = (window + tap * across.dilation for tap in range(across.window))
                        total = self._total([tap.load(lanes, stride=across.stride) for tap in taps])
                        epilogue.finish(
                            kl.cast(total, x.dtype), epilogue.at_column(starts, column), active
                        )

    def _total(self, vectors: Sequence[kl.Val]) -> kl.Val:
        assert self.reduction.scalar
        total: kl.Val = functools.reduce(self.reduction.scalar, vectors)
        return total
