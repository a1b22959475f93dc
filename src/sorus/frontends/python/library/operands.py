"""Turning what users pass to NumPy into tracers, dtypes, shapes and axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.executable.interface import Form
from sorus.frontends.python.known import as_dim, concrete
from sorus.frontends.python.library.registry import holds_tracer
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, array, as_tracer, form_of, supported_dtype
from sorus.ir.dims import Shape
from sorus.ir.dtypes import DType


def operand(x: Any) -> Tracer:
    """A tracer for anything array-like. Numbers keep their form, so Python's stay weakly typed."""
    if form_of(x) is not None:
        return as_tracer(x)
    if isinstance(x, tuple | list) and holds_tracer(x):
        return stacked([operand(item) for item in x])
    return as_tracer(np.asarray(x))


def stacked(items: list[Tracer]) -> Tracer:
    """What `np.array` makes of a list."""
    dtype = np.result_type(*{item.dtype for item in items})
    builder = ops()
    rows = [builder.unsqueeze(builder.cast(item.value, dtype), [0]) for item in items]
    return array(builder.emit(P.concat, *rows, axis=0))


def order_of_result(operands: Iterable[Tracer]) -> Order:
    """NumPy lays most results out in the order of their operands."""
    return Order.UNKNOWN if any(x.order is Order.UNKNOWN for x in operands) else Order.DENSE


def as_dtype(dtype: Any) -> DType:
    return supported_dtype(np.dtype(getattr(dtype, "__wrapped__", dtype)))


def as_shape(shape: Any) -> Shape:
    is_sequence = isinstance(shape, tuple | list) or form_of(shape) is Form.ARRAY
    return tuple(map(as_dim, shape)) if is_sequence and np.ndim(shape) else (as_dim(shape),)


def as_axis(axis: Any, rank: int) -> int:
    return ops().axis(concrete(axis, "for an axis").__index__(), rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """In the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, tuple | list | range) else [axes]
    result = tuple(as_axis(axis, rank) for axis in listed)
    if len(set(result)) < len(result):
        raise blamed(TypingError, f"the axes {list(result)} repeat one")
    return result
