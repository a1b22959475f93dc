"""Bucket elimination: the least sum of tables over a sparse graph.

A variable's bucket adds the tables that mention it and takes the least over its options, which
leaves a table over its neighbors, the message. The table of an edge that is cut gets a
bucket of its own (a mini-bucket), and the result is then only a lower bound.

All tables lie in one array, the pool, with their axes in the order of elimination. Buckets of
the same form and depth, such as those of repeated layers, are computed together.
"""

from collections import defaultdict
from itertools import chain, pairwise
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from sorus.sharding.search.packed import NOBODY, Indices
from sorus.sharding.search.problem import Table

Scope: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]

#: The entries of the buckets that are computed together.
_BATCH = 1 << 21


class _Batch(NamedTuple):
    #: The shape that each table has among its bucket's axes.
    shapes: tuple[Shape, ...]
    #: Where the tables and, in the last row, the messages start: a column for each bucket.
    offsets: Indices


class Elimination:
    """For variables that are numbered in the order of elimination.

    `scopes` gives the ascending variables of each table, and starts with one for each variable
    alone. `cut` has the numbers of the tables that are kept apart.
    """

    def __init__(self, options: list[int], scopes: list[Scope], cut: set[int]) -> None:
        self.options = np.array([*options, 1], np.intp)
        self.given = len(scopes)
        scopes = list(scopes)
        forms, depths, senders = self._fill_buckets(options, scopes, cut)

        lengths = np.fromiter(map(len, scopes), np.intp, len(scopes))
        self.scopes = np.full((len(scopes), lengths.max(initial=1)), NOBODY)
        filled = np.arange(self.scopes.shape[1]) < lengths[:, None]
        self.scopes[filled] = np.fromiter(chain.from_iterable(scopes), np.intp)
        extents = self.options[self.scopes]
        spans = extents[:, ::-1].cumprod(axis=1)[:, ::-1]
        self.strides = spans // extents
        self.offsets = np.append(0, spans[:, 0].cumsum())
        #: The variable that sends each message. The messages follow the given tables.
        self.senders = np.array(senders, np.intp)
        self._totals = self.offsets[:-1][lengths == 0]
        self._batches = [
            _Batch(shapes, self.offsets[np.array(tables[start : start + step]).T])
            for (_, shapes), tables in sorted(forms.items())
            for step in [max(_BATCH // prod(map(max, zip(*shapes, strict=True))), 1)]
            for start in range(0, len(tables), step)
        ]
        self._levels = self._by_depth(np.array(depths, np.intp))

    def _fill_buckets(
        self, options: list[int], scopes: list[Scope], cut: set[int]
    ) -> tuple[dict[tuple[int, tuple[Shape, ...]], list[list[int]]], list[int], list[int]]:
        """Appends the messages to `scopes`, and sorts the buckets by depth and form."""
        buckets: list[list[int]] = [[] for _ in options]
        for table, scope in enumerate(scopes):
            buckets[scope[0]].append(table)
        depths = [0] * len(options)
        forms = defaultdict(list)
        senders = []
        for variable, bucket in enumerate(buckets):
            depth = depths[variable]
            parts = [bucket]
            if not cut.isdisjoint(bucket):
                parts = [[table] for table in bucket if table in cut]
                parts.append([table for table in bucket if table not in cut])
            for tables in parts:
                axes = sorted({axis for table in tables for axis in scopes[table]})
                shapes = [
                    tuple([options[axis] if axis in scope else 1 for axis in axes])
                    for scope in map(scopes.__getitem__, tables)
                ]
                forms[depth, tuple(shapes)].append([*tables, len(scopes)])
                if len(axes) > 1:
                    buckets[axes[1]].append(len(scopes))
                    if depths[axes[1]] <= depth:
                        depths[axes[1]] = depth + 1
                scopes.append(tuple(axes[1:]))
                senders.append(variable)
        return forms, depths, senders

    def _by_depth(self, depths: Indices) -> list[tuple[Indices, Indices]]:
        """From the roots down: tables sorted by their bucket, and where each bucket begins."""
        tables = np.flatnonzero(self.scopes[:, 0] != NOBODY)
        owners = self.scopes[tables, 0]
        tables = tables[np.lexsort((owners, -depths[owners]))]
        owners = self.scopes[tables, 0]
        begins = np.diff(owners, prepend=NOBODY) != 0
        levels = np.flatnonzero(np.diff(depths[owners], prepend=-1, append=-1)).tolist()
        return [(tables[a:b], begins[a:b].nonzero()[0]) for a, b in pairwise(levels)]

    def eliminate(self, entries: Table) -> Table:
        """The pool: the entries of the given tables, and then those of the messages."""
        pool = np.empty(self.offsets[-1])
        pool[: len(entries)] = entries
        for shapes, offsets in self._batches:
            # The batch is the last axis, since NumPy is slow where that is short.
            tables = [
                np.ascontiguousarray(_windows(pool, prod(shape))[starts].T).reshape(*shape, -1)
                for shape, starts in zip(shapes, offsets, strict=False)
            ]
            tables.sort(key=np.size)
            message = sum(tables[1:], tables[0]).min(axis=0).reshape(-1, offsets.shape[1])
            _windows(pool, len(message))[offsets[-1]] = message.T
        return pool

    def bound(self, pool: Table) -> Table:
        """No choices have a smaller sum. Pools may be stacked along a second axis."""
        return np.asarray(pool[self._totals].sum(axis=0))

    def choose(self, pool: Table) -> Indices:
        """The best option of each variable, given those that were eliminated after it."""
        choices = np.zeros(len(self.options), np.intp)
        every = np.arange(self.options.max())
        for tables, begins in self._levels:
            scopes, strides = self.scopes[tables], self.strides[tables]
            starts = self.offsets[tables] + (choices[scopes] * strides).sum(axis=1)
            # Past its last option a variable repeats it, and the first of equals wins.
            tried = np.minimum(every, self.options[scopes[:, :1]] - 1)
            sums = np.add.reduceat(pool[starts[:, None] + tried * strides[:, :1]], begins)
            choices[scopes[begins, 0]] = sums.argmin(axis=1)
        return choices


def _windows(pool: Table, size: int) -> Table:
    """Row `i` is `pool[i : i + size]`. NumPy's sliding_window_view takes ten times as long."""
    return np.ndarray((len(pool) - size + 1, size), pool.dtype, pool, 0, pool.strides * 2)
