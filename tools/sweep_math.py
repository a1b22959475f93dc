"""Measure the largest errors of the float32 vector math functions.

    python tools/sweep_math.py x86-64 [function ...]

The first argument names a target that this machine can run. The sweep takes every float32 with
2^-26 <= |x| < 2^21 and every 101st of the other finite ones. The reference is the float64 version
of the same function, which the tests hold to a far smaller error.
"""

import sys
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from sorus import kernel as kl
from sorus.kernel import math
from sorus.native import llvm
from sorus.native.target import NAMED_TARGETS, Target

CHUNK = 1 << 16
FLOAT32 = np.finfo(np.float32)


def chunks() -> Iterator[NDArray[np.float32]]:
    low, high, end = np.array([2**-26, 2**21, np.inf], np.float32).view(np.uint32).tolist()
    for start, stop, step in [(0, low, 101), (low, high, 1), (high, end, 101)]:
        for first in range(start, stop, CHUNK * step):
            bits = np.arange(first, min(first + CHUNK * step, stop), step, dtype=np.uint32)
            yield bits.view(np.float32)
            yield -bits.view(np.float32)


def vectorize(
    function: Callable[..., kl.Val], arity: int, target: Target
) -> Callable[..., NDArray[np.float32]]:
    lanes = target.lanes(kl.f32)

    def write(size: kl.Val, out: kl.Ptr, *sources: kl.Ptr) -> None:
        for i, count in kl.vector_loop(0, size, lanes):
            (out + i).store(function(*[(s + i).load(lanes, count) for s in sources]), count)

    module = kl.Module(target)
    signature = kl.Signature([kl.i64, *[kl.PointerTo(kl.f32)] * (arity + 1)])
    kl.Function("map", signature).define(module, write, export=True)
    library = llvm.Library(llvm.object_code(module.text(), target), ["map"])

    def run(*arrays: NDArray[np.float32]) -> NDArray[np.float32]:
        out = np.empty_like(arrays[0])
        library.function("map", arity + 2)(len(out), *[a.ctypes.data for a in (out, *arrays)])
        return out

    return run


def error(name: str, x: kl.Val, actual: kl.Val) -> kl.Val:
    """In ULP, or for the gelu forms as a fraction of |x|."""
    wide = kl.cast(x, kl.f64)
    expected = getattr(math, name)(wide)
    rounded = kl.cast(expected, kl.f32)
    right = (actual == rounded) | ((actual != actual) & (rounded != rounded))
    if name == "exp_nonpositive":
        right |= (x > 0) | ((actual == 0) & (expected < float(FLOAT32.smallest_normal)))
    if name.startswith("gelu"):
        unit = kl.greater(float(FLOAT32.smallest_normal), kl.absolute(wide))
    else:
        binade = kl.bitcast(kl.bitcast(expected, kl.u64) & (0x7FF << 52), kl.f64)
        unit = kl.greater(float(FLOAT32.smallest_normal), binade) * float(FLOAT32.eps)
    distance = kl.absolute(kl.cast(actual, kl.f64) - expected)
    return kl.select(right, 0.0, kl.cast(distance / unit, kl.f32))


def sweep(name: str, target: Target) -> str:
    function = vectorize(getattr(math, name), 1, target)
    measure = vectorize(lambda x, actual: error(name, x, actual), 2, llvm.host_target())
    peaks = []
    for x in chunks():
        errors = measure(x, function(x))
        peaks.append((errors.max(), x[errors.argmax()]))
    worst, argument = peaks[np.argmax([size for size, _ in peaks])]
    return f"{name:16} {worst:.3g} at {argument!s}"


if __name__ == "__main__":
    for name in sys.argv[2:] or [n for n in math.__all__ if n not in ("atan2", "fmod", "power")]:
        print(sweep(name, NAMED_TARGETS[sys.argv[1]]), flush=True)
