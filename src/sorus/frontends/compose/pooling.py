"""Pooling to a fixed size, in bins whose lengths may differ."""

from collections.abc import Mapping

from sorus import primitives as P
from sorus.frontends.compose.terms import cast, counting, size_as, taken, where
from sorus.frontends.windows import Axis, averaged
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply


def bin_places(ops: P.Ops, size: Dim, count: Dim) -> tuple[Term, Term]:
    """A row of places for each of `count` bins, and which of them belong to the bin. The others
    repeat its last."""
    total, bins, number = size_as(ops, size), size_as(ops, count), counting(ops, count, 1)
    starts = apply(P.floor_div, number * total, bins)
    ends = apply(P.floor_div, (number + 1) * total + (bins - 1), bins)
    places = starts + counting(ops, dims.ceildiv(size, count) + 1)
    return apply(P.minimum, places, ends - 1), places < ends


def even_bins(x: Value, counts: Mapping[int, Dim]) -> list[Axis] | None:
    """The bins as windows on N, C, spatial..., if on each axis they have one fixed length."""
    axes = []
    for axis, size in enumerate(x.shape[2:], 2):
        length = dims.divide_exactly(size, counts.get(axis, size))
        if not isinstance(length, int) or length < 1:
            return None
        axes.append(Axis(size, length, length, 1, 0, 0))
    return axes


def bin_means(ops: P.Ops, x: Value, counts: Mapping[int, Dim]) -> Value:
    """N, C, spatial... with this many bins on these axes."""
    if set(counts.values()) == {1}:
        return ops.emit(P.reduce_mean, x, axes=tuple(counts))
    if windows := even_bins(x, counts):
        return averaged(ops, x, windows, True)
    means = cast(Term(ops, x), accumulator(x.dtype))
    for axis, count in reversed(list(counts.items())):
        places, inside = bin_places(ops, x.shape[axis], count)
        inside = Term(ops, ops.unsqueeze(inside.value, range(2, 1 + x.rank - axis)))
        lengths = cast(inside, means.value.dtype).emit(P.reduce_sum, axes=(1,))
        sums = where(inside, taken(means, places, axis), 0).emit(P.reduce_sum, axes=(axis + 1,))
        means = Term(ops, ops.squeeze((sums / lengths).value, [axis + 1]))
    return ops.cast(means.value, x.dtype)
