"""Stretches of time that no usage outlives, such as the stages of a pipeline.

Each needs its own price for memory. Searching for all prices as one point takes rounds in
proportion to their number, but each period's price mostly moves its own variables and costs.
Who owns what is only a guess that steers the search, so no bound depends on it.
"""

from itertools import pairwise

import numpy as np

from sorus.sharding.search.packed import NOBODY, Candidate, Packed
from sorus.sharding.search.problem import Table

_MOST = 64
#: How far from a usage a variable without one may be, and still join its period.
_REACH = 8


class Periods:
    def __init__(self, problem: Packed) -> None:
        self._problem = problem
        taken = np.bincount(problem.begins, minlength=problem.moments)
        outliving = (taken - np.bincount(problem.ends - 1, minlength=problem.moments)).cumsum()
        begins = np.append(0, np.flatnonzero(outliving[:-1] == 0) + 1)
        begins = begins[taken[begins] > 0]
        begins = np.append(0, begins[:: len(begins) // _MOST + 1][1:])
        self.spans = [slice(*span) for span in pairwise([*begins.tolist(), problem.moments])]

        #: The period of each variable.
        self.owners = np.full(len(problem.options), -1)
        periods = np.searchsorted(begins, problem.begins, side="right") - 1
        for variables in problem.usages.variables:
            np.maximum.at(self.owners, variables, periods)
        edges = problem.edges[0]
        for near, far in [edges, edges[::-1]] * _REACH:
            unowned = self.owners[far] < 0
            np.maximum.at(self.owners, far[unowned], self.owners[near[unowned]])
        self.owners = self.owners.clip(0)
        self.owners[NOBODY] = 0
        self._payers = self.owners[problem.costs.variables].max(axis=0)

    def costs(self, candidate: Candidate) -> Table:
        """The part of the cost that falls to each period."""
        costs = self._problem.costs.at(candidate.choices)
        return np.bincount(self._payers, costs, len(self.spans)).astype(np.float64)
