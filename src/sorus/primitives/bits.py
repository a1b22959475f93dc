"""Reading the bits of one dtype as another."""

import numpy as np

from sorus.ir.dtypes import NUMBERS, DType, f32, i32
from sorus.ir.primitive import Checks, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.rules import over_leading_axes, zero_gradient
from sorus.primitives.sharding import ELEMENTWISE


def _bitcast_type(checks: Checks, x: TensorType, *, dtype: DType) -> TensorType:
    is_alike = dtype in NUMBERS and dtype.itemsize == x.dtype.itemsize
    checks.that(is_alike, f"the bits of {x.dtype} can't be read as {dtype}")
    return TensorType(dtype, x.shape)


#: It isn't fused, since a 16-bit float is widened in a register, which changes the bits of a NaN.
bitcast = Primitive(
    "bitcast",
    ("x",),
    _bitcast_type,
    lambda x, *, dtype: x.view(dtype),
    attrs=("dtype",),
    dtypes=NUMBERS,
    gradient=zero_gradient,
    batching=over_leading_axes,
    sharding=ELEMENTWISE,
    samples=[
        Sample([(3, 7)], {"dtype": i32}, {0: np.linspace(-2, 2, 21, dtype=f32).reshape(3, 7)})
    ],
)
