"""Weighted sums of the elements at given places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import runs
from sorus.schedule.views import View

_TASK_ELEMENTS = 4096
#: Up to this many taps are unrolled, with their addresses and weights in registers.
_FEW_TAPS = 4


@dataclass(frozen=True)
class Blend(Kernel):
    """Reads (outer, axis, inner) and row-major (taps, count) of weights and of places, and writes
    (outer, count, inner). Lanes run along `inner`, or along `count` if that is 1."""

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        (x, weights, places, result), size = call.pointers, call.size
        outer, extent, inner = map(size, reads[0].shape)
        outer_stride, stride, inner_stride = map(size, reads[0].strides)
        (taps, count), lanes = map(size, reads[1].shape), kl.target().lanes(x.dtype)
        rows, rows_per_task = outer * count, kl.ceil_div(_TASK_ELEMENTS, inner)

        def source(block: kl.Index, entry: kl.Index) -> kl.Ptr:
            place = kl.greater(kl.lesser(places[entry], extent - 1), 0)
            return x + block * outer_stride + place * stride

        def total(product: Callable[[kl.Index], tuple[kl.Val, kl.Val]]) -> kl.Val:
            sums = kl.Var(kl.const(0, x.dtype, lanes))
            for tap in range(taps) if _are_few(taps) else kl.loop(taps):
                elements, weight = product(tap)
                sums.value = sums.value + kl.select(weight == 0, 0, elements * weight)
            return sums.value

        def across_places(block: kl.Index, j: kl.Index, active: kl.Index | None) -> kl.Val:
            own = [j + (i if active is None else kl.lesser(i, active - 1)) for i in range(lanes)]
            return total(
                lambda tap: (
                    kl.from_lanes([source(block, tap * count + k)[0] for k in own]),
                    (weights + (tap * count + j)).load(lanes, active),
                )
            )

        def write_row(block: kl.Index, j: kl.Index) -> None:
            def tap_of(tap: kl.Index) -> tuple[kl.Ptr, kl.Val]:
                return source(block, tap * count + j), kl.splat(weights[tap * count + j], lanes)

            known = [tap_of(tap) for tap in range(taps)] if _are_few(taps) else []

            def vector(i: kl.Index, active: kl.Index | None) -> kl.Val:
                def product(tap: kl.Index) -> tuple[kl.Val, kl.Val]:
                    row, weight = known[tap] if isinstance(tap, int) else tap_of(tap)
                    return (row + i * inner_stride).load(lanes, active, inner_stride), weight

                return total(product)

            for i, active in kl.vector_loop(0, inner, lanes):
                (result + ((block * count + j) * inner + i)).store(vector(i, active), active)

        for task in call.tasks(kl.ceil_div(rows, rows_per_task), rows * taps * (inner // 4 + 2)):
            begin = task * rows_per_task
            for block, first, last in runs(begin, kl.lesser(begin + rows_per_task, rows), count):
                if reads[0].shape[2] == 1:
                    for j, active in kl.vector_loop(first, last, lanes):
                        sums = across_places(block, j, active)
                        (result + (block * count + j)).store(sums, active)
                else:
                    for j in kl.loop(first, last):
                        write_row(block, j)


def _are_few(taps: kl.Index) -> TypeGuard[int]:
    return isinstance(taps, int) and taps <= _FEW_TAPS
