"""Matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import FLOATS, NUMBERS, accumulator
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample, Sharding, describe
from sorus.ir.types import TensorType
from sorus.primitives.rules import over_leading_axes
from sorus.primitives.shapes import implicit_broadcast
from sorus.primitives.sharding import Loop, Shapes, labelled
from sorus.primitives.windows import widened

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def product_shape(checks: Checks, a: Shape, b: Shape) -> Shape:
    checks.that(min(len(a), len(b)) >= 2, "matrices have at least two axes")
    checks.equal(a[-1], b[-2], "can't multiply ", *describe(a), " by ", *describe(b))
    return (*implicit_broadcast(checks, a[:-2], b[:-2]), a[-2], b[-1])


def _matmul_gradient(ops: Ops, g: Value, result: Value, a: Value, b: Value) -> list[Value]:
    swapped = ops.swap_last_axes

    def rows(x: Value) -> Value:
        return ops.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))

    def summed_over_rows(x: Value, y: Value, target: Value) -> Value:
        # For one matrix, the batch is just more rows, and needs no sum of its own.
        if dims.product(target.shape[:-2]) == 1:
            x, y = rows(x), rows(y)
        return ops.emit(matmul, swapped(x), y)

    return [summed_over_rows(swapped(g), swapped(b), a), summed_over_rows(a, g, b)]


def _matmul_loops(shapes: Shapes) -> Iterator[Loop]:
    batch = range(len(shapes[-1]) - 2)
    return labelled(shapes, [(*batch, *axes) for axes in ("mk", "kn", "mn")])


matmul = Primitive(
    "matmul",
    ("a", "b"),
    lambda checks, a, b: TensorType(a.dtype, product_shape(checks, a.shape, b.shape)),
    lambda a, b: np.matmul(widened(a), widened(b)).astype(a.dtype),
    dtypes=NUMBERS,
    fusion=Fusion.ANCHOR,
    gradient=_matmul_gradient,
    batching=over_leading_axes,
    sharding=Sharding(_matmul_loops),
    flops=lambda a, b, result: 2 * result.size * a.shape[-1],
    samples=[
        Sample([(13, 21), (21, 35)]),
        Sample([(2, 1, 5, 4), (3, 4, 7)]),
        Sample([(4, 0), (0, 4)]),
    ],
)


def _widened_first(ops: Ops, *operands: Value) -> Value:
    return ops.emit(matmul, *(ops.cast(x, accumulator(x.dtype)) for x in operands))


#: `matmul`, with sums that are not rounded to the operands' 16 bits.
widening_matmul = Primitive(
    "widening_matmul",
    ("a", "b"),
    lambda checks, a, b: TensorType(accumulator(a.dtype), product_shape(checks, a.shape, b.shape)),
    lambda a, b: np.matmul(widened(a), widened(b)),
    dtypes=FLOATS,
    fusion=Fusion.ANCHOR,
    decompose=_widened_first,
    sharding=matmul.sharding,
    flops=matmul.flops,
    samples=[Sample([(2, 5, 21), (21, 7)])],
)
