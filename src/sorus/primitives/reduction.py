"""Reductions. They keep the reduced axes, with size 1."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import kernel as kl
from sorus.ir import dims
from sorus.ir.dtypes import ALL, NUMBERS, Array, DType, accumulator, extremes
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.shapes import check_axes, reduced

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
    dtypes: frozenset[DType],
    ufunc: np.ufunc,
    combine: Callable[[kl.Val, kl.Val], kl.Val],
    identity: Callable[[DType], float],
    on_sizes: Callable[..., dims.Dim],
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
        samples=SAMPLES,
    )


reduce_sum = _reduction("reduce_sum", NUMBERS, np.add, operator.add, lambda _: 0, operator.add)
reduce_prod = _reduction(
    "reduce_prod", NUMBERS, np.multiply, operator.mul, lambda _: 1, operator.mul
)
reduce_max = _reduction(
    "reduce_max", ALL, np.maximum, kl.maximum, lambda dtype: extremes(dtype)[0], dims.maximum
)
reduce_min = _reduction(
    "reduce_min", ALL, np.minimum, kl.minimum, lambda dtype: extremes(dtype)[1], dims.minimum
)
