"""Where everything lives at run time: each buffer is a word of the frame plus a fixed offset."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sorus.backends.cpu.runtime.launch import WEIGHTS_WORD
from sorus.ir import dims
from sorus.ir.literal import Literal
from sorus.native.abi import aligned_size
from sorus.schedule import arena
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Block, Routine, Step


class Place(NamedTuple):
    word: int
    offset: int = 0


@dataclass
class WeightLayout:
    """The weights that kernels use, end to end in the order of their first use."""

    offsets: dict[Literal, int] = field(default_factory=dict)
    nbytes: int = 0

    def place(self, buffer: Buffer) -> Place:
        assert buffer.literal is not None
        if buffer.literal not in self.offsets:
            self.offsets[buffer.literal] = self.nbytes
            self.nbytes += aligned_size(dims.evaluate(buffer.nbytes, {}))
        return Place(WEIGHTS_WORD, self.offsets[buffer.literal])


class StageLayout(NamedTuple):
    """The slots of fixed size come first, at offsets from `word`. Each other slot has a word of its
    own after that."""

    steps: list[Step]
    word: int
    fixed_bytes: int
    sized_slots: list[arena.Slot]
    allocates: bool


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
        self.stages: dict[Block, list[StageLayout]] = {
            block: [self._lay_out(stage) for stage in arena.plan(block)]
            for block in routine.body.walk()
        }

    def place(self, buffer: Buffer) -> Place:
        buffer = buffer.root
        return self.weights.place(buffer) if buffer.home is Home.WEIGHTS else self._places[buffer]

    def _lay_out(self, stage: arena.Stage) -> StageLayout:
        word, fixed_bytes = self.words, 0
        sized: list[arena.Slot] = []
        for slot in stage.slots:
            if dims.symbols_of(slot.sizes):
                sized.append(slot)
                place = Place(word + len(sized))
            else:
                place = Place(word, fixed_bytes)
                fixed_bytes += aligned_size(slot.typical_bytes)
            self._places.update(dict.fromkeys(slot.buffers, place))
        self.words += 1 + len(sized)
        return StageLayout(stage.steps, word, fixed_bytes, sized, bool(stage.slots))
