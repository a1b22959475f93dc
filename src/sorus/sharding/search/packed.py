"""A problem as a few flat arrays, so that no step of the search loops over its terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sorus.sharding.search.problem import Problem, Table, Term

Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

#: Fills the places where no variable is. It has one option, and is last in every array of them.
NOBODY = -1


def spread_out(sizes: Indices) -> tuple[Indices, Indices]:
    """For runs of these sizes laid end to end: each element's run, and its place within that."""
    runs = np.repeat(np.arange(len(sizes)), sizes)
    return runs, np.arange(len(runs)) - (sizes.cumsum() - sizes)[runs]


@dataclass(frozen=True)
class Terms:
    """Term `i` is worth `values[offsets[i] + choices[variables[:, i]] @ strides[:, i]]`."""

    variables: Indices
    strides: Indices
    offsets: Indices
    values: Table
    #: The most that a term's options can change it. That is infinite only if they just forbid.
    spreads: Table
    #: Whether it is infinite anywhere.
    forbids: Mask

    @classmethod
    def of(cls, terms: Sequence[Term], options: Indices) -> Self:
        tables = [term.table for term in terms]
        identities = np.fromiter(map(id, tables), np.intp, len(tables))
        _, distinct, which = np.unique(identities, return_index=True, return_inverse=True)
        flat = [tables[index].ravel() for index in distinct.tolist()]
        values = np.concatenate([[], *flat])
        sizes = np.array([len(table) for table in flat], np.intp)
        starts = sizes.cumsum() - sizes
        scopes = [term.variables for term in terms]
        left = np.array([scope[0] for scope in scopes], np.intp)
        right = np.array([scope[1] if len(scope) > 1 else NOBODY for scope in scopes], np.intp)
        if (sizes[which] != options[left] * options[right]).any():
            raise ValueError("a table's size differs from its variables' numbers of options")
        strides = np.stack([options[right], np.ones_like(right)])
        twice = left == right
        strides[0, twice] += 1

        # A scalar that every option reads alike is no neighbor of its hundreds of readers.
        owners, within = spread_out(sizes)
        columns = within % options[right[distinct]][owners]
        first_row = values[starts[owners] + columns]
        first_column = values[starts[owners] + within - columns]
        left[np.logical_and.reduceat(values == first_row, starts)[which] & ~twice] = NOBODY
        right[np.logical_and.reduceat(values == first_column, starts)[which] | twice] = NOBODY

        highest = np.maximum.reduceat(np.where(values < np.inf, values, 0), starts)
        spreads = highest - np.minimum.reduceat(values, starts)
        spreads[spreads <= 0] = np.inf
        forbids = np.maximum.reduceat(values, starts) == np.inf
        variables = np.stack([left, right])
        return cls(variables, strides, starts[which], values, spreads[which], forbids[which])

    def at(self, choices: Indices) -> Table:
        left, right = choices[self.variables] * self.strides
        return np.asarray(self.values[self.offsets + left + right])

    def only(self, kept: Mask) -> Self:
        """The other terms lose their variables and become zero."""
        return replace(
            self,
            variables=np.where(kept, self.variables, NOBODY),
            offsets=np.where(kept, self.offsets, len(self.values)),
            values=np.append(self.values, 0),
        )

    def pinned(self, free: Mask, choices: Indices) -> Self:
        """The terms over the free variables, numbered anew, with the others set as in `choices`."""
        numbers = np.where(free, free.cumsum() - 1, NOBODY)
        moved = (np.where(free, 0, choices)[self.variables] * self.strides).sum(axis=0)
        return replace(self, variables=numbers[self.variables], offsets=self.offsets + moved)


class Candidate(NamedTuple):
    choices: Indices
    cost: float
    memory: Table
    peak: float


def best_of(candidates: list[Candidate], limit: float) -> Candidate:
    """What matters most is to be possible, then to fit or come close, then to be cheap."""
    return min(candidates, key=lambda x: (x.cost == np.inf, max(x.peak, limit), x.cost))


@dataclass(frozen=True)
class Packed:
    options: Indices
    costs: Terms
    usages: Terms
    #: Each usage is held from its moment in `begins` until just before that in `ends`.
    begins: Indices
    ends: Indices
    moments: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        options = np.array([*problem.options, 1], np.intp)
        begins = np.array([usage.first for usage in problem.usages], np.intp)
        ends = np.array([usage.last for usage in problem.usages], np.intp) + 1
        usages = Terms.of([usage.term for usage in problem.usages], options)
        costs = Terms.of(problem.costs, options)
        return cls(options, costs, usages, begins, ends, int(ends.max(initial=1)))

    def pinned(self, free: Mask, choices: Indices) -> Self:
        """The problem that is left when all but the free variables are set as in `choices`."""
        return replace(
            self,
            options=np.append(self.options[free], 1),
            costs=self.costs.pinned(free, choices),
            usages=self.usages.pinned(free, choices),
        )

    def constraints(self) -> Self:
        """Just what decides whether a cost is finite."""
        costs, usages = self.costs, self.usages
        return replace(self, costs=costs.only(costs.forbids), usages=usages.only(usages.forbids))

    @cached_property
    def edges(self) -> tuple[Indices, Table]:
        """The pairs of variables that share a term, as two rows, and the spread of their costs."""
        pairs = np.sort(np.hstack([self.costs.variables, self.usages.variables]), axis=0)
        spreads = np.append(self.costs.spreads, np.zeros(len(self.begins)))
        real = pairs[0] != NOBODY
        keys = pairs[0, real] * len(self.options) + pairs[1, real]
        _, distinct, which = np.unique(keys, return_index=True, return_inverse=True)
        return pairs[:, real][:, distinct], np.bincount(which, spreads[real]).astype(np.float64)

    def evaluate(self, choices: Indices) -> Candidate:
        memory = self.over_time(self.usages.at(choices))
        return Candidate(choices, float(self.costs.at(choices).sum()), memory, float(memory.max()))

    def over_time(self, held: Table, usages: Indices | slice = slice(None)) -> Table:
        """The sum at each moment of what the given usages hold. Whole bytes add up exactly."""
        taken = np.bincount(self.begins[usages], held, self.moments + 1)
        released = np.bincount(self.ends[usages], held, self.moments + 1)
        return np.cumsum(taken - released, dtype=np.float64)[:-1]

    def rents(self, prices: Table) -> Table:
        """What a byte of each usage pays, given the price of a byte at each moment."""
        paid = np.append(0.0, prices.cumsum())
        return np.asarray(paid[self.ends] - paid[self.begins])
