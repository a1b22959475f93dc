"""The element types of tensors, which are NumPy's dtypes.

bfloat16 comes from ml_dtypes, which takes most of a second to import. So the tables here test for
it by name, and only make it when it is asked for: as `bf16`, or by going through a whole table.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
DTypes: TypeAlias = Set[DType]
Array: TypeAlias = NDArray[Any]

_NUMPY_DTYPES: dict[str, DType] = {
    "bool": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}
_NUMPY_NAMES = {dtype: name for name, dtype in _NUMPY_DTYPES.items()}
#: In the order that messages list them.
SHORT_NAMES = (*list(_NUMPY_DTYPES)[:-3], "bf16", *list(_NUMPY_DTYPES)[-3:])


@functools.cache
def _bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _is_bfloat16(dtype: object) -> bool:
    is_named_so = isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"
    return is_named_so and dtype == _bfloat16()


def __getattr__(name: str) -> DType:
    if name == "bf16":
        return _bfloat16()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _ByShortName(Mapping[str, DType]):
    def __getitem__(self, name: str) -> DType:
        return _bfloat16() if name == "bf16" else _NUMPY_DTYPES[name]

    def __iter__(self) -> Iterator[str]:
        return iter(SHORT_NAMES)

    def __len__(self) -> int:
        return len(SHORT_NAMES)


class _WithBfloat16(Set[DType]):
    def __init__(self, others: frozenset[DType]) -> None:
        self._others = others

    def __contains__(self, dtype: object) -> bool:
        return dtype in self._others or _is_bfloat16(dtype)

    def __iter__(self) -> Iterator[DType]:
        yield from self._others
        yield _bfloat16()

    def __len__(self) -> int:
        return len(self._others) + 1

    def __hash__(self) -> int:
        return hash(self._others)

    @classmethod
    def _from_iterable(cls, dtypes: Any) -> frozenset[Any]:
        return frozenset(dtypes)


BY_SHORT_NAME: Mapping[str, DType] = _ByShortName()

boolean, i32, i64, f16, f32, f64 = (
    _NUMPY_DTYPES[name] for name in ("bool", "i32", "i64", "f16", "f32", "f64")
)
i8, u8, i16, u16 = (_NUMPY_DTYPES[name] for name in ("i8", "u8", "i16", "u16"))

INTEGERS = frozenset(dtype for dtype in _NUMPY_NAMES if dtype.kind in "iu")
BITS = INTEGERS | {boolean}
FLOATS: DTypes = _WithBfloat16(frozenset({f16, f32, f64}))
NUMBERS: DTypes = _WithBfloat16(INTEGERS | {f16, f32, f64})
ALL: DTypes = _WithBfloat16(frozenset(_NUMPY_NAMES))


def short_name(dtype: DType) -> str:
    return "bf16" if _is_bfloat16(dtype) else _NUMPY_NAMES[dtype]


def accumulator(dtype: DType) -> DType:
    """The dtype in which long sums of `dtype` are kept."""
    return f32 if dtype == f16 or _is_bfloat16(dtype) else dtype


def finfo(dtype: DType) -> "np.finfo[Any]":
    """NumPy's `finfo`, for bfloat16 too."""
    if not _is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    describe: Callable[[DType], np.finfo[Any]] = ml_dtypes.finfo
    return describe(dtype)


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a dtype."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == boolean:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
