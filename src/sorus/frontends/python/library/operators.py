"""Python's operators on tracers."""

from typing import Any

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.compose.terms import filled
from sorus.frontends.python.library.promotion import is_python
from sorus.frontends.python.library.python_numbers import calculate
from sorus.frontends.python.library.registry import operator_method
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.library.ufuncs import call_ufunc
from sorus.frontends.python.trace import unsupported
from sorus.frontends.python.tracer import Tracer, array_or_scalar, form_of

_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    if is_python(*operands):
        return calculate(ufunc, *operands)
    first, last = operands[0], operands[-1]
    # The dtype differs from power's for an array of bools.
    if ufunc is np.power and form_of(first) is Form.ARRAY and type(last) is int and last == 2:
        return call_ufunc(np.square, first)
    return call_ufunc(ufunc, *operands)


def _accepts(ufunc: np.ufunc, x: Tracer, other: Any) -> bool:
    """Whether the operator is NumPy's to compute. If not, Python asks the other operand."""
    if isinstance(other, list | tuple | range):
        repeats = ufunc is np.multiply and x.form is Form.SCALAR
        return x.form is not Form.PYTHON and not repeats
    if isinstance(other, complex | np.complexfloating):
        raise unsupported("complex numbers are not supported: keep the two parts in real arrays")
    return form_of(other) is not None or isinstance(other, np.ndarray | int | float)


def _plain(other: Any) -> Any:
    """To Python's numbers, an instance of a subclass, such as an IntEnum, is just a number."""
    if form_of(other) is None and isinstance(other, int | float):
        return int(other) if isinstance(other, int) else float(other)
    return other


def _define_binary(name: str, ufunc: np.ufunc) -> None:
    def forward(x: Tracer, other: Any) -> Any:
        if not _accepts(ufunc, x, other):
            return NotImplemented
        return _operate(ufunc, x, _plain(other) if is_python(x) else other)

    def reflected(x: Tracer, other: Any) -> Any:
        if not _accepts(ufunc, x, other):
            return NotImplemented
        return _operate(ufunc, _plain(other) if is_python(x) else other, x)

    def in_place(x: Tracer, other: Any) -> Any:
        if not _accepts(ufunc, x, other):
            return NotImplemented
        if x.form is Form.ARRAY:
            return call_ufunc(ufunc, x, other, out=x)
        result = forward(x, other)
        # On some paths through a join, a scalar with partners is one of those arrays.
        for partner, reason in x.cell.partners.items():
            partner.spoil(reason)
            x.cell.spoil(reason)
        return result

    def compare(x: Tracer, other: Any) -> Any:
        is_foreign = other is None or isinstance(other, str)
        if is_foreign and name in ("eq", "ne") and not is_python(x):
            return array_or_scalar(filled(term(x.value), name == "ne").value)
        return forward(x, other)

    if name in _COMPARISONS:
        operator_method(f"__{name}__")(compare)
        return
    operator_method(f"__{name}__")(forward)
    operator_method(f"__r{name}__")(reflected)
    if ufunc.nout == 1:
        operator_method(f"__i{name}__")(in_place)


def _define_unary(name: str, ufunc: np.ufunc) -> None:
    operator_method(f"__{name}__")(lambda x: _operate(ufunc, x))


for _name, _ufunc in (_BINARY | _COMPARISONS).items():
    _define_binary(_name, _ufunc)
for _name, _ufunc in _UNARY.items():
    _define_unary(_name, _ufunc)
