"""Means and variances."""

from typing import Any, NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionZeroDivisionError, TypingError
from sorus.frontends.compose import terms
from sorus.frontends.compose.reductions import Axes, along
from sorus.frontends.compose.terms import cast, check, differs
from sorus.frontends.python.known import concrete_dim
from sorus.frontends.python.library.operands import as_axes, as_dtype, delivered, operand
from sorus.frontends.python.library.promotion import as_term, order_of, weak_operand
from sorus.frontends.python.library.reductions import ABSENT, count_along, squeezed, stretched
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.library.ufuncs import fitted, mask_of
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Tracer, array_or_scalar
from sorus.ir.dtypes import FLOATS, DType, accumulator, f64, i64
from sorus.primitives.rules import Term, apply


class _Sample(NamedTuple):
    """Elements in the dtype that they are summed in, and which of them count."""

    source: Tracer
    values: Term
    axes: Axes
    mask: Term | None
    result_dtype: DType

    def size(self, dtype: DType) -> Term:
        if self.mask:
            return cast(along(P.reduce_sum, cast(self.mask, i64), self.axes), dtype)
        return size_as(count_along(self.values, self.axes), dtype)

    def masked(self, x: Term) -> Term:
        return terms.where(self.mask, x, 0) if self.mask else x

    def mean(self, x: Term) -> Term:
        if self.mask:
            return along(P.reduce_sum, self.masked(x), self.axes) / self.size(x.value.dtype)
        return along(P.reduce_mean, x, self.axes)

    def deliver(self, result: Term, out: Any, keepdims: Any) -> Any:
        result = squeezed(cast(result, self.result_dtype), self.axes, keepdims)
        return delivered(result.value, out, order_of(self.source), "unsafe")


def _sample(a: Any, axis: Any, dtype: Any, where: Any, skips_nan: bool) -> _Sample:
    x = operand(a)
    dtype = (x.dtype if x.dtype in FLOATS else f64) if dtype is None else as_dtype(dtype)
    if dtype not in FLOATS:
        raise unsupported(f"a mean or variance in {dtype} is not supported: use a float dtype")
    values = cast(cast(term(x.value), dtype), accumulator(dtype))
    mask = mask_of(True if where is ABSENT else where)
    mask = mask and stretched(mask, values)
    if skips_nan and x.dtype in FLOATS:
        mask = mask & values.equals(values) if mask else values.equals(values)
    return _Sample(x, values, tuple(sorted(as_axes(axis, x.ndim))), mask, dtype)


def _define_mean(name: str) -> Any:
    @implements(f"numpy.{name}")
    def mean(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        *,
        where: Any = True,
    ) -> Any:
        sample = _sample(a, axis, dtype, where, name.startswith("nan"))
        return sample.deliver(sample.mean(sample.values), out, keepdims)

    return mean


def _define_spread(name: str) -> Any:
    @implements(f"numpy.{name}")
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = ABSENT,
        correction: Any = ABSENT,
    ) -> Any:
        has_ddof = not (type(ddof) is int and ddof == 0)
        if correction is not ABSENT:
            if has_ddof:
                raise blamed(TypingError, "ddof and correction can't both be given")
            ddof, has_ddof = correction, True
        sample = _sample(a, axis, dtype, where, name.startswith("nan"))
        values, wide = sample.values, sample.values.value.dtype
        if mean is ABSENT or mean is None:
            centre = sample.mean(values)
        else:
            centre = fitted(as_term(weak_operand(mean), wide), values.value.shape)
        deviations = sample.masked(values - centre)
        if has_ddof:
            freedom = cast(sample.size(f64) - as_term(weak_operand(ddof), f64), wide)
            total = along(P.reduce_sum, deviations * deviations, sample.axes)
            result = total / apply(P.maximum, freedom, 0)
            if name.startswith("nan") and sample.source.dtype in FLOATS:
                result = terms.where(freedom > 0, result, np.nan)
        else:
            result = sample.mean(deviations * deviations)
        result = result.emit(P.sqrt) if name.endswith("std") else result
        return sample.deliver(result, out, keepdims)

    return spread


mean = method("mean")(_define_mean("mean"))
_define_mean("nanmean")
for _name in ("var", "std"):
    method(_name)(_define_spread(_name))
    _define_spread(f"nan{_name}")


@implements("numpy.average")
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = operand(a)
    given = as_axes(axis, x.ndim)
    axes = tuple(sorted(given))
    if weights is None:
        result = term(operand(mean(x, axis, keepdims=keepdims)).value)
        total = size_as(count_along(term(x.value), axes), result.value.dtype)
    else:
        w = operand(weights)
        dtype = np.result_type(x.dtype, w.dtype, *([] if x.dtype in FLOATS else [f64]))
        scales = cast(_aligned_weights(w, x, given), dtype)
        total = squeezed(along(P.reduce_sum, scales, axes), axes, keepdims)
        text = "Weights sum to zero, can't be normalized"
        check(differs(total, 0), ExecutionZeroDivisionError, text)
        weighted = along(P.reduce_sum, cast(term(x.value), dtype) * scales, axes)
        result = squeezed(weighted, axes, keepdims) / total
    average = array_or_scalar(result.value, order_of(x))
    return (average, array_or_scalar(stretched(total, result).value)) if returned else average


def _aligned_weights(weights: Tracer, x: Tracer, axes: Axes) -> Term:
    """Weights have the shape of `x`, or else that of its `axes`, in their order."""
    builder = ops()
    if len(axes) == weights.ndim == x.ndim and list(axes) != sorted(axes):
        for size in (*weights.dims, *x.dims):
            concrete_dim(size, "to tell how the weights are laid out", "Give the axes in order")
    if weights.dims == x.dims or len(axes) < weights.ndim == x.ndim:
        axes = tuple(range(x.ndim))
    if weights.ndim != len(axes):
        text = f"the weights, {weights.describe()}, don't fit the axes of {x.describe()}"
        raise blamed(TypingError, text)
    for size, axis in zip(weights.dims, axes, strict=True):
        message = "there are ", size, " weights for an axis of size ", x.dims[axis]
        builder.require_zero(size - x.dims[axis], message)
    ordered = builder.transpose(weights.value, sorted(range(len(axes)), key=axes.__getitem__))
    return term(builder.reshape(ordered, [n if i in axes else 1 for i, n in enumerate(x.dims)]))
