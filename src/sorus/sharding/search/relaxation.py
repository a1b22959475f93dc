"""The problem with a price on memory in place of the limit, which elimination can solve."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sorus.sharding.search.elimination import Elimination, Scope
from sorus.sharding.search.ordering import elimination_order
from sorus.sharding.search.packed import NOBODY, Candidate, Indices, Mask, Packed, Terms
from sorus.sharding.search.problem import Table

#: At an effort of 1, the most entries of one bucket, and of all together.
_WIDEST = 1 << 20
_WORK = 1 << 26


class Objective(NamedTuple):
    """`weight` times the cost, and a price for each byte at each moment."""

    weight: float
    prices: Table

    def of(self, candidate: Candidate) -> float:
        if candidate.cost == np.inf:
            return np.inf
        return self.weight * candidate.cost + float(self.prices @ candidate.memory)


class _Scattered(NamedTuple):
    """The entries of some terms that aren't zero, and their places in the pool."""

    terms: Indices
    places: Indices
    values: Table


class Relaxation:
    def __init__(self, problem: Packed, effort: float) -> None:
        self.problem = problem
        count = len(problem.options) - 1
        pairs = np.hstack([problem.costs.variables, problem.usages.variables])
        pairs = pairs[:, (pairs != NOBODY).all(axis=0)]
        edges = np.stack(np.divmod(np.unique(pairs.min(0) * count + pairs.max(0)), max(count, 1)))
        order, sizes = elimination_order(
            problem.options[:-1].tolist(), zip(*edges.tolist(), strict=True)
        )
        #: The place of each variable in the order, which is its number in `elimination`.
        self.ranks = np.append(np.argsort(order), NOBODY)
        self._edges = np.sort(self._keys(self.ranks[edges]))
        scopes: list[Scope] = [(variable,) for variable in range(count)]
        scopes += zip(*np.stack(np.divmod(self._edges, count + 1)).tolist(), strict=True)
        self.elimination = Elimination(
            problem.options[order].tolist(), scopes, _affordable_width(sizes, effort)
        )
        self._size = int(self.elimination.offsets[self.elimination.given])
        _, places, values = self._scatter(problem.costs)
        costs = np.bincount(places, values, self._size).astype(np.float64)
        self._forbidden = np.flatnonzero(costs == np.inf)
        costs[self._forbidden] = 0
        self._costs = costs

    @property
    def is_exact(self) -> bool:
        return not self.elimination.split

    def minimize(self, objective: Objective) -> tuple[Candidate, float]:
        """Good choices, the best if `is_exact`, and a value that no choices go below."""
        entries = self.entries(objective)
        pool = self.elimination.eliminate(entries)
        bound = float(self.elimination.bound(pool)) + self.constant(objective)
        found = self.problem.evaluate(self.elimination.choose(pool)[self.ranks])
        return found, bound

    def entries(self, objective: Objective) -> Table:
        """The tables of the objective. What has an infinite cost stays so at any weight."""
        entries = self._costs * objective.weight
        if objective.prices.any():
            terms, places, values = self._usages
            rents = self.problem.rents(objective.prices)
            entries += np.bincount(places, values * rents[terms], self._size)
        entries[self._forbidden] = np.inf
        return entries

    def constant(self, objective: Objective) -> float:
        """The part of the objective that no variable changes, and `entries` leaves out."""
        cost, memory = self._fixed
        return objective.of(Candidate(self.ranks, cost, memory, 0))

    @cached_property
    def _fixed(self) -> tuple[float, Table]:
        costs, usages = (
            np.where((terms.variables == NOBODY).all(axis=0), terms.values[terms.offsets], 0)
            for terms in (self.problem.costs, self.problem.usages)
        )
        return float(costs.sum()), self.problem.over_time(usages)

    @cached_property
    def _usages(self) -> _Scattered:
        return self._scatter(self.problem.usages)

    def _keys(self, ranks: Indices) -> Indices:
        return np.asarray(ranks.min(axis=0) * len(self.ranks) + ranks.max(axis=0))

    def _scatter(self, terms: Terms) -> _Scattered:
        ranks = self.ranks[terms.variables]
        alone: Mask = (ranks == NOBODY).any(axis=0)
        edges = len(self.ranks) - 1 + np.searchsorted(self._edges, self._keys(ranks))
        starts = self.elimination.offsets[np.where(alone, ranks.max(axis=0), edges)]
        swapped = ranks[0] > ranks[1]
        rows, columns = self.elimination.options[np.where(swapped, ranks[::-1], ranks)]
        down, across = np.where(swapped, terms.strides[::-1], terms.strides)
        sizes = np.where(ranks.max(axis=0) == NOBODY, 0, rows * columns)
        which = np.repeat(np.arange(len(sizes)), sizes)
        within = np.arange(len(which)) - (sizes.cumsum() - sizes)[which]
        row, column = np.divmod(within, columns[which])
        values = terms.values[terms.offsets[which] + row * down[which] + column * across[which]]
        kept = values.nonzero()
        return _Scattered(which[kept], (starts[which] + within)[kept], values[kept])


def _affordable_width(sizes: list[int], effort: float) -> int:
    widest = int(_WIDEST * effort)
    clipped = np.array([min(size, widest) for size in sizes])
    while widest > 1 and np.minimum(clipped, widest).sum() > _WORK * effort:
        widest //= 2
    return widest
