"""Batch, layer, group, instance and RMS normalization, before their weights are applied.

Give these a term in at least float32, and round the result once the weights are in.
"""

from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Value
from sorus.ir.primitive import Message, describe
from sorus.primitives.rules import Term, apply


def per_channel(parameter: Value, like: Term) -> Term:
    """A vector in the dtype of `like`, and shaped to broadcast along its axis 1."""
    ops, x = like.ops, like.value
    shaped = ops.reshape(parameter, (*x.shape[1:2], *(1,) * (x.rank - 2)))
    return Term(ops, ops.cast(shaped, x.dtype))


def across_batch(x: Term) -> tuple[int, ...]:
    """The axes that batch normalization takes its statistics over."""
    return tuple(axis for axis in range(x.value.rank) if axis != 1)


def standardized(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    """With zero mean and unit variance over `axes`."""
    return x.emit(P.layer_norm, axes=tuple(axes), epsilon=epsilon)


def moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """The mean and the biased variance, with the axes kept. They share their work with
    `standardized` over the same axes."""
    mean = x.emit(P.reduce_mean, axes=tuple(axes))
    centred = x - mean
    return mean, (centred * centred).emit(P.reduce_mean, axes=tuple(axes))


def unbiased(variance: Term, count: Dim) -> Term:
    """With Bessel's correction, for `count` samples."""
    ops, dtype = variance.ops, variance.value.dtype
    samples, freedom = (Term(ops, ops.cast(ops.sizes([n], ()), dtype)) for n in (count, count - 1))
    return variance * (samples / freedom)


def inverse_deviation(variance: Term, epsilon: float) -> Term:
    return 1 / apply(P.sqrt, variance + epsilon)


def inverse_rms(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    """What RMS normalization multiplies by, with the axes kept."""
    return inverse_deviation((x * x).emit(P.reduce_mean, axes=tuple(axes)), epsilon)


def rms_normalized(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return x * inverse_rms(x, axes, epsilon)


def uneven_groups(shape: Shape, groups: int) -> Message:
    return "the channels of ", *describe(shape), f" don't split into {groups} groups"


def in_groups(x: Term, groups: int) -> Term:
    """[N, C, ...] as [N, groups, C / groups, ...]."""
    shape = x.value.shape
    x.ops.require_zero(shape[1] % groups, (ExecutionValueError, *uneven_groups(shape, groups)))
    grouped = shape[0], groups, dims.floordiv(shape[1], groups), *shape[2:]
    return Term(x.ops, x.ops.reshape(x.value, grouped))


def group_normalized(x: Term, groups: int, epsilon: float) -> Term:
    normal = instance_normalized(in_groups(x, groups), epsilon)
    return Term(x.ops, x.ops.reshape(normal.value, x.value.shape))


def instance_normalized(x: Term, epsilon: float) -> Term:
    return standardized(x, range(2, x.value.rank), epsilon)
