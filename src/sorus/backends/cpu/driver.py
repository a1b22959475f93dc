"""The native function that runs a schedule: its checks, allocation, control flow and launches."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sorus import kernel as kl
from sorus.backends.cpu.frames import FrameLayout, StageLayout, WeightLayout
from sorus.backends.cpu.invocation import CompiledKernel, Part, Template, report
from sorus.backends.cpu.runtime import arena, launch
from sorus.backends.cpu.sizes import THREADS, CheckedSizes, Sizes, SizeWords
from sorus.ir import dims
from sorus.ir.core import BAD_SIZE
from sorus.ir.dims import Dim
from sorus.ir.primitive import too_large
from sorus.native import abi
from sorus.primitives.control import MAX_CALL_DEPTH, TOO_DEEP
from sorus.schedule import steps
from sorus.schedule.buffers import Home
from sorus.schedule.steps import Block, Launch, Routine, Schedule, Step
from sorus.schedule.views import View

T = TypeVar("T")

_WORDS = kl.PointerTo(kl.i64)
_ON_FRAME = kl.Signature([_WORDS], kl.i64)
#: `(the caller's frame, addresses of the inputs and outputs)`
_ROUTINE = kl.Signature([_WORDS, _WORDS], kl.i64)
#: LLVM's time grows faster than the size of a function, so long lists are cut into several.
_ITEMS_PER_FUNCTION = 64
#: More than any machine has, and small enough that adding to it can't overflow.
_TOO_MANY_BYTES = 1 << 60


class Driver:
    def __init__(
        self,
        module: kl.Module,
        schedule: Schedule,
        words: SizeWords,
        kernels: Mapping[Launch, CompiledKernel],
    ) -> None:
        self.module, self.schedule, self.words, self.kernels = module, schedule, words, kernels
        self.weights = WeightLayout()
        self.errors: list[Template] = []
        self.launches: list[Launch] = []
        functions = list({k.function.name: k.function for k in kernels.values()}.values())
        self.kernel_numbers = {function.name: number for number, function in enumerate(functions)}
        self.kernel_table = kl.function_table(module, functions)
        self.callees = {r: kl.Function(module.claim("routine"), _ROUTINE) for r in schedule.callees}

    def define(self) -> None:
        main = FrameLayout(self.schedule.main, self.words.end, self.weights)
        pointers = [kl.PointerTo(), _WORDS, _WORDS, _WORDS]
        for name, count, write in (abi.RUN, 4, self.run), (abi.MEASURE, 3, self.measure):
            function = kl.Function(name, kl.Signature(pointers[:count], kl.i64))
            function.define(self.module, functools.partial(write, main), export=True)
        for routine, function in self.callees.items():
            function.define(self.module, functools.partial(self.called, routine))

    def first_frame(self, layout: FrameLayout, context: kl.Ptr, sizes: kl.Ptr) -> "_Frame":
        frame = _Frame(self, layout, kl.stack(kl.i64, layout.words))
        frame.words[launch.CONTEXT_WORD] = context.address()
        frame.words[launch.WEIGHTS_WORD] = frame.context["weights"]
        frame.words[self.words.of[min(THREADS.symbols)]] = frame.context["threads"]
        for index, name in enumerate(self.schedule.input_symbols):
            frame.words[self.words.of[name]] = sizes[index]
        return frame

    def measure(self, layout: FrameLayout, context: kl.Ptr, sizes: kl.Ptr, shapes: kl.Ptr) -> int:
        frame = self.first_frame(layout, context, sizes)
        frame.check(layout.stages[self.schedule.main.body][0])
        for index, view in enumerate(self.schedule.main.outputs):
            if view.buffer.home is Home.CALLER:
                frame.write_shape(index, shapes)
        return 0

    def run(
        self, layout: FrameLayout, context: kl.Ptr, sizes: kl.Ptr, tensors: kl.Ptr, shapes: kl.Ptr
    ) -> int:
        main = self.schedule.main
        arena.reset(context)
        frame = self.first_frame(layout, context, sizes)
        _copy_words(frame.words + layout.first_argument, tensors, layout.arguments)
        frame.stages(main.body)
        for step in main.body.steps:
            if isinstance(step, steps.Publish):
                tensors[len(main.inputs) + step.output] = frame.pointer(step.reads[0]).address()
                frame.write_shape(step.output, shapes)
        return 0

    def called(self, routine: Routine, caller: kl.Ptr, tensors: kl.Ptr) -> int:
        """The frame is in the arena, so that deep recursion takes little of the thread's stack."""
        layout = FrameLayout(routine, self.words.end, self.weights)
        outer = _Frame(self, layout, caller)
        context = outer.context
        outer.fail_if(context["depth"] >= MAX_CALL_DEPTH, Step(), [TOO_DEEP])
        mark = context["used"]
        frame = _Frame(self, layout, kl.pointer_at(outer.allocate(8 * layout.words), kl.i64))
        _copy_words(frame.words, caller, self.words.end)
        _copy_words(frame.words + layout.first_argument, tensors, layout.arguments)
        context["depth"] += 1
        frame.stages(routine.body)
        context["depth"] -= 1
        arena.release(context.base, mark)
        return 0

    def error_number(self, step: Step, template: Template) -> int:
        blame = [f"{label}: " for label in step.origin[:1]]
        self.errors.append((template[0], *blame, *template[1:]))
        return abi.FIRST_PROGRAM_ERROR + len(self.errors) - 1


