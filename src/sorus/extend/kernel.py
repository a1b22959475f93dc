"""The part of the kernel language that users' kernels are written in."""

from numpy import dtype as make_dtype
from numpy.typing import DTypeLike

from sorus.kernel import (
    Var,
    absolute,
    bitcast,
    cast,
    ceil,
    ceil_div,
    const,
    copysign,
    floor,
    fma,
    fold_lanes,
    forever,
    keep_first,
    loop,
    maximum,
    minimum,
    register_dtype,
    rint,
    select,
    splat,
    sqrt,
    stack,
    target,
    vector_loop,
    when,
)
from sorus.kernel.math import cos, erf, exp, expm1, log, log1p, power, sigmoid, sin, tanh

__all__ = [
    "Var",
    "absolute",
    "bitcast",
    "cast",
    "ceil",
    "ceil_div",
    "const",
    "copysign",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "fma",
    "fold_lanes",
    "forever",
    "keep_first",
    "lanes",
    "log",
    "log1p",
    "loop",
    "maximum",
    "minimum",
    "power",
    "rint",
    "select",
    "sigmoid",
    "sin",
    "splat",
    "sqrt",
    "stack",
    "tanh",
    "vector_loop",
    "when",
]


def lanes(dtype: DTypeLike) -> int:
    """How many elements of a dtype fill a vector on the CPU that is being compiled for."""
    return target().lanes(register_dtype(make_dtype(dtype)))
