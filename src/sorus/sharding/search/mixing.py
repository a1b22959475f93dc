"""The best mixture of some candidates, as if one could take a share of each: a linear program.

Its numbers are scaled to about 1, since the solver's tolerances are absolute. What errors remain
can only make the prices worse: any prices give a true bound, and limits are checked elsewhere.
"""

from typing import TYPE_CHECKING

import numpy as np

from sorus.errors import UnsupportedError
from sorus.sharding.search.packed import Indices
from sorus.sharding.search.problem import Table

if TYPE_CHECKING:
    from highspy import Highs

_MOST_ROWS = 64
#: Moments within this share of the worst excess share a row, and so a price. Else the equal
#: peaks of repeated layers would be found one by one.
_ALIKE = 0.02


def cheapest_mixture(costs: Table, memory: Table, limit: float) -> tuple[float, Table]:
    """The least cost within the limit, and the price of a byte at each moment.

    `memory` has a row for each candidate, and one of them fits.
    """
    second = np.ptp(costs) or 1.0
    shares, prices = _mix(memory - limit, (costs - costs.min()) / second, leeway=0)
    return float(shares @ costs), prices * second


def lowest_mixture(memory: Table) -> tuple[float, Table]:
    """The least peak, and how much each moment matters to it, which adds up to 1."""
    shares, prices = _mix(memory - memory.max(axis=1).min(), np.zeros(len(memory)), np.inf)
    return float((shares @ memory).max()), prices / (prices.sum() or 1)


def _mix(excess: Table, costs: Table, leeway: float) -> tuple[Table, Table]:
    """The columns are the shares and the peak's excess. Rows come as they are violated."""
    count = len(costs)
    byte = np.abs(excess.max(axis=1)).max() or 1.0
    excess = excess / byte
    program = _new_program()
    columns = np.arange(count + 1, dtype=np.int32)
    program.addVars(count, np.zeros(count), np.full(count, np.inf))
    program.addVar(-leeway, leeway)
    program.changeColsCost(count + 1, columns, np.append(costs, 1))
    program.addRow(1, 1, count, columns, np.ones(count))
    rows: list[Indices] = []
    over = excess[costs.argmin()]
    while not rows or (over.max() > 1e-6 and len(rows) < _MOST_ROWS):
        rows.append(np.flatnonzero(over >= over.max() - _ALIKE * abs(over.max())))
        row = np.append(excess[:, rows[-1]].mean(axis=1), -1)
        program.addRow(-np.inf, 0, count + 1, columns, row)
        program.run()
        solution = program.getSolution()
        shares = np.array(solution.col_value[:-1])
        over = shares @ excess - solution.col_value[-1]
    prices = np.zeros(len(over))
    for moments, dual in zip(rows, solution.row_dual[1:], strict=True):
        prices[moments] += abs(dual) / len(moments)
    return shares, prices / byte


def _new_program() -> "Highs":
    try:
        from highspy import Highs, HighsStatus
    except ImportError:
        raise UnsupportedError(
            "planning within a memory limit needs the extra sorus[mpi]: pip install highspy"
        ) from None
    program = Highs()  # type: ignore[no-untyped-call]
    program.setOptionValue("output_flag", False)
    program.setOptionValue("threads", 1)
    program.addVar(0, 0)
    # All of HiGHS shares one pool of threads, and refuses another size once a user has started it.
    if program.run() == HighsStatus.kError:
        program.setOptionValue("threads", 0)
    program.clearModel()
    return program