def _copy_words(destination: kl.Ptr, source: kl.Ptr, count: int) -> None:
    for index in kl.loop(count):
        destination[index] = source[index]


def _return_on_error(error: kl.Val) -> None:
    with kl.when(error != 0):
        kl.finish(error)


class _Frame:
    """Writes the code of steps, in a function that has a frame and returns an error number."""

    def __init__(self, driver: Driver, layout: FrameLayout, words: kl.Ptr) -> None:
        self.driver, self.layout, self.words = driver, layout, words
        self.size = Sizes(self.symbol)

    @property
    def context(self) -> kl.Record:
        return launch.context_of(self.words)

    def symbol(self, name: str) -> kl.Val:
        return self.words[self.driver.words.of[name]]

    def pointer(self, view: View) -> kl.Ptr:
        word, offset = self.layout.place(view.buffer)
        return (kl.pointer_at(self.words[word]) + offset).of(view.dtype) + self.size(view.offset)

    def write_shape(self, output: int, shapes: kl.Ptr) -> None:
        outputs = self.driver.schedule.main.outputs
        first = self.driver.module.once(
            "shape starts", lambda: [0, *itertools.accumulate(view.rank for view in outputs)]
        )[output]
        for index, dim in enumerate(outputs[output].shape, first):
            shapes[index] = self.size(dim)

    def fail_if(self, condition: kl.Val, step: Step, message: Sequence[Part]) -> None:
        with kl.when(condition):
            number = self.driver.error_number(step, report(self.context, self.size, message))
            kl.finish(kl.const(number))

    def allocate(self, nbytes: kl.Index) -> kl.Val:
        rounded = kl.ceil_div(nbytes, kl.CACHE_LINE) * kl.CACHE_LINE
        address = arena.push(self.context.base, kl.greater(rounded, kl.CACHE_LINE))
        with kl.when(address == 0):
            kl.finish(kl.const(abi.OUT_OF_MEMORY))
        return address

    def in_functions(self, items: Sequence[T], write: Callable[["_Frame", T], None]) -> None:
        """Write the code for each item, in functions of bounded size that equal lists share."""
        module = self.driver.module
        for start in range(0, len(items), _ITEMS_PER_FUNCTION):
            part = tuple(items[start : start + _ITEMS_PER_FUNCTION])

            def write_part(words: kl.Ptr, part: Sequence[T] = part) -> int:
                frame = _Frame(self.driver, self.layout, words)
                for item in part:
                    write(frame, item)
                return 0

            define = functools.partial(kl.private_function, module, "part", _ON_FRAME, write_part)
            _return_on_error(module.once((write, part), define)(self.words))

    def block(self, block: Block) -> None:
        mark = self.context["used"]
        self.stages(block)
        if any(stage.allocates for stage in self.layout.stages[block]):
            arena.release(self.context.base, mark)

    def stages(self, block: Block) -> None:
        for stage in self.layout.stages[block]:
            self.check(stage)
            self.reserve(stage)
            work = [s for s in stage.steps if not isinstance(s, steps.Check | steps.Limit)]
            for are_launches, run in itertools.groupby(work, lambda s: isinstance(s, Launch)):
                if are_launches:
                    self.launch([step for step in run if isinstance(step, Launch)])
                else:
                    for step in run:
                        self.control(step)

    def check(self, stage: StageLayout) -> None:
        """Sizes are checked before a stage starts, since its memory is allocated from them."""
        distinct: dict[object, Step] = {}
        for step in stage.steps:
            if isinstance(step, steps.Check):
                distinct.setdefault(step.zero, step)
            elif isinstance(step, steps.Limit):
                distinct.setdefault(step.shape, step)
        self.in_functions(list(distinct.values()), _Frame.check_one)

    def check_one(self, step: Step) -> None:
        size = CheckedSizes(self.symbol)
        if isinstance(step, steps.Check):
            fails = kl.as_value(size(step.zero)) != 0
            self.fail_if(size.overflowed, step, ["a size overflows 64 bits"])
            self.fail_if(fails, step, step.message)
        elif isinstance(step, steps.Limit):
            factors = (kl.greater(size(dim), 1) for dim in step.shape)
            too_many = kl.as_value(functools.reduce(size.multiply, factors)) > dims.MAX_SIZE
            self.fail_if(too_many | size.overflowed, step, too_large(step.shape))

    def reserve(self, stage: StageLayout) -> None:
        if not stage.allocates:
            return
        # The stage's word holds the total so far, and each slot's word its offset, until the push.
        self.words[stage.word] = min(stage.fixed_bytes, _TOO_MANY_BYTES)
        slots = [
            (stage.word, stage.word + i, tuple(s.sizes)) for i, s in enumerate(stage.sized_slots, 1)
        ]
        self.in_functions(slots, _Frame.place_slot)
        base = self.allocate(self.words[stage.word])
        self.words[stage.word] = base
        for index in kl.loop(len(slots)):
            self.words[stage.word + 1 + index] += base

    def place_slot(self, slot: tuple[int, int, tuple[Dim, ...]]) -> None:
        total_word, word, sizes = slot
        size = CheckedSizes(self.symbol)
        largest = functools.reduce(kl.greater, map(size, sizes), kl.as_value(0))
        nbytes = kl.select(size.overflowed, _TOO_MANY_BYTES, kl.lesser(largest, _TOO_MANY_BYTES))
        start = self.words[word] = self.words[total_word]
        end = start + kl.ceil_div(nbytes, kl.CACHE_LINE) * kl.CACHE_LINE
        self.words[total_word] = kl.lesser(end, _TOO_MANY_BYTES)

    def launch(self, launches: Sequence[Launch]) -> None:
        driver = self.driver
        entries: list[int] = []
        for step in launches:
            function, _, failure = driver.kernels[step]
            operands = []
            for view in (*step.reads, *step.writes):
                word, offset = self.layout.place(view.buffer)
                operands += [word, offset + view.fixed_offset * view.dtype.itemsize]
            if step.scratch:
                operands += self.layout.place(step.scratch)
            error = 0 if failure is None else driver.error_number(step, failure)
            entries += launch.entry(
                driver.kernel_numbers[function.name], len(driver.launches), error, operands
            )
            driver.launches.append(step)
        table = kl.table(entries)
        _return_on_error(launch.launch(self.words, driver.kernel_table, table, len(launches)))

    def control(self, step: Step) -> None:
        if isinstance(step, steps.Bind):
            value = self.pointer(step.reads[0])[0]
            self.fail_if((value < 0) | (value > dims.MAX_SIZE), step, [value, BAD_SIZE])
            self.words[self.driver.words.of[step.symbol]] = value
        elif isinstance(step, steps.Branch):
            condition = self.pointer(step.reads[0])[0]
            for taken, block in zip((condition, ~condition), step.blocks, strict=True):
                with kl.when(taken):
                    self.block(block)
        elif isinstance(step, steps.Loop):
            with kl.forever() as leave_if:
                leave_if(~self.pointer(step.reads[0])[0])
                self.block(step.blocks[0])
        elif isinstance(step, steps.Call):
            views = [*step.reads, *step.writes]
            tensors = kl.stack(kl.i64, len(views))
            for index, view in enumerate(views):
                tensors[index] = self.pointer(view).address()
            _return_on_error(self.driver.callees[step.callee](self.words, tensors))
