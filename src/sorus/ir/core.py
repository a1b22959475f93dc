"""The primitives that the builder itself needs: constants, sizes as data, and checks on sizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus.errors import ExecutionError
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape, Sym
from sorus.ir.dtypes import Array, DType, boolean, i32, i64
from sorus.ir.graph import Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import Checks, Effect, Message, Primitive, failure
from sorus.ir.types import TensorType

SIZE_DTYPES = frozenset({boolean, i32, i64})
#: The most elements in a tensor that takes part in symbolic arithmetic.
MAX_SYMBOLIC_ELEMENTS = 128

constant = Primitive(
    "constant",
    (),
    attrs=("value",),
    type_rule=lambda checks, *, value: value.type,
    reference=lambda *, value: value.read(),
)


def _sizes_type(
    checks: Checks, *, values: Shape, shape: tuple[int, ...], dtype: DType
) -> TensorType:
    checks.that(dtype in SIZE_DTYPES, "sizes are bool, i32 or i64")
    checks.that(len(values) == math.prod(shape), "the values don't fill the shape")
    return TensorType(dtype, shape)


#: A small tensor of symbolic sizes. This is what a shape subgraph folds into.
sizes = Primitive(
    "sizes",
    (),
    attrs=("values", "shape", "dtype"),
    type_rule=_sizes_type,
    reference=lambda *, values, shape, dtype: np.array(values, dtype).reshape(shape),
)


def _require(*, zero: int, message: Message) -> tuple[()]:
    if zero != 0:
        raise failure(message)
    return ()


#: Stop with `message` unless a size is zero.
require = Primitive(
    "require",
    (),
    attrs=("zero", "message"),
    type_rule=lambda checks, *, zero, message: (),
    reference=_require,
    effect=Effect.CHECK,
)

BAD_SIZE = " is not a size: it must lie between 0 and 2**48"


def _bind_size_type(checks: Checks, x: TensorType, *, symbol: Sym) -> tuple[()]:
    checks.that(x.rank == 0, "the input must be a scalar")
    checks.that(dims.symbol_name(symbol) is not None, "only a bare symbol can be bound")
    return ()


def _bind_size(x: Array, *, symbol: Any) -> tuple[()]:
    if not 0 <= x <= dims.MAX_SIZE:
        raise ExecutionError(f"{x}{BAD_SIZE}")
    return ()


#: Make a computed integer usable as a size, in the rest of the graph that holds this node.
bind_size = Primitive(
    "bind_size",
    ("x",),
    attrs=("symbol",),
    dtypes=frozenset({i64}),
    type_rule=_bind_size_type,
    reference=_bind_size,
    effect=Effect.CHECK,
    binds="symbol",
)


def literal_of(value: Value) -> Literal | None:
    """The constant that `value` is, if it is one."""
    node = value.node
    return node.attrs["value"] if node and node.op is constant else None


def scalar_of(value: Value) -> float | None:
    """The number that `value` is, if it is a constant with one element."""
    literal = literal_of(value)
    if literal is None or literal.size != 1:
        return None
    number: float = literal.read().item()
    return number


def sizes_of(value: Value) -> Array | None:
    """The elements of a small integer or bool tensor, as an array of `Dim`, if they are known."""
    node, literal = value.node, literal_of(value)
    if node and node.op is sizes:
        return size_array(node.attrs["values"]).reshape(node.attrs["shape"])
    if literal and literal.dtype in SIZE_DTYPES and literal.size <= MAX_SYMBOLIC_ELEMENTS:
        return literal.read().astype(i64).astype(object)
    return None


def size_array(values: Sequence[Dim]) -> Array:
    array = np.empty(len(values), object)
    array[:] = values
    return array
