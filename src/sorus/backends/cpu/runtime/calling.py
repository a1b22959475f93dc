"""What every host does before it runs a program: the entry from Python, and an export's from C."""

from collections.abc import Callable

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc

_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)
#: The signatures of `abi.MEASURE` and `abi.RUN`.
MEASURE = kl.Signature([_P, _WORDS, _WORDS], kl.i64)
RUN = kl.Signature([_P, _WORDS, _WORDS, _WORDS], kl.i64)
#: Recursion leaves this much of the stack, or half of a small one, for kernels and callbacks.
_STACK_RESERVE = 256 << 10
_OVERFLOWED_BYTES = 1 << 62


def match_shape(
    shape: kl.Ptr,
    dims: kl.Ptr,
    rank: kl.Val,
    sizes: kl.Ptr,
    on_mismatch: Callable[[kl.Index, kl.Val], None],
) -> None:
    """Each of `dims` is a fixed size, or `~number` for a symbol, which gets its value in `sizes`
    if that is still negative. `on_mismatch(axis, wanted size)` must leave the function."""
    for axis in kl.loop(rank):
        size, wanted = shape[axis], kl.Var(dims[axis])
        with kl.when(wanted.value < 0):
            symbol = sizes + ~wanted.value
            wanted.value = symbol[0] = kl.select(symbol[0] < 0, size, symbol[0])
        with kl.when(size != wanted.value):
            on_mismatch(axis, wanted.value)


def byte_count(shape: kl.Ptr, rank: kl.Val, itemsize: kl.Val) -> kl.Val:
    """More than any memory, if it overflows."""
    nbytes = kl.Var(itemsize)
    for axis in kl.loop(rank):
        product, overflowed = kl.checked_multiply(nbytes.value, shape[axis])
        nbytes.value = kl.select(overflowed, _OVERFLOWED_BYTES, product)
    return kl.lesser(nbytes.value, _OVERFLOWED_BYTES)


def overlap(start: kl.Val, nbytes: kl.Index, other: kl.Val, other_nbytes: kl.Index) -> kl.Val:
    return kl.greater(start, other) < kl.lesser(start + nbytes, other + other_nbytes)


def lowest_safe_address() -> kl.Val:
    """How low this thread's stack may go and still leave room for kernels, or 1."""
    low, size = libc.stack_bounds()
    return low + kl.lesser(size // 2, _STACK_RESERVE) + 1


def stack_limit(key: kl.Val) -> kl.Val:
    """`lowest_safe_address`, or 0. On Linux asking is slow, so each thread asks once."""
    with kl.when(libc.get_specific(key) == 0):
        libc.set_specific(key, lowest_safe_address())
    limit = libc.get_specific(key)
    # Far below it lies another stack, such as a fiber's, about which nothing is known.
    return kl.select(kl.stack(kl.i64, 1).address() < limit - _STACK_RESERVE, 0, limit)
