"""Where everything lives at run time: each buffer is a word of the frame plus a fixed offset."""

import itertools
from typing import NamedTuple

from sorus.backends.cpu.parts import Parts
from sorus.backends.cpu.runtime.launch import WEIGHTS_WORD
from sorus.backends.cpu.sizes import THREADS
from sorus.backends.weights import Place, WeightLayout
from sorus.ir import dims
from sorus.native.abi import aligned_size
from sorus.schedule import arena
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Block, Check, Limit, Routine, Step

#: An inner block with no more fixed bytes than this gets them once, with its routine's.
_MAX_PREALLOCATED = 256 * 1024


class StageLayout(NamedTuple):
    """The slots of fixed size come first, at offsets from `word`. Each other slot has a word of its
    own after that."""

    steps: list[Step]
    word: int
    fixed_bytes: int
    sized_slots: list[arena.Slot]
    #: Whether the last is for scratch. The word after its own then holds the bytes of each thread,
    #: which are the same for all kernels, so that no core takes over memory from another's cache.
    has_scratch: bool

    @property
    def allocates(self) -> bool:
        return bool(self.fixed_bytes or self.sized_slots)

    @property
    def first_checks(self) -> list[Step]:
        return list(itertools.takewhile(lambda step: isinstance(step, Check | Limit), self.steps))


class FrameLayout:
    def __init__(self, routine: Routine, first_word: int, weights: WeightLayout) -> None:
        self.weights = weights
        #: The addresses of the inputs and then the outputs start here.
        self.first_argument = first_word
        self.arguments = len(routine.inputs) + len(routine.outputs)
        self.words = first_word + self.arguments
        self._places = {
            view.buffer: Place(word)
            for word, view in enumerate([*routine.inputs, *routine.outputs], first_word)
            if view.buffer.home is Home.CALLER
        }
        self.parts = Parts(routine)
        self.stages: dict[Block, list[StageLayout]] = {}
        self._first_word = self.words
        end = self._lay_out(routine.body, 0, is_outermost=True)
        stages = self.stages[routine.body]
        stages[0] = stages[0]._replace(fixed_bytes=end)

    def place(self, buffer: Buffer) -> Place:
        buffer = buffer.root
        if buffer.home is Home.WEIGHTS:
            return Place(WEIGHTS_WORD, self.weights.offset_of(buffer))
        return self._places[buffer]

    def arena_bytes(self, block: Block, threads: int) -> int:
        """What a block takes. Sizes that are not fixed are guessed."""
        given, stages = dict.fromkeys(THREADS.symbols, threads), self.stages[block]
        slots = (slot.sizes for stage in stages for slot in stage.sized_slots)
        sized = (max(dims.typical(dims.substitute(x, given)) for x in sizes) for sizes in slots)
        inner = (self.arena_bytes(each, threads) for step in block.steps for each in step.blocks)
        return sum(stage.fixed_bytes for stage in stages) + sum(sized) + max(inner, default=0)

    def _lay_out(self, block: Block, start: int, *, is_outermost: bool = False) -> int:
        """Fixed slots go in the memory of the routine's first stage, from the offset `start`, so
        that a loop need not allocate at each turn. Returns the end of what the block uses there."""
        self.stages[block] = []
        for stage in arena.plan(block, self.parts.on_stack):
            sized = [slot for slot in stage.slots if dims.symbols_of(slot.sizes)]
            fixed = [slot for slot in stage.slots if not dims.symbols_of(slot.sizes)]
            sizes = (aligned_size(max(slot.typical_bytes, 1)) for slot in fixed)
            *offsets, fixed_bytes = itertools.accumulate(sizes, initial=0)
            base = Place(self.words)
            if is_outermost or fixed_bytes <= _MAX_PREALLOCATED:
                base, start, fixed_bytes = Place(self._first_word, start), start + fixed_bytes, 0
            places = [Place(base.word, base.offset + offset) for offset in offsets]
            places += [Place(self.words + 1 + index) for index in range(len(sized))]
            for slot, place in zip([*fixed, *sized], places, strict=True):
                self._places.update(dict.fromkeys(slot.buffers, place))
            has_scratch = bool(stage.scratch.buffers)
            self.stages[block].append(
                StageLayout(stage.steps, self.words, fixed_bytes, sized, has_scratch)
            )
            self.words += 1 + len(sized) + has_scratch
        inner = [self._lay_out(each, start) for step in block.steps for each in step.blocks]
        return max(inner, default=start)
