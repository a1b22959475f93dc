"""The parts of scipy.special that machine learning uses."""

import math
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.frontends.compose.elementary import logaddexp
from sorus.frontends.compose.reductions import Axes, along, finite_peak, log_sum_exp
from sorus.frontends.compose.terms import cast, magnitude, where, widened
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.operands import operand
from sorus.frontends.python.library.promotion import as_term, common_dtype, order_of, weak_operand
from sorus.frontends.python.library.reductions import reduction_axes, require_elements, squeezed
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.library.terms import constant, term
from sorus.frontends.python.library.ufuncs import Loop, define, loop_of
from sorus.frontends.python.tracer import Tracer, array_or_scalar
from sorus.primitives.rules import Term, apply


def _logit(p: Term) -> Term:
    """Near 1/2, the odds would lose the digits that tell them from 1."""
    is_low = p < 0.25
    low, high = where(is_low, p, 0.5), where(is_low, 0.5, p)
    near_even = apply(P.log1p, (2 * high - 1) / (1 - high))
    return where(is_low, apply(P.log, low / (1 - low)), near_even)


def _xlogy(x: Term, y: Term) -> Term:
    vanishes = x.equals(0) & ((y <= 0) | y.equals(math.inf))
    return x * apply(P.log, where(vanishes, 1, y))


_LOOPS: dict[str, Loop] = {
    "erf": loop_of(P.erf),
    "erfc": loop_of(P.erfc),
    "ndtr": lambda x: 0.5 * apply(P.erfc, x * -math.sqrt(0.5)),
    "expit": loop_of(P.sigmoid),
    "log_expit": lambda x: -logaddexp(constant(0, x.value.dtype), -x),
    "logit": _logit,
    "xlogy": _xlogy,
}
for _name, _loop in _LOOPS.items():
    define(f"scipy.special.{_name}", _loop)


def _scores(x: Tracer, axis: Any) -> tuple[Term, Axes]:
    scores = cast(term(x.value), np.exp.resolve_dtypes((x.dtype, None))[0])
    axes = reduction_axes(axis, x.ndim)
    require_elements(scores, axes, "the softmax of a zero-size axis is undefined")
    return scores, axes


@implements("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    x = operand(x)
    scores, axes = _scores(x, axis)
    result = scores.emit(P.softmax, axes=axes) if axes else apply(P.exp, scores - scores)
    return array_or_scalar(result.value, order_of(x))


@widened
def _normalized(scores: Term, *, axes: Axes) -> Term:
    shifted = scores - finite_peak(scores, axes)
    return shifted - apply(P.log, along(P.reduce_sum, apply(P.exp, shifted), axes))


@implements("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = operand(x)
    scores, axes = _scores(x, axis)
    return array_or_scalar(_normalized(scores, axes=axes).value, order_of(x))


@implements("scipy.special.logsumexp")
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    given = [weak_operand(x) for x in (a, b) if x is not None]
    dtype = common_dtype(*given, 1.0)
    scores, *weights = (as_term(x, dtype) for x in given)
    if weights:
        # Whatever its score, an element of weight 0 adds nothing.
        scores = where(weights[0].equals(0), -math.inf, scores)
    if not scores.value.rank:
        scores = term(scores.ops.reshape(scores.value, [1]))
    axes = reduction_axes(axis, scores.value.rank)
    return_sign = concrete(return_sign, "for return_sign")
    if weights or return_sign:
        peak = finite_peak(scores, axes)
        parts = apply(P.exp, scores - peak)
        total = along(P.reduce_sum, parts * weights[0] if weights else parts, axes)
        size = magnitude(total) if return_sign else total
        results = [apply(P.log, size) + peak, apply(P.sign, total)]
    else:
        results = [log_sum_exp(scores, axes=axes)]
    made = [array_or_scalar(squeezed(x, axes, keepdims).value, order_of(*given)) for x in results]
    return tuple(made) if return_sign else made[0]
