"""The memory plan as slots against time, which is counted in kernel launches."""

from collections import defaultdict
from collections.abc import Mapping

from sorus.backends.cpu.parts import Parts
from sorus.backends.cpu.sizes import THREADS
from sorus.diagnostics.report.graphs import Json, sized
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.schedule import arena
from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Block, Branch, Launch, Schedule, Step


class Timeline:
    def __init__(self, schedule: Schedule, sizes: Mapping[str, int], threads: int) -> None:
        self._sizes = {**sizes, **dict.fromkeys(THREADS.symbols, threads)}
        #: In the order that they are written in. Each takes one unit of time.
        self.launches: list[Launch] = []
        self._slots: list[Json] = []
        self._regions: list[Json] = []
        #: When each buffer is first written, and the nodes whose launches touch it.
        self._writers: dict[Buffer, int] = {}
        self._users: dict[Buffer, set[Node | None]] = defaultdict(set)
        self._arena_bytes = sum(
            self._block(routine.body, Parts(routine).on_stack) for routine in schedule.routines
        )

    def described(self) -> Json:
        return {"slots": self._slots, "regions": self._regions, "arenaBytes": self._arena_bytes}

    def _block(self, block: Block, on_stack: set[Buffer]) -> int:
        """Returns the bytes that it takes. Its inner blocks take turns in the same memory."""
        lives: dict[Buffer, tuple[int, int]] = {}
        inner_bytes = 0
        for step in block.steps:
            start = len(self.launches)
            inner_bytes = max([inner_bytes, *self._step(step, on_stack)])
            scratch = [step.scratch] if isinstance(step, Launch) and step.scratch else []
            for buffer in (*step.touched(), *scratch):
                lives[buffer] = lives.get(buffer, (start,))[0], len(self.launches)
        own = [
            self._slot(slot, lives, is_scratch=slot is stage.scratch)
            for stage in arena.plan(block, on_stack)
            for slot in stage.slots
        ]
        self._slots += own
        return inner_bytes + sum(slot["bytes"] for slot in own)

    def _step(self, step: Step, on_stack: set[Buffer]) -> list[int]:
        start = len(self.launches)
        if isinstance(step, Launch):
            self.launches.append(step)
            for view in step.writes:
                self._writers.setdefault(view.buffer.root, start)
        for view in (*step.reads, *step.writes):
            self._users[view.buffer.root].add(step.node)
        taken = [self._block(block, on_stack) for block in step.blocks]
        if step.blocks:
            name = "branch" if isinstance(step, Branch) else "loop"
            self._regions.append({"name": name, "start": start, "end": len(self.launches)})
        return taken

    def _slot(
        self, slot: arena.Slot, lives: Mapping[Buffer, tuple[int, int]], *, is_scratch: bool
    ) -> Json:
        buffers: list[Json] = []
        for buffer in slot.buffers:
            start, end = lives[buffer]
            nbytes = dims.substitute(buffer.nbytes, self._sizes)
            buffers.append(
                {
                    "start": start,
                    "end": max(end, start + 1),
                    "bytes": nbytes if isinstance(nbytes, int) else None,
                    "writer": self._writers.get(buffer, start),
                    "type": self._contents(buffer),
                }
            )
        most = max(buffer["bytes"] or 0 for buffer in buffers)
        return {"bytes": most, "isScratch": is_scratch, "buffers": buffers}

    def _contents(self, buffer: Buffer) -> str:
        """The type of the first value in it. A kernel's own view of that may have other axes."""
        launch = self.launches[self._writers[buffer]] if buffer in self._writers else None
        if launch is None or launch.node is None or len(self._users[buffer]) == 1:
            return "working memory"
        view = next(view for view in launch.writes if view.buffer.root is buffer)
        types = [value.type for value in launch.node.outputs if value.dtype == view.dtype]
        type_ = next((x for x in types if x.size == view.size or len(types) == 1), view.type)
        return str(sized(type_, self._sizes))
