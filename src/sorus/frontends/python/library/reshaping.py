"""Functions that give another view of the same elements."""

from collections.abc import Callable
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.executable.interface import Form
from sorus.frontends.python.known import concrete, concrete_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_at_least, expect_zero, is_at_least
from sorus.frontends.python.library.indexing import getitem
from sorus.frontends.python.library.operands import (
    as_axes,
    as_axis,
    as_shape,
    viewable,
)
from sorus.frontends.python.library.registry import attribute, implements, method
from sorus.frontends.python.trace import blamed, current, ops, unsupported
from sorus.frontends.python.tracer import (
    Order,
    Step,
    Tracer,
    array,
    array_or_scalar,
    form_of,
    python_size,
)
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.primitive import describe
from sorus.primitives.shapes import with_size


def _in_form_of(a: Any, result: Tracer) -> Any:
    """The methods of a NumPy scalar give a scalar where they can."""
    return array_or_scalar(result.value) if form_of(a) is Form.SCALAR else result


def _reversed_axes(x: Tracer) -> Tracer:
    return views.transposed(x, range(x.ndim)[::-1])


def _is_column_major(x: Tracer, order: str | None) -> bool:
    letter = (order or "C").upper()
    if letter not in ("C", "F", "A", "K"):
        raise blamed(ExecutionValueError, f"order must be one of C, F, A or K, not {order!r}")
    if letter in "AK" and not views.has_one_long_axis(x.dims):
        if x.order is Order.UNKNOWN:
            raise unsupported(f"order={order!r} depends on the layout in memory: use 'C' or 'F'")
        current().relies_on_order.add(x.cell)
    return letter == "F"


def _completed(shape: Shape, before: Shape) -> Shape:
    """`shape` with its -1 worked out."""
    message = "can't reshape ", *describe(before), " to ", *describe(shape)
    open_axes = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size < 0]
    if len(open_axes) > 1:
        raise blamed(ExecutionValueError, "only one size in a shape can be -1")
    for axis in open_axes:
        rest = dims.product(with_size(shape, axis, 1))
        expect_at_least(rest, 1, ExecutionValueError, *message)
        shape = with_size(shape, axis, dims.floordiv(dims.product(before), rest))
    expect_zero(dims.product(before) - dims.product(shape), ExecutionValueError, *message)
    return shape


def _only_splits(before: Shape, after: Shape) -> bool:
    """Whether a reshape merges no axes, so that it gives a view whatever the strides."""
    old, new = ({dims.product(s[:i]) for i in range(len(s) + 1)} for s in (before, after))
    return old <= new


