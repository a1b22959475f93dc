"""Elementary functions of float32 and float64 values, for any number of lanes.

docs/kernel-language.md gives their error bounds.
"""

from sorus.kernel.math.exponential import (
    exp,
    exp2,
    exp_nonpositive,
    expm1,
    precise_exp_nonpositive,
    sigmoid,
    tanh,
)
from sorus.kernel.math.gaussian import erf, erfc, gelu, gelu_slope, gelu_tanh, gelu_tanh_slope
from sorus.kernel.math.libm import fmod
from sorus.kernel.math.logarithm import log, log1p, log2, log10
from sorus.kernel.math.powers import cbrt, power
from sorus.kernel.math.trigonometric import atan2, cos, sin

__all__ = [
    "atan2",
    "cbrt",
    "cos",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "exp_nonpositive",
    "expm1",
    "fmod",
    "gelu",
    "gelu_slope",
    "gelu_tanh",
    "gelu_tanh_slope",
    "log",
    "log1p",
    "log2",
    "log10",
    "power",
    "precise_exp_nonpositive",
    "sigmoid",
    "sin",
    "tanh",
]
