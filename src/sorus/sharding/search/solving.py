"""The cheapest choices that fit in memory."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from sorus.sharding.search.packed import Packed
from sorus.sharding.search.problem import Choices, Problem
from sorus.sharding.search.relaxation import Objective, Relaxation


class Solution(NamedTuple):
    choices: list[int]
    cost: float
    peak: float
    is_optimal: bool


def solve(
    problem: Problem, limit: float = inf, starts: Sequence[Choices] = (), effort: float = 1.0
) -> Solution:
    whole = Packed.of(problem)
    free = whole.options > 1
    choices = np.zeros_like(whole.options)
    packed = whole.pinned(free, choices)
    relaxation = Relaxation(packed, effort)
    prices = np.zeros(packed.moments)
    found = [relaxation.minimize(Objective(1, prices))[0]]
    is_optimal = relaxation.is_exact and found[0].peak <= limit
    if found[0].peak > limit:
        for scale in 4.0 ** np.arange(-3, 8):
            prices = prices + found[-1].memory / found[-1].memory.sum() * scale
            weight = found[0].peak / (found[0].cost or 1)
            found.append(relaxation.minimize(Objective(weight, prices))[0])
    found += [packed.evaluate(np.append(np.array([*start, 0])[free], 0)) for start in starts]
    best = min(found, key=lambda one: (one.cost == inf, max(one.peak, limit), one.cost))
    if best.cost == inf:
        raise ValueError("every choice of options has an infinite cost")
    choices[free] = best.choices[:-1]
    return Solution(choices[:-1].tolist(), best.cost, best.peak, is_optimal)
