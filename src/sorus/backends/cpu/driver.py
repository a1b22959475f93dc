"""The native functions of a schedule: the two that a host calls, and one for each callee."""

import functools
import itertools

from sorus import kernel as kl
from sorus.backends.cpu.collectives import channels_of
from sorus.backends.cpu.frames import FrameLayout
from sorus.backends.cpu.prologue import TOO_MANY_BYTES, Prologue, Tables
from sorus.backends.cpu.routine import RoutineWriter
from sorus.backends.cpu.runtime import arena, calling, launch, poll, transfers
from sorus.backends.cpu.sizes import THREADS, CheckedSizes
from sorus.backends.weights import WeightLayout
from sorus.native import abi
from sorus.schedule import steps
from sorus.schedule.buffers import Home
from sorus.schedule.steps import Routine, Schedule

_MAX_UNROLLED_WORDS = 16


class Driver:
    def __init__(self, schedule: Schedule, tables: Tables, weights: WeightLayout) -> None:
        self.schedule, self.tables, self.weights = schedule, tables, weights
        self.main = FrameLayout(schedule.main, tables.words.end, self.weights)
        self.shape_starts = [0, *itertools.accumulate(x.rank for x in schedule.main.outputs)]

    def define(self, suffix: str = "") -> tuple[kl.Function, kl.Function]:
        """Returns `measure` and `run`. The suffix tells apart the programs of one module."""
        module = self.tables.module
        measure = kl.Function(abi.MEASURE + suffix, calling.MEASURE)
        run = kl.Function(abi.RUN + suffix, calling.RUN)
        run.define(module, self.settled if channels_of(self.schedule) else self.run, export=True)
        measure.define(module, self.measure, export=True)
        for routine in self.schedule.callees:
            self.tables.callees[routine].define(module, functools.partial(self.called, routine))
        return measure, run

    def first_frame(self, context: kl.Ptr, sizes: kl.Ptr) -> kl.Ptr:
        words, word_of = kl.stack(kl.i64, self.main.words), self.tables.words.of
        fields = kl.Record(abi.Context, context)
        words[launch.CONTEXT_WORD] = context.address()
        words[launch.WEIGHTS_WORD] = fields["weights"]
        words[word_of[min(THREADS.symbols)]] = fields["threads"]
        for index, name in enumerate(self.schedule.input_symbols):
            words[word_of[name]] = sizes[index]
        return words

    def measure(self, context: kl.Ptr, sizes: kl.Ptr, shapes: kl.Ptr) -> int:
        main = self.schedule.main
        prologue = Prologue(self.tables, self.main, self.first_frame(context, sizes))
        prologue.check(self.main.stages[main.body][0].first_checks)
        for view, start in zip(main.outputs, self.shape_starts, strict=False):
            for index, dim in enumerate(view.shape if view.buffer.home is Home.CALLER else ()):
                # A later check may refuse this shape. Until then the output's memory may hold
                # another value of as many bytes, so the product must not shrink.
                size = CheckedSizes(prologue.symbol)
                length = kl.absolute(kl.as_value(size(dim)))
                shapes[start + index] = kl.select(size.overflowed, TOO_MANY_BYTES, length)
        return 0

    def run(self, context: kl.Ptr, sizes: kl.Ptr, tensors: kl.Ptr, shapes: kl.Ptr) -> int:
        main, layout = self.schedule.main, self.main
        writer = RoutineWriter(self.tables, layout, self.first_frame(context, sizes))
        writer.fuel.value, writer.context["next_poll"] = poll.FUEL, 0
        _copy_words(writer.words + layout.first_argument, tensors, layout.arguments)
        writer.stages(main.body)
        for step in main.body.steps:
            if isinstance(step, steps.Publish):
                (view,) = step.reads
                tensors[len(main.inputs) + step.output] = writer.pointer(view).address()
                for index, dim in enumerate(view.shape, self.shape_starts[step.output]):
                    shapes[index] = writer.size(dim)
        return 0

    def settled(self, context: kl.Ptr, *arguments: kl.Ptr) -> kl.Val:
        """`run`, which leaves nothing in flight if it fails."""
        run = kl.private_function(self.tables.module, "run", calling.RUN, self.run)
        error = run(context, *arguments)
        with kl.when(error != 0):
            transfers.settle(context)
        return error

    def called(self, routine: Routine, caller: kl.Ptr, tensors: kl.Ptr) -> int:
        """The frame is in the arena, so that deep recursion takes little of the thread's stack."""
        layout = FrameLayout(routine, self.tables.words.end, self.weights)
        outer = Prologue(self.tables, layout, caller)
        mark = outer.context["used"]
        words = kl.pointer_at(outer.allocate(8 * layout.words), kl.i64)
        last_inherited = max(
            self.tables.words.of[name] for name in (*THREADS.symbols, *self.schedule.input_symbols)
        )
        _copy_words(words, caller, last_inherited + 1)
        _copy_words(words + layout.first_argument, tensors, layout.arguments)
        writer = RoutineWriter(self.tables, layout, words)
        writer.spend(routine.body)
        writer.stages(routine.body)
        outer.context["fuel"] = writer.fuel.value
        arena.release(outer.context.base, mark)
        return 0


def _copy_words(destination: kl.Ptr, source: kl.Ptr, count: int) -> None:
    for index in range(count) if count <= _MAX_UNROLLED_WORDS else kl.loop(count):
        destination[index] = source[index]
