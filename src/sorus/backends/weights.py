"""Where a program's weights lie."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sorus.ir import dims
from sorus.ir.literal import Literal
from sorus.native.abi import aligned_size
from sorus.schedule.buffers import Buffer


class Place(NamedTuple):
    """An address: a word of the frame, plus a fixed offset."""

    word: int
    offset: int = 0


@dataclass
class WeightLayout:
    """The weights that kernels use, end to end in the order of their first use."""

    offsets: dict[Literal, int] = field(default_factory=dict)
    nbytes: int = 0

    def offset_of(self, buffer: Buffer) -> int:
        assert buffer.literal is not None
        if buffer.literal not in self.offsets:
            self.offsets[buffer.literal] = self.nbytes
            self.nbytes += aligned_size(dims.evaluate(buffer.nbytes, {}))
        return self.offsets[buffer.literal]
