"""The places where a mask is true."""

import numpy as np

from sorus.ir.dims import Dim
from sorus.ir.dtypes import Array, boolean, i64
from sorus.ir.primitive import Checks, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.rules import zero_gradient


def _nonzero_type(checks: Checks, mask: TensorType, *, count: Dim) -> TensorType:
    checks.that(mask.rank == 1, "the mask must be a vector")
    checks.shape([count])
    return TensorType(i64, (count,))


def _nonzero(mask: Array, *, count: int) -> Array:
    places = np.flatnonzero(mask)[:count].astype(i64)
    return np.pad(places, (0, count - places.size))


#: The first `count` places where the mask is true, and then zeros if there are too few. A
#: frontend counts them first, and makes that a size with `bind_size`.
nonzero = Primitive(
    "nonzero",
    ("mask",),
    _nonzero_type,
    _nonzero,
    attrs=("count",),
    dtypes=frozenset({boolean}),
    gradient=zero_gradient,
    samples=[Sample([(37,)], {"count": count}) for count in (0, 5, 40)],
)
