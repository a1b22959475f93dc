"""Python's numeric built-ins.

A long list that a native loop made holds the rows of one array. Those are reduced as that array,
so the program doesn't grow with the list.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose.terms import is_nan, size_of, where
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library import bounds, python_numbers, views
from sorus.frontends.python.library.choosing import round_
from sorus.frontends.python.library.conversions import to_bool
from sorus.frontends.python.library.operands import operand
from sorus.frontends.python.library.promotion import (
    Operand,
    as_term,
    common_dtype,
    is_python,
    kind_of,
    weak_operand,
)
from sorus.frontends.python.library.reductions import ABSENT, reduce
from sorus.frontends.python.library.registry import implements, operator_method
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Tracer, form_of, in_form, python_number, python_size
from sorus.ir.dtypes import FLOATS, INTEGERS, boolean, i64
from sorus.primitives.rules import apply

implements("builtins.abs")(lambda x, /: abs(x))
implements("builtins.divmod")(lambda x, y, /: divmod(x, y))


@implements("builtins.pow")
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    return pow(*(concrete(x, "for pow() with a modulus") for x in (base, exp, mod)))


@implements("builtins.round")
@operator_method("__round__")
def _round(number: Any, ndigits: Any = None) -> Any:
    digits = concrete(ndigits, "for the number of digits")
    if not isinstance(number, Tracer):
        return round(number, digits)
    if number.form is Form.ARRAY:
        raise blamed(TypingError, "round() takes a number: use np.round for an array")
    x = term(number.value)
    if digits is None:
        return python_numbers.to_int(apply(P.rint, x) if number.dtype in FLOATS else x)
    if number.form is Form.PYTHON:
        return python_numbers.rounded(x, operator.index(digits))
    return round_(number, digits)


class Run(NamedTuple):
    """Consecutive items, along the first axis of one array."""

    array: Tracer
    form: Form


def pieces(iterable: Any) -> Iterator[Any]:
    """The items, but with a `Run` for those that are the rows of one array."""
    if isinstance(iterable, Tracer) and iterable.ndim:
        yield Run(iterable, Form.ARRAY if iterable.ndim > 1 else Form.SCALAR)
    elif not isinstance(iterable, list | tuple):
        yield from iterable
    else:
        for form, items in itertools.groupby(iterable, lambda x: isinstance(x, Tracer) and x.form):
            for item, is_run in (
                views.runs(list(items)) if form else zip(items, itertools.repeat(0))
            ):
                yield Run(item, form) if form and is_run else item


def folded(ufunc: np.ufunc, combine: Callable[[Any, Any], Any], iterable: Any, start: Any) -> Any:
    """`start` combined with each item, where `combine` is the operator for `ufunc`."""
    total = start
    for piece in pieces(iterable):
        if not isinstance(piece, Run):
            total = combine(total, piece)
        elif piece.array.dims[0] == 0:
            continue
        elif piece.form is Form.PYTHON:
            total = combine(total, python_numbers.reduced(ufunc, term(piece.array.value)))
        else:
            dtype = common_dtype(weak_operand(total), piece.array)
            total = combine(total, reduce(ufunc, piece.array, 0, dtype))
    return total


@implements("builtins.sum")
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return folded(np.add, operator.add, iterable, start)


def _define_test(name: str, ufunc: np.ufunc, combine: Callable[[Any, Any], Any]) -> None:
    @implements(f"builtins.{name}", always=True)
    def _test(iterable: Any, /) -> Any:
        """Only an item that is known to decide the answer ends the iteration."""
        answer: Any = ufunc.identity
        for piece in pieces(iterable):
            if isinstance(piece, Run):
                if piece.array.ndim > 1:
                    raise blamed(TypingError, f"the truth of a row is ambiguous: use np.{name}")
                piece = reduce(ufunc, piece.array, 0, boolean)
            truth = to_bool(piece)
            if isinstance(truth, Tracer):
                answer = combine(answer, truth) if isinstance(answer, Tracer) else truth
            elif truth != ufunc.identity:
                return truth
        return answer


_define_test("any", np.logical_or, operator.or_)
_define_test("all", np.logical_and, operator.and_)


def _chosen(condition: Any, x: Any, y: Any) -> Any:
    """`x if condition else y`, in a type that holds both."""
    condition = to_bool(condition)
    if not all(form_of(z) is not None and np.ndim(z) == 0 for z in (x, y)):
        condition = concrete(condition, "to choose among these items", "Use np.argmax on an array")
    if not isinstance(condition, Tracer):
        return x if condition else y
    pair: list[Operand] = [weak_operand(x), weak_operand(y)]
    dtype, flag = common_dtype(*pair), term(condition.value)
    if dtype in INTEGERS and int in map(kind_of, pair) and np.can_cast(dtype, i64):
        # Only the int that is chosen has to fit.
        result = as_term(
            operand(python_number(where(flag, *(as_term(z, i64) for z in pair)).value)), dtype
        )
    else:
        result = where(flag, *(as_term(z, dtype) for z in pair))
    return in_form(result.value, Form.PYTHON if is_python(x, y) else Form.SCALAR)


class _Extreme(NamedTuple):
    name: str
    beats: Callable[[Any, Any], Any]
    of_numbers: np.ufunc
    of_sizes: Callable[..., Any]

    def of_two(self, best: Any, item: Any) -> Any:
        if is_python(best, item) and any(isinstance(x, Tracer) for x in (best, item)):
            pair = [weak_operand(best), weak_operand(item)]
            if all(kind_of(x) is int for x in pair):
                sizes = [size_of(term(x.value)) if isinstance(x, Tracer) else x for x in pair]
                if None not in sizes:
                    return python_size(self.of_sizes(*sizes))
        return _chosen(self.beats(item, best), item, best)

    def of_run(self, run: Run, best: Any, default: Any) -> Any:
        """NaN beats nothing and is beaten by nothing, so it is the result only if it is first."""
        x, builder = run.array, ops()
        if x.ndim > 1:
            raise blamed(TypingError, f"rows can't be compared: use np.{self.name}")
        count, value = x.dims[0], x.value
        if default is ABSENT:
            text = f"{self.name}() iterable argument is empty"
            bounds.expect_at_least(count, 1, ExecutionValueError, text)
        elif count == 0:
            return default
        else:
            filler = builder.scalar(0, x.dtype)
            value = builder.emit(
                P.pad, value, filler, low=(0,), high=(bounds.greatest(1 - count, 0),)
            )
        result = term(operand(reduce(self.of_numbers, in_form(value, Form.ARRAY))).value)
        if best is not ABSENT:
            return self.of_two(best, in_form(result.value, run.form))
        first = term(builder.reshape(builder.slice_axis(value, 0, 0, 1), ()))
        found = in_form(where(is_nan(first), first, result).value, run.form)
        return found if default is ABSENT else _chosen(python_size(count), found, default)

    def of_arguments(self, *args: Any, key: Any = None, default: Any = ABSENT) -> Any:
        if not args or (len(args) > 1 and default is not ABSENT):
            raise TypeError(f"{self.name}() takes an iterable, or several items and no default")
        items = args[0] if len(args) == 1 else args
        best = best_key = ABSENT
        for item in pieces(items) if key is None else items:
            if isinstance(item, Run):
                best = self.of_run(item, best, default)
            elif key is None:
                best = item if best is ABSENT else self.of_two(best, item)
            elif best is ABSENT:
                best, best_key = item, key(item)
            else:
                item_key = key(item)
                wins = self.beats(item_key, best_key)
                best, best_key = _chosen(wins, item, best), _chosen(wins, item_key, best_key)
        if best is ABSENT and default is ABSENT:
            raise blamed(ExecutionValueError, f"{self.name}() iterable argument is empty")
        return default if best is ABSENT else best


implements("builtins.max", always=True)(
    _Extreme("max", operator.gt, np.fmax, bounds.greatest).of_arguments
)
implements("builtins.min", always=True)(
    _Extreme("min", operator.lt, np.fmin, bounds.least).of_arguments
)
