"""Elements at any strides: how another library's view of its memory enters a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sorus.errors import ExecutionIndexError
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.movement import gather, iota

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def span(shape: Sequence[Dim], strides: Sequence[Dim]) -> Dim:
    """How many places lie from the first element to the last, both included."""
    last = dims.total((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return dims.ifzero(dims.product(shape), 0, last + 1)


def places(ops: Ops, *, shape: Shape, strides: Shape, offset: Dim) -> Value:
    """Where each element lies."""
    total = ops.sizes([offset], ())
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        steps = ops.apply(E.mul, ops.emit(iota, size=size), ops.sizes([stride], ()))
        total = ops.apply(E.add, total, ops.unsqueeze(steps, range(1, len(shape) - axis)))
    return total


def _strided_type(
    checks: Checks, x: TensorType, *, shape: Shape, strides: Shape, offset: Dim
) -> TensorType:
    checks.that(x.rank == 1, "the input must be a vector")
    checks.that(len(strides) == len(shape), "each axis needs one stride")
    checks.shape(shape)
    for amount in (*strides, offset):
        checks.at_least(amount, 0, "the stride or offset ", amount, " is negative")
    end = offset + span(shape, strides)
    outside = dims.ifzero(dims.product(shape), 0, dims.maximum(end - x.shape[0], 0))
    checks.zero(outside, ExecutionIndexError, "a view needs ", end, " elements of ", x.shape[0])
    return TensorType(x.dtype, shape)


def _strided(x: Array, *, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    steps = (index * stride for index, stride in zip(np.indices(shape), strides, strict=True))
    return np.asarray(x[sum(steps, offset)])


#: The elements of a vector at `offset + index @ strides`, which may repeat. It takes no memory,
#: but is no `VIEW`, since those that keep the number of elements are taken to keep each one.
strided = Primitive(
    "strided",
    ("x",),
    _strided_type,
    _strided,
    attrs=("shape", "strides", "offset"),
    decompose=lambda ops, x, **attrs: ops.emit(gather, x, places(ops, **attrs), axis=0),
    samples=[
        Sample([(60,)], {"shape": (3, 19), "strides": (20, 1), "offset": 1}),
        Sample([(12,)], {"shape": (2, 3, 2), "strides": (0, 1, 2), "offset": 4}),
        Sample([(3,)], {"shape": (0, 2), "strides": (5, 1), "offset": 3}),
    ],
)
