"""Putting arrays together, and taking them apart."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus.errors import ExecutionValueError
from sorus.executable.interface import Form
from sorus.frontends.python.known import concrete, concrete_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.attributes import result_type
from sorus.frontends.python.library.bounds import expect_zero, least
from sorus.frontends.python.library.indexing import getitem
from sorus.frontends.python.library.operands import (
    as_axis,
    as_dtype,
    check_cast,
    delivered,
    destination,
    joined,
    operand,
    order_of_result,
    viewable,
)
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.library.reshaping import at_least
from sorus.frontends.python.library.views import Span
from sorus.frontends.python.trace import blamed
from sorus.frontends.python.tracer import Tracer
from sorus.ir import dims
from sorus.ir.dims import Shape


def _items(arrays: Any) -> list[Tracer]:
    items = [operand(item) for item in arrays]
    if not items:
        raise blamed(ExecutionValueError, "there are no arrays to join")
    return items


def _join(
    arrays: Any,
    axis: Any,
    lift: Callable[[Shape], Shape],
    dtype: Any = None,
    casting: str = "same_kind",
    out: Any = None,
) -> Tracer:
    """Join arrays whose shapes `lift` has changed."""
    items = _items(arrays)
    dtypes = dict.fromkeys(item.dtype for item in items)
    if out is not None and dtype is not None:
        raise TypeError("give either out or dtype, not both")
    dtype = dtype if out is None else destination(out).dtype
    dtype = np.result_type(*dtypes) if dtype is None else as_dtype(dtype)
    for own in dtypes:
        check_cast(own, dtype, casting)
    value = joined(items, as_axis(axis, len(lift(items[0].dims))), lift, dtype)
    result: Tracer = delivered(value, out, order_of_result(items))
    return result


@implements("numpy.concatenate", "numpy.concat")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tracer:
    if axis is not None:
        return _join(arrays, axis, tuple, dtype, casting, out)
    items = _items(arrays)
    if dtype is None and out is None and any(x.form is Form.PYTHON for x in items):
        dtype, casting = result_type(*items), "unsafe"
    return _join(items, 0, lambda shape: (dims.product(shape),), dtype, casting, out)


@implements("numpy.stack")
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tracer:
    items = _items(arrays)
    place = as_axis(axis, items[0].ndim + 1)
    return _join(items, place, lambda s: (*s[:place], 1, *s[place:]), dtype, casting, out)


@implements("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tracer:
    return _join(tup, 0, lambda shape: at_least(shape, 2), dtype, casting)


@implements("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tracer:
    items = _items(tup)
    return _join(items, int(items[0].ndim > 1), lambda shape: at_least(shape, 1), dtype, casting)


@implements("numpy.dstack")
def dstack(tup: Any) -> Tracer:
    return _join(tup, 2, lambda shape: at_least(shape, 3))


@implements("numpy.column_stack")
def column_stack(tup: Any) -> Tracer:
    return _join(tup, 1, lambda shape: shape + (1,) * (2 - len(shape)))


@implements("numpy.append")
def append(arr: Any, values: Any, axis: Any = None) -> Tracer:
    return concatenate([viewable(arr), viewable(values)], axis)


@implements("numpy.block")
def block(arrays: Any) -> Tracer:
    def depth(x: Any) -> int:
        if isinstance(x, tuple):
            raise TypeError("block takes lists, not tuples")
        if not isinstance(x, list):
            return 0
        depths = set(map(depth, x))
        if len(depths) != 1:
            raise blamed(ExecutionValueError, "the lists must be equally deep, and not empty")
        return 1 + depths.pop()

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else operand(x).ndim

    def assembled(x: Any, levels: int) -> Tracer:
        if not levels:
            return operand(x)
        parts = [assembled(item, levels - 1) for item in x]
        return _join(parts, -levels, lambda shape: (1,) * (total - len(shape)) + shape)

    total = max(depth(arrays), rank(arrays))
    result = assembled(arrays, depth(arrays))
    return views.fresh(result.value, result.order)


def _split(ary: Any, sections: Any, axis: Any, *, evenly: bool) -> list[Tracer]:
    x = viewable(ary)
    along = as_axis(axis, x.ndim)
    if isinstance(sections, list | tuple) or operand(sections).dims:
        edges = [None, *sections, None]
        before = (slice(None),) * along
        return [getitem(x, (*before, slice(*pair))) for pair in itertools.pairwise(edges)]
    count, size = int(concrete(sections, "for the number of sections")), x.dims[along]
    if count <= 0:
        raise blamed(ExecutionValueError, "the number of sections must be positive")
    each, extra = size // count, size % count
    if evenly:
        message = "a size of ", size, f" can't be split into {count} equal sections"
        expect_zero(extra, ExecutionValueError, *message)
        extra = 0
    starts = [each * i + least(i, extra) for i in range(count + 1)]
    return [views.sliced(x, {along: Span(a, b - a)}) for a, b in itertools.pairwise(starts)]


@implements("numpy.split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    return _split(ary, indices_or_sections, axis, evenly=True)


@implements("numpy.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    return _split(ary, indices_or_sections, axis, evenly=False)


@implements("numpy.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tracer]:
    return split(ary, indices_or_sections, int(operand(ary).ndim > 1))


@implements("numpy.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tracer]:
    if operand(ary).ndim < 2:
        raise blamed(ExecutionValueError, "vsplit needs two axes or more")
    return split(ary, indices_or_sections, 0)


@implements("numpy.dsplit")
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tracer]:
    return split(ary, indices_or_sections, 2)


@implements("numpy.unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    whole = viewable(x)
    whole = views.moved(whole, [as_axis(axis, whole.ndim)], [0])
    concrete_dim(whole.dims[0], "to take an array apart")
    return tuple(views.rows(whole, Form.ARRAY if whole.ndim > 1 else Form.SCALAR))
