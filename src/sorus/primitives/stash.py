"""Memory that outlasts a subgraph, for a tensor whose size is only known inside it.

The types of a branch's results and of a loop's state are fixed before it runs. A tensor that
doesn't fit that leaves through a numbered stash, and its sizes leave as ordinary integers. The
token that goes with it holds nothing: it shows transforms what depends on what.
"""

import math
from typing import Any, NoReturn, TypeAlias

import numpy as np

from sorus.errors import UnsupportedError
from sorus.ir.dims import Shape
from sorus.ir.dtypes import Array, DType, f32, i64
from sorus.ir.primitive import Checks, Effect, Primitive
from sorus.ir.types import TensorType

TOKEN = TensorType(f32)
#: Not an attribute: whoever runs the module supplies it.
Stashes: TypeAlias = dict[int, bytearray]


def _refuse(*arguments: Any, **attrs: Any) -> NoReturn:
    raise UnsupportedError(
        "a tensor whose size is decided inside a loop or a branch can't be differentiated or mapped"
    )


def _stash_type(
    checks: Checks, token: TensorType, x: TensorType, start: TensorType, *, number: int
) -> TensorType:
    checks.that(token.agrees_with(TOKEN), "the token must be a float32 scalar")
    checks.that(start.agrees_with(TensorType(i64)), "the start must be an int64 scalar")
    return TOKEN


def _stash(token: Array, x: Array, start: Array, *, number: int, stashes: Stashes) -> Array:
    stashes.setdefault(number, bytearray())[int(start) * x.itemsize :] = x.tobytes()
    return token


#: Keep the first `start` elements of a stash, which must hold that many, and put `x` after them.
stash = Primitive(
    "stash",
    ("token", "x", "start"),
    _stash_type,
    _stash,
    attrs=("number",),
    free_inputs=("token", "start"),
    effect=Effect.ORDERED,
    gradient=_refuse,
    batching=_refuse,
)


def _unstash_type(
    checks: Checks, token: TensorType, *, number: int, shape: Shape, dtype: DType
) -> TensorType:
    checks.that(token.agrees_with(TOKEN), "the token must be a float32 scalar")
    checks.shape(shape)
    return TensorType(dtype, shape)


def _unstash(
    token: Array, *, number: int, shape: tuple[int, ...], dtype: DType, stashes: Stashes
) -> Array:
    data = stashes.get(number, bytearray())[: math.prod(shape) * dtype.itemsize]
    return np.frombuffer(data, dtype).reshape(shape)


#: The first elements of a stash, which must hold that many.
unstash = Primitive(
    "unstash",
    ("token",),
    _unstash_type,
    _unstash,
    attrs=("number", "shape", "dtype"),
    effect=Effect.ORDERED,
    gradient=_refuse,
    batching=_refuse,
)
