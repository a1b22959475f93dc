"""Cutting the regions of an array into boxes that are small enough to pass around."""

import bisect
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from sorus.executable.resident import Resident
from sorus.ir.dtypes import Array
from sorus.sharding.regions import Ranges, Region, whole

#: One `(start, stop)` for each axis of the whole array.
Box: TypeAlias = tuple[tuple[int, int], ...]


class Sharded(Resident):
    """An array of which each rank holds a region. Together they hold all of it."""

    #: By rank. They may overlap, repeat or be empty.
    regions: tuple[Region, ...]
    #: This rank's elements, row-major.
    local: Array

    @property
    def _has_elements(self) -> bool:
        """It has none if it was made only for a plan."""
        return "local" in vars(self)

    def copy(self) -> Self:
        """A copy that is split in the same way."""
        result = self._zeros(self.dtype)
        result[...] = self
        return result


def cells(regions: Sequence[Region]) -> Iterator[tuple[Region, list[int]]]:
    """Disjoint parts of the regions, each with the positions of those that hold all of it."""
    axes = [_stretches(ranges).items() for ranges in zip(*regions, strict=True)]
    for parts in itertools.product(*axes):
        holders = set(range(len(regions))).intersection(*(inside for inside, _ in parts))
        if holders:
            yield tuple(ranges for _, ranges in parts), sorted(holders)


def _stretches(axis: Sequence[Ranges]) -> dict[frozenset[int], Ranges]:
    """The parts of one axis, by the set of regions that they lie in."""
    edges = sorted({edge for ranges in axis for pair in ranges for edge in pair})
    inside: list[set[int]] = [set() for _ in edges[1:]]
    for holder, ranges in enumerate(axis):
        for start, stop in ranges:
            for i in range(bisect.bisect_left(edges, start), bisect.bisect_left(edges, stop)):
                inside[i].add(holder)
    found: dict[frozenset[int], list[tuple[int, int]]] = {}
    for holders, pair in zip(inside, itertools.pairwise(edges), strict=True):
        found.setdefault(frozenset(holders), []).append(pair)
    return {holders: tuple(pairs) for holders, pairs in found.items()}


def boxes(region: Region, most: int) -> Iterator[Box]:
    """A region in boxes of at most `most` elements, in row-major order if it is one box itself."""
    for box in itertools.product(*region):
        steps, room = [], most
        for size in reversed(extent(box)):
            steps.append(max(min(size, room), 1))
            room //= max(size, 1)
        cuts = [
            [(i, min(i + step, stop)) for i in range(start, stop, step)]
            for (start, stop), step in zip(box, reversed(steps), strict=True)
        ]
        yield from itertools.product(*cuts)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(extent(box))


def region_of(box: Box) -> Region:
    return tuple((pair,) for pair in box)


def index_in(region: Region, box: Box) -> tuple[Any, ...]:
    """What selects a view of `box` from the array that holds `region`."""
    firsts = [
        sum(min(stop, first) - start for start, stop in ranges if start < first)
        for ranges, (first, _) in zip(region, box, strict=True)
    ]
    return (*(slice(i, i + size) for i, size in zip(firsts, extent(box), strict=True)), ...)


def shared_boxes(a: Region, b: Region) -> Iterator[Box]:
    axes = [
        [(max(i, k), min(j, m)) for i, j in first for k, m in second if max(i, k) < min(j, m)]
        for first, second in zip(a, b, strict=True)
    ]
    return itertools.product(*axes)


def copy_shared(source: Array, held: Region, target: Array, wanted: Region) -> None:
    """Copy the elements that both regions have."""
    for box in shared_boxes(held, wanted):
        target[index_in(wanted, box)] = source[index_in(held, box)]


def bytes_of(x: Array) -> Array:
    """A view if `x` is row-major, and otherwise a copy."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


def checksum(x: Array) -> int:
    """Of the elements in row-major order, with no copy of them all."""
    crc, region = 0, whole(x.shape)
    for box in boxes(region, 1 << 17):
        crc = zlib.crc32(bytes_of(x[index_in(region, box)]).data, crc)
    return crc
