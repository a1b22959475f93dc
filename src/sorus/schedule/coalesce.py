"""Let buffers share memory: results overwrite operands that die, and copies become nothing."""

import bisect
from collections import defaultdict

from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Block, Launch, Schedule, Step


def coalesce(schedule: Schedule) -> None:
    # Inner blocks first, since an outer block must see which of its buffers they end up using.
    for block in reversed(list(schedule.blocks())):
        lifetimes = _Lifetimes(block)
        launches = [(i, step) for i, step in enumerate(block.steps) if isinstance(step, Launch)]
        for index, launch in launches:
            lifetimes.overwrite_dying_operands(index, launch)
        for index, launch in launches:
            if launch.is_copy:
                lifetimes.compute_in_destination(index, launch)
        block.steps = [step for step in block.steps if not _does_nothing(step)]
        block.locals = [buffer for buffer in block.locals if buffer.root is buffer]


def _does_nothing(step: Step) -> bool:
    is_copy = isinstance(step, Launch) and step.is_copy
    return is_copy and step.reads[0].buffer.root is step.writes[0].buffer.root


class _Lifetimes:
    def __init__(self, block: Block) -> None:
        self.steps = block.steps
        self.locals = set(block.locals)
        #: For each buffer, the steps that touch it, in order.
        self.touches: dict[Buffer, list[int]] = defaultdict(list)
        for index, step in enumerate(block.steps):
            for buffer in set(step.touched()):
                self.touches[buffer].append(index)

    def overwrite_dying_operands(self, index: int, launch: Launch) -> None:
        taken: set[Buffer] = set()
        for result, operand in launch.may_share:
            operand = operand.root
            if not {result, operand} <= self.locals or taken & {result, operand}:
                continue
            if self.touches[result][0] == index == self.touches[operand][-1]:
                taken |= {result, operand}
                result.merged_into = operand
                self.touches[operand] += self.touches.pop(result)[1:]

    def compute_in_destination(self, index: int, copy: Launch) -> None:
        source, destination = copy.reads[0].buffer.root, copy.writes[0].buffer.root
        if source not in self.locals or destination in self.locals:
            return
        own = self.touches[source]
        if any(source in self.steps[later].written() for later in own if later > index):
            return
        first, last = own[0], own[-1]
        others = self.touches[destination]
        for other in others[bisect.bisect_left(others, first) : bisect.bisect_right(others, last)]:
            step = self.steps[other]
            if other > index:
                harmless = destination not in step.written()
            else:
                harmless = other == index or (other == first and _shares(step, source, destination))
            if not harmless:
                return
        source.merged_into = destination
        self.touches[destination] = sorted({*others, *self.touches.pop(source)})


def _shares(step: Step, result: Buffer, operand: Buffer) -> bool:
    """Whether a step can write `result` over `operand`, which nothing else in it has claimed."""
    if not isinstance(step, Launch) or operand in step.written():
        return False
    readers = {view.buffer for view in step.reads if view.buffer.root is operand}
    return readers <= {read for written, read in step.may_share if written.root is result}
