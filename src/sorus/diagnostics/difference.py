"""How far a result is from the expected one."""

import math
from typing import NamedTuple

import numpy as np

from sorus.executable.arguments import Array

_DEFAULT_TOLERANCE = 1e-4
#: About ten roundings. One alone is more than the default.
_HALF_PRECISION_TOLERANCES = {"float16": 1e-2, "bfloat16": 8e-2}


class Difference(NamedTuple):
    #: The largest difference over the largest finite expected magnitude. It is infinite for what
    #: rounding can't explain.
    error: float
    is_tolerated: bool
    description: str


def difference(actual: Array, expected: Array, tolerance: float | None = None) -> Difference:
    """The default tolerance suits the dtype."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (actual, expected))
        return Difference(math.inf, False, f"{found} instead of {wanted}")
    if expected.dtype.kind in "biu":
        if count := np.count_nonzero(actual != expected):
            return Difference(math.inf, False, f"{count:,} of {expected.size:,} elements differ")
        return Difference(0.0, True, "equal")
    if tolerance is None:
        tolerance = _HALF_PRECISION_TOLERANCES.get(expected.dtype.name, _DEFAULT_TOLERANCE)
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(actual) & np.isfinite(expected)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if count := np.count_nonzero(~finite & ~same):
            problem = f"NaN or infinity differs at {count:,} of {expected.size:,} elements"
            return Difference(math.inf, False, problem)
        scale = np.abs(expected[finite]).max(initial=0) or 1
        error = float(np.abs(actual[finite] - expected[finite]).max(initial=0) / scale)
    return Difference(error, error <= tolerance, f"relative error {error:.1e}")
