"""For tests of distributed arrays."""

import os
import pathlib

import numpy as np

from sorus.mpi import world


def random_regions(rng, shape, count):
    """Two ranks split an axis between them. The others have scattered copies, or nothing."""

    def ranges(mask):
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return tuple(map(tuple, edges.reshape(-1, 2).tolist()))

    masks = [[rng.random(n) < rng.choice([0, 0.6, 0.6, 1]) for n in shape] for _ in range(count)]
    first, second = rng.choice(count, 2, replace=count == 1)
    axis = rng.integers(len(shape))
    half = rng.random(shape[axis]) < 0.5
    masks[first], masks[second] = ([np.ones(n, bool) for n in shape] for _ in range(2))
    if first != second:
        masks[first][axis], masks[second][axis] = half, ~half
    return [tuple(map(ranges, axes)) for axes in masks]


def part_of(x, regions):
    for axis, ranges in enumerate(regions[world.rank()]):
        x = x.take(np.array([i for pair in ranges for i in range(*pair)], int), axis)
    return x


def resident_megabytes():
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
