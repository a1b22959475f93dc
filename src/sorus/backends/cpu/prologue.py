"""The code that comes before a stage's work: checking sizes, and taking memory for them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sorus import kernel as kl
from sorus.backends.cpu.frames import FrameLayout, StageLayout
from sorus.backends.cpu.invocation import CompiledKernel, Part, Template, report
from sorus.backends.cpu.runtime import arena, launch
from sorus.backends.cpu.sizes import THREADS, CheckedSizes, Sizes, SizeWords
from sorus.errors import ExecutionOverflowError
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.primitive import too_large
from sorus.native import abi
from sorus.schedule import steps
from sorus.schedule.steps import Launch, Routine, Step

T = TypeVar("T")

WORDS = kl.PointerTo(kl.i64)
ON_FRAME = kl.Signature([WORDS], kl.i64)
#: `(the caller's frame, addresses of the inputs and outputs)`
_ROUTINE = kl.Signature([WORDS, WORDS], kl.i64)
#: LLVM's time grows faster than the size of a function, so long lists are cut into several.
_ITEMS_PER_FUNCTION = 64
_MAX_INLINE_ITEMS = 4
#: More than any machine has, and small enough that adding to it can't overflow.
TOO_MANY_BYTES = 1 << 60


class Tables:
    """What the functions of one program share, and what they leave for its interface."""

    def __init__(
        self,
        module: kl.Module,
        words: SizeWords,
        kernels: Mapping[Launch, CompiledKernel],
        callees: Sequence[Routine],
    ) -> None:
        self.module, self.words, self.kernels = module, words, kernels
        self.errors: list[Template] = []
        self.launches: list[Launch] = []
        self.host_calls: list[steps.Host] = []
        functions = list({k.function.name: k.function for k in kernels.values()}.values())
        self.kernel_numbers = {function.name: number for number, function in enumerate(functions)}
        self.kernel_table = kl.function_table(module, functions)
        self.callees = {r: kl.Function(module.claim("routine"), _ROUTINE) for r in callees}

    def error_number(self, step: Step, template: Template) -> int:
        blame = [f"{label}: " for label in step.origin[:1]]
        self.errors.append((template[0], *blame, *template[1:]))
        return abi.FIRST_PROGRAM_ERROR + len(self.errors) - 1


def return_on_error(error: kl.Val) -> None:
    with kl.when(error != 0):
        kl.finish(error)


class Prologue:
    """Writes in a function that has a frame and returns an error number."""

    def __init__(self, tables: Tables, layout: FrameLayout, words: kl.Ptr) -> None:
        self.tables, self.layout, self.words = tables, layout, words
        self.context = launch.context_of(words)
        self.size = Sizes(self.symbol)
        #: The symbols that this function has bound, and so need not read back from the frame.
        self.bound: dict[str, kl.Val] = {}

    def symbol(self, name: str) -> kl.Val:
        return self.bound[name] if name in self.bound else self.words[self.tables.words.of[name]]

    def bind(self, name: str, value: kl.Val) -> None:
        self.bound[name] = self.words[self.tables.words.of[name]] = value

    def fail_if(self, step: Step, condition: kl.Val, message: Sequence[Part]) -> None:
        with kl.when(condition):
            number = self.tables.error_number(step, report(self.context, self.size, message))
            kl.finish(kl.const(number))

    def allocate(self, nbytes: kl.Index) -> kl.Val:
        rounded = kl.ceil_div(nbytes, kl.CACHE_LINE) * kl.CACHE_LINE
        address = arena.push(self.context.base, kl.greater(rounded, kl.CACHE_LINE))
        with kl.when(address == 0):
            kl.finish(kl.const(abi.OUT_OF_MEMORY))
        return address

    def in_functions(self, items: Sequence[T], write: Callable[["Prologue", T], None]) -> None:
        """Write the code for each item, in functions of bounded size that equal lists share."""
        if len(items) <= _MAX_INLINE_ITEMS:
            for item in items:
                write(self, item)
            return
        module = self.tables.module
        for start in range(0, len(items), _ITEMS_PER_FUNCTION):
            part = tuple(items[start : start + _ITEMS_PER_FUNCTION])

            def write_part(words: kl.Ptr, part: Sequence[T] = part) -> int:
                prologue = Prologue(self.tables, self.layout, words)
                for item in part:
                    write(prologue, item)
                return 0

            define = functools.partial(kl.private_function, module, "part", ON_FRAME, write_part)
            return_on_error(module.once((write, part), define)(self.words))

    def check(self, checks: Sequence[Step]) -> None:
        self.in_functions(checks, Prologue._check_one)

    def _check_one(self, step: Step) -> None:
        size = CheckedSizes(self.symbol)
        if isinstance(step, steps.Check):
            fails = kl.as_value(size(step.zero)) != 0
            self.fail_if(
                step, size.overflowed, [ExecutionOverflowError, "a size overflows 64 bits"]
            )
            self.fail_if(step, fails, step.message)
        elif isinstance(step, steps.Limit):
            factors = (kl.greater(size(dim), 1) for dim in step.shape)
            too_many = kl.as_value(functools.reduce(size.multiply, factors)) > dims.MAX_SIZE
            self.fail_if(step, too_many | size.overflowed, too_large(step.shape))

    def reserve(self, stage: StageLayout) -> None:
        if not stage.allocates:
            return
        nbytes, last = self.place(stage), stage.word + len(stage.sized_slots)
        if stage.has_scratch:
            self.words[last + 1] = (nbytes - self.words[last]) // self.size(THREADS)
        base = self.words[stage.word] = self.allocate(nbytes)
        for index in kl.loop(len(stage.sized_slots)):
            self.words[stage.word + 1 + index] += base

    def place(self, stage: StageLayout) -> kl.Val:
        """Give each slot its offset, and return the total. Later checks may yet refuse these sizes,
        so nothing is assumed about them."""
        # The stage's word holds the total so far, and each slot's word its offset, until the push.
        self.words[stage.word] = min(stage.fixed_bytes, TOO_MANY_BYTES)
        slots = [
            (stage.word, stage.word + i, tuple(s.sizes)) for i, s in enumerate(stage.sized_slots, 1)
        ]
        self.in_functions(slots, Prologue._place_slot)
        return self.words[stage.word]

    def _place_slot(self, slot: tuple[int, int, tuple[Dim, ...]]) -> None:
        total_word, word, sizes = slot
        size = CheckedSizes(self.symbol)
        largest = functools.reduce(kl.greater, map(size, sizes), kl.as_value(0))
        nbytes = kl.select(size.overflowed, TOO_MANY_BYTES, kl.lesser(largest, TOO_MANY_BYTES))
        start = self.words[word] = self.words[total_word]
        end = start + kl.ceil_div(nbytes, kl.CACHE_LINE) * kl.CACHE_LINE
        self.words[total_word] = kl.lesser(end, TOO_MANY_BYTES)
