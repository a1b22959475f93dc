"""The number that makes each random draw new."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus.backends.cuda.source import Code, Kernel
from sorus.ir import dims
from sorus.schedule.views import View

#: The host draws the number and passes it like a size, so a graph can replay with a new one.
DRAWN = "\0drawn"


@dataclass(frozen=True)
class Nonce(Kernel):
    counted: bool

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        code.line(f"tl.store({code.pointers[0]}, {code.size(dims.symbol(DRAWN))}.to(tl.uint64))")
