"""Looking rows up in a table, alone or in bags."""

import math

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.indexing import flattened, scatter, scatter_elements
from sorus.frontends.compose.terms import (
    cast,
    check,
    counting,
    differs,
    reshaped,
    size_as,
    taken,
    where,
)
from sorus.frontends.torch.node_ops import NodeOps
from sorus.frontends.torch.operators.indexing import from_zero
from sorus.frontends.torch.registry import converts
from sorus.ir.dims import Dim
from sorus.ir.dtypes import i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

_SUM, _MEAN, _MAX = range(3)


def _combined(rows: Term, places: Term, count: Dim, how: str = "add", start: float = 0) -> Term:
    """`count` rows, each of which combines those that have its place."""
    ops, x = rows.ops, rows.value
    empty = ops.broadcast(ops.scalar(start, x.dtype), (count, *x.shape[places.value.rank :]))
    return Term(ops, scatter(ops, empty, places.value, x, 0, how))


def _column(x: Term) -> Term:
    return reshaped(x, (*x.value.shape, 1))


@converts("embedding")
def embedding(ops: NodeOps, table: Value, indices: Value, *for_backward: object) -> Value:
    return ops.emit(P.gather, table, from_zero(ops, indices), axis=0)


@converts("embedding_dense_backward")
def embedding_backward(
    ops: NodeOps, g: Value, indices: Value, count: Dim, padding: Dim, by_frequency: bool
) -> Value:
    places = cast(Term(ops, flattened(ops, indices)), i64)
    rows = reshaped(ops.wide(g), (indices.type.size, g.shape[-1]))
    if by_frequency:
        ones = Term(ops, ops.broadcast(ops.scalar(1, rows.value.dtype), places.value.shape))
        rows = rows / _column(taken(_combined(ones, places, count), places))
    if padding != -1:
        rows = where(_column(places.equals(size_as(ops, padding))), 0, rows)
    return _combined(rows, places, count).value


class _Bags:
    def __init__(self, ops: NodeOps, indices: Value, offsets: Value, count: Dim, padding: Dim):
        self.count, self.indices = count, cast(Term(ops, from_zero(ops, indices)), i64)
        starts, numbers = ops.cast(offsets, i64), counting(ops, indices.shape[0]).value
        bags = Term(ops, ops.emit(P.searchsorted, starts, numbers, right=True)) - 1
        check(bags >= 0, ExecutionValueError, "the first offset must be 0")
        last = size_as(ops, count - 1)
        self.counts = (bags <= last) & differs(self.indices, size_as(ops, padding))
        self.bags = apply(P.minimum, bags, last)
        self.sizes = self.total(cast(self.counts, i64))

    def total(self, rows: Term) -> Term:
        return _combined(rows, self.bags, self.count)

    def means(self, sums: Term) -> Term:
        return sums / _column(cast(apply(P.maximum, self.sizes, 1), sums.value.dtype))


@converts("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    ops: NodeOps,
    table: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: Dim,
) -> tuple[Value | None, ...]:
    """The backward operators need only the last of the three helping results."""
    bags = _Bags(ops, indices, offsets, offsets.shape[0] - has_last_offset, padding)
    rows, counts = ops.wide(taken(Term(ops, table), bags.indices).value), _column(bags.counts)
    if mode != _MAX:
        sums = bags.total(where(counts, rows * _column(ops.wide(weights)) if weights else rows, 0))
        return (bags.means(sums) if mode == _MEAN else sums).value, None, None, None
    peaks = _combined(where(counts, rows, -math.inf), bags.bags, bags.count, "max", -math.inf)
    is_peak, none = counts & rows.equals(taken(peaks, bags.bags)), size_as(ops, indices.shape[0])
    numbers = where(is_peak, counting(ops, indices.shape[0], 1), none)
    firsts = apply(P.minimum, _combined(numbers, bags.bags, bags.count, "min", 2**62), none)
    listed = ops.emit(P.pad, bags.indices.value, ops.scalar(0, i64), low=(0,), high=(1,))
    result = where(_column(bags.sizes > 0), peaks, 0)
    return result.value, None, None, taken(Term(ops, listed), firsts).value


@converts("_embedding_bag_per_sample_weights_backward")
def embedding_bag_weights_backward(
    ops: NodeOps,
    g: Value,
    table: Value,
    indices: Value,
    offsets: Value,
    bag_of_each: Value,
    mode: int,
    padding: Dim,
) -> Value:
    bags = _Bags(ops, indices, offsets, g.shape[0], padding)
    products = taken(ops.wide(g), bags.bags) * taken(ops.wide(table), bags.indices)
    return where(_column(bags.counts), products.emit(P.reduce_sum, axes=(1,)), 0).value


@converts("_embedding_bag_backward")
def embedding_bag_backward(
    ops: NodeOps,
    g: Value,
    indices: Value,
    offsets: Value,
    bag_of_each: Value,
    bag_sizes: Value,
    peak_indices: Value,
    count: Dim,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding: Dim,
) -> Value:
    bags, by_bags = _Bags(ops, indices, offsets, g.shape[0], padding), ops.wide(g)
    if mode == _MAX:
        updates = where(_column(bags.sizes > 0), by_bags, 0).value
        empty = ops.broadcast(ops.scalar(0, updates.dtype), (count, g.shape[1]))
        return scatter_elements(ops, empty, peak_indices, updates, 0, "add")
    rows = taken(bags.means(by_bags) if mode == _MEAN else by_bags, bags.bags)
    rows = where(_column(bags.counts), rows * _column(ops.wide(weights)) if weights else rows, 0)
    return embedding_backward(ops, rows.value, indices, count, -1, by_frequency)
