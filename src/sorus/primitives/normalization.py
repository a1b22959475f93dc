"""Means, softmax and layer normalization. They stay whole so that rules can match them, and a
backend without a kernel of its own fuses their decompositions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, Array, accumulator, f64
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.ops import Ops
from sorus.primitives.reduction import SAMPLES, reduce_max, reduce_sum, reduction_type
from sorus.primitives.rules import Term, along_next_axes, apply, formula
from sorus.primitives.shapes import check_axes

Axes = tuple[int, ...]


def _composite(
    name: str,
    type_rule: Callable[..., TensorType],
    in_float64: Callable[..., Array],
    parts: Callable[..., Value],
    gradient: Callable[..., Term] | None = None,
    **more_attrs: Any,
) -> Primitive:
    def decompose(ops: Ops, x: Value, **attrs: Any) -> Value:
        return ops.cast(parts(ops, ops.cast(x, accumulator(x.dtype)), **attrs), x.dtype)

    def widened_gradient(*terms: Term, **attrs: Any) -> Term:
        assert gradient is not None
        ops, dtype = terms[0].ops, terms[0].value.dtype
        wide = (Term(ops, ops.cast(term.value, accumulator(dtype))) for term in terms)
        return Term(ops, ops.cast(gradient(*wide, **attrs).value, dtype))

    return Primitive(
        name,
        ("x",),
        type_rule,
        lambda x, **attrs: in_float64(x.astype(f64), **attrs).astype(x.dtype),
        attrs=("axes", *more_attrs),
        dtypes=FLOATS,
        decompose=decompose,
        gradient=formula(widened_gradient) if gradient else None,
        batching=along_next_axes,
        samples=[Sample(sample.shapes, {**sample.attrs, **more_attrs}) for sample in SAMPLES],
    )


def _same_type(checks: Checks, x: TensorType, *, axes: Axes, **_: Any) -> TensorType:
    check_axes(checks, axes, x.rank)
    return TensorType(x.dtype, x.shape)


def _mean(x: Array, *, axes: Axes) -> Array:
    return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))


def _mean_parts(ops: Ops, x: Value, *, axes: Axes) -> Value:
    count = ops.cast(ops.sizes([dims.product(x.shape[axis] for axis in axes)], ()), x.dtype)
    return ops.apply(E.div, ops.emit(reduce_sum, x, axes=axes), count)


def _softmax(x: Array, *, axes: Axes) -> Array:
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axes, keepdims=True))


def _softmax_parts(ops: Ops, x: Value, *, axes: Axes) -> Value:
    weights = ops.apply(E.exp, ops.apply(E.sub, x, ops.emit(reduce_max, x, axes=axes)))
    return ops.apply(E.mul, weights, ops.apply(E.div, 1, ops.emit(reduce_sum, weights, axes=axes)))


def _layer_norm(x: Array, *, axes: Axes, epsilon: float) -> Array:
    centred = x - _mean(x, axes=axes)
    return np.asarray(centred / np.sqrt(_mean(centred * centred, axes=axes) + epsilon))


def _layer_norm_parts(ops: Ops, x: Value, *, axes: Axes, epsilon: float) -> Value:
    centred = ops.apply(E.sub, x, _mean_parts(ops, x, axes=axes))
    variance = _mean_parts(ops, ops.apply(E.mul, centred, centred), axes=axes)
    deviation = ops.apply(E.sqrt, ops.apply(E.add, variance, epsilon))
    return ops.apply(E.mul, centred, ops.apply(E.div, 1, deviation))


def _softmax_gradient(g: Term, result: Term, x: Term, *, axes: Axes) -> Term:
    return result * (g - (g * result).emit(reduce_sum, axes=axes))


def _layer_norm_gradient(g: Term, result: Term, x: Term, *, axes: Axes, epsilon: float) -> Term:
    def mean(term: Term) -> Term:
        return term.emit(reduce_mean, axes=axes)

    centred = x - mean(x)
    scale = 1 / apply(E.sqrt, mean(centred * centred) + epsilon)
    return (g - mean(g) - result * mean(g * result)) * scale


reduce_mean = _composite("reduce_mean", reduction_type, _mean, _mean_parts)
softmax = _composite("softmax", _same_type, _softmax, _softmax_parts, _softmax_gradient)
#: Zero mean and unit variance over `axes`. Scale and shift are separate nodes, which fuse with it.
layer_norm = _composite(
    "layer_norm", _same_type, _layer_norm, _layer_norm_parts, _layer_norm_gradient, epsilon=1e-5
)
