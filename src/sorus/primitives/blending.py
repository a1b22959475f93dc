"""Weighted sums of elements at given places, which is all that interpolation needs."""

import numpy as np

from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, Array, accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.movement import gather, scatter
from sorus.primitives.ops import Ops
from sorus.primitives.reduction import reduce_sum
from sorus.primitives.rules import Cotangent, Sparse
from sorus.primitives.shapes import check_axes, with_size


def _blend_type(
    checks: Checks, x: TensorType, weights: TensorType, places: TensorType, *, axis: int
) -> TensorType:
    check_axes(checks, [axis], x.rank)
    is_table = places.dtype == i64 and places.rank == 2 and places.shape == weights.shape
    checks.that(is_table, "the places must be a matrix of i64, in the shape of the weights")
    checks.zero(dims.ifzero(x.shape[axis], places.size, 0), "an empty axis can't be sampled")
    return TensorType(x.dtype, with_size(x.shape, axis, places.shape[1]))


def _blend(x: Array, weights: Array, places: Array, *, axis: int) -> Array:
    wide = accumulator(x.dtype)
    factors = weights.astype(wide).reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    parts = np.take(x, np.clip(places, 0, x.shape[axis] - 1), axis).astype(wide) * factors
    return np.asarray(np.where(factors == 0, 0, parts).sum(axis), x.dtype)


def _in_range(ops: Ops, x: Value, places: Value, axis: int) -> Value:
    last = ops.sizes([x.shape[axis] - 1], ())
    return ops.apply(E.maximum, ops.apply(E.minimum, places, last), 0)


def _weighted(ops: Ops, x: Value, weights: Value, axis: int) -> Value:
    """`x`, which has the two axes of the weights at `axis`, times them."""
    factors = ops.reshape(weights, weights.shape + (1,) * (x.rank - axis - 2))
    return ops.apply(E.where, ops.apply(E.equal, factors, 0), 0, ops.apply(E.mul, x, factors))


def _spelled_out(ops: Ops, x: Value, weights: Value, places: Value, *, axis: int) -> Value:
    taps = ops.emit(gather, x, _in_range(ops, x, places, axis), axis=axis)
    total = ops.emit(reduce_sum, _weighted(ops, taps, weights, axis), axes=(axis,))
    return ops.squeeze(total, [axis])


def _blend_gradient(
    ops: Ops, g: Value, result: Value, x: Value, weights: Value, places: Value, *, axis: int
) -> list[Cotangent]:
    """A weight that is zero has a gradient too, which `_spelled_out` would lose."""
    places, g = _in_range(ops, x, places, axis), ops.unsqueeze(g, [axis])
    shares = _weighted(ops, g, weights, axis)
    products = ops.apply(E.mul, g, ops.emit(gather, x, places, axis=axis))
    others = tuple(i for i in range(g.rank) if i not in (axis, axis + 1))
    sums = ops.emit(reduce_sum, products, axes=others) if others else products
    by_x = Sparse(lambda total: ops.emit(scatter, total, places, shares, axis=axis, add=True))
    return [by_x, ops.reshape(sums, weights.shape), None]


_PLACES = {2: np.arange(22).reshape(2, 11) * 3 % 8 - 1}

#: Place `j` of `axis` gets the sum of `weights[:, j]` times the elements at `places[:, j]`. Places
#: are clamped to the axis, and a weight of zero leaves its element out, even a NaN.
blend = Primitive(
    "blend",
    ("x", "weights", "places"),
    _blend_type,
    _blend,
    attrs=("axis",),
    dtypes=FLOATS,
    free_inputs=("places",),
    decompose=_spelled_out,
    gradient=_blend_gradient,
    samples=[
        Sample([(3, 6), (2, 11), (2, 11)], {"axis": 1}, _PLACES),
        Sample([(2, 6, 19), (2, 11), (2, 11)], {"axis": 1}, _PLACES),
        Sample([(6, 5), (11, 2), (11, 2)], {"axis": 0}, {2: _PLACES[2].reshape(11, 2)}),
    ],
)
