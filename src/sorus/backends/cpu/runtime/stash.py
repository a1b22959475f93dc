"""Stashes: numbered blocks that grow by doubling, and that a context keeps from call to call."""

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc
from sorus.native import abi

#: The words before a block's contents. The blocks of a context form a list.
_NEXT, _NUMBER, _CAPACITY = range(3)
_HEADER_BYTES = kl.CACHE_LINE

#: `(context, number, bytes to keep, bytes more)`: the address after those that are kept; or 0,
#: with the error set.
reserve = kl.Function(abi.STASH_RESERVE, kl.Signature([kl.PointerTo(), *[kl.i64] * 3], kl.i64))


def define(module: kl.Module) -> None:
    reserve.define(module, _reserve, export=True)


def _reserve(base: kl.Ptr, number: kl.Val, kept: kl.Val, more: kl.Val) -> kl.Val:
    context = kl.Record(abi.Context, base)
    previous, address = kl.Var(0), kl.Var(context["stashes"])
    with kl.forever() as leave_if:
        leave_if(address.value == 0)
        block = kl.pointer_at(address.value, kl.i64)
        leave_if(block[_NUMBER] == number)
        previous.value, address.value = address.value, block[_NEXT]
    old = kl.pointer_at(address.value, kl.i64)
    with kl.when(address.value != 0):
        with kl.when(kept + more <= old[_CAPACITY]):
            kl.finish(address.value + _HEADER_BYTES + kept)

    capacity, new_address = 2 * (kept + more), kl.Var(0)
    with kl.when(capacity <= context["memory_limit"] - context["used"] - context["stashed"]):
        new_address.value = libc.allocate(capacity + _HEADER_BYTES)
    with kl.when(new_address.value == 0):
        context["error"], context["error_values"] = abi.OUT_OF_MEMORY, capacity
        kl.finish(kl.const(0))
    new, contents = kl.pointer_at(new_address.value, kl.i64), new_address.value + _HEADER_BYTES
    new[_NEXT], new[_NUMBER], new[_CAPACITY] = 0, number, capacity
    context["stashed"] += capacity
    with kl.when(address.value != 0):
        libc.memcpy(contents, address.value + _HEADER_BYTES, kl.lesser(kept, old[_CAPACITY]))
        new[_NEXT] = old[_NEXT]
        context["stashed"] -= old[_CAPACITY]
        libc.free(old)
    with kl.when(previous.value == 0):
        context["stashes"] = new_address.value
    with kl.when(previous.value != 0):
        kl.pointer_at(previous.value, kl.i64)[_NEXT] = new_address.value
    return contents + kept


def free_all(context: kl.Record) -> None:
    with kl.forever() as leave_if:
        leave_if(context["stashes"] == 0)
        block = context.pointer("stashes", kl.i64)
        context["stashes"] = block[_NEXT]
        libc.free(block)
    context["stashed"] = 0
