"""Prices for memory, by column generation.

A small linear program mixes the candidates found so far as if one could take a share of each.
Its duals price the moments at which memory is short, and elimination at those prices gives the
next candidate and a lower bound.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sorus.errors import UnsupportedError
from sorus.sharding.search.packed import Candidate
from sorus.sharding.search.problem import Table
from sorus.sharding.search.relaxation import Objective, Relaxation

if TYPE_CHECKING:
    from highspy import Highs

#: Pricing stops when the mixture is this close to the bound.
_GAP = 1e-3
_ROUNDS = 16


class Priced(NamedTuple):
    #: Those that were known, and the new ones.
    candidates: list[Candidate]
    #: The objective that gave the highest bound.
    objective: Objective


def price_peak(relaxation: Relaxation, known: list[Candidate], enough: float) -> Priced:
    """Looks for the lowest peak. `enough` changes nothing but how soon it stops."""
    moments = relaxation.problem.moments
    prices = everywhere = np.full(moments, 1 / moments)
    candidates, bound, best = list(known), 0.0, Objective(0, prices)
    for _ in range(_ROUNDS):
        objective = Objective(0, prices)
        found, value = relaxation.minimize(objective, candidates)
        if found.cost == np.inf:
            break
        gain = min(map(objective.of, candidates)) - objective.of(found)
        candidates.append(found)
        if value > bound:
            bound, best = value, objective
        if found.peak <= enough or (gain <= 0 and prices is not everywhere):
            break
        peak, prices = _mix(candidates, None)
        if peak <= bound * (1 + _GAP):
            break
        prices = (1 - _GAP / 4) * prices + _GAP / 4 * everywhere
    return Priced(candidates, best)


def price_limit(relaxation: Relaxation, known: list[Candidate], limit: float) -> Priced:
    """Looks for the least cost within the limit, which one of the known candidates keeps."""
    moments = relaxation.problem.moments
    candidates, bound, best = list(known), 0.0, Objective(1, np.zeros(moments))
    for _ in range(_ROUNDS):
        cost, prices = _mix(candidates, limit)
        if cost <= bound * (1 + _GAP):
            break
        objective = Objective(1, prices + _GAP / 4 * cost / (limit or 1) / moments)
        found, value = relaxation.minimize(objective, candidates)
        value -= objective.prices.sum() * limit
        if value > bound:
            bound, best = value, objective
        gain = min(map(objective.of, candidates)) - objective.of(found)
        if found.cost < np.inf:
            candidates.append(found)
        if gain <= cost * _GAP / 4:
            break
    return Priced(candidates, best)


def _mix(candidates: list[Candidate], limit: float | None) -> tuple[float, Table]:
    """The least cost of a mixture within the limit, or with none its least peak; and the prices.

    The numbers are scaled to about 1, since the solver's tolerances are absolute. Its errors can
    only make the prices worse, as any prices give a true bound.
    """
    count = len(candidates)
    costs = np.array([candidate.cost for candidate in candidates])
    level = min(candidate.peak for candidate in candidates) if limit is None else limit
    excess = np.stack([candidate.memory for candidate in candidates]) - level
    byte, second = np.abs(excess.max(axis=1)).max() or 1.0, np.ptp(costs) or 1.0
    excess /= byte

    # The columns are the candidates' shares, and how far the peak is over the level.
    program = _new_program()
    columns = np.arange(count + 1, dtype=np.int32)
    leeway = np.inf if limit is None else 0
    program.addVars(count, np.zeros(count), np.full(count, np.inf))
    program.addCol(1, -leeway, leeway, 0, columns[:0], costs[:0])
    if limit is not None:
        program.changeColsCost(count, columns, (costs - costs.min()) / second)
    program.addRow(1, 1, count, columns, np.ones(count))
    moments: list[int] = []
    moment = int(excess[costs.argmin()].argmax())
    while moment not in moments:
        moments.append(moment)
        program.addRow(-np.inf, 0, count + 1, columns, np.append(excess[:, moment], -1))
        program.run()
        solution = program.getSolution()
        *shares, above = solution.col_value
        over = np.dot(shares, excess) - above
        if over.max() > 1e-6:
            moment = int(over.argmax())
    prices = np.zeros(len(over))
    prices[moments] = np.abs(solution.row_dual[1:])
    if limit is None:
        return level + above * byte, prices
    return float(np.dot(shares, costs)), prices * second / byte


def _new_program() -> "Highs":
    try:
        from highspy import Highs, HighsStatus
    except ImportError:
        raise UnsupportedError(
            "planning within a memory limit needs the extra sorus[mpi]: pip install highspy"
        ) from None
    program = Highs()
    program.setOptionValue("output_flag", False)
    program.setOptionValue("threads", 1)
    program.addVar(0, 0)
    # All of HiGHS shares one pool of threads, and refuses another size once a user has started it.
    if program.run() == HighsStatus.kError:
        program.setOptionValue("threads", 0)
    program.clearModel()
    return program
