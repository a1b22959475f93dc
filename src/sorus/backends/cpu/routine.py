"""The code of a routine's steps: control flow, calls and launches."""

import functools
import itertools
from collections.abc import Sequence

from sorus import kernel as kl
from sorus.backends.cpu.frames import FrameLayout, StageLayout
from sorus.backends.cpu.inline import Inlined
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.parts import runs_of
from sorus.backends.cpu.prologue import ON_FRAME, Prologue, Tables, return_on_error
from sorus.backends.cpu.runtime import arena, launch, libc, poll, stash
from sorus.ir import dims
from sorus.ir.core import BAD_SIZE
from sorus.native import abi
from sorus.primitives.control import MAX_CALL_DEPTH, TOO_DEEP
from sorus.schedule import steps
from sorus.schedule.buffers import Buffer
from sorus.schedule.steps import Block, Launch, Step
from sorus.schedule.views import View

_NO_STACK = "calls are nested too deep for the stack of this thread"
#: What calling a kernel costs, and how many elements or flops it gets through for each unit more.
_LAUNCH_FUEL, _WORK_PER_FUEL = 16, 8

#: A run of steps, and the stage that it opens, if any.
_Piece = tuple[list[Step], StageLayout | None]


class RoutineWriter(Prologue):
    def __init__(self, tables: Tables, layout: FrameLayout, words: kl.Ptr) -> None:
        super().__init__(tables, layout, words)
        self.fuel = kl.Var(self.context["fuel"])
        self._on_stack: dict[Buffer, kl.Ptr] = {}

    def pointer(self, view: View) -> kl.Ptr:
        buffer = view.buffer.root
        if buffer in self.layout.parts.on_stack:
            if buffer not in self._on_stack:
                self._on_stack[buffer] = kl.stack(kl.u8, dims.bounds(buffer.nbytes)[1])
            start = self._on_stack[buffer]
        else:
            word, offset = self.layout.place(view.buffer)
            start = kl.pointer_at(self.words[word]) + offset
        return start.of(view.dtype) + self.size(view.offset)

    def block(self, block: Block) -> None:
        mark, outer = self.context["used"], dict(self.bound)
        self.stages(block)
        self.bound = outer
        if any(stage.allocates for stage in self.layout.stages[block]):
            arena.release(self.context.base, mark)

    def stages(self, block: Block) -> None:
        pieces: list[_Piece] = []
        for stage in self.layout.stages[block]:
            pieces += (
                (run, None if index else stage) for index, run in enumerate(runs_of(stage.steps))
            )
        for part, group in itertools.groupby(pieces, lambda x: self.layout.parts.of.get(x[0][0])):
            if part is None:
                self.pieces(list(group))
            else:
                self.outline(list(group))

    def pieces(self, pieces: Sequence[_Piece]) -> None:
        for run, stage in pieces:
            first = run[0]
            are_checks = isinstance(first, steps.Check | steps.Limit)
            if are_checks:
                self.check(run)
            if stage:
                self.reserve(stage)
            if isinstance(first, Launch) and not first.is_inline:
                self.launch([step for step in run if isinstance(step, Launch)])
            elif not are_checks:
                self.step(first)

    def outline(self, pieces: Sequence[_Piece]) -> None:
        def write(words: kl.Ptr) -> int:
            writer = RoutineWriter(self.tables, self.layout, words)
            writer.pieces(pieces)
            writer.context["fuel"] = writer.fuel.value
            return 0

        self.call_out(kl.private_function(self.tables.module, "part", ON_FRAME, write))

    def call_out(self, function: kl.Function, *arguments: kl.Ptr) -> None:
        self.context["fuel"] = self.fuel.value
        return_on_error(function(self.words, *arguments))
        self.fuel.value = self.context["fuel"]

    def launch(self, launches: Sequence[Launch]) -> None:
        tables = self.tables
        entries: list[int] = []
        for step in launches:
            function, _, failure, size_words = tables.kernels[step]
            operands = list(size_words)
            for view in (*step.reads, *step.writes):
                word, offset = self.layout.place(view.buffer)
                operands += [word, offset + view.fixed_offset * view.dtype.itemsize]
            if step.scratch:
                operands.append(self.layout.place(step.scratch).word)
            error = 0 if failure is None else tables.error_number(step, failure)
            entries += launch.entry(
                tables.kernel_numbers[function.name], len(tables.launches), error, operands
            )
            tables.launches.append(step)
        table = kl.table(entries)
        return_on_error(launch.launch(self.words, tables.kernel_table, table, len(launches)))

    def step(self, step: Step) -> None:
        if isinstance(step, Launch):
            assert isinstance(step.kernel, Kernel)
            pointers = [self.pointer(view) for view in (*step.reads, *step.writes)]
            call = Inlined(self.context, self.size, pointers, functools.partial(self.fail_if, step))
            step.kernel.write(call, step.reads, step.writes)
        elif isinstance(step, steps.Bind):
            value = self.pointer(step.reads[0])[0]
            self.fail_if(step, kl.bitcast(value, kl.u64) > dims.MAX_SIZE, [value, BAD_SIZE])
            self.bind(step.symbol, value)
        elif isinstance(step, steps.Branch):
            condition = self.pointer(step.reads[0])[0]
            for taken, block in zip((condition, ~condition), step.blocks, strict=True):
                with kl.when(taken):
                    self.block(block)
        elif isinstance(step, steps.Loop):
            with kl.forever() as leave_if:
                leave_if(~self.pointer(step.reads[0])[0])
                self.block(step.blocks[0])
                self.spend(step.blocks[0])
        elif isinstance(step, steps.Repeat):
            for index in kl.loop(self.size(step.count)):
                self.bind(step.symbol, kl.as_value(index))
                self.block(step.blocks[0])
                self.spend(step.blocks[0])
                del self.bound[step.symbol]
        elif isinstance(step, steps.Call):
            self.call(step)
        elif isinstance(step, steps.Host):
            self.host(step)
        elif isinstance(step, steps.Stash | steps.Unstash):
            self.stash(step)

    def spend(self, block: Block) -> None:
        """Count one run of a block toward the next poll."""
        self.fuel.value -= min(_fuel_for(block), poll.FUEL + 1)
        with kl.when(self.fuel.value < 0):
            self.fuel.value = poll.FUEL
            return_on_error(poll.poll(self.context.base))

    def call(self, step: steps.Call) -> None:
        context = self.context
        tensors = _on_stack([self.pointer(x).address() for x in (*step.reads, *step.writes)])
        depth = context["depth"]
        self.fail_if(step, depth >= MAX_CALL_DEPTH, [TOO_DEEP])
        self.fail_if(step, tensors.address() < context["stack_limit"], [_NO_STACK])
        context["depth"] = depth + 1
        self.call_out(self.tables.callees[step.callee], tensors)
        context["depth"] = depth

    def stash(self, step: steps.Stash | steps.Unstash) -> None:
        view, *start = *step.reads, *step.writes
        nbytes, own = self.size(view.size * view.dtype.itemsize), self.pointer(view).address()
        kept = self.pointer(start[0])[0] * view.dtype.itemsize if start else 0
        address = stash.reserve(self.context.base, step.number, kept, nbytes)
        return_on_error(kl.select(address == 0, abi.OUT_OF_MEMORY, 0))
        libc.memcpy(*((address, own) if step.reads else (own, address)), nbytes)

    def host(self, step: steps.Host) -> None:
        operands: list[kl.Index] = []
        for view in step.reads:
            operands += [self.pointer(view).address(), *map(self.size, view.shape)]
        number, context = len(self.tables.host_calls), self.context
        self.tables.host_calls.append(step)
        with kl.when(context["host"] != 0):
            hook = context.pointer("host")
            return_on_error(poll.HOST.call(hook, context.base, number, _on_stack(operands)))


def _on_stack(words: Sequence[kl.Index]) -> kl.Ptr:
    array = kl.stack(kl.i64, max(len(words), 1))
    for index, word in enumerate(words):
        array[index] = word
    return array


def _fuel_for(block: Block) -> int:
    """A size that is not known counts as huge, so that one slow run is enough to poll."""
    fuel = 1
    for step in (step for inner in block.walk() for step in inner.steps):
        fuel += poll.FUEL if isinstance(step, steps.Stash) else 1
        if isinstance(step, Launch) and not step.is_inline:
            work = [step.flops, *(view.size for view in (*step.reads, *step.writes))]
            fuel += _LAUNCH_FUEL + max(dims.bounds(x)[1] for x in work) // _WORK_PER_FUEL
    return fuel
