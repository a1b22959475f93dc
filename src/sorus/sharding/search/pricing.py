"""Prices for memory, by column generation.

The best mixture of the candidates so far prices the moments at which memory is short.
Elimination at those prices gives the next candidate, and a lower bound.
"""

from typing import NamedTuple

import numpy as np

from sorus.sharding.search.mixing import cheapest_mixture, lowest_mixture
from sorus.sharding.search.packed import Candidate
from sorus.sharding.search.periods import Periods
from sorus.sharding.search.relaxation import Objective, Relaxation

#: Pricing stops when a round gains less than this share.
_GAP = 5e-4
#: All moments together cost this much more, so that of equal options the smaller wins.
_NUDGE = _GAP / 2
_ROUNDS = 10
#: The shares by which prices rise in turn, until a candidate fits.
_RAISES = (0.1, 0.25, 1, 3, 15, 255)


class Priced(NamedTuple):
    #: Those that were known, and the new ones.
    candidates: list[Candidate]
    #: The objective that gave the highest bound.
    objective: Objective


def price_peak(relaxation: Relaxation, known: list[Candidate], enough: float) -> Priced:
    """Looks for the lowest peak. `enough` changes nothing but how soon it stops."""
    moments = relaxation.problem.moments
    best = objective = Objective(0, np.full(moments, 1 / moments))
    candidates, bound = list(known), 0.0
    for turn in range(_ROUNDS):
        found, value = relaxation.minimize(objective, candidates)
        gain = min(map(objective.of, candidates)) - objective.of(found)
        candidates.append(found)
        if value > bound:
            bound, best = value, objective
        if found.peak <= enough or (turn and gain <= found.peak * _GAP):
            break
        peak, prices = lowest_mixture(np.stack([candidate.memory for candidate in candidates]))
        if peak <= bound * (1 + _GAP):
            break
        objective = Objective(0, (1 - _NUDGE) * prices + _NUDGE / moments)
    return Priced(candidates, best)


def price_limit(
    relaxation: Relaxation, periods: Periods, known: list[Candidate], limit: float
) -> Priced:
    """Looks for the least cost within the limit, which one of the known candidates keeps."""
    moments = relaxation.problem.moments
    candidates, bound, best = list(known), -np.inf, Objective(1, np.zeros(moments))
    for _ in range(_ROUNDS):
        objective, cost = _next_objective(periods, candidates, limit)
        found, value = relaxation.minimize(objective, candidates)
        candidates.append(found)
        rent = objective.prices.sum() * limit
        if value - rent > bound:
            bound, best = value - rent, objective
        if objective.of(found) - rent >= cost * (1 - 2 * _GAP):
            break
    fitting = min(best.of(candidate) for candidate in candidates if candidate.peak <= limit)
    if fitting > min(map(best.of, candidates)) + cost * _GAP:
        candidates += _until_it_fits(relaxation, periods, candidates, best, limit)
    return Priced(candidates, best)


def _next_objective(
    periods: Periods, candidates: list[Candidate], limit: float
) -> tuple[Objective, float]:
    """With it comes the cost of the mixture. Each period has a mixture of its own."""
    memory = np.stack([candidate.memory for candidate in candidates])
    costs = np.stack([periods.costs(candidate) for candidate in candidates], axis=1)
    total, prices = 0.0, np.zeros(memory.shape[1])
    for own, span in zip(costs, periods.spans, strict=True):
        cost, prices[span] = cheapest_mixture(own, memory[:, span], limit)
        total += cost
    return Objective(1, prices + _NUDGE * total / (limit or 1) / len(prices)), total


def _until_it_fits(
    relaxation: Relaxation, periods: Periods, known: list[Candidate], start: Objective, limit: float
) -> list[Candidate]:
    """At the best prices each period is torn between too much and too little: this tips them."""
    prices = start.prices * (1 + _RAISES[0])
    found = [relaxation.minimize(Objective(1, prices), known)[0]]
    for share in _RAISES[1:]:
        excess = np.maximum(found[-1].memory - limit, 0)
        if not excess.any():
            break
        for span in periods.spans:
            if excess[span].any():
                paid = max(prices[span].sum(), prices.sum() / len(periods.spans))
                prices[span] += share * paid * excess[span] / excess[span].sum()
        found.append(relaxation.minimize(Objective(1, prices), known)[0])
    return found
