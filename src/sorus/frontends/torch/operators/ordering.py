"""Sorting, searching, and reductions that give indices."""

from sorus import primitives as P
from sorus.errors import ExecutionIndexError
from sorus.frontends.compose import ordering
from sorus.frontends.compose.indexing import flattened, gather_elements
from sorus.frontends.compose.terms import is_nan, where
from sorus.frontends.torch.node_ops import NodeOps, Operand, exactly
from sorus.frontends.torch.operators.elementwise import compared_in
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.ordering import picked, positions
from sorus.primitives.rules import Term


def _define_extreme(name: str, op: Primitive) -> None:
    @converts(f"{name}.dim")
    def with_index(ops: NodeOps, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        x, axis = ops.along(x, dim)
        message = ExecutionIndexError, f"an empty axis has no {name}"
        ops.require_zero(dims.ifzero(x.shape[axis], 1, 0), message)
        return ops.emit(op, x, axes=(axis,)), ordering.arg_extreme(ops, op, x, axis)

    @converts(f"arg{name}")
    def index(ops: NodeOps, x: Value, dim: int | None, keepdim: bool) -> Value:
        return with_index(ops, flattened(ops, x) if dim is None else x, dim or 0, keepdim)[1]

    @converts(f"cum{name}")
    def running(ops: NodeOps, x: Value, dim: int) -> tuple[Value, Value]:
        x, axis = ops.along(x, dim)
        values = Term(ops, x)
        extremes = values.emit(P.cumulative, axis=axis, reduction=name)
        marks = where(
            values.equals(extremes) | is_nan(values), Term(ops, positions(ops, x, axis)), 0
        )
        return extremes.value, marks.emit(P.cumulative, axis=axis, reduction="max").value


_define_extreme("max", P.reduce_max)
_define_extreme("min", P.reduce_min)


@converts("sort sort.stable")
def sort(
    ops: NodeOps, x: Value, dim: int, descending: bool, *, stable: bool | None = None
) -> tuple[Value, Value]:
    return ordering.sort(ops, *ops.along(x, dim), descending)


@converts("topk")
def top_k(
    ops: NodeOps, x: Value, k: Dim, dim: int, largest: bool, in_order: bool
) -> tuple[Value, Value]:
    x, axis = ops.along(x, dim)
    return ordering.top_k(ops, x, k, axis, largest)


@converts("kthvalue")
def kth_value(ops: NodeOps, x: Value, k: Dim, dim: int, keepdim: bool) -> tuple[Value, Value]:
    x, axis = ops.along(x, dim)
    index = ops.slice_axis(ordering.sort_order(ops, x, axis), axis, k - 1, 1)
    return picked(ops, x, index, axis), index


@converts("median.dim")
def median(ops: NodeOps, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    """The lower of the two middle elements, or the first NaN."""
    x, axis = ops.along(x, dim)
    middle = Term(ops, kth_value(ops, x, (x.shape[axis] + 1) // 2, axis, keepdim)[1])
    has_nan = is_nan(Term(ops, x).emit(P.reduce_max, axes=(axis,)))
    index = where(has_nan, Term(ops, ordering.arg_extreme(ops, P.reduce_max, x, axis)), middle)
    return picked(ops, x, index.value, axis), index.value


converts("median.default")(lambda ops, x: median(ops, flattened(ops, x), 0, False)[0])


@converts("searchsorted")
def search_sorted(
    ops: NodeOps,
    table: Value,
    x: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    dtype = compared_in(ops)
    table, keys = ops.cast(table, dtype), ops.value(x, dtype)
    table = gather_elements(ops, table, sorter, table.rank - 1) if sorter else table
    rows = flattened(ops, keys)
    if table.rank > 1:
        rows = exactly(ops, keys, (*table.shape[:-1], keys.shape[-1]))
    found = ops.emit(P.searchsorted, table, rows, right=right or side == "right")
    return ops.reshape(found, keys.shape)


converts("bucketize")(lambda ops, x, table, **options: search_sorted(ops, table, x, **options))
