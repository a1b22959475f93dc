"""Part of one candidate and the rest of another, to use the memory that prices leave idle.

At one price all repeated layers change at once, from too large to needlessly small. The
variables in which two candidates differ fall into islands that can change independently.
Those that save most for their bytes change first, and the last one only as far as it fits.
"""

from typing import NamedTuple

import numpy as np

from sorus.sharding.search.packed import Candidate, Indices, Mask, Packed, Terms, best_of
from sorus.sharding.search.periods import Periods
from sorus.sharding.search.problem import Table

#: How many candidates lend parts to a period: those that are best there at the prices.
_PARTNERS = 3
_ROUNDS = 3
#: How many moments may turn out to be short of memory before a queue is given up.
_MOMENTS = 16


class _Steps(NamedTuple):
    """By how much terms change as the variables of a queue change, one after the other."""

    terms: Indices
    places: Indices
    changes: Table


def splice(
    problem: Packed, periods: Periods, candidates: list[Candidate], limit: float, prices: Table
) -> Candidate:
    """Starts from the best candidate that fits, and takes parts of others period by period."""
    best = best_of(candidates, limit)
    costs = np.stack([periods.costs(candidate) for candidate in candidates], axis=1)
    for period, span in enumerate(periods.spans):
        values = costs[period] + [x.memory[span] @ prices[span] for x in candidates]
        _, ranking = np.unique(values, return_index=True)
        cheaper = ranking[costs[period, ranking] < periods.costs(best)[period]]
        for other in (candidates[index] for index in cheaper[:_PARTNERS]):
            members = (best.choices != other.choices) & (periods.owners == period)
            best = _towards(problem, best, other, members, limit, prices)
    return best


def _towards(
    problem: Packed, base: Candidate, other: Candidate, members: Mask, limit: float, prices: Table
) -> Candidate:
    """Gives members the options of `other`, as far as that pays and still fits."""
    order, islands = _islands(problem, members)
    rents = problem.rents(prices)
    for turn in range(_ROUNDS):
        left = (base.choices != other.choices)[order]
        order, islands = order[left], islands[left]
        if not len(order):
            break
        costs, usages = _steps(problem, base, other, order)
        count = islands.max() + 1
        saving = -np.bincount(islands[costs.places], costs.changes, count)
        rent = np.bincount(islands[usages.places], usages.changes * rents[usages.terms], count)
        burden = np.divide(rent, saving, out=np.full(count, np.inf), where=saving > 0)
        if turn:
            # What is too large even alone must not stand before the small ones that fill up.
            burden[rent > prices @ (limit - base.memory)] = np.inf
        found = [base]
        for way in (1, -1):
            queue = order[np.lexsort((way * np.arange(len(order)), islands, burden[islands]))]
            found.append(_best_prefix(problem, base, other, queue, limit))
        best = best_of(found, limit)
        if turn and best is base:
            break
        base = best
    return base


def _islands(problem: Packed, members: Mask) -> tuple[Indices, Indices]:
    """The members, breadth first so that a prefix has a short border, and the island of each."""
    edges = problem.edges[0]
    neighbors: dict[int, list[int]] = {member: [] for member in members.nonzero()[0].tolist()}
    for left, right in zip(*edges[:, members[edges].all(axis=0)].tolist(), strict=True):
        neighbors[left].append(right)
        neighbors[right].append(left)
    islands: dict[int, int] = {}
    for first in neighbors:
        if first not in islands:
            islands[first] = first
            queue = [first]
            for variable in queue:
                for neighbor in neighbors[variable]:
                    if neighbor not in islands:
                        islands[neighbor] = first
                        queue.append(neighbor)
    return np.fromiter(islands, np.intp), np.fromiter(islands.values(), np.intp)


def _best_prefix(
    problem: Packed, base: Candidate, other: Candidate, queue: Indices, limit: float
) -> Candidate:
    costs, usages = _steps(problem, base, other, queue)
    totals = np.bincount(costs.places, costs.changes, len(queue)).cumsum(dtype=np.float64)
    begins, ends = problem.begins[usages.terms], problem.ends[usages.terms]
    for _ in range(_MOMENTS):
        if totals.min() >= 0:
            break
        changed = queue[: totals.argmin() + 1]
        choices = base.choices.copy()
        choices[changed] = other.choices[changed]
        found = problem.evaluate(choices)
        if found.peak <= limit:
            return found
        moment = found.memory.argmax()
        changes = usages.changes * ((begins <= moment) & (moment < ends))
        growth = np.bincount(usages.places, changes, len(queue)).cumsum()
        totals[base.memory[moment] + growth > limit] = np.inf
    return base


def _steps(
    problem: Packed, base: Candidate, other: Candidate, queue: Indices
) -> tuple[_Steps, _Steps]:
    """Those of the costs, and those of the usages."""
    places = np.full(len(problem.options), -1)
    places[queue] = np.arange(len(queue))

    def steps(terms: Terms, ceiling: float) -> _Steps:
        touched = np.flatnonzero(places[terms.variables].max(axis=0) >= 0)
        variables = terms.variables[:, touched]
        when = places[variables]
        # Between its two steps a term has one variable of each candidate.
        early = when == when.min(axis=0)
        old = base.choices[variables]
        new = np.where(when < 0, old, other.choices[variables])
        before, between, after = (
            terms.values[terms.offsets[touched] + (chosen * terms.strides[:, touched]).sum(axis=0)]
            for chosen in (old, np.where(early, new, old), new)
        )
        between, after = np.minimum([between, after], ceiling)
        changes = np.append(between - before, after - between)
        real = changes.nonzero()
        return _Steps(np.tile(touched, 2)[real], np.sort(when, axis=0).ravel()[real], changes[real])

    # No prefix pays with a term dearer than this, and infinity can't be subtracted again.
    return steps(problem.costs, base.cost + other.cost), steps(problem.usages, np.inf)
