"""Launches so small that their code is written where they stand.

Calling a kernel takes several nanoseconds and keeps its operands in memory. In a loop over scalars
that would be all of the time, so there the driver holds the code, and the values get registers.
"""

from collections.abc import Callable, Iterator, Sequence

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel, Part
from sorus.backends.cpu.sizes import Sizes
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.steps import Block, Launch, Loop, Repeat, Schedule

_MAX_ELEMENTS = 16


def choose(schedule: Schedule) -> None:
    """Set `is_inline`. This comes before coalescing."""
    has_loops = any(
        isinstance(step, Loop | Repeat) for block in schedule.blocks() for step in block.steps
    )
    if has_loops:
        _choose(schedule.main.body, repeats=False)
    for routine in schedule.callees:
        _choose(routine.body, repeats=True)


def _choose(block: Block, *, repeats: bool) -> None:
    """Outside loops only copies qualify, since they take state into and out of the loops."""
    launches = (step for step in block.steps if isinstance(step, Launch))
    chosen = [step for step in launches if _is_tiny(step) and (repeats or step.is_copy)]
    for step in chosen:
        step.is_inline = True
        # Sharing with a buffer that a kernel uses would move the value from a register to memory.
        if not repeats or all(view.size == 1 for view in step.writes):
            step.may_share = ()
    for owner in block.steps:
        for inner in owner.blocks:
            _choose(inner, repeats=repeats or isinstance(owner, Loop | Repeat))


def _is_tiny(step: Launch) -> bool:
    assert isinstance(step.kernel, Kernel)
    size = step.kernel.inline_size(step.reads, step.writes)
    return isinstance(size, int) and size <= _MAX_ELEMENTS


class Inlined(Invocation):
    def __init__(
        self,
        context: kl.Record,
        size: Sizes,
        pointers: list[kl.Ptr],
        fail_if: Callable[[kl.Val, Sequence[Part]], None],
    ) -> None:
        self.context, self.size, self.pointers, self._fail_if = context, size, pointers, fail_if

    def scratch(self, *arrays: tuple[DType, Dim]) -> list[kl.Ptr]:
        return [kl.stack(dtype, dims.evaluate(length, {})) for dtype, length in arrays]

    def tasks(self, count: kl.Index, cycles: kl.Index) -> Iterator[kl.Index]:
        return kl.loop(count)

    def fail_if(self, condition: kl.Val, *message: Part) -> None:
        self._fail_if(condition, message)
