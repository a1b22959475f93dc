"""MPI operations in flight: starting them, keeping them moving, and waiting for them.

These functions are written into each program that communicates, so the shared runtime and exports
know nothing of MPI. One that fails leaves its error in the context.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc, poll
from sorus.native import abi, mpi_abi

_P = kl.PointerTo()
_LARGEST_INT = (1 << 31) - 1
#: Small kernels would otherwise spend most of their time in MPI's tests.
_NANOSECONDS_BETWEEN_TESTS = 50_000
#: How long a call that has failed waits for what it had started.
_SETTLING_NANOSECONDS = 5_000_000_000


def _shared(*parameters: kl.Parameter) -> Callable[[Callable[..., Any]], Callable[..., kl.Val]]:
    """A function that gives a word, and is defined in a module at its first call there."""

    def decorate(write: Callable[..., Any]) -> Callable[..., kl.Val]:
        return lambda *arguments: _defined(write, kl.Signature(parameters, kl.i64))(*arguments)

    return decorate


def _defined(write: Callable[..., Any], signature: kl.Signature) -> kl.Function:
    module, stem = kl.current_module(), f"mpi_{write.__name__.strip('_')}"
    return module.once(
        write, functools.partial(kl.private_function, module, stem, signature, write)
    )


def library() -> kl.Record:
    return kl.Record(mpi_abi.Library, kl.imported(mpi_abi.SYMBOL))


def channel_named(name: str) -> kl.Record:
    return kl.Record(mpi_abi.Channel, kl.imported(f"{mpi_abi.SYMBOL}_{name}"))


def call(name: str, *arguments: kl.Index | kl.Ptr) -> kl.Val:
    signature = kl.Signature([kl.i64] * len(arguments), kl.i32)
    return kl.cast(signature.call(library().pointer(name), *arguments), kl.i64)


def extra_of(transfer: kl.Record) -> kl.Ptr:
    return transfer.base + ctypes.sizeof(mpi_abi.Transfer)


def transfer_at(address: kl.Index) -> kl.Record:
    return kl.Record(mpi_abi.Transfer, kl.pointer_at(address))


@_shared(_P, kl.i64, kl.i64, kl.i64)
def ask_host(base: kl.Ptr, *words: kl.Val) -> kl.Val:
    """`(context, reason, channel, number)`: 0, or the error that stops the program."""
    context, operands = kl.Record(abi.Context, base), kl.stack(kl.i64, len(words))
    for index, word in enumerate(words):
        operands[index] = word
    context["error"] = poll.HOST.call(context.pointer("host"), base, mpi_abi.HOST_CALL, operands)
    return context["error"]


@_shared(_P, _P, kl.i64, kl.i64)
def begin(base: kl.Ptr, channel_base: kl.Ptr, elements: kl.Val, extra_bytes: kl.Val) -> kl.Val:
    """The address of a new `Transfer`, or 0."""
    context, mpi = kl.Record(abi.Context, base), library()
    channel = kl.Record(mpi_abi.Channel, channel_base)
    is_stranger = (mpi["only_thread"] != 0) & (mpi["only_thread"] != libc.this_thread())
    for reason, applies in (
        (mpi_abi.TOO_MANY, (elements > _LARGEST_INT) & (mpi["count_bytes"] == 4)),
        (
            mpi_abi.UNPREPARED,
            (channel["communicator"] == 0) | (mpi["is_broken"] != 0) | is_stranger,
        ),
    ):
        with kl.when(applies), kl.when(ask_host(base, reason, channel_base, elements) != 0):
            kl.finish(0)
    # Sends that are over give their memory back before more is taken.
    _test_all()
    address = libc.malloc(ctypes.sizeof(mpi_abi.Transfer) + extra_bytes)
    with kl.when(address == 0):
        context["error"], context["error_values"] = abi.OUT_OF_MEMORY, extra_bytes
        kl.finish(0)
    transfer = transfer_at(address)
    transfer["owner"], transfer["channel"] = base, channel_base
    transfer["request"] = transfer["is_done"] = transfer["error"] = 0
    transfer["number"] = channel.at("started").atomic_add(1) + 1
    return address


@_shared(kl.PointerTo(kl.i64), kl.i64)
def narrow(counts: kl.Ptr, length: kl.Val) -> kl.Val:
    """Turn words into an array of the library's counts, in place. Gives the bytes of each."""
    width = library()["count_bytes"]
    with kl.when(width == 4):
        for index in kl.loop(length):
            counts.of(kl.i32)[index] = kl.cast(counts[index], kl.i32)
    return width


@_shared(_P, _P, kl.i64)
def post(base: kl.Ptr, transfer_base: kl.Ptr, error: kl.Val) -> int:
    """List a transfer, given what the call that started it returned."""
    mpi, transfer = library(), kl.Record(mpi_abi.Transfer, transfer_base)
    with kl.when(error != 0):
        ask_host(base, mpi_abi.FAILED, transfer["channel"], error)
        libc.free(transfer_base)
        kl.finish(0)
    with _locked():
        transfer["next"], mpi["transfers"] = mpi["transfers"], transfer_base
    kl.Record(abi.Context, base)["progress"] = _defined(_progress, poll.INTERRUPTED).pointer
    return 0


