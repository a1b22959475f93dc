"""How a tensor lies on a mesh of devices, and the hops from one such spread to another."""

import functools
import math
from typing import NamedTuple, TypeAlias

from sorus.sharding.regions import Region, whole


class Split(NamedTuple):
    """The axis is `outer` runs of `units` equal pieces, and a device has a block of each run.

    The fused weight of queries, keys and values needs three runs, for a device to get whole heads.
    Where the devices divide the pieces evenly, `units` is the number of devices."""

    axis: int
    outer: int
    units: int

    def counts(self, devices: int) -> list[int]:
        """How many units each device has. The first has the most."""
        share, extra = divmod(self.units, devices)
        return [share + (place < extra) for place in range(devices)]


#: Along one axis of the mesh: a split, None if each device has it all, or the name of the
#: reduction that has yet to combine the devices' terms.
Placement: TypeAlias = Split | str | None
#: A placement for each axis of the mesh.
Spread: TypeAlias = tuple[Placement, ...]
#: The number of devices along each axis. Ranks count through it in row-major order.
Mesh: TypeAlias = tuple[int, ...]


def is_possible(spread: Spread) -> bool:
    axes = [x.axis for x in spread if isinstance(x, Split)]
    return len(set(axes)) == len(axes) and len({x for x in spread if isinstance(x, str)}) < 2


def position_of(device: int, mesh: Mesh) -> tuple[int, ...]:
    return tuple(device // math.prod(mesh[i + 1 :]) % size for i, size in enumerate(mesh))


@functools.lru_cache(1 << 16)
def local_shape(
    shape: tuple[int, ...], spread: Spread, mesh: Mesh, device: int = 0
) -> tuple[int, ...]:
    sizes = list(shape)
    for split, devices, place in zip(spread, mesh, position_of(device, mesh), strict=True):
        if isinstance(split, Split):
            sizes[split.axis] = sizes[split.axis] // split.units * split.counts(devices)[place]
    return tuple(sizes)


def region_of(shape: tuple[int, ...], spread: Spread, mesh: Mesh, device: int) -> Region:
    ranges = list(whole(shape))
    for split, devices, place in zip(spread, mesh, position_of(device, mesh), strict=True):
        if isinstance(split, Split):
            run, counts = shape[split.axis] // split.outer, split.counts(devices)
            start, stop = (run // split.units * sum(counts[:i]) for i in (place, place + 1))
            ranges[split.axis] = tuple(
                (i + start, i + stop) for i in range(0, shape[split.axis], run)
            )
    return tuple(ranges)


class Hop(NamedTuple):
    """A change of placement along one axis of the mesh."""

    along: int
    before: Spread
    after: Spread

    @property
    def ends(self) -> tuple[Placement, Placement]:
        return self.before[self.along], self.after[self.along]

    @property
    def collective(self) -> str | None:
        """The name of the primitive that it takes. From a whole tensor it takes none."""
        before, after = self.ends
        if isinstance(before, str):
            return "reduce_scatter" if after else "all_reduce"
        return before and ("all_to_all" if after else "all_gather")


#: What shrinks a tensor comes first, so that the other hops carry less.
_ORDER = (None, "reduce_scatter", "all_to_all", "all_reduce", "all_gather")


@functools.lru_cache(1 << 16)
def route(source: Spread, target: Spread) -> tuple[Hop, ...]:
    if source == target:
        return ()

    def hop(along: int, placement: Placement) -> Hop:
        return Hop(along, source, (*source[:along], placement, *source[along + 1 :]))

    pending = [i for i, placement in enumerate(source) if placement != target[i]]
    taken = {x.axis for x in source if isinstance(x, Split)}
    ends = [(i, target[i]) for i in pending]
    direct = [hop(i, x) for i, x in ends if not x or (isinstance(x, Split) and x.axis not in taken)]
    # Two splits may each want the other's axis, and only a whole tensor can become a term.
    detours = [hop(i, None) for i in pending if source[i]]
    first = min(
        direct or detours or [hop(*ends[0])], key=lambda each: _ORDER.index(each.collective)
    )
    return first, *route(first.after, target)


@functools.lru_cache(1 << 16)
def communicates(source: Spread, target: Spread) -> bool:
    return any(hop.collective for hop in route(source, target))
