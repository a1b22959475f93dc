"""Pooling and its transpose, as the terms of a reduction over each window."""

import math

import numpy as np

from sorus import primitives as P
from sorus.backends.windows import window_of
from sorus.ir.dtypes import DType, boolean, extremes, i32
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.schedule.formula import Term
from sorus.schedule.lowering import Lowering
from sorus.schedule.views import View


def pool_terms(lowering: Lowering, node: Node) -> tuple[list[Term], list[View]]:
    """Of a `pool` or an `unpool`. The operands are the node's inputs, and then those given here."""
    (x, *choice), reduction = node.inputs, node.attrs.get("reduction", "sum")
    if choice:
        return _sum_of_chosen(x.dtype), [_places(lowering, node)]
    if reduction == "argmax":
        return _first_largest(x.dtype), [_places(lowering, node)]
    total = P.reduce_max if reduction == "max" else P.reduce_sum
    return [Term(x.dtype), Term(x.dtype, total, (0,))], []


def _places(lowering: Lowering, node: Node) -> View:
    window = window_of(node)
    return lowering.weight(Literal.of(np.arange(math.prod(window)).reshape(window), i32))


def _number(number: float, dtype: DType) -> Term:
    return Term(dtype, P.constant, attrs=(("value", Literal.of(number, dtype)),))


def _sum_of_chosen(dtype: DType) -> list[Term]:
    """Of the elements, the choice and the places."""
    element, choice, place, zero, is_chosen, kept = range(6)
    return [
        Term(dtype),
        Term(i32, operand=1),
        Term(i32, operand=2),
        _number(0, dtype),
        Term(boolean, P.equal, (choice, place)),
        Term(dtype, P.where, (is_chosen, element, zero)),
        Term(dtype, P.reduce_sum, (kept,)),
    ]


def _first_largest(dtype: DType) -> list[Term]:
    """Of the elements and the places."""
    element, place, nowhere, largest, is_largest, is_nan, qualifies, candidate = range(8)
    return [
        Term(dtype),
        Term(i32, operand=1),
        _number(extremes(i32)[1], i32),
        Term(dtype, P.reduce_max, (element,)),
        Term(boolean, P.equal, (element, largest)),
        Term(boolean, P.not_equal, (element, element)),
        Term(boolean, P.or_, (is_largest, is_nan)),
        Term(i32, P.where, (qualifies, place, nowhere)),
        Term(i32, P.reduce_min, (candidate,)),
    ]
