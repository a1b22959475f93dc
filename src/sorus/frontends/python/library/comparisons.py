"""The ufuncs that give bools."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.frontends.compose.terms import (
    cast,
    differs,
    filled,
    inverted,
    is_finite,
    is_inf,
    is_nan,
    where,
)
from sorus.frontends.python.library.promotion import Operand, as_term, kind_of
from sorus.frontends.python.library.terms import constant, term
from sorus.frontends.python.library.ufuncs import Loop, convert_each, define
from sorus.frontends.python.tracer import Tracer
from sorus.ir.dtypes import BY_SHORT_NAME, FLOATS, DType, boolean, extremes, i64
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

_U64 = BY_SHORT_NAME["u64"]

#: By ufunc name: the comparison of two terms of one dtype.
COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "equal": Term.equals,
    "not_equal": differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _comparable(operands: Sequence[Operand], dtypes: Sequence[DType]) -> list[Term]:
    """A Python int needn't fit the other operand's dtype to be compared with it."""
    weak = [kind_of(x) is int for x in operands]
    if not any(weak) or dtypes[0] in FLOATS:
        return convert_each(operands, dtypes)
    for place, x in enumerate(operands):
        if isinstance(x, Tracer):
            continue
        other = operands[1 - place]
        assert isinstance(other, Tracer)
        dtype = i64 if other.dtype == boolean else other.dtype
        low, high = extremes(dtype)
        pair = [as_term(other, dtype), as_term(min(max(x, low), high), dtype)]
        if not low <= x <= high:
            # Any two numbers in the same order give the same answers.
            pair = [filled(pair[0], 0, i64), constant(1 if x > high else -1, i64)]
        return pair if place else pair[::-1]
    values = [term(x.value) for x in operands if isinstance(x, Tracer)]
    return [x if x.value.dtype == _U64 else cast(x, i64) for x in values]


def _exact(compare: Callable[[Term, Term], Term]) -> Loop:
    """No dtype holds both int64 and uint64, but a negative number is below every unsigned one."""

    def loop(x: Term, y: Term) -> Term:
        if x.value.dtype == y.value.dtype:
            return compare(x, y)
        signed, is_first = (x, True) if x.value.dtype == i64 else (y, False)
        if_negative = compare(constant(not is_first, i64), constant(is_first, i64))
        return where(signed < 0, if_negative, compare(cast(x, _U64), cast(y, _U64)))

    return loop


def _logical(op: Primitive) -> Loop:
    return lambda x, y: apply(op, cast(x, boolean), cast(y, boolean))


for _name, _compare in COMPARISONS.items():
    define(_name, _exact(_compare), _comparable)

_LOOPS: dict[str, Callable[..., Any]] = {
    "logical_and": _logical(P.and_),
    "logical_or": _logical(P.or_),
    "logical_xor": _logical(P.xor),
    "logical_not": lambda x: inverted(cast(x, boolean)),
    "isnan": is_nan,
    "isinf": is_inf,
    "isfinite": is_finite,
}
for _name, _loop in _LOOPS.items():
    define(_name, _loop)