@contextmanager
def _locked() -> Iterator[None]:
    lock = library().at("lock")
    with kl.forever() as leave_if:
        leave_if(lock.compare_and_swap(0, 1))
        libc.sched_yield()
    yield
    lock.atomic_store(0)


@_shared()
def _test_all() -> kl.Val:
    """Test each transfer, and free those that are over. Gives whether any is left."""
    mpi, flag = library(), kl.stack(kl.i32, 1)
    with _locked():
        link = kl.Var(mpi.at("transfers").address())
        with kl.forever() as leave_if:
            place = kl.pointer_at(link.value, kl.i64)
            leave_if(place[0] == 0)
            transfer = transfer_at(place[0])
            with kl.when(transfer["is_done"] == 0):
                flag[0] = 0
                transfer["error"] = call(
                    "Test", transfer.at("request"), flag, transfer.at("status")
                )
                with kl.when((flag[0] != 0) | (transfer["error"] != 0)):
                    transfer.at("is_done").atomic_store(1)
            is_over = (transfer["is_done"] != 0) & (transfer.at("owner").atomic_load() == 0)
            link.value = kl.select(is_over, link.value, transfer.at("next").address())
            with kl.when(is_over):
                # Nothing waits for a send, so its failure can only stop what comes later.
                mpi["is_broken"] |= transfer["error"]
                place[0] = transfer["next"]
                libc.free(transfer.base)
    return kl.cast(mpi["transfers"] != 0, kl.i64)


def _progress(base: kl.Ptr) -> int:
    """Runs between kernels, since a library moves data only while it is being called."""
    context, now = kl.Record(abi.Context, base), libc.nanoseconds()
    with kl.when(now >= context["next_progress"]):
        with kl.when(_test_all() == 0):
            context["progress"] = 0
        context["next_progress"] = libc.nanoseconds() + _NANOSECONDS_BETWEEN_TESTS
    return 0


@_shared(_P, _P, kl.i64, kl.i64)
def wait(base: kl.Ptr, transfer_base: kl.Ptr, datatype: kl.Val, expected: kl.Val) -> int:
    """Finish a transfer. `expected` is the count that must have been received, or negative."""
    transfer, began = kl.Record(mpi_abi.Transfer, transfer_base), libc.nanoseconds()
    channel, checked = transfer["channel"], kl.Var(began)
    with kl.forever() as leave_if:
        _test_all()
        leave_if(transfer.at("is_done").atomic_load() != 0)
        now = libc.nanoseconds()
        with kl.when(now - checked.value > mpi_abi.STALL_NANOSECONDS):
            checked.value = now
            with kl.when(ask_host(base, mpi_abi.STALLED, channel, transfer["number"]) != 0):
                kl.finish(0)
        _rest(now - began)
    error, count = transfer["error"], kl.stack(kl.i64, 1)
    with kl.when(error != 0):
        ask_host(base, mpi_abi.FAILED, channel, error)
    with kl.when((error == 0) & (expected >= 0)):
        count[0] = 0
        call("Get_count", transfer.at("status"), datatype, count)
        with kl.when(count[0] != expected):
            ask_host(base, mpi_abi.WRONG_COUNT, channel, expected)
    transfer["error"] = 0
    transfer.at("owner").atomic_store(0)
    return 0


def _rest(waited: kl.Val) -> None:
    libc.sched_yield()
    with kl.when(waited > library()["patience"]):
        libc.usleep(mpi_abi.NAP_MICROSECONDS)


@_shared(_P)
def settle(base: kl.Ptr) -> int:
    """End a call that has failed. Its memory is about to be reused, so its transfers must be over;
    if they won't finish, MPI is never called again."""
    mpi, began = library(), libc.nanoseconds()
    with kl.forever() as leave_if:
        leave_if(mpi["is_broken"] != 0)
        _test_all()
        is_busy = kl.Var(kl.const(False, kl.boolean))
        with _locked():
            address = kl.Var(mpi["transfers"])
            with kl.forever() as stop_if:
                stop_if(address.value == 0)
                transfer = transfer_at(address.value)
                is_own, is_done = transfer["owner"] == base.address(), transfer["is_done"] != 0
                is_busy.value |= is_own & ~is_done
                with kl.when(is_own & is_done):
                    transfer["owner"] = 0
                address.value = transfer["next"]
        leave_if(~is_busy.value)
        waited = libc.nanoseconds() - began
        with kl.when(waited > _SETTLING_NANOSECONDS):
            mpi["is_broken"] = 1
        _rest(waited)
    kl.Record(abi.Context, base)["progress"] = 0
    return 0
