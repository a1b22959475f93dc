"""The arena: a stack of memory that a context keeps from call to call.

A push that doesn't fit spills into a block of its own. The next call finds the arena grown to the
peak, so a program that has seen its largest input allocates no more.
"""

from sorus import kernel as kl
from sorus.backends.cpu.runtime import calling, libc, stash
from sorus.native import abi

_P = kl.PointerTo()
#: A spill starts with the address of the one before it, and the arena's use when it was made.
_SPILL_HEADER = 2 * kl.CACHE_LINE

#: Start a call. What the last one left stays readable until now.
reset = kl.Function(abi.ARENA_RESET, kl.Signature([_P]))
#: The address of this many bytes, a multiple of the cache line; or 0, with the error set.
push = kl.Function(abi.ARENA_PUSH, kl.Signature([_P, kl.i64], kl.i64))
#: Pop everything above an earlier value of the context's `used`.
release = kl.Function(abi.ARENA_RELEASE, kl.Signature([_P, kl.i64]))
#: Give all memory back to the system.
free = kl.Function(abi.ARENA_FREE, kl.Signature([_P]))


def define(module: kl.Module) -> None:
    for function, write in (reset, _reset), (push, _push), (release, _release), (free, _free_all):
        function.define(module, write, export=True)


def reserve(context: kl.Record, nbytes: kl.Val) -> kl.Val:
    """Grow an arena that has just been reset. Returns whether it now holds `nbytes`."""
    with kl.when((nbytes > context["capacity"]) & (nbytes <= context["memory_limit"])):
        _resize(context, nbytes)
    return nbytes <= context["capacity"]


def overlaps(context: kl.Record, start: kl.Val, nbytes: kl.Val) -> kl.Val:
    """Whether some memory lies in the arena, or in what has spilled from it."""
    found = kl.Var(calling.overlap(start, nbytes, context["arena"], context["capacity"]))
    spill, end = kl.Var(context["spills"]), kl.Var(context["used"])
    with kl.forever() as leave_if:
        leave_if(spill.value == 0)
        header = kl.pointer_at(spill.value, kl.i64)
        length = end.value - header[1]
        found.value |= calling.overlap(start, nbytes, spill.value + _SPILL_HEADER, length)
        spill.value, end.value = header[0], header[1]
    return found.value


def _resize(context: kl.Record, nbytes: kl.Val) -> None:
    libc.free(context.pointer("arena"))
    context["arena"] = libc.allocate(nbytes)
    context["capacity"] = kl.select(context["arena"] == 0, 0, nbytes)


def _reset(base: kl.Ptr) -> None:
    context = kl.Record(abi.Context, base)
    release(base, 0)
    with kl.when((context["error"] == 0) & (context["peak"] > context["capacity"])):
        _resize(context, context["peak"])
    context["peak"] = context["error"] = context["depth"] = 0


def _push(base: kl.Ptr, nbytes: kl.Val) -> int:
    context = kl.Record(abi.Context, base)
    before = context["used"]
    after = before + nbytes

    def succeed(address: kl.Val) -> None:
        context["used"] = after
        context["peak"] = kl.greater(context["peak"], after)
        kl.finish(address)

    with kl.when(nbytes <= context["memory_limit"] - before):
        with kl.when((before == 0) & (after > context["capacity"])):
            _resize(context, after)
        with kl.when(after <= context["capacity"]):
            succeed(context["arena"] + before)
        spill = libc.allocate(nbytes + _SPILL_HEADER)
        with kl.when(spill != 0):
            header = kl.pointer_at(spill, kl.i64)
            header[0], header[1] = context["spills"], before
            context["spills"] = spill
            succeed(spill + _SPILL_HEADER)
    context["error"] = abi.OUT_OF_MEMORY
    context["error_values"] = nbytes
    return 0


def _release(base: kl.Ptr, used: kl.Val) -> None:
    context = kl.Record(abi.Context, base)
    context["used"] = used
    with kl.forever() as leave_if:
        leave_if(context["spills"] == 0)
        header = context.pointer("spills", kl.i64)
        leave_if(header[1] < used)
        context["spills"] = header[0]
        libc.free(header)


def _free_all(base: kl.Ptr) -> None:
    context = kl.Record(abi.Context, base)
    release(base, 0)
    stash.free_all(context)
    libc.free(context.pointer("arena"))
    context["arena"] = context["capacity"] = context["peak"] = 0
