"""The problem with a price on memory in place of the limit, which elimination can solve."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sorus.sharding.search.elimination import Elimination, Scope
from sorus.sharding.search.ordering import elimination_order
from sorus.sharding.search.packed import NOBODY, Candidate, Indices, Packed, Terms, spread_out
from sorus.sharding.search.problem import Table

#: At an effort of 1, the most entries of one bucket, and of all together.
_WIDEST = 1 << 22
_WORK = 1 << 26
#: A bucket's entries for each variable: with few, branching is cheaper than a large table.
_SHARE = 1 << 13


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
        self.effort = effort
        edges, strengths = problem.edges
        order, cut = elimination_order(
            problem.options[:-1].tolist(),
            list(zip(*edges.tolist(), strengths.tolist(), strict=True)),
            int(min(_WIDEST, _SHARE * len(problem.options)) * effort),
            int(_WORK * effort),
        )
        self.is_exact = not cut
        #: The place of each variable in the order, which is its number in `elimination`.
        self.ranks = np.append(np.argsort(order), NOBODY)
        self._edges, self._tables = np.unique(self._keys(self.ranks[edges]), return_index=True)
        self._tables += len(order)
        self._cut = np.array(cut, np.intp) + len(order)
        scopes: list[Scope] = [(variable,) for variable in range(len(order))]
        scopes += zip(*np.sort(self.ranks[edges], axis=0).tolist(), strict=True)
        self.elimination = Elimination(
            problem.options[order].tolist(), scopes, set(self._cut.tolist())
        )
        self._size = int(self.elimination.offsets[self.elimination.given])
        _, places, values = self._scatter(problem.costs)
        costs = np.bincount(places, values, self._size).astype(np.float64)
        self._forbidden = np.flatnonzero(costs == np.inf)
        costs[self._forbidden] = 0
        self._costs = costs

    def minimize(self, objective: Objective, known: list[Candidate]) -> tuple[Candidate, float]:
        """Good choices, the best if `is_exact`, and a value that no choices go below."""
        entries = self.entries(objective)
        choices, bound = self._least(entries)
        bound += self.constant(objective)
        best = self.problem.evaluate(choices)
        if self.is_exact or bound == np.inf:
            return best, bound
        if best.cost == np.inf:
            best = self.problem.evaluate(self._constraints._nearest(choices))
        best = self._improved(best, objective, entries)
        if (rival := min([best, *known], key=objective.of)) is not best:
            best = self._improved(rival, objective, entries)
        return best, bound

    def _least(self, entries: Table) -> tuple[Indices, float]:
        pool = self.elimination.eliminate(entries)
        return self.elimination.choose(pool)[self.ranks], float(self.elimination.bound(pool))

    @cached_property
    def _constraints(self) -> "Relaxation":
        """Only the terms that forbid something. They are fewer, and seldom need a cut."""
        return Relaxation(self.problem.constraints(), max(self.effort, 1))

    def _nearest(self, choices: Indices) -> Indices:
        """The choices of finite cost that differ in the fewest variables."""
        offsets = self.elimination.offsets
        entries = self.entries(Objective(0, np.zeros(0)))
        entries[offsets[self.ranks[:-1]] + choices[:-1]] -= 1
        return self._least(entries)[0]

    def _improved(self, best: Candidate, objective: Objective, entries: Table) -> Candidate:
        """Holds one end of every cut edge and solves exactly for the rest; then the other end."""
        for end in (0, 1):
            choices, _ = self._least(self._held(entries.copy(), best.choices, end))
            best = min(best, self.problem.evaluate(choices), key=objective.of)
        return best

    def _held(self, entries: Table, choices: Indices, end: int) -> Table:
        """Leaves that end of each cut edge one option, and gives the table to the other end."""
        options, offsets = self.elimination.options, self.elimination.offsets
        chosen = np.empty_like(choices)
        chosen[self.ranks] = choices
        scopes = self.elimination.scopes[self._cut]
        edges, within = spread_out(options[scopes].prod(axis=1))
        places = offsets[self._cut][edges] + within
        held, other = scopes[edges, end], scopes[edges, 1 - end]
        tried = np.divmod(within, options[scopes[edges, 1]])
        kept = tried[end] == chosen[held]
        np.add.at(entries, (offsets[other] + tried[1 - end])[kept], entries[places[kept]])
        entries[places] = 0
        entries[(offsets[held] + tried[end])[~kept]] = np.inf
        return entries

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
        tables = ranks.max(axis=0)
        pairs = ranks.min(axis=0) != NOBODY
        tables[pairs] = self._tables[np.searchsorted(self._edges, self._keys(ranks[:, pairs]))]
        starts = self.elimination.offsets[tables]
        swapped = ranks[0] > ranks[1]
        rows, columns = self.elimination.options[np.where(swapped, ranks[::-1], ranks)]
        down, across = np.where(swapped, terms.strides[::-1], terms.strides)
        which, within = spread_out(np.where(tables == NOBODY, 0, rows * columns))
        row, column = np.divmod(within, columns[which])
        values = terms.values[terms.offsets[which] + row * down[which] + column * across[which]]
        kept = values.nonzero()
        return _Scattered(which[kept], (starts[which] + within)[kept], values[kept])
