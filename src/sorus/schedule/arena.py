"""The memory plan: buffers whose lifetimes don't overlap take turns in the same slot.

A slot is as large as the largest of its buffers. That is worked out when the program runs, so one
plan serves all sizes. A block is planned in stages, since a size that depends on data can't be
allocated before it is bound.
"""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field

from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Bind, Block, Launch, Step


@dataclass(eq=False)
class Slot:
    buffers: list[Buffer] = field(default_factory=list)
    typical_bytes: int = 0

    @property
    def sizes(self) -> list[Dim]:
        return list(dict.fromkeys(buffer.nbytes for buffer in self.buffers))


@dataclass(eq=False)
class Stage:
    """Steps whose memory is allocated at once. Only the last may bind a size."""

    steps: list[Step] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)


def plan(block: Block) -> list[Stage]:
    born, dying = _births_and_deaths(block)
    stages = [Stage()]
    slot_of: dict[Buffer, Slot] = {}
    free: list[Slot] = []
    for index, step in enumerate(block.steps):
        stage = stages[-1]
        stage.steps.append(step)
        for buffer in born[index]:
            slot_of[buffer] = _take_slot(buffer, free, stage)
        for buffer in dying[index]:
            if buffer in slot_of:
                bisect.insort_left(free, slot_of[buffer], key=lambda slot: slot.typical_bytes)
        if isinstance(step, Bind):
            stages.append(Stage())
            slot_of, free = {}, []
    return stages


def _births_and_deaths(block: Block) -> tuple[dict[int, list[Buffer]], dict[int, list[Buffer]]]:
    own = set(block.locals)
    born: dict[int, list[Buffer]] = defaultdict(list)
    last: dict[Buffer, int] = {}
    for index, step in enumerate(block.steps):
        scratch = [step.scratch] if isinstance(step, Launch) and step.scratch else []
        for buffer in [*filter(own.__contains__, step.touched()), *scratch]:
            if buffer not in last:
                born[index].append(buffer)
            last[buffer] = index
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, index in last.items():
        dying[index].append(buffer)
    return born, dying


def _take_slot(buffer: Buffer, free: list[Slot], stage: Stage) -> Slot:
    """The tightest free slot, and of equals the warmest. Failing that, the largest one grows."""
    wanted = dims.typical(buffer.nbytes)
    if free:
        tightest = bisect.bisect_left(free, wanted, key=lambda slot: slot.typical_bytes)
        slot = free.pop(min(tightest, len(free) - 1))
    else:
        slot = Slot()
        stage.slots.append(slot)
    slot.buffers.append(buffer)
    slot.typical_bytes = max(slot.typical_bytes, wanted)
    return slot
