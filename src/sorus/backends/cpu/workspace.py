"""How much of the arena a call will use, worked out from the input sizes without running it."""

from collections.abc import Set

from sorus import kernel as kl
from sorus.backends.cpu.driver import Driver
from sorus.backends.cpu.frames import FrameLayout
from sorus.backends.cpu.prologue import TOO_MANY_BYTES, WORDS, Prologue
from sorus.backends.cpu.sizes import THREADS, CheckedSizes
from sorus.ir import dims
from sorus.schedule import steps
from sorus.schedule.steps import Block

#: `(context, input sizes, is_thorough)`. Memory whose size follows a loop's counter takes a loop to
#: work out, so it counts only if the last is not 0.
SIGNATURE = kl.Signature([kl.PointerTo(), WORDS, kl.i64], kl.i64)


class Workspace:
    """Defines `function`, which gives the most that any path through the program needs."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        #: Whether it must leave out memory: for sizes that depend on data, or for recursion.
        self.depends_on_data = bool(driver.schedule.callees)
        self.function = kl.private_function(
            driver.tables.module, "workspace", SIGNATURE, self._write
        )

    def _write(self, context: kl.Ptr, sizes: kl.Ptr, is_thorough: kl.Val) -> kl.Val:
        driver, schedule = self._driver, self._driver.schedule
        self._prologue = Prologue(driver.tables, driver.main, driver.first_frame(context, sizes))
        self._is_thorough = is_thorough != 0
        return self._block(schedule.main.body, {*THREADS.symbols, *schedule.input_symbols})

    def _block(self, block: Block, known: Set[str]) -> kl.Val:
        total = kl.const(0)
        for stage in self._prologue.layout.stages[block]:
            slots = [slot for slot in stage.sized_slots if dims.symbols_of(slot.sizes) <= known]
            self.depends_on_data |= len(slots) < len(stage.sized_slots)
            if stage.allocates:
                nbytes = self._prologue.place(stage._replace(sized_slots=slots))
                total = kl.lesser(total + kl.greater(nbytes, kl.CACHE_LINE), TOO_MANY_BYTES)
        largest = kl.const(0)
        for step in block.steps:
            self.depends_on_data |= isinstance(step, steps.Stash)
            for inner in step.blocks:
                largest = kl.greater(largest, self._inner(step, inner, known))
        return kl.lesser(total + largest, TOO_MANY_BYTES)

    def _inner(self, owner: steps.Step, block: Block, known: Set[str]) -> kl.Val:
        prologue = self._prologue
        if not (
            isinstance(owner, steps.Repeat)
            and dims.symbols_of([owner.count]) <= known
            and owner.symbol in _symbols_of_memory(prologue.layout, block)
        ):
            return self._block(block, known)
        size, largest = CheckedSizes(prologue.symbol), kl.Var(0)
        count = size(owner.count)
        for index in kl.loop(kl.select(self._is_thorough & ~size.overflowed, count, 0)):
            prologue.bind(owner.symbol, kl.as_value(index))
            largest.value = kl.greater(largest.value, self._block(block, known | {owner.symbol}))
            del prologue.bound[owner.symbol]
        return largest.value


def _symbols_of_memory(layout: FrameLayout, block: Block) -> frozenset[str]:
    """Those of its slots, and of the counts of the loops that have any."""
    stages = layout.stages[block]
    found = dims.symbols_of(x for stage in stages for slot in stage.sized_slots for x in slot.sizes)
    for step in block.steps:
        for inner in step.blocks:
            symbols = _symbols_of_memory(layout, inner)
            if isinstance(step, steps.Repeat) and step.symbol in symbols:
                symbols |= dims.symbols_of([step.count])
            found |= symbols
    return found
