"""The most multiply-adds, and the most bytes from memory, that this machine does in a second."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sorus import kernel as kl
from sorus.diagnostics import timing
from sorus.native import llvm

#: Enough independent sums to hide the latency of each.
_SUMS = 12
_STEPS = 10_000_000
#: Far more than any cache holds.
_BYTES = 1 << 30
_STREAMS = 4
_ROUNDS = 15
_SIGNATURE = kl.Signature([kl.i64, kl.PointerTo(kl.f32)])


class Peaks(NamedTuple):
    flops: float
    bytes: float


def _multiply_add(steps, data):
    lanes = kl.target().lanes(kl.f32)
    factor, sums = data.load(lanes), [kl.Var((data + i).load(lanes)) for i in range(_SUMS)]
    for _ in kl.loop(steps):
        for total in sums:
            total.value = kl.fma(factor, factor, total.value)
    data.store(sum((total.value for total in sums[1:]), sums[0].value))


def _read(count, data):
    lanes, length = kl.target().lanes(kl.f32), count // _STREAMS
    sums = [kl.Var(kl.const(0, kl.f32, lanes)) for _ in range(_STREAMS)]
    for place in kl.loop(0, length, kl.CACHE_LINE // 4):
        for stream, total in enumerate(sums):
            total.value += (data + (stream * length + place)).load(lanes)
    data.store(sum((total.value for total in sums[1:]), sums[0].value))


@functools.cache
def _library() -> llvm.Library:
    module = kl.Module(llvm.host_target())
    for write in (_multiply_add, _read):
        kl.Function(write.__name__, _SIGNATURE).define(module, write, export=True)
    return llvm.Library(llvm.object_code(module.text(), module.target), ["_multiply_add", "_read"])


def _seconds(kernel: Callable[..., object], count: int, arrays: list[np.ndarray]) -> float:
    with ThreadPoolExecutor(len(arrays)) as pool:

        def call() -> None:
            list(pool.map(lambda array: kernel(count, array.ctypes.data), arrays))

        # A peak is the best that the machine does, and other work only slows it.
        return min(timing.repeat(call, rounds=_ROUNDS))


@functools.cache
def measure(threads: int) -> Peaks:
    lanes = llvm.host_target().lanes(kl.f32)
    small = [np.zeros(1024, np.float32) for _ in range(threads)]
    arithmetic = _seconds(_library().function("_multiply_add", 2), _STEPS, small)
    count = _BYTES // 4 // threads // 1024 * 1024
    large = [np.ones(count, np.float32) for _ in range(threads)]
    reading = _seconds(_library().function("_read", 2), count, large)
    return Peaks(threads * _STEPS * _SUMS * lanes * 2 / arithmetic, threads * count * 4 / reading)
