"""Reductions. They keep the reduced axes, with size 1."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import kernel as kl
from sorus.ir import dims
from sorus.ir.dtypes import ALL, NUMBERS, Array, DType, DTypes, accumulator, extremes
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.rules import Term, apply, formula
from sorus.primitives.shapes import check_axes, reduced
from sorus.primitives.sharding import reducing

SAMPLES = [
    Sample([(3, 37)], {"axes": (1,)}),
    Sample([(5, 19)], {"axes": (0,)}),
    Sample([(2, 3, 4, 5)], {"axes": (1, 3)}),
    Sample([(4, 3)], {"axes": (0, 1)}),
    Sample([(2, 0)], {"axes": (1,)}),
]


def reduction_type(checks: Checks, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    check_axes(checks, axes, x.rank)
    return TensorType(x.dtype, reduced(x.shape, axes))


def _reduction(
    name: str,
    dtypes: DTypes,
    ufunc: np.ufunc,
    combine: Callable[[kl.Val, kl.Val], kl.Val],
    identity: Callable[[DType], float],
    on_sizes: Callable[..., dims.Dim],
    gradient: Callable[..., Any],
) -> Primitive:
    def reference(x: Array, *, axes: tuple[int, ...]) -> Array:
        wide = accumulator(x.dtype)
        result = ufunc.reduce(x.astype(wide), axes, wide, keepdims=True, initial=identity(x.dtype))
        return np.asarray(result, x.dtype)

    def symbolic(x: Array, *, axes: tuple[int, ...]) -> Any:
        if axes != tuple(range(x.ndim)) or x.size == 0:
            return None
        return np.full((1,) * x.ndim, functools.reduce(on_sizes, x.flat), object)

    return Primitive(
        name,
        ("x",),
        reduction_type,
        reference,
        attrs=("axes",),
        dtypes=dtypes,
        fusion=Fusion.REDUCTION,
        symbolic=symbolic,
        scalar=combine,
        identity=identity,
        gradient=gradient,
        sharding=reducing(name.removeprefix("reduce_")),
        samples=SAMPLES,
    )


#: The sum or the product of the elements that go into one result.
Across = Callable[[Term], Term]


def product_cotangent(g: Term, x: Term, total: Across, product: Across) -> Term:
    """The product of the other elements. Zeros are kept out of the division, and a lone other
    zero stays a factor, so that the second derivative holds too."""
    is_zero = x.equals(0)
    nonzero, zeros = apply(E.where, is_zero, 1, x), apply(E.where, is_zero, x, 0)
    own = is_zero.emit(E.cast, dtype=x.value.dtype)
    others = total(own) - own
    lone = apply(E.where, others.equals(1), total(zeros) - zeros, 0)
    factor = apply(E.where, others.equals(0), 1, lone)
    return g * factor * (product(nonzero) / nonzero)


def extreme_cotangent(g: Term, result: Term, x: Term, total: Across) -> Term:
    """Ties share evenly. Where the result is NaN, the NaNs do."""
    chosen = x.equals(result) | apply(E.not_equal, x, x)
    return apply(E.where, chosen, g / total(chosen.emit(E.cast, dtype=x.value.dtype)), 0)


@formula
def _prod_gradient(g: Term, result: Term, x: Term, **axes: tuple[int, ...]) -> Term:
    return product_cotangent(
        g, x, lambda y: y.emit(reduce_sum, **axes), lambda y: y.emit(reduce_prod, **axes)
    )


@formula
def _extreme_gradient(g: Term, result: Term, x: Term, **axes: tuple[int, ...]) -> Term:
    return extreme_cotangent(g, result, x, lambda y: y.emit(reduce_sum, **axes))


reduce_sum = _reduction(
    "reduce_sum",
    NUMBERS,
    np.add,
    operator.add,
    lambda _: 0,
    operator.add,
    lambda ops, g, result, x, *, axes: [ops.broadcast(g, x.shape)],
)
reduce_prod = _reduction(
    "reduce_prod", NUMBERS, np.multiply, operator.mul, lambda _: 1, operator.mul, _prod_gradient
)
reduce_max = _reduction(
    "reduce_max",
    ALL,
    np.maximum,
    kl.maximum,
    lambda dtype: extremes(dtype)[0],
    dims.maximum,
    _extreme_gradient,
)
reduce_min = _reduction(
    "reduce_min",
    ALL,
    np.minimum,
    kl.minimum,
    lambda dtype: extremes(dtype)[1],
    dims.minimum,
    _extreme_gradient,
)
