"""Where a program's time goes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sorus.diagnostics import timing
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.cuda.program import CudaProgram
from sorus.executable.interface import LaunchInfo
from sorus.executable.program import Program
from sorus.ir import dims
from sorus.ir.parser import parse_dim


class LaunchCost(NamedTuple):
    """The means for one call of the program."""

    launch: LaunchInfo
    seconds: float
    #: None if the kernel has no count, or if the count depends on data.
    flops: float | None


def profile(program: Program | CudaProgram, inputs: Sequence[Array]) -> list[LaunchCost]:
    """In the program's order."""
    launches = program.interface.launches
    _, sizes = checked_inputs(program.interface.inputs, inputs, limits.available_memory())
    totals = np.zeros((len(launches), 2), np.int64)
    calls = len(timing.repeat(lambda: program.run(inputs, totals)))
    return [
        LaunchCost(launch, nanoseconds * 1e-9 / calls, _flops(launch, sizes) * runs / calls or None)
        for launch, (nanoseconds, runs) in zip(launches, totals.tolist(), strict=True)
    ]


def _flops(launch: LaunchInfo, sizes: Mapping[str, int]) -> int:
    count = dims.substitute(parse_dim(launch.flops), sizes)
    return count if isinstance(count, int) else 0
