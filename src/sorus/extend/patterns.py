"""The patterns of users' rules. They are the compiler's own, with NumPy's names for operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import InputError
from sorus.extend.operators import USES, Operator
from sorus.frontends.python.flow.branches import truth
from sorus.frontends.python.known import concrete
from sorus.frontends.python.tracer import Tracer
from sorus.frontends.python.transforming.splicing import tried
from sorus.frontends.python.transforming.subgraph import call
from sorus.ir.core import scalar_of
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.rewrite import patterns as inner

#: The operations that each become one node, by their names in NumPy, SciPy or `sorus.nn`.
OPERATIONS: dict[str, Primitive] = {
    **{
        primitive.name: primitive
        for primitive in (
            *(P.add, P.maximum, P.minimum, P.sign, P.sqrt, P.floor, P.ceil, P.rint, P.exp),
            *(P.expm1, P.log, P.log1p, P.sin, P.cos, P.tanh, P.erf, P.gelu, P.equal, P.not_equal),
            *(P.less, P.less_equal, P.where, P.matmul, P.reshape, P.transpose, P.softmax),
        )
    },
    "subtract": P.sub,
    "multiply": P.mul,
    "divide": P.div,
    "power": P.pow_,
    "negative": P.neg,
    "absolute": P.abs_,
    "expit": P.sigmoid,
    "astype": P.cast,
    "sum": P.reduce_sum,
    "max": P.reduce_max,
    "min": P.reduce_min,
    "conv": P.conv,
}


class Pattern:
    def __init__(self, compiled: inner.Pattern, is_rooted: bool = False) -> None:
        self._compiled = compiled
        #: Whether it says which operations it starts at, as the pattern of a whole rule must.
        self._is_rooted = is_rooted

    def named(self, name: str) -> Pattern:
        """Pass the value to the rule as the argument of this name."""
        return Pattern(self._compiled.named(name), self._is_rooted)

    def where(self, guard: Callable[[Any], Any]) -> Pattern:
        """Match only if `guard(array)` is true. It sees shapes, dtypes and constants."""

        def holds(x: Tracer) -> bool:
            return bool(truth(concrete(call(guard, x), "from a guard", "Test its shape or dtype")))

        return Pattern(self._compiled.where(lambda value: tried(value, holds)), self._is_rooted)

    def used_once(self) -> Pattern:
        """Match only if nothing else reads the value."""
        return Pattern(self._compiled.used_once(), self._is_rooted)


def as_pattern(x: Pattern | str | float) -> Pattern:
    if isinstance(x, str):
        return anything(x)
    if isinstance(x, int | float):
        return constant(x)
    if not isinstance(x, Pattern):
        raise InputError(f"a pattern, a name or a number is needed, not {x!r}")
    return x


def anything(name: str = "") -> Pattern:
    """Any value. As an input, a plain string means the same. A name used twice is one value."""
    return Pattern(inner.var(name))


def constant(number: float | None = None) -> Pattern:
    """A constant array or, given a number, a constant with that as its one element."""
    if number is None:
        return Pattern(inner.const())

    def equals(value: Value) -> bool:
        with np.errstate(all="ignore"):
            wanted = np.array(number).astype(value.dtype).item()
        is_exact = value.dtype.kind not in "biu" or wanted == number
        return bool(is_exact and scalar_of(value) == wanted)

    return Pattern(inner.var().where(equals))


def op(operation: Any, *inputs: Pattern | str | float, **attributes: Any) -> Pattern:
    """The result of an operation, or of any in a tuple: a NumPy function, the name of one, or an
    `Operator`, whose attributes can be given too. With no inputs, any will do."""
    choices = operation if isinstance(operation, tuple | list) else [operation]
    operators = [choice for choice in choices if isinstance(choice, Operator)]
    built_in = [_primitive(choice) for choice in choices if not isinstance(choice, Operator)]
    if attributes and built_in:
        raise InputError("only an Operator's attributes can be matched. Use .where() on the shapes")

    def accepts(primitive: Primitive) -> bool:
        use = USES.get(primitive)
        if use is None:
            return primitive in built_in
        return use.operator in operators and attributes.items() <= use.attributes.items()

    return Pattern(inner.node(accepts, *_compiled(inputs)), True)


def _primitive(operation: Any) -> Primitive:
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", None)
    if name not in OPERATIONS:
        raise InputError(
            f"a pattern can't match {name or operation!r}. It can match an Operator, and "
            f"{', '.join(sorted(OPERATIONS))}"
        )
    return OPERATIONS[name]


def one_of(*options: Pattern | str | float) -> Pattern:
    """The first of these that matches. Give defaults to the rule's parameters that some lack."""
    is_rooted = all(as_pattern(option)._is_rooted for option in options)
    return Pattern(inner.any_of(*_compiled(options)), is_rooted)


def none_of(*options: Pattern | str | float) -> Pattern:
    """Any value that none of these match."""
    return Pattern(inner.none_of(*_compiled(options)))


def _compiled(items: Sequence[Pattern | str | float]) -> list[inner.Pattern]:
    return [as_pattern(item)._compiled for item in items]
