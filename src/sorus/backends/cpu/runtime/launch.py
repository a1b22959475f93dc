"""Running a table of kernel launches.

Straight-line code is data: a launch costs a few words in a table and no instructions, which keeps
LLVM's time linear in the size of the graph. A *frame* is an array of words that holds sizes and
addresses. An *entry* of the table gives each operand as a word of the frame and a byte offset.
"""

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc, poll
from sorus.native import abi

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)

#: The first words of a frame. The sizes follow, and then the addresses.
CONTEXT_WORD, WEIGHTS_WORD, FIRST_SIZE_WORD = range(3)
#: The first words of an entry. The word of each size follows, and then a (word, offset) pair for
#: each operand. Last comes the word of the scratch memory, if the kernel has any.
ENTRY_LENGTH, ENTRY_KERNEL, ENTRY_NUMBER, ENTRY_ERROR, ENTRY_OPERANDS = range(5)

#: `(frame, entry, pool, thread)`. The pool is null unless the call is one of several at once.
KERNEL = kl.Signature([_WORDS, _WORDS, _P, kl.i64])

#: `(frame, kernels, entries, count)`: returns 0, or the error that stopped it.
launch = kl.Function(abi.LAUNCH, kl.Signature([_WORDS, _P, _WORDS, kl.i64], kl.i64))


def define(module: kl.Module) -> None:
    launch.define(module, _launch, export=True)


def entry(kernel: int, number: int, error: int, operands: list[int]) -> list[int]:
    """`number` says where the profile counts it, and `error` is what it reports if it fails."""
    return [ENTRY_OPERANDS + len(operands), kernel, number, error, *operands]


def context_of(frame: kl.Ptr) -> kl.Record:
    return kl.Record(abi.Context, kl.pointer_at(frame[CONTEXT_WORD]))


def _launch(frame: kl.Ptr, kernels: kl.Ptr, entries: kl.Ptr, count: kl.Val) -> int:
    context = context_of(frame)
    profiling = context["profile"] != 0
    with kl.when(context["pool"] != 0):
        # This keeps the workers awake through a loop of small kernels, for the job that follows.
        has_launched = context.pointer("pool", kl.i64)
        with kl.when(has_launched.atomic_load() == 0):
            has_launched.atomic_store(1)
    position, began = kl.Var(0), kl.Var(0)
    for _ in kl.loop(count):
        current = entries + position.value
        with kl.when(profiling):
            began.value = libc.nanoseconds()
        KERNEL.call(kl.function_at(kernels, current[ENTRY_KERNEL]), frame, current, 0, 0)
        with kl.when(profiling):
            totals = context.pointer("profile", kl.i64) + 2 * current[ENTRY_NUMBER]
            totals[0] += libc.nanoseconds() - began.value
            totals[1] += 1
        with kl.when(context["error"] != 0):
            kl.finish(context["error"])
        with kl.when(context["progress"] != 0):
            poll.INTERRUPTED.call(context.pointer("progress"), context.base)
        position.value += current[ENTRY_LENGTH]
    return 0
