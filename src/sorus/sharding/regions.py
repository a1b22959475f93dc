"""The part of an array that one rank holds."""

from typing import TypeAlias

#: `(start, stop)` pairs along one axis, ascending and disjoint. There may be none.
Ranges: TypeAlias = tuple[tuple[int, int], ...]
#: The ranges of each axis. A rank stores their elements side by side, as one row-major array.
Region: TypeAlias = tuple[Ranges, ...]


def whole(shape: tuple[int, ...]) -> Region:
    return tuple(((0, size),) if size else () for size in shape)


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(sum(stop - start for start, stop in ranges) for ranges in region)
