"""The number that makes each random draw new."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.runtime import libc
from sorus.schedule.views import View


@dataclass(frozen=True)
class Nonce(Kernel):
    """Entropy is asked for at each draw, so that the children of a fork don't repeat each other."""

    counted: bool

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        counter = call.context.pointer("draws", kl.i64)
        number = counter.atomic_add(1) if self.counted else libc.entropy()
        call.pointers[0][0] = kl.bitcast(number, kl.u64)
