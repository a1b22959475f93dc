"""The memory plan: buffers whose lifetimes don't overlap take turns in the same slot.

A slot is as large as the largest of its buffers. That is worked out when the program runs, so one
plan serves all sizes. A block is planned in stages, since a size that depends on data can't be
allocated before it is bound. Each buffer belongs to the first stage that knows its size.
"""

import bisect
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Bind, Block, Launch, Step

#: A buffer that would leave nearly all of a slot empty, for who knows how long, gets another.
_LEAST_SHARE, _NEGLIGIBLE_BYTES = 8, 64 * 1024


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
    #: While planning, the slots that hold nothing, from small to large.
    free: list[Slot] = field(default_factory=list)
    #: Kernels take turns in this one. Its size depends on the threads, so no guess would fit it.
    scratch: Slot = field(default_factory=Slot)


def plan(block: Block, elsewhere: Collection[Buffer] = ()) -> list[Stage]:
    born, dying = _births_and_deaths(block, {b for b in block.locals if b not in elsewhere})
    stages = [Stage()]
    first_stage: dict[str, int] = {}
    places: dict[Buffer, tuple[Stage, Slot]] = {}

    def stage_of(buffer: Buffer) -> Stage:
        symbols = dims.symbols_of([buffer.nbytes])
        return stages[max((first_stage.get(name, 0) for name in symbols), default=0)]

    for index, step in enumerate(block.steps):
        stages[-1].steps.append(step)
        for buffer in born[index]:
            stage = stage_of(buffer)
            places[buffer] = stage, _take_slot(buffer, stage)
        if isinstance(step, Launch) and step.scratch:
            stage_of(step.scratch).scratch.buffers.append(step.scratch)
        for stage, slot in map(places.__getitem__, dying[index]):
            bisect.insort_left(stage.free, slot, key=lambda slot: slot.typical_bytes)
        if isinstance(step, Bind):
            first_stage[step.symbol] = len(stages)
            stages.append(Stage())
    for stage in stages:
        if stage.scratch.buffers:
            stage.scratch.typical_bytes = max(map(dims.typical, stage.scratch.sizes))
            stage.slots.append(stage.scratch)
    return stages


def _births_and_deaths(
    block: Block, own: set[Buffer]
) -> tuple[dict[int, list[Buffer]], dict[int, list[Buffer]]]:
    born: dict[int, list[Buffer]] = defaultdict(list)
    last: dict[Buffer, int] = {}
    for index, step in enumerate(block.steps):
        for buffer in filter(own.__contains__, step.touched()):
            if buffer not in last:
                born[index].append(buffer)
            last[buffer] = index
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, index in last.items():
        dying[index].append(buffer)
    return born, dying


def _take_slot(buffer: Buffer, stage: Stage) -> Slot:
    """The tightest free slot, and of equals the warmest. Failing that, the largest one grows."""
    wanted, free = dims.typical(buffer.nbytes), stage.free
    tightest = bisect.bisect_left(free, wanted, key=lambda slot: slot.typical_bytes)
    tightest = min(tightest, len(free) - 1)
    if free and free[tightest].typical_bytes <= wanted * _LEAST_SHARE + _NEGLIGIBLE_BYTES:
        slot = free.pop(tightest)
    else:
        slot = Slot()
        stage.slots.append(slot)
    slot.buffers.append(buffer)
    slot.typical_bytes = max(slot.typical_bytes, wanted)
    return slot
