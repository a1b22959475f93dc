"""What a compiled training step spends, kernel by kernel."""

from unittest import mock

import numpy as np
import peaks

from sorus import loading
from sorus.compiled import variants
from sorus.diagnostics import profiling

HEADER = ["Share of FMA peak", "Over 1 thread"]


def kernel_costs(step, batch):
    """`step` must not have been called yet: this watches it load its program."""
    calls = []

    def load(module, inputs, outputs, callbacks, threads):
        program = loading.load_traced(module, threads)
        entry = program.entry(inputs, outputs, callbacks)
        return lambda *arguments: calls.append((program, arguments)) or entry(*arguments)

    with mock.patch.object(variants, "load", load):
        step(*batch)
    program, arguments = calls[-1]
    return profiling.profile(program, [np.asarray(x) for x in arguments])


def efficiency(costs, scaling, threads):
    """The cells under `HEADER`. `scaling` is the step's race with itself on one thread."""
    rate = sum(cost.flops or 0 for cost in costs) / scaling.seconds
    return [f"{rate / peaks.measure(threads).flops:.0%}", f"{scaling.speedup:.2f}"]
