"""Cut a long routine into several functions, since LLVM's time grows faster than their size."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sorus.ir import dims
from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Block, Check, Launch, Limit, Publish, Routine, Step

#: In runs of steps, those of inner blocks included.
_MAX_WHOLE, _MAX_PART = 256, 96
_MAX_STACK_BYTES = 128


def runs_of(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The steps that are written together: checks, launches through a table, and others alone."""

    def kind(step: Step) -> object:
        if isinstance(step, Launch) and not step.is_inline:
            return Launch
        return Check if isinstance(step, Check | Limit) else step

    return (list(run) for _, run in itertools.groupby(steps, kind))


class Parts:
    def __init__(self, routine: Routine) -> None:
        #: For each step of a block that was cut, the first step of its part.
        self.of: dict[Step, Step] = {}
        self._cut(routine.body)
        homes: dict[Buffer, set[Step | None]] = defaultdict(set)
        exposed: set[Buffer] = set()
        for step, part in self._located(routine.body, None):
            buffers = [view.buffer.root for view in (*step.reads, *step.writes)]
            if isinstance(step, Publish) or (isinstance(step, Launch) and not step.is_inline):
                exposed.update(buffers)
            for buffer in buffers:
                homes[buffer].add(part)
        #: The small buffers that one function alone sees. They live on its stack, or in registers.
        self.on_stack = {
            buffer
            for block in routine.body.walk()
            for buffer in block.locals
            if buffer not in exposed
            and len(homes[buffer]) == 1
            and dims.bounds(buffer.nbytes)[1] <= _MAX_STACK_BYTES
        }

    def _cut(self, block: Block) -> int:
        """Returns how much of the block is left in its owner's function."""
        runs = list(runs_of(block.steps))
        sizes = [1 + sum(map(self._cut, run[0].blocks)) for run in runs]
        if sum(sizes) <= _MAX_WHOLE:
            return sum(sizes)
        firsts, room = [], 0
        for run, size in zip(runs, sizes, strict=True):
            if size > room:
                firsts.append(run[0])
                room = _MAX_PART
            room -= size
            self.of.update(dict.fromkeys(run, firsts[-1]))
        return len(firsts)

    def _located(self, block: Block, outer: Step | None) -> Iterator[tuple[Step, Step | None]]:
        for step in block.steps:
            part = self.of.get(step, outer)
            yield step, part
            for inner in step.blocks:
                yield from self._located(inner, part)
