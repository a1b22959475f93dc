"""What an array tells about itself, and how Python's protocols see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.python.known import concrete, concrete_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.indexing import getitem
from sorus.frontends.python.library.operands import as_axes, operand
from sorus.frontends.python.library.registry import (
    attribute,
    dispatch,
    implements,
    operator_method,
    plain_type,
)
from sorus.frontends.python.trace import unsupported
from sorus.frontends.python.tracer import Tracer, python_size
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import Array


@attribute("shape")
@implements("numpy.shape")
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(python_size, operand(a).dims))


@implements("numpy.ndim")
def ndim(a: Any) -> int:
    return operand(a).ndim


@attribute("size")
@implements("numpy.size")
def size(a: Any, axis: Any = None) -> Any:
    x = operand(a)
    return python_size(dims.product(x.dims[i] for i in as_axes(axis, x.ndim)))


@attribute("itemsize")
def itemsize(x: Tracer) -> int:
    return x.dtype.itemsize


@attribute("nbytes")
def nbytes(x: Tracer) -> Any:
    return python_size(dims.product(x.dims) * x.dtype.itemsize)


@implements("numpy.result_type")
def result_type(*arrays_and_dtypes: Any) -> Any:
    def example(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return getattr(x, "__wrapped__", x)
        return plain_type(x)() if x.form is Form.PYTHON else x.dtype

    return np.result_type(*map(example, arrays_and_dtypes))


@implements("numpy.isscalar")
def isscalar(element: Any) -> bool:
    return isinstance(element, Tracer) and element.form is not Form.ARRAY


@implements("numpy.iterable")
def iterable(y: Any) -> bool:
    return bool(y.dims) if isinstance(y, Tracer) else True


def _length(x: Tracer) -> Dim:
    if not x.dims:
        raise TypeError(f"this {x.describe()} has no axes, so it has no length and no items")
    return x.dims[0]


@implements("builtins.len")
def length(x: Any, /) -> Any:
    return python_size(_length(x)) if isinstance(x, Tracer) else len(x)


@operator_method("__len__")
def _len(x: Tracer) -> int:
    return concrete_dim(_length(x), "for the length of an array", "Use x.shape[0]")


@operator_method("__iter__")
def _iter(x: Tracer) -> Iterator[Any]:
    way_out = "Loop over the array with a `for` statement"
    count = concrete_dim(_length(x), "to take an array apart", way_out)
    if x.ndim > 1:
        return iter(views.rows(x, Form.ARRAY))
    return _elements(x, count)


def _elements(x: Tracer, count: int) -> Iterator[Any]:
    """Each element as it is when its turn comes. Those of a constant are plain scalars."""
    contents = x.cell.contents
    unchanged = [] if core.literal_of(x.value) else views.rows(x, Form.SCALAR)
    for index in range(count):
        yield unchanged[index] if unchanged and x.cell.contents is contents else getitem(x, index)


@operator_method("__contains__")
def _contains(x: Any, item: Any) -> bool:
    way_out = "Write it as (x == item).any()"
    return bool(concrete((x == item).any(), "for the operator `in`", way_out))


@operator_method("__array__")
def _array(x: Tracer, dtype: Any = None, copy: bool | None = None) -> Array:
    way_out = (
        "A traced value reached code that Sorus doesn't trace, or was assigned to an array made "
        "outside the function. Use the functions in docs/numpy.md, and pass arrays as arguments"
    )
    data = np.array(concrete(x, "to make a plain NumPy array", way_out), dtype)
    # A write would be lost, since this is a copy.
    data.flags.writeable = bool(copy) or x.form is not Form.ARRAY
    return data


@operator_method("__getattr__")
def _getattr(x: Tracer, name: str) -> Any:
    """A member that has no traced version. A method can still run on known values."""
    if name.startswith("_") or name in Tracer.__slots__:
        raise AttributeError(name)
    kind = plain_type(x)
    if not hasattr(kind, name):
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
    # A method would change the copy that it runs on, and leave this array as it is.
    if not callable(getattr(kind, name)) or name in ("resize", "setflags"):
        raise unsupported(
            f"the attribute {name} can't be compiled. docs/numpy.md lists those that can"
        )
    function = getattr(kind, name)
    return lambda *args, **kwargs: dispatch(function, f"the method {name}", (x, *args), kwargs)
