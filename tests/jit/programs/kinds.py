"""The types of a program's values. NumPy itself infers them, from samples."""

import functools
import warnings
from typing import NamedTuple

import ml_dtypes
import numpy as np

HEADER = """\
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16
from numpy import inf, nan
"""
_GLOBALS = {"np": np, "bfloat16": ml_dtypes.bfloat16, "inf": np.inf, "nan": np.nan}
_MOST_AXES = 3
_MOST_ELEMENTS = 400


class Kind(NamedTuple):
    #: `np.ndarray`, a class of NumPy scalars, `bool`, `int` or `float`.
    type: type
    dtype: np.dtype
    #: The shape for each set of sizes that the program is called with.
    shapes: tuple[tuple[int, ...], ...]

    @property
    def is_array(self):
        return self.type is np.ndarray

    @property
    def is_python(self):
        return self.type in (bool, int, float)

    @property
    def is_float(self):
        return self.dtype.kind not in "biu"

    @property
    def ndim(self):
        return len(self.shapes[0])

    @property
    def lengths(self):
        return tuple(shape[0] for shape in self.shapes)

    def row(self):
        shapes = tuple(shape[1:] for shape in self.shapes)
        return Kind(np.ndarray if shapes[0] else self.dtype.type, self.dtype, shapes)

    def scalar(self, type_):
        return Kind(type_, np.dtype(type_), ((),) * len(self.shapes))

    def sample(self, probe):
        return np.ones(self.shapes[probe], self.dtype) if self.is_array else self.type(1)

    def stretches_to(self, other):
        return self.ndim <= other.ndim and all(
            a in (1, b)
            for own, wanted in zip(self.shapes, other.shapes, strict=True)
            for a, b in zip(own[::-1], wanted[::-1], strict=False)
        )


class Term(NamedTuple):
    """An expression, in parentheses if it needs them."""

    code: str
    kind: Kind
    #: Whether it may be a view of memory that something else can reach.
    is_shared: bool = False
    can_write: bool = False
    can_rebind: bool = False


def dtype_code(dtype):
    return "bfloat16" if dtype.name == "bfloat16" else f"np.{dtype.name}"


@functools.lru_cache(4096)
def _compiled(template, names, mode):
    return compile(template.format(**{name: name for name in names}), "<template>", mode)


def _on_samples(template, terms, probes, mode):
    """None if NumPy rejects the code for any of the sizes."""
    code = _compiled(template, tuple(terms), mode)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [
                eval(code, _GLOBALS | {name: x.kind.sample(probe) for name, x in terms.items()})
                for probe in range(probes)
            ]
    except (TypeError, ValueError, IndexError, ArithmeticError, AttributeError):
        return None


def filled(template, terms):
    return template.format(**{name: x.code for name, x in terms.items()})


def is_valid(statement, terms, probes):
    return _on_samples(statement, terms, probes, "exec") is not None


def applied(template, terms, probes):
    """The term that a template makes of others, or None if they don't fit it."""
    results = _on_samples(template, terms, probes, "eval")
    if results is None:
        return None
    arrays = [np.asarray(x) for x in results]
    first = arrays[0]
    if len({(type(x), a.dtype, a.ndim) for x, a in zip(results, arrays, strict=True)}) > 1:
        return None
    if first.dtype == object or first.ndim > _MOST_AXES or first.size > _MOST_ELEMENTS:
        return None
    kind = Kind(type(results[0]), first.dtype, tuple(a.shape for a in arrays))
    return Term(filled(template, terms), kind)
