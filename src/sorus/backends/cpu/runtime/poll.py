"""Letting the host interrupt a loop or a recursion.

Code counts its work down from `FUEL` in a register. Only when that runs out does it read the
clock, and only now and then does it ask the host, which may have to wait for a lock to answer.
"""

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc
from sorus.native import abi

#: In units of about one scalar operation.
FUEL = 1 << 16
_NANOSECONDS_BETWEEN_QUESTIONS = 50_000_000

#: The context's `interrupted` hook. A result other than 0 is the error that stops the program.
INTERRUPTED = kl.Signature([kl.PointerTo()], kl.i64)
#: The context's `host` hook: `(context, number of the call, operands)`, with a result as above.
#: Each operand is the address of its elements, in row-major order, and then its shape.
HOST = kl.Signature([kl.PointerTo(), kl.i64, kl.PointerTo(kl.i64)], kl.i64)

poll = kl.Function(abi.POLL, INTERRUPTED)


def define(module: kl.Module) -> None:
    poll.define(module, _poll, export=True)


def _poll(base: kl.Ptr) -> kl.Val:
    context = kl.Record(abi.Context, base)
    now, due = libc.coarse_nanoseconds(), context["next_poll"]
    with kl.when((now < due) | (context["interrupted"] == 0)):
        kl.finish(kl.const(0))
    context["next_poll"] = now + _NANOSECONDS_BETWEEN_QUESTIONS
    with kl.when(due == 0):
        kl.finish(kl.const(0))
    return INTERRUPTED.call(context.pointer("interrupted"), base)
