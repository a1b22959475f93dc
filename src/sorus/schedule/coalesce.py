"""Let buffers share memory: results overwrite operands that die, and copies become nothing.

This is register coalescing. A buffer *clobbers* those whose contents are still needed when it is
written, and two groups of buffers may merge if no member of one clobbers a member of the other.
A set of buffers is an integer with one bit for each.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Block, Launch, Loop, Repeat, Routine, Schedule, Step
from sorus.schedule.views import View


def coalesce(schedule: Schedule) -> None:
    for routine in schedule.routines:
        _Groups(routine).merge_all()
        for block in routine.body.walk():
            block.steps = [step for step in block.steps if not _does_nothing(step)]
            block.locals = [buffer for buffer in block.locals if buffer.root is buffer]


def _is_plain_copy(step: Step) -> bool:
    return isinstance(step, Launch) and step.is_copy and bool(step.may_share)


def _does_nothing(step: Step) -> bool:
    return _is_plain_copy(step) and step.reads[0].buffer.root is step.writes[0].buffer.root


class _Interference:
    def __init__(self, routine: Routine) -> None:
        self._bits: dict[Buffer, int] = {}
        self.clobbers: dict[Buffer, int] = defaultdict(int)
        results = [view for view in routine.outputs if view.buffer.home is Home.CALLER]
        self._flow(routine.body, self._set_of([*results, *routine.overwritten]), record=True)

    def bit(self, buffer: Buffer) -> int:
        return self._bits.setdefault(buffer, 1 << len(self._bits))

    def _set_of(self, views: Iterable[View]) -> int:
        return sum({self.bit(view.buffer) for view in views})

    def _flow(self, block: Block, live: int, *, record: bool) -> int:
        """The buffers that are needed before a block, given those needed after it."""
        born: dict[Step, int] = defaultdict(int)
        unseen = set(block.locals)
        for step in block.steps:
            for buffer in unseen.intersection(step.touched()):
                born[step] |= self.bit(buffer)
                unseen.remove(buffer)
        for step in reversed(block.steps):
            live = self._before(step, live, record) & ~born[step]
        return live

    def _before(self, step: Step, live: int, record: bool) -> int:
        reads = self._set_of(step.reads)
        if isinstance(step, Loop | Repeat):
            live |= reads | self._flow(step.blocks[0], 0, record=False)
            if record:
                self._flow(step.blocks[0], live, record=True)
            return live
        if step.blocks:
            for block in step.blocks:
                reads |= self._flow(block, live, record=record)
            return reads
        if record:
            self._record(step, live | self._set_of(step.writes), reads)
        return live & ~self._set_of(view for view in step.writes if view.fills) | reads

    def _record(self, step: Step, live: int, reads: int) -> None:
        pairs = step.may_share if isinstance(step, Launch) else ()
        for view in step.writes:
            shared = sum({self.bit(read) for written, read in pairs if written is view.buffer})
            clobbered = live | reads & ~shared
            # The source of a copy loses nothing by being overwritten with itself.
            self.clobbers[view.buffer] |= clobbered & ~shared if _is_plain_copy(step) else clobbered


class _Groups:
    """Each group is known by its root: the caller's buffer, or else the one that lives longest."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        interference = _Interference(routine)
        self.overwritten = {view.buffer for view in routine.overwritten}
        #: How deep the block that owns each writable buffer lies.
        self.depth = dict.fromkeys([*self.overwritten, *(x.buffer for x in routine.outputs)], -1)
        for block, depth, _ in _nested(routine.body):
            self.depth.update(dict.fromkeys(block.locals, depth))
        self.members = {buffer: interference.bit(buffer) for buffer in self.depth}
        self.clobbers = interference.clobbers

    def merge_all(self) -> None:
        blocks = sorted(_nested(self.routine.body), key=lambda nested: -nested[2])
        launches = [s for block, *_ in blocks for s in block.steps if isinstance(s, Launch)]
        copies = [step.may_share[0] for step in launches if _is_plain_copy(step)]
        # An input holds only what becomes its new value, so a call that fails leaves no junk there.
        for written, read in copies:
            self.merge_unless_overwritten(written, read)
        for written, read in copies:
            if written in self.overwritten:
                self.merge(written.root, read.root)
        for written, read in (pair for step in launches for pair in step.may_share):
            self.merge_unless_overwritten(written, read)

    def merge_unless_overwritten(self, a: Buffer, b: Buffer) -> None:
        if self.overwritten.isdisjoint((a.root, b.root)):
            self.merge(a.root, b.root)

    def merge(self, a: Buffer, b: Buffer) -> None:
        if a is b or a not in self.depth or b not in self.depth or a.home is b.home is Home.CALLER:
            return
        if self.clobbers[a] & self.members[b] or self.clobbers[b] & self.members[a]:
            return
        root, other = sorted((b, a), key=self.depth.__getitem__)
        other.merged_into = root
        self.members[root] |= self.members[other]
        self.clobbers[root] |= self.clobbers[other]


def _nested(block: Block, depth: int = 0, loops: int = 0) -> Iterator[tuple[Block, int, int]]:
    """Each block, with how many blocks and how many loops lie around it."""
    yield block, depth, loops
    for step in block.steps:
        for inner in step.blocks:
            yield from _nested(inner, depth + 1, loops + isinstance(step, Loop | Repeat))
