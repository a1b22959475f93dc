"""What formulas are written with, beyond `Term`'s own operators."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionError
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, DType, accumulator, boolean, extremes, i64
from sorus.primitives.rules import Term, apply


def constant(ops: P.Ops, number: float, dtype: DType) -> Term:
    return Term(ops, ops.scalar(number, dtype))


def cast(x: Term, dtype: DType) -> Term:
    return Term(x.ops, x.ops.cast(x.value, dtype))


def size_as(ops: P.Ops, dim: Dim, dtype: DType = i64) -> Term:
    return cast(Term(ops, ops.sizes([dim], ())), dtype)


def counting(ops: P.Ops, size: Dim, trailing: int = 0) -> Term:
    """0, 1, ... along a first axis of `size`, which `trailing` axes of size 1 follow."""
    return Term(ops, ops.reshape(ops.emit(P.iota, size=size), (size, *(1,) * trailing)))


def reshaped(x: Term, shape: Sequence[Dim]) -> Term:
    return Term(x.ops, x.ops.reshape(x.value, shape))


def taken(x: Term, indices: Term, axis: int = 0) -> Term:
    return Term(x.ops, x.ops.emit(P.gather, x.value, indices.value, axis=axis))


def clamped(x: Term, low: Term | float, high: Term | float) -> Term:
    return apply(P.maximum, apply(P.minimum, x, high), low)


def is_float(x: Term) -> bool:
    return x.value.dtype in FLOATS


def where(condition: Term, x: Term | float, y: Term | float) -> Term:
    return apply(P.where, condition, x, y)


def differs(x: Term, y: Term | float) -> Term:
    return apply(P.not_equal, x, y)


def inverted(x: Term) -> Term:
    return apply(P.not_, x)


def magnitude(x: Term) -> Term:
    return x if x.value.dtype == boolean else apply(P.abs_, x)


def filled(like: Term, number: float, dtype: DType = boolean) -> Term:
    return Term(like.ops, like.ops.broadcast(like.ops.scalar(number, dtype), like.value.shape))


def is_nan(x: Term) -> Term:
    return differs(x, x) if is_float(x) else filled(x, False)


def is_inf(x: Term) -> Term:
    return magnitude(x).equals(math.inf) if is_float(x) else filled(x, False)


def is_finite(x: Term) -> Term:
    return magnitude(x) < math.inf if is_float(x) else filled(x, True)


def widened(formula: Callable[..., Term]) -> Callable[..., Term]:
    """Computes a function of 16-bit floats in float32, and rounds once, as NumPy does."""

    @functools.wraps(formula)
    def in_float32(*terms: Term, **options: Any) -> Term:
        wide = (cast(x, accumulator(x.value.dtype)) for x in terms)
        return cast(formula(*wide, **options), terms[0].value.dtype)

    return in_float32


def size_of(x: Term) -> Dim | None:
    """The formula of sizes that a scalar is, if it is one."""
    elements = None if x.value.rank else core.sizes_of(x.value)
    dim: Dim | None = None if elements is None else elements.item()
    return dim


def bounds(x: Term) -> tuple[float, float]:
    """The least and the greatest value that an element can have."""
    number, size = core.scalar_of(x.value), size_of(x)
    if number is not None:
        return number, number
    least, greatest = extremes(x.value.dtype)
    # A formula's own bounds may be wider than those of the dtype that holds it.
    low, high = (least, greatest) if size is None else dims.bounds(size)
    return max(low, least), min(high, greatest)


def check(holds: Term, kind: type[ExecutionError], *text: str | Dim) -> None:
    """Fail unless every element is true. That happens when the line runs and never sooner, since
    it may lie in a branch that is not taken."""
    size = size_of(holds)
    if size is not None:
        if (is_false := dims.ifzero(size, 1, 0)) != 0:
            holds.ops.emit_all(P.require, [], {"zero": is_false, "message": (kind, *text)})
        return
    builder, flag = holds.ops, holds.value
    if flag.rank:
        flag = builder.reshape(builder.emit(P.reduce_min, flag, axes=tuple(range(flag.rank))), ())
    if not core.scalar_of(flag):
        builder.emit_all(P.assert_, [flag], {"message": (kind, *text)})
