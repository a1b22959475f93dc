"""The code of a routine's steps: control flow, calls and launches."""

import functools
import itertools
from collections.abc import Sequence

from sorus import kernel as kl
from sorus.backends.cpu.frames import FrameLayout
from sorus.backends.cpu.inline import Inlined
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.prologue import Prologue, Tables, return_on_error
from sorus.backends.cpu.runtime import arena, launch, poll
from sorus.ir import dims
from sorus.ir.core import BAD_SIZE
from sorus.primitives.control import MAX_CALL_DEPTH, TOO_DEEP
from sorus.schedule import steps
from sorus.schedule.steps import Block, Launch, Step
from sorus.schedule.views import View

_NO_STACK = "calls are nested too deep for the stack of this thread"
#: What calling a kernel costs, and how many elements or flops it gets through for each unit more.
_LAUNCH_FUEL, _WORK_PER_FUEL = 16, 8


class RoutineWriter(Prologue):
    def __init__(self, tables: Tables, layout: FrameLayout, words: kl.Ptr) -> None:
        super().__init__(tables, layout, words)
        self.fuel = kl.Var(self.context["fuel"])
        self.on_stack = {b: kl.stack(kl.u8, dims.bounds(b.nbytes)[1]) for b in layout.on_stack}

    def pointer(self, view: View) -> kl.Ptr:
        start = self.on_stack.get(view.buffer.root)
        if start is None:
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
        for stage in self.layout.stages[block]:
            first_checks = stage.first_checks
            self.check(first_checks)
            self.reserve(stage)
            for kind, run in itertools.groupby(stage.steps[len(first_checks) :], _kind):
                if kind is Launch:
                    self.launch([step for step in run if isinstance(step, Launch)])
                elif kind is steps.Check:
                    self.check(list(run))
                else:
                    for step in run:
                        self.step(step)

    def launch(self, launches: Sequence[Launch]) -> None:
        tables = self.tables
        entries: list[int] = []
        for step in launches:
            function, _, failure = tables.kernels[step]
            operands = []
            for view in (*step.reads, *step.writes):
                word, offset = self.layout.place(view.buffer)
                operands += [word, offset + view.fixed_offset * view.dtype.itemsize]
            if step.scratch:
                operands += self.layout.place(step.scratch)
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
            call = Inlined(self.size, pointers, functools.partial(self.fail_if, step))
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
        context["depth"], context["fuel"] = depth + 1, self.fuel.value
        return_on_error(self.tables.callees[step.callee](self.words, tensors))
        context["depth"], self.fuel.value = depth, context["fuel"]

    def host(self, step: steps.Host) -> None:
        operands: list[kl.Index] = []
        for view in step.reads:
            operands += [self.pointer(view).address(), *map(self.size, view.shape)]
        number, context = len(self.tables.host_calls), self.context
        self.tables.host_calls.append(step)
        with kl.when(context["host"] != 0):
            hook = context.pointer("host")
            return_on_error(poll.HOST.call(hook, context.base, number, _on_stack(operands)))


def _kind(step: Step) -> type[Step]:
    """Neighbouring steps of one kind are written together."""
    if isinstance(step, Launch):
        return Step if step.is_inline else Launch
    return steps.Check if isinstance(step, steps.Check | steps.Limit) else Step


def _on_stack(words: Sequence[kl.Index]) -> kl.Ptr:
    array = kl.stack(kl.i64, max(len(words), 1))
    for index, word in enumerate(words):
        array[index] = word
    return array


def _fuel_for(block: Block) -> int:
    """A size that is not known counts as huge, so that one slow run is enough to poll."""
    fuel = 1
    for step in (step for inner in block.walk() for step in inner.steps):
        fuel += 1
        if isinstance(step, Launch) and not step.is_inline:
            work = [step.flops, *(view.size for view in (*step.reads, *step.writes))]
            fuel += _LAUNCH_FUEL + max(dims.bounds(x)[1] for x in work) // _WORK_PER_FUEL
    return fuel
