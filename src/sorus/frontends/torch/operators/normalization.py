"""Batch, layer and group normalization. The backward operators use the saved statistics."""

from collections.abc import Sequence

from sorus import primitives as P
from sorus.frontends.compose.normalization import (
    across_batch,
    inverse_deviation,
    moments,
    per_channel,
    standardized,
    unbiased,
)
from sorus.frontends.compose.reductions import along
from sorus.frontends.compose.terms import reshaped, size_as
from sorus.frontends.torch.node_ops import Axes, NodeOps
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.primitives.rules import Term
from sorus.primitives.shapes import reduced

Results = tuple[Value | None, ...]


def _affine(x: Term, weight: Term | None, bias: Term | None) -> Term:
    x = x * weight if weight else x
    return x + bias if bias else x


def _channels(parameter: Value | None, like: Term) -> Term | None:
    return per_channel(parameter, like) if parameter else None


def _statistics(ops: NodeOps, x: Term, axes: Axes, epsilon: float) -> Results:
    """The mean and the inverse deviation, if anything reads them."""
    if not (ops.wants(1) or ops.wants(2)):
        return None, None
    mean, variance = moments(x, axes)
    return mean.value, inverse_deviation(variance, epsilon).value


def _normal(ops: NodeOps, x: Term, axes: Axes, mean: Value, scale: Value) -> tuple[Term, Term]:
    """`x` standardized by saved statistics, and the inverse deviation."""
    centre, factor = (reshaped(ops.wide(y), reduced(x.value.shape, axes)) for y in (mean, scale))
    return (x - centre) * factor, factor


def _by_input(g: Term, normal: Term, scale: Term, axes: Axes) -> Term:
    """The gradient of standardizing. Batch normalization shares these sums with its weights'."""
    count = size_as(g.ops, dims.product(g.value.shape[axis] for axis in axes), g.value.dtype)
    shift, slope = (along(P.reduce_sum, term, axes) / count for term in (g, g * normal))
    return (g - shift - normal * slope) * scale


def _by_weights(g: Term, normal: Term, axes: Axes) -> Results:
    return along(P.reduce_sum, g * normal, axes).value, along(P.reduce_sum, g, axes).value


@converts("native_layer_norm")
def layer_norm(
    ops: NodeOps, x: Value, shape: Sequence[Dim], w: Value | None, b: Value | None, epsilon: float
) -> Results:
    term, axes = ops.wide(x), tuple(range(x.rank - len(shape), x.rank))
    weight, bias = (ops.term(ops.fitted(y), term.value.dtype) if y else None for y in (w, b))
    result = _affine(standardized(term, axes, epsilon), weight, bias)
    return result.value, *_statistics(ops, term, axes, epsilon)


@converts("native_layer_norm_backward")
def layer_norm_backward(
    ops: NodeOps,
    g: Value,
    x: Value,
    shape: Sequence[Dim],
    mean: Value,
    scale: Value,
    w: Value | None,
    b: Value | None,
    wanted: Sequence[bool],
) -> Results:
    by_result, first = ops.wide(ops.fitted(g, x.shape)), x.rank - len(shape)
    axes = tuple(range(first, x.rank))
    normal, factor = _normal(ops, ops.wide(x), axes, mean, scale)
    by_normal = by_result * ops.wide(ops.fitted(w, x.shape)) if w else by_result
    by_x = _by_input(by_normal, normal, factor, axes)
    return by_x.value, *_by_weights(by_result, normal, tuple(range(first)))


def _grouped(x: Term, groups: int) -> Term:
    count, channels, *rest = x.value.shape
    return reshaped(x, (count, groups, channels // groups, dims.product(rest)))


@converts("native_group_norm")
def group_norm(
    ops: NodeOps,
    x: Value,
    w: Value | None,
    b: Value | None,
    count: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: float,
) -> Results:
    grouped = _grouped(ops.wide(x), groups)
    normal = reshaped(standardized(grouped, (2, 3), epsilon), x.shape)
    result = _affine(normal, _channels(w, normal), _channels(b, normal))
    return result.value, *_statistics(ops, grouped, (2, 3), epsilon)


@converts("native_group_norm_backward")
def group_norm_backward(
    ops: NodeOps,
    g: Value,
    x: Value,
    mean: Value,
    scale: Value,
    w: Value | None,
    count: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    wanted: Sequence[bool],
) -> Results:
    by_result = _grouped(ops.wide(ops.fitted(g, x.shape)), groups)
    normal, factor = _normal(ops, _grouped(ops.wide(x), groups), (2, 3), mean, scale)
    weight = reshaped(ops.wide(w), (*normal.value.shape[1:3], 1)) if w else None
    by_x = _by_input(_affine(by_result, weight, None), normal, factor, (2, 3))
    return reshaped(by_x, x.shape).value, *_by_weights(by_result, normal, (0, 3))


@converts("_native_batch_norm_legit_no_training")
def batch_norm_by_running(
    ops: NodeOps,
    x: Value,
    w: Value | None,
    b: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> Results:
    term = ops.wide(x)
    scale = inverse_deviation(per_channel(variance, term), epsilon)
    scale = _affine(scale, _channels(w, term), None)
    shift = _affine(-per_channel(mean, term), scale, _channels(b, term))
    return _affine(term, scale, shift).value, None, None


@converts("_native_batch_norm_legit.no_stats")
def batch_norm(
    ops: NodeOps,
    x: Value,
    w: Value | None,
    b: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Results:
    term = ops.wide(x)
    normal = standardized(term, across_batch(term), epsilon)
    result = _affine(normal, _channels(w, term), _channels(b, term))
    return result.value, *_statistics(ops, term, across_batch(term), epsilon)


@converts("_native_batch_norm_legit_functional")
def batch_norm_and_running(
    ops: NodeOps,
    x: Value,
    w: Value | None,
    b: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Results:
    if not training:
        results = batch_norm_by_running(ops, x, w, b, mean, variance, momentum, epsilon)
        return *results, mean, variance
    term = ops.wide(x)
    centre, spread = moments(term, across_batch(term))
    spread = unbiased(spread, dims.product(x.shape[axis] for axis in across_batch(term)))
    moved = (
        ((1 - momentum) * per_channel(old, term) + momentum * seen).value
        for old, seen in ((mean, centre), (variance, spread))
    )
    return *batch_norm(ops, x, w, b, training, momentum, epsilon), *moved


@converts("native_batch_norm_backward")
def batch_norm_backward(
    ops: NodeOps,
    g: Value,
    x: Value,
    w: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    scale: Value,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> Results:
    term, by_result = ops.wide(x), ops.wide(ops.fitted(g, x.shape))
    axes = across_batch(term)
    if not training:
        mean, scale = running_mean, inverse_deviation(ops.wide(running_variance), epsilon).value
    normal, factor = _normal(ops, term, axes, mean, scale)
    factor = _affine(factor, _channels(w, term), None)
    by_x = _by_input(by_result, normal, factor, axes) if training else by_result * factor
    return by_x.value, *_by_weights(by_result, normal, axes)
