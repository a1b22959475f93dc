"""Run kernel-language code on NumPy arrays."""

import numpy as np

from sorus import kernel as kl
from sorus.native import llvm
from sorus.native.target import NAMED_TARGETS

HOST = llvm.host_target()


def can_run(target):
    return target.architecture == HOST.architecture and target.features <= HOST.features


#: The host, and every named target whose code the host can run.
RUNNABLE_TARGETS = {"host": HOST} | {
    name: target for name, target in NAMED_TARGETS.items() if can_run(target)
}


def run_kernel(write, *arguments, target=HOST):
    """Compile `write` and call it. Arrays arrive as pointers, and integers as run-time values."""
    is_array = [isinstance(argument, np.ndarray) for argument in arguments]
    kinds = [
        kl.PointerTo(a.dtype) if p else kl.i64 for a, p in zip(arguments, is_array, strict=True)
    ]
    module = kl.Module(target)
    kl.Function("test", kl.Signature(kinds)).define(module, write, export=True)
    library = llvm.Library(llvm.object_code(module.text(), target), ["test"])
    words = [a.ctypes.data if p else a for a, p in zip(arguments, is_array, strict=True)]
    library.function("test", len(words))(*words)


def map_lanes(function, *inputs, dtype=None, target=HOST, lanes=None):
    """Apply a kernel-language function to 1-D arrays, a vector at a time."""
    out = np.zeros(len(inputs[0]), dtype or inputs[0].dtype)
    lanes = lanes or target.lanes(inputs[0].dtype)

    def write(size, result, *sources):
        for i, count in kl.vector_loop(0, size, lanes):
            (result + i).store(function(*[(s + i).load(lanes, count) for s in sources]), count)

    run_kernel(write, len(out), out, *map(np.ascontiguousarray, inputs), target=target)
    return out
