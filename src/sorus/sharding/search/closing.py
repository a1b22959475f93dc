"""Closing the gap that prices leave, by branching on the few moments at which memory is short."""

from collections.abc import Callable
from math import inf
from sys import float_info

import numpy as np

from sorus.sharding.search.branching import Bound, branch
from sorus.sharding.search.packed import Candidate, best_of
from sorus.sharding.search.relaxation import Objective, Relaxation

#: Sums of costs that differ by less than this share are equal.
_ROUNDING = 1e-12
#: At an effort of 1: the beam's width, times the number of variables, times that of options.
_BREADTH = 1 << 27
#: A beam this narrow goes first, since a better candidate prunes the wide one.
_SCOUT = 32
#: The variables of all rounds together, and the entries of all pools in one.
_STEPS = 4000
_ENTRIES = 1 << 24
#: How often the wide beam may overflow.
_OVERFLOWS = 2
#: How many of a round's results are checked at all moments.
_CHECKED = 32


def shrink(
    relaxation: Relaxation, best: Candidate, enough: float, priced: Objective
) -> tuple[Candidate, bool]:
    """The lowest peak, and whether that is proved. `enough` changes only how soon it stops."""

    def bounds(best: Candidate, moments: list[Objective]) -> tuple[list[Bound], list[Bound]]:
        below = float(np.nextafter(best.peak, -inf))
        goals = [Bound(moment, below, guides=True) for moment in moments]
        return goals, [Bound(priced, best.peak * priced.prices.sum() * (1 + _ROUNDING), True)]

    return _close(relaxation, best, priced, bounds, limit=0, enough=enough)


def cheapen(
    relaxation: Relaxation, best: Candidate, limit: float, priced: Objective
) -> tuple[Candidate, bool]:
    """The least cost within the limit, and whether that is proved. `best` fits."""

    def bounds(best: Candidate, moments: list[Objective]) -> tuple[list[Bound], list[Bound]]:
        below = min(float(np.nextafter(best.cost * (1 - _ROUNDING), -inf)), float_info.max)
        goals = [Bound(Objective(1, 0 * priced.prices), below, guides=True)]
        if limit == inf:
            return goals, []
        goals += [Bound(moment, limit, guides=False) for moment in moments]
        # A state that has used more or less memory than its share is told by another price.
        ladder = [Objective(1, priced.prices * scale) for scale in (0.5, 1, 2)]
        return goals, [
            Bound(step, (below + step.prices.sum() * limit) * (1 + _ROUNDING), guides=True)
            for step in ladder
        ]

    return _close(relaxation, best, priced, bounds, limit, enough=-inf)


def _close(
    relaxation: Relaxation,
    best: Candidate,
    priced: Objective,
    bounds: Callable[[Candidate, list[Objective]], tuple[list[Bound], list[Bound]]],
    limit: float,
    enough: float,
) -> tuple[Candidate, bool]:
    """Watches only some moments, and adds one whenever the best result overflows there."""
    problem, effort = relaxation.problem, relaxation.effort
    count = len(problem.options)
    widest = int(_BREADTH * effort) // (count * int(problem.options.sum()))
    width, overflows = min(_SCOUT, widest), 0
    most_entries = _ENTRIES * effort
    watched = [int((priced.prices if priced.prices.any() else best.memory).argmax())]
    for _ in range(int(_STEPS * effort) // count):
        times = np.arange(problem.moments)
        goals, implied = bounds(best, [Objective(0, 1.0 * (times == moment)) for moment in watched])
        entries = len(goals + implied) * relaxation.elimination.offsets[-1]
        if best.peak <= enough or not width or overflows == _OVERFLOWS or entries > most_entries:
            break
        results, is_complete = branch(relaxation, goals, implied, width)
        overflows += width == widest and not is_complete
        found = [problem.evaluate(choices) for choices in results[:_CHECKED]]
        best = best_of([best, *found], limit)
        if found and found[0].peak > max(limit, found[0].memory[watched].max()):
            watched.append(int(found[0].memory.argmax()))
        elif is_complete:
            return best, True
        elif width < widest:
            width = widest
        else:
            break
    return best, False
