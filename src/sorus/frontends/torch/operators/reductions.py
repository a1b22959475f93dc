"""Reductions, running totals and distances."""

import math
from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.frontends.compose.indexing import flattened
from sorus.frontends.compose.normalization import moments
from sorus.frontends.compose.reductions import log_cum_sum_exp, log_sum_exp, running
from sorus.frontends.compose.terms import (
    cast,
    counting,
    differs,
    magnitude,
    size_as,
    where,
)
from sorus.frontends.torch.node_ops import Axes, NodeOps
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dtypes import accumulator, boolean
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

Dims = Sequence[int] | int | None


def _along(ops: NodeOps, x: Value, dim: Dims) -> tuple[Term, Axes]:
    """In the result's dtype, widened."""
    x, axes = ops.along_each(ops.value(x), [dim] if isinstance(dim, int) else dim)
    return ops.wide(x), axes


def _define(names: str, op: Primitive, on_bools: Primitive | None = None) -> None:
    @converts(names)
    def convert(ops: NodeOps, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        term, axes = _along(ops, x, dim)
        return term.emit(on_bools if on_bools and ops.dtype == boolean else op, axes=axes).value


_define("sum sum.dim_IntList", P.reduce_sum, P.reduce_max)
_define("prod prod.dim_int", P.reduce_prod, P.reduce_min)
_define("mean mean.dim", P.reduce_mean)
_define("amax max.default", P.reduce_max)
_define("amin min.default", P.reduce_min)


def _define_logical(name: str, op: Primitive) -> None:
    @converts(f"{name} {name}.dim {name}.dims")
    def convert(ops: NodeOps, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        flags = ops.cast(x, boolean)
        if isinstance(dim, Sequence) and not dim:
            return flags
        flags, axes = ops.along_each(flags, [dim] if isinstance(dim, int) else dim)
        return ops.emit(op, flags, axes=axes)


_define_logical("any", P.reduce_max)
_define_logical("all", P.reduce_min)


@converts("var_mean.correction")
def variance_and_mean(
    ops: NodeOps, x: Value, dim: Dims, *, correction: float | None, keepdim: bool
) -> tuple[Value, Value]:
    term, axes = _along(ops, x, dim)
    mean, variance = moments(term, axes)
    count = size_as(ops, dims.product(term.value.shape[i] for i in axes), term.value.dtype)
    freedom = apply(P.maximum, count - ops.term(1 if correction is None else correction), 0)
    return (variance * (count / freedom)).value, mean.value


converts("var.correction")(
    lambda *arguments, **options: variance_and_mean(*arguments, **options)[0]
)


@converts("logsumexp")
def logsumexp(ops: NodeOps, x: Value, dim: Dims, keepdim: bool) -> Value:
    term, axes = _along(ops, x, dim)
    return log_sum_exp(term, axes=axes).value


def _define_running(name: str, reduction: str) -> None:
    @converts(name)
    def accumulated(ops: NodeOps, x: Value, dim: int) -> Value:
        x, axis = ops.along(ops.value(x), dim)
        return running(ops, x, axis, reduction)


_define_running("cumsum", "sum")
_define_running("cumprod", "prod")


@converts("logcumsumexp")
def logcumsumexp(ops: NodeOps, x: Value, dim: int) -> Value:
    x, axis = ops.along(x, dim)
    return log_cum_sum_exp(Term(ops, x), axis=axis).value


def _norm(x: Term, p: float, axes: Axes) -> Term:
    """Zeros are kept out of roots and powers, where they would make the gradient NaN."""
    if math.isinf(p):
        return magnitude(x).emit(P.reduce_max if p > 0 else P.reduce_min, axes=axes)
    if p in (0, 1):
        terms = magnitude(x) if p else cast(differs(x, 0), x.value.dtype)
        return terms.emit(P.reduce_sum, axes=axes)

    def power(base: Term, exponent: float) -> Term:
        is_zero, safe = base.equals(0), where(base.equals(0), 1, base)
        raised = apply(P.sqrt, safe) if exponent == 0.5 else apply(P.pow_, safe, exponent)
        return where(is_zero, 0 if exponent > 0 else math.inf, raised)

    return power((x * x if p == 2 else power(magnitude(x), p)).emit(P.reduce_sum, axes=axes), 1 / p)


@converts("linalg_vector_norm")
def vector_norm(ops: NodeOps, x: Value, p: float, dim: Dims, keepdim: bool) -> Value:
    term, axes = _along(ops, x, dim)
    return _norm(term, p, axes).value


def _distances(p: float) -> Callable[..., Value]:
    """Between each row of one matrix and each row of another."""

    def between(ops: P.Ops, a: Value, b: Value) -> Value:
        a, b = (ops.cast(x, accumulator(x.dtype)) for x in (a, b))
        gaps = ops.apply(P.sub, ops.unsqueeze(a, [a.rank - 1]), ops.unsqueeze(b, [b.rank - 2]))
        return ops.squeeze(_norm(Term(ops, gaps), p, (gaps.rank - 1,)).value, [gaps.rank - 1])

    return between


def _distances_within(p: float) -> Callable[..., Value]:
    def within(ops: P.Ops, x: Value) -> Value:
        count = x.shape[0]
        is_pair = flattened(ops, (counting(ops, count, 1) < counting(ops, count)).value)
        pairs = ops.emit(P.nonzero, is_pair, count=count * (count - 1) // 2)
        return ops.emit(P.gather, flattened(ops, _distances(p)(ops, x, x)), pairs, axis=0)

    return within


converts("_cdist_forward")(lambda ops, a, b, p, method: _distances(p)(ops, a, b))
converts("_pdist_forward")(lambda ops, x, p: _distances_within(p)(ops, x))
converts("_pdist_backward")(lambda ops, g, x, p, y: ops.gradients(_distances_within(p), g, x)[0])


@converts("_cdist_backward")
def distances_backward(ops: NodeOps, g: Value, a: Value, b: Value, p: float, y: Value) -> Value:
    a = ops.stretched(a, ops.scope.sizes.need(ops.example.shape))
    return ops.gradients(_distances(p), g, a, b)[0]
