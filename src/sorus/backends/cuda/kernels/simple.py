"""Kernels with no arithmetic to speak of."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus.backends.cuda.kernels.expressions import size_as, size_value
from sorus.backends.cuda.kernels.grids import flat_span
from sorus.backends.cuda.kernels.spans import Tile
from sorus.backends.cuda.kernels.values import store
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir.dims import Shape
from sorus.ir.primitive import Message
from sorus.schedule.views import View, axes_of


@dataclass(frozen=True)
class Iota(Kernel):
    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        span = flat_span(code, axes_of(writes, [0]))
        Tile(code, writes, span).store(0, span.index)


@dataclass(frozen=True)
class StoreSizes(Kernel):
    values: Shape

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        code.warps = 1
        for place, dim in enumerate(self.values):
            store(code, f"{code.pointers[0]} + {place}", size_as(code, dim, writes[0].dtype), None)


@dataclass(frozen=True)
class Assert(Kernel):
    message: Message

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        code.warps = 1
        code.fail_if(f"tl.load({code.pointers[0]}) == 0", size_value(code, 0), *self.message)
