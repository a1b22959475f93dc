"""NumPy 2's rules for the dtype of a result. Python numbers are weak: they adapt to arrays."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from sorus.errors import ExecutionOverflowError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.python.library.operands import operand, order_of_result, stored
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, form_of, supported_dtype
from sorus.ir.dtypes import FLOATS, DType
from sorus.primitives.rules import Term

#: A plain Python number stays one until its dtype is chosen, since it may need more than 64 bits.
Operand: TypeAlias = Tracer | int | float


def weak_operand(x: Any) -> Operand:
    return x if type(x) in (int, float) else operand(x)


def order_of(*operands: Operand) -> Order:
    return order_of_result(x for x in operands if isinstance(x, Tracer))


def kind_of(x: Operand) -> Any:
    """A dtype, or else `int` or `float` for a weak operand, as `ufunc.resolve_dtypes` wants."""
    if not isinstance(x, Tracer):
        return type(x)
    return {"i": int, "f": float}.get(x.dtype.kind, x.dtype) if x.form is Form.PYTHON else x.dtype


def common_dtype(*operands: Operand) -> DType:
    kinds = map(kind_of, operands)
    with numpy_rules():
        return supported_dtype(np.result_type(*(k() if isinstance(k, type) else k for k in kinds)))


@contextlib.contextmanager
def numpy_rules() -> Iterator[None]:
    """Ask NumPy about dtypes, and blame the user's line if it objects."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise blamed(TypingError, str(error)) from None


def as_term(x: Operand, dtype: DType) -> Term:
    """An operand in the dtype chosen for it. A Python int has to fit."""
    if not isinstance(x, Tracer):
        try:
            with np.errstate(over="ignore"):
                return term(ops().constant(np.array(float(x) if dtype in FLOATS else x, dtype)))
        except OverflowError:
            text = f"Python integer {x} out of bounds for {dtype}"
            raise blamed(ExecutionOverflowError, text) from None
    return term(stored(x, dtype))


def is_python(*operands: object) -> bool:
    return all(form_of(x) is Form.PYTHON for x in operands)
