"""The places where a mask is true."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.schedule.views import View


@dataclass(frozen=True)
class Nonzero(Kernel):
    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        mask, places = call.pointers
        count, stride = call.size(writes[0].size), call.size(reads[0].strides[0])
        found = kl.Var(kl.const(0, kl.i64))
        for i in kl.loop(call.size(reads[0].size)):
            # Storing every place, and keeping only the true ones, leaves no branch to mispredict.
            with kl.when(found.value < count):
                places[found.value] = i
                found.value += kl.cast(mask[i * stride], kl.i64)
        for i in kl.loop(found.value, count):
            places[i] = kl.const(0, kl.i64)
