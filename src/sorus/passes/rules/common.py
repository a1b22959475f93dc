"""Patterns and builders that rules of several themes share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.ir.core import literal_of, scalar_of
from sorus.ir.dtypes import FLOATS, finfo
from sorus.ir.graph import Node, Value
from sorus.ir.literal import SMALL
from sorus.ir.primitive import Checks, Fusion, Primitive
from sorus.rewrite import Pattern, any_of, node, var


def is_elementwise(op: Primitive) -> bool:
    return op.fusion is Fusion.ELEMENTWISE


def producer(value: Value) -> Node:
    """The node behind a value that a `node` pattern matched."""
    assert value.node is not None
    return value.node


def unchecked(ops: P.Ops, op: Primitive, inputs: Sequence[Value], **attrs: Any) -> Value | None:
    """A node whose conditions on sizes follow from checks that the graph already makes. If they
    can never hold, the result is None: those checks fail first, should they ever be reached."""
    try:
        types = op.result_types(Checks(), [value.type for value in inputs], attrs)
    except TypingError:
        return None
    return ops.append(op, inputs, attrs, types).output


def filled_with(number: float) -> Pattern:
    """A small constant that holds only `number`, bit for bit: 0.0 is not -0.0."""

    def is_filled(value: Value) -> bool:
        literal = literal_of(value)
        if literal is None or not 0 < literal.size <= SMALL:
            return False
        wanted = np.array(number).astype(literal.dtype).tobytes()
        return literal.read().tobytes() == wanted * literal.size

    return var().where(is_filled)


def is_near(value: Value, number: float) -> bool:
    """Whether `value` is a float constant that stands for `number`. A number that the dtype
    can't hold may have been rounded either way."""
    found = scalar_of(value)
    if found is None or value.dtype not in FLOATS:
        return False
    # Every float dtype holds a number that has as few significant bits as bfloat16.
    is_short = (math.frexp(number)[0] * 2**8).is_integer()
    tolerance = 0.0 if is_short else float(finfo(value.dtype).eps)
    return math.isclose(found, number, rel_tol=tolerance)


def near(number: float) -> Pattern:
    return var().where(lambda value: is_near(value, number))


def squared(x: Pattern | str) -> Pattern:
    return any_of(node(P.mul, x, x), node(P.pow_, x, near(2)))
