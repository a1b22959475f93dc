"""The nodes that take one device's part of a tensor from one spread to another."""

import math
from dataclasses import dataclass
from typing import Any

from sorus import primitives as P
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Value
from sorus.primitives.rules import is_zero
from sorus.primitives.shapes import with_size
from sorus.sharding.placements import Hop, Mesh, Split, Spread, position_of, route


@dataclass(frozen=True)
class Seat:
    """A device's place in its mesh."""

    mesh: Mesh
    rank: int
    #: For a mesh that is laid out in time: which turn this is, as a symbol. All parts are equal.
    turn: Dim | None = None

    @property
    def device(self) -> int:
        return self.rank % math.prod(self.mesh)

    def place(self, along: int) -> int:
        return position_of(self.device, self.mesh)[along]

    def units_before(self, along: int, counts: list[int]) -> Dim:
        return sum(counts[: self.place(along)]) if self.turn is None else self.turn

    def group(self, along: int) -> tuple[int, ...]:
        stride, place = math.prod(self.mesh[along + 1 :]), self.place(along)
        return tuple(self.rank + (i - place) * stride for i in range(self.mesh[along]))


def redistribute(ops: P.Ops, seat: Seat, x: Value, source: Spread, target: Spread) -> Value:
    for hop in route(source, target):
        x = _communicate(ops, seat, x, hop) if hop.collective else _take_share(ops, seat, x, hop)
    return x


def _take_share(ops: P.Ops, seat: Seat, x: Value, hop: Hop) -> Value:
    split, place = hop.after[hop.along], seat.place(hop.along)
    if not isinstance(split, Split):
        return (
            x if is_zero(x) else _as_term(ops, x, split, place if seat.turn is None else seat.turn)
        )
    counts, size = split.counts(seat.mesh[hop.along]), x.shape[split.axis]
    unit = size // (split.outer * split.units)
    start = seat.units_before(hop.along, counts)
    if isinstance(start, int) and split.outer == 1:
        return ops.slice_axis(x, split.axis, start * unit, counts[place] * unit)
    units = ops.reshape(x, unfolded(x.shape, split.axis, split.outer, split.units, unit))
    block = ops.slice_axis(units, split.axis + 1, start, counts[place])
    return ops.reshape(block, with_size(x.shape, split.axis, split.outer * counts[place] * unit))


def _as_term(ops: P.Ops, x: Value, reduction: str | None, place: Dim) -> Value:
    """The first device contributes it all. Only a sum would count a repeated term twice."""
    if reduction in ("max", "min") or place == 0:
        return x
    nothing = ops.broadcast(ops.scalar(-0.0 if reduction == "sum" else 1, x.dtype), x.shape)
    if isinstance(place, int):
        return nothing
    return ops.apply(P.where, ops.apply(P.equal, ops.sizes([place], ()), 0), x, nothing)


def unfolded(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _communicate(ops: P.Ops, seat: Seat, x: Value, hop: Hop) -> Value:
    (before, after), group = hop.ends, seat.group(hop.along)
    if hop.collective == "all_reduce":
        return ops.emit(P.all_reduce, x, op=before, group=group)
    member, shape = seat.place(hop.along), list(x.shape)
    runs = {split.axis: split.outer for split in hop.ends if isinstance(split, Split)}
    apart = x.shape
    for axis in sorted((axis for axis in runs if runs[axis] > 1), reverse=True):
        apart = unfolded(apart, axis, runs[axis], shape[axis] // runs[axis])
    x = ops.reshape(x, apart)

    def blocks(split: Split, *, is_joined: bool) -> tuple[int, tuple[Dim, ...]]:
        axis = split.axis + sum(runs[other] > 1 for other in runs if other <= split.axis)
        counts = split.counts(len(group))
        units = (counts[member], split.units) if is_joined else (split.units, counts[member])
        unit = apart[axis] // units[0]
        shape[split.axis] = split.outer * unit * units[1]
        return axis, tuple(count * unit for count in counts)

    attrs: dict[str, Any] = {"group": group, "member": member}
    if isinstance(after, Split):
        attrs["axis"], attrs["sizes"] = blocks(after, is_joined=False)
    if not isinstance(before, Split):
        x = ops.emit(P.reduce_scatter, x, op=before, **attrs)
    elif after:
        attrs["join_axis"], attrs["join_sizes"] = blocks(before, is_joined=True)
        x = ops.emit(P.all_to_all, x, **attrs)
    else:
        attrs["axis"], attrs["sizes"] = blocks(before, is_joined=True)
        x = ops.emit(P.all_gather, x, **attrs)
    return ops.reshape(x, shape)
