"""The element types of tensors, which are NumPy's dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BY_SHORT_NAME: dict[str, DType] = {
    "bool": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}
SHORT_NAME = {dtype: name for name, dtype in BY_SHORT_NAME.items()}

boolean, i32, i64, bf16, f16, f32, f64 = (
    BY_SHORT_NAME[name] for name in ("bool", "i32", "i64", "bf16", "f16", "f32", "f64")
)

FLOATS = frozenset({bf16, f16, f32, f64})
INTEGERS = frozenset(dtype for dtype in SHORT_NAME if dtype.kind in "iu")
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {boolean}
ALL = NUMBERS | {boolean}


def accumulator(dtype: DType) -> DType:
    """The dtype in which long sums of `dtype` are kept."""
    return f32 if dtype in (f16, bf16) else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a dtype."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == boolean:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