@implements("numpy.reshape")
def reshape(a: Any, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    x = viewable(a)
    sizes = _completed(as_shape(shape), x.dims)
    is_column_major, copy = _is_column_major(x, order), concrete(copy, "for the option copy")
    if is_column_major:
        x, sizes = _reversed_axes(x), sizes[::-1]
    if copy:
        result = array(ops().reshape(x.value, sizes))
    else:
        result = views.regrouped(x, sizes) if _only_splits(x.dims, sizes) else x.reshaped(sizes)
    if copy is not None and not copy and result.cell is not x.cell:
        raise unsupported("this reshape may need a copy: leave out copy=False")
    return _in_form_of(a, _reversed_axes(result) if is_column_major else result)


@method("reshape")
def _reshape(x: Tracer, *shape: Any, order: str | None = "C", copy: bool | None = None) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@method("ravel")
@implements("numpy.ravel")
def ravel(a: Any, order: str | None = "C") -> Tracer:
    x = viewable(a)
    x = views.contiguous(_reversed_axes(x) if _is_column_major(x, order) else x)
    return views.regrouped(x, [dims.product(x.dims)])


@method("flatten")
def flatten(a: Any, order: str | None = "C") -> Tracer:
    x = viewable(a)
    x = _reversed_axes(x) if _is_column_major(x, order) else x
    return array(ops().reshape(x.value, [dims.product(x.dims)]))


@attribute("T")
@implements("numpy.transpose", "numpy.permute_dims")
def transpose(a: Any, axes: Any = None) -> Any:
    x = viewable(a)
    perm = as_axes(axes, x.ndim)[:: -1 if axes is None else 1]
    if len(perm) != x.ndim:
        raise blamed(ExecutionValueError, f"the axes {list(perm)} don't match {x.describe()}")
    return _in_form_of(a, views.transposed(x, perm))


@method("transpose")
def _transpose(x: Tracer, *axes: Any) -> Any:
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


@method("swapaxes")
@implements("numpy.swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tracer:
    x = viewable(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return views.transposed(x, [{first: second, second: first}.get(i, i) for i in range(x.ndim)])


@attribute("mT")
@implements("numpy.matrix_transpose", "numpy.linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Tracer:
    return swapaxes(x, -1, -2)


@implements("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    x = viewable(a)
    return views.moved(x, as_axes(source, x.ndim), as_axes(destination, x.ndim))


@method("squeeze")
@implements("numpy.squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    x = viewable(a)
    axes = as_axes(axis, x.ndim)
    if axis is None:
        purpose, way_out = "to find the axes of size 1", "Give squeeze an axis"
        short = [i for i in axes if not is_at_least(x.dims[i], 2)]
        axes = tuple(i for i in short if concrete_dim(x.dims[i], purpose, way_out) == 1)
    for i in axes:
        message = f"can't squeeze axis {i} of ", *describe(x.dims)
        expect_zero(x.dims[i] - 1, ExecutionValueError, *message)
    shape = [size for i, size in enumerate(x.dims) if i not in axes]
    return _in_form_of(a, views.regrouped(x, shape))


@implements("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Tracer:
    x = viewable(a)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes, sizes = as_axes(axis, rank), iter(x.dims)
    return views.regrouped(x, [1 if i in axes else next(sizes) for i in range(rank)])


def at_least(shape: Shape, rank: int) -> Shape:
    """The shape that `atleast_1d`, `atleast_2d` or `atleast_3d` gives."""
    if len(shape) >= rank:
        return shape
    return (*at_least(shape, 2), 1) if rank == 3 else (1,) * (rank - len(shape)) + shape


def _at_least(rank: int) -> Callable[..., Any]:
    def lifted(x: Tracer) -> Tracer:
        return x if x.ndim >= rank else views.regrouped(x, at_least(x.dims, rank))

    def function(*arys: Any) -> Any:
        results = tuple(lifted(viewable(a)) for a in arys)
        return results[0] if len(results) == 1 else results

    return function


for _rank in (1, 2, 3):
    implements(f"numpy.atleast_{_rank}d")(_at_least(_rank))


def stretched(x: Tracer, shape: Shape) -> Tracer:
    step = Step(lambda builder, value: builder.broadcast(value, shape))
    return x.viewed(step, Order.SLICED if views.has_one_long_axis(shape) else Order.UNKNOWN)


@implements("numpy.broadcast_to", always=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    return stretched(viewable(array), as_shape(shape))


@implements("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = [viewable(a) for a in args]
    shape = ops().common_shape(*(x.dims for x in arrays))
    return tuple(x if x.dims == shape else stretched(x, shape) for x in arrays)


@implements("numpy.broadcast_shapes")
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(map(python_size, ops().common_shape(*map(as_shape, args))))


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    x = viewable(m)
    axes = as_axes(axis, x.ndim)
    return getitem(x, tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)))


@implements("numpy.flipud")
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements("numpy.fliplr")
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements("numpy.rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x = viewable(m)
    first, second = as_axes(axes, x.ndim)
    turns = concrete(k, "for the number of turns") % 4
    x = flip(x, [(), second, (first, second), first][turns])
    return swapaxes(x, first, second) if turns % 2 else x


@implements("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Tracer:
    if writeable:
        raise unsupported("overlapping windows can't be written to: leave out writeable=True")
    result, builder, windows = viewable(x), ops(), as_shape(window_shape)
    listed = range(result.ndim) if axis is None else axis
    axes = [as_axis(i, result.ndim) for i in (listed if hasattr(listed, "index") else [listed])]
    if len(axes) != len(windows):
        raise blamed(ExecutionValueError, f"{len(axes)} axes can't have {len(windows)} windows")
    for i, window in zip(axes, windows, strict=True):
        size = result.dims[i]
        message = "a window of ", window, " doesn't fit a size of ", size
        expect_at_least(size, window, ExecutionValueError, *message)
        starts = builder.unsqueeze(builder.emit(P.iota, size=size - window + 1), [1])
        places = builder.apply(P.add, starts, builder.emit(P.iota, size=window))
        result = views.moved(views.gathered(result, places, i), [i + 1], [result.ndim])
    return views.read_only(result, Order.UNKNOWN)
