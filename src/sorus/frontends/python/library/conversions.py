"""Changing an array's dtype, and turning arrays into Python's numbers and back."""

from typing import Any

import numpy as np

from sorus.errors import ExecutionValueError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose.terms import cast
from sorus.frontends.python.known import concrete, concrete_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.operands import as_dtype, check_cast, operand, stored
from sorus.frontends.python.library.promotion import as_term
from sorus.frontends.python.library.python_numbers import to_int, to_python_dtype
from sorus.frontends.python.library.registry import implements, method, operator_method
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Tracer, array, array_or_scalar, python_number
from sorus.ir import dims
from sorus.ir.dtypes import BY_SHORT_NAME, INTEGERS, boolean, f64
from sorus.primitives.rules import Term


@method("astype")
def _astype(
    x: Tracer,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    dtype = as_dtype(dtype)
    check_cast(x.dtype, dtype, casting)
    if order not in ("K", "C"):
        raise unsupported(f"astype with order={order!r} is not supported: use 'K' or 'C'")
    if x.form is not Form.ARRAY:
        return array_or_scalar(ops().cast(x.value, dtype))
    if dtype == x.dtype and not concrete(copy, "for copy"):
        return x if order == "K" else views.contiguous(x)
    value = ops().cast(x.value, dtype)
    return views.fresh(value, x.order) if order == "K" else array(value)


@implements("numpy.astype")
def _astype_function(x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    return _astype(operand(x), dtype, copy=copy)


def _define_scalar_type(short: str, name: str) -> None:
    @implements(name)
    def _construct(x: Any, /) -> Any:
        dtype = BY_SHORT_NAME[short]
        if not isinstance(x, Tracer):
            return array(stored(x, dtype))
        if x.ndim:
            return _astype(x, dtype, copy=False)
        if x.form is Form.PYTHON and x.dtype == f64 and dtype in INTEGERS:
            x = operand(to_int(term(x.value)))
        return array_or_scalar(as_term(x, dtype).value)


for _short in BY_SHORT_NAME.keys() - {"bf16"}:
    _define_scalar_type(_short, f"numpy.{BY_SHORT_NAME[_short].type.__name__}")
# By name, so that ml_dtypes is imported only for a program that uses it.
_define_scalar_type("bf16", "ml_dtypes.bfloat16")
_define_scalar_type("i64", "numpy.longlong")


def scalar(x: Any, purpose: str) -> Term:
    """The value of a number, or of an array with no axes."""
    if not isinstance(x, Tracer) and np.ndim(x) == 0:
        return as_term(x if type(x) is int else operand(x), f64)
    x = operand(x)
    if x.ndim:
        raise blamed(TypingError, f"{purpose} takes a number, not {x.describe()}")
    return term(x.value)


def _only_element(x: Tracer, text: str) -> Term:
    expect_zero(dims.product(x.dims) - 1, ExecutionValueError, text)
    return term(ops().reshape(x.value, ()))


@implements("builtins.int")
def _int(x: Any, /) -> Any:
    return to_int(scalar(x, "int()"))


@implements("builtins.float")
def _float(x: Any, /) -> Any:
    return python_number(cast(scalar(x, "float()"), f64).value)


@implements("builtins.bool")
def to_bool(x: Any, /) -> Any:
    if not isinstance(x, Tracer):
        return bool(x)
    text = "the truth value of an array is ambiguous unless it has one element: use any() or all()"
    return python_number(cast(_only_element(x, text), boolean).value)


@method("item")
def _item(x: Tracer, *index: Any) -> Any:
    if index:
        place: Any = index[0] if len(index) == 1 else index
        whole: Any = x if isinstance(place, tuple) else x.reshaped((dims.product(x.dims),))
        x = operand(whole[place])
    element = _only_element(x, "can only convert an array of size 1 to a Python scalar")
    return python_number(to_python_dtype(element).value)


@method("tolist")
def _tolist(x: Tracer) -> Any:
    if not x.ndim:
        return _item(x)
    length = concrete_dim(x.dims[0], "for the length of a list", "Keep it as an array")
    numbers = to_python_dtype(term(x.value))
    whole = array(ops().reshape(numbers.value, (length, *x.dims[1:])))
    if x.ndim == 1:
        return views.rows(whole, Form.PYTHON)
    return [_tolist(row) for row in views.rows(whole, Form.ARRAY)]


@operator_method("__bool__")
def _known_truth(x: Tracer) -> bool:
    way_out = (
        "Control flow on data needs the function's source, and this test is in code that Sorus "
        "can't read or rewrite. Write the test in a function of your own file, or use np.where"
    )
    return bool(concrete(to_bool(x), "for this test", way_out))


@operator_method("__index__")
def _known_index(x: Tracer) -> int:
    if x.ndim or x.dtype.kind not in ("bi" if x.form is Form.PYTHON else "iu"):
        raise TypeError(f"{x.describe()} cannot be interpreted as an integer")
    return int(concrete(x, "for this count or index", "Use an array in place of a list or tuple"))


@operator_method("__int__")
def _known_int(x: Tracer) -> int:
    return int(concrete(x, "by code that Sorus can't rewrite, for int()"))


@operator_method("__float__")
def _known_float(x: Tracer) -> float:
    return float(concrete(x, "by code that Sorus can't rewrite, for float()"))


@operator_method("__hash__")
def _known_hash(x: Tracer) -> int:
    if x.form is Form.ARRAY:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    return hash(concrete(x, "for a key of a dict or a set", "Index an array instead"))
