"""Operations that depend on the order of elements: running totals, sorting and searching.

In sorted order NaN comes last, and the two zeros are equal.
"""

import numpy as np

from sorus.ir import dims
from sorus.ir.dtypes import Array, accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Primitive, Sample, Sharding
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.movement import gather, iota, scatter
from sorus.primitives.ops import Ops
from sorus.primitives.reduction import reduce_max, reduce_min, reduce_prod, reduce_sum
from sorus.primitives.rules import Term, along_next_axes, apply, formula, zeros
from sorus.primitives.shapes import check_axes
from sorus.primitives.sharding import ACROSS_AXIS, except_axes

#: The values of `cumulative`'s attribute `reduction`.
RUNNING: dict[str, tuple[Primitive, np.ufunc]] = {
    "sum": (reduce_sum, np.add),
    "prod": (reduce_prod, np.multiply),
    "max": (reduce_max, np.maximum),
    "min": (reduce_min, np.minimum),
}


def positions(ops: Ops, x: Value, axis: int) -> Value:
    """Each element's index on `axis`, in a shape that broadcasts to that of `x`."""
    size = x.shape[axis]
    return ops.reshape(ops.emit(iota, size=size), (size, *(1,) * (x.rank - axis - 1)))


def _flat_places(ops: Ops, x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened `x` are the elements at these indices on `axis`."""
    places = ops.scalar(0, i64)
    for other, size in enumerate(x.shape):
        index = indices if other == axis else positions(ops, x, other)
        places = ops.apply(E.add, ops.apply(E.mul, places, ops.sizes([size], ())), index)
    return places


def picked(ops: Ops, x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, for indices that are known to be in range."""
    places = indices if x.rank == 1 else _flat_places(ops, x, indices, axis)
    return ops.emit(gather, ops.reshape(x, [x.type.size]), places, axis=0)


def _cumulative_type(checks: Checks, x: TensorType, *, axis: int, reduction: str) -> TensorType:
    check_axes(checks, [axis], x.rank)
    checks.that(reduction in RUNNING, f"the reduction must be one of {', '.join(RUNNING)}")
    checks.that(x.dtype in RUNNING[reduction][0].dtypes, f"{x.dtype} has no {reduction}")
    return TensorType(x.dtype, x.shape)


def _sums_to_end(x: Term, axis: int) -> Term:
    ops, size = x.ops, x.value.shape[axis]

    def flipped(value: Value) -> Value:
        return ops.slice_axis(value, axis, size - 1, size, -1)

    wide = flipped(ops.cast(x.value, accumulator(x.value.dtype)))
    sums = flipped(ops.emit(cumulative, wide, axis=axis, reduction="sum"))
    return Term(ops, ops.cast(sums, x.value.dtype))


def _product_gradient(g: Term, result: Term, x: Term, axis: int) -> Term:
    """A zero can't be divided out, so the products are taken again without it. Doing that for the
    first two zeros is enough for the second derivative."""
    is_zero = x.equals(0)
    zeros_so_far = is_zero.emit(E.cast, dtype=i64).emit(cumulative, axis=axis, reduction="sum")
    gradient = _sums_to_end(g * result, axis) / apply(E.where, is_zero, 1, x)
    for number in 1, 2:
        is_this = is_zero & zeros_so_far.equals(number)
        without = apply(E.where, is_this, 1, x).emit(cumulative, axis=axis, reduction="prod")
        gradient = apply(E.where, is_this, _sums_to_end(g * without, axis), gradient)
    return gradient


def _extreme_gradient(g: Term, result: Term, x: Term, axis: int) -> Term:
    """Each result comes from the latest element that equals it."""
    ops, is_source = g.ops, x.equals(result) | apply(E.not_equal, x, x)
    marks = apply(E.where, is_source, Term(ops, positions(ops, x.value, axis)), 0)
    sources = marks.emit(cumulative, axis=axis, reduction="max").value
    places = _flat_places(ops, x.value, sources, axis)
    total = zeros(ops, TensorType(x.value.dtype, (dims.product(x.value.shape),)))
    total = ops.emit(scatter, total, places, g.value, axis=0, add=True)
    return Term(ops, ops.reshape(total, x.value.shape))


@formula
def _cumulative_gradient(g: Term, result: Term, x: Term, *, axis: int, reduction: str) -> Term:
    if reduction == "sum":
        return _sums_to_end(g, axis)
    return (_product_gradient if reduction == "prod" else _extreme_gradient)(g, result, x, axis)


#: Each element combined with all before it on `axis`, from the first on, rounding at each step.
cumulative: Primitive = Primitive(
    "cumulative",
    ("x",),
    _cumulative_type,
    lambda x, *, axis, reduction: RUNNING[reduction][1].accumulate(x, axis, x.dtype),
    attrs=("axis", "reduction"),
    gradient=_cumulative_gradient,
    batching=along_next_axes,
    sharding=ACROSS_AXIS,
    samples=[
        Sample([(3, 7)], {"axis": 1, "reduction": "sum"}),
        Sample([(2, 4, 19)], {"axis": 1, "reduction": "prod"}),
        Sample([(5, 3)], {"axis": 0, "reduction": "max"}),
        Sample([(9,)], {"axis": 0, "reduction": "min"}),
        Sample([(2, 0)], {"axis": 1, "reduction": "sum"}),
    ],
)


def _sortable(x: Array) -> Array:
    """bfloat16's own order has no place for NaN."""
    return x.astype(accumulator(x.dtype))


def _argsort_type(checks: Checks, x: TensorType, *, axis: int) -> TensorType:
    check_axes(checks, [axis], x.rank)
    return TensorType(i64, x.shape)


#: The indices that put `axis` in order. Equal elements keep theirs.
argsort = Primitive(
    "argsort",
    ("x",),
    _argsort_type,
    lambda x, *, axis: np.argsort(_sortable(x), axis, kind="stable").astype(i64),
    attrs=("axis",),
    batching=along_next_axes,
    sharding=ACROSS_AXIS,
    samples=[
        Sample([(3, 37)], {"axis": 1}),
        Sample([(300, 2)], {"axis": 0}),
        Sample([(2, 9, 3)], {"axis": 1}),
        Sample([(1,)], {"axis": 0}),
        Sample([(2, 0)], {"axis": 1}),
    ],
)


def _searchsorted_type(
    checks: Checks, table: TensorType, x: TensorType, *, right: bool
) -> TensorType:
    same_rows = table.rank == x.rank > 0 and table.shape[:-1] == x.shape[:-1]
    checks.that(same_rows, "the shapes must differ only in their last axes")
    return TensorType(i64, x.shape)


def _searchsorted(table: Array, x: Array, *, right: bool) -> Array:
    result = np.empty(x.shape, i64)
    for row in np.ndindex(x.shape[:-1]):
        entries, keys = _sortable(table[row]), _sortable(x[row])
        result[row] = np.searchsorted(entries, keys, "right" if right else "left")
    return result


_TABLES = np.array([[-1, 0, 0, 0.5, 2, np.nan], [0, 1, 2, 3, 4, 5]], np.float32)

#: Row by row, how many elements of a sorted table come before each of `x`. With `right`, equal
#: ones do too.
searchsorted = Primitive(
    "searchsorted",
    ("table", "x"),
    _searchsorted_type,
    _searchsorted,
    attrs=("right",),
    batching=lambda ops, batch, *inputs, right: ops.emit(
        batch.op, *batch.filled(ops, inputs), right=right
    ),
    sharding=Sharding(lambda shapes, **_: except_axes(shapes, [len(shapes[0]) - 1])),
    samples=[
        Sample([(2, 6), (2, 5)], {"right": right}, {0: _TABLES, 1: _TABLES[:, :0:-1].copy()})
        for right in (False, True)
    ]
    + [Sample([(0,), (4,)], {"right": False})],
)
