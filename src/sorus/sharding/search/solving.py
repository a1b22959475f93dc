"""The cheapest choices that fit in memory.

Without the limit, elimination alone is exact. With it, there are two searches: for anything that
fits, or else the lowest peak, and then for the least cost. Each prices memory, which gives good
candidates and a bound, and then closes the gap by branching if the problem is small enough.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from sorus.sharding.search.closing import cheapen, shrink
from sorus.sharding.search.packed import Candidate, Packed, best_of
from sorus.sharding.search.periods import Periods
from sorus.sharding.search.pricing import price_limit, price_peak
from sorus.sharding.search.problem import Choices, Problem
from sorus.sharding.search.relaxation import Objective, Relaxation
from sorus.sharding.search.splicing import splice


class Solution(NamedTuple):
    choices: list[int]
    cost: float
    peak: float
    #: Whether it is proved that nothing is better.
    is_optimal: bool


def solve(
    problem: Problem, limit: float = inf, starts: Sequence[Choices] = (), effort: float = 1.0
) -> Solution:
    """The cheapest choices whose memory is at most `limit` at every moment.

    If none are found, those of the lowest peak that is: solving again with that as the limit
    succeeds. The result is never worse than a start that fits. `effort` scales the work, which is
    counted and never timed, so the answer is repeatable. Whole bytes are added exactly.
    It is a ValueError if no choices of finite cost are found.
    """
    whole = Packed.of(problem)
    for start in starts:
        if len(start) != len(problem.options) or not all(
            0 <= choice < count for choice, count in zip(start, problem.options, strict=True)
        ):
            raise ValueError("a start must give each variable one of its options")
    free = whole.options > 1
    choices = np.zeros_like(whole.options)
    packed = whole.pinned(free, choices)
    known = [packed.evaluate(np.append(np.array([*start, 0])[free], 0)) for start in starts]
    best, is_optimal = _search(Relaxation(packed, effort), known, limit)
    choices[free] = best.choices[:-1]
    return Solution(choices[:-1].tolist(), best.cost, best.peak, is_optimal)


def _search(
    relaxation: Relaxation, starts: list[Candidate], limit: float
) -> tuple[Candidate, bool]:
    costs = Objective(1, np.zeros(relaxation.problem.moments))
    cheapest, bound = relaxation.minimize(costs, starts)
    if cheapest.cost == inf and bound < inf:
        cheapest, _ = cheapen(relaxation, cheapest, inf, costs)
    if cheapest.cost == inf:
        raise ValueError("found no choice of options whose cost is finite")
    known = [candidate for candidate in (cheapest, *starts) if candidate.cost < inf]
    if cheapest.peak <= limit and relaxation.is_exact:
        return best_of(known, limit), True

    # Nothing here depends on the limit but when to stop, so a reported peak is reached again.
    is_lowest = True
    if best_of(known, limit).peak > limit:
        known, objective = price_peak(relaxation, known, enough=limit)
        lowest, is_lowest = shrink(relaxation, best_of(known, 0), limit, objective)
        known.append(lowest)
        is_lowest |= lowest.peak <= limit
        limit = max(limit, lowest.peak)

    objective = costs
    if cheapest.peak > limit:
        periods = Periods(relaxation.problem)
        known, objective = price_limit(relaxation, periods, known, limit)
        known.append(splice(relaxation.problem, periods, known, limit, objective.prices))
    best, is_cheapest = cheapen(relaxation, best_of(known, limit), limit, objective)
    return best, is_lowest and is_cheapest
