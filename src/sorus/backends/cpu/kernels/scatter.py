"""Writing at indices. All are checked first, so that a bad one leaves the array as it was."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.simple import place_of
from sorus.ir.dims import Dim
from sorus.schedule.views import View


@dataclass(frozen=True)
class Scatter(Kernel):
    """Reads a vector of valid indices and (outer, indices, inner), and changes a row-major
    (outer, axis, inner). Indices may repeat, so only the outer axis is shared among threads."""

    add: bool

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> Dim:
        return reads[1].size

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (indices, updates, _, result), size = call.pointers, call.size
        outer, count, inner = map(size, reads[1].shape)
        outer_stride, stride, inner_stride = map(size, reads[1].strides)
        extent, index_stride = size(writes[0].shape[1]), size(reads[0].strides[0])
        lanes = 1 if reads[1].shape[2] == 1 else kl.target().lanes(result.dtype)

        for block in call.tasks(outer, outer * count * (inner // 2 + 4)):
            for row in kl.loop(count):
                place = place_of(indices[row * index_stride], extent)
                source = updates + (block * outer_stride + row * stride)
                target = result + (block * extent + place) * inner
                for i, active in kl.vector_loop(0, inner, lanes):
                    new = (source + i * inner_stride).load(lanes, active, inner_stride)
                    if self.add:
                        old = (target + i).load(lanes, active)
                        new = old | new if result.dtype == kl.boolean else old + new
                    (target + i).store(new, active)
