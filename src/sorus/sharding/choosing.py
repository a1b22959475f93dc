"""The search for the best choices on one mesh."""

from collections.abc import Sequence
from typing import NamedTuple

from sorus.sharding.costs import Arrangement
from sorus.sharding.domains import Domain, ways_of
from sorus.sharding.ledger import Ledger
from sorus.sharding.search.solving import solve
from sorus.sharding.ways import Offers

#: Up to this many variables, all axes of a mesh are searched at once.
_MOST_JOINT = 80
_MOST_ROUNDS = 2


class Choice(NamedTuple):
    #: For each tensor, and then for each node.
    arrangements: list[Arrangement]
    cost: float
    peak: float

    def rank(self, limit: float) -> tuple[float, float]:
        """What fits comes first, by its cost. The rest go by their memory."""
        return max(self.peak, limit), self.cost


def choose(
    ledger: Ledger, domains: Sequence[Domain], limit: float, by_rows: Offers | None = None
) -> Choice:
    """On a mesh of several axes, each takes its best choices in turn, given those of the others.

    `by_rows` offers to share the batch along the first axis. Starting from that leaves all axes of
    the weights to the mesh's later axes, whose links are the faster ones."""
    axes, chosen = len(ledger.costs.mesh), [domain.options[0] for domain in domains]
    if axes == 1 or len(domains) <= _MOST_JOINT:
        return _solved(ledger, domains, chosen, limit)

    def along(axis: int) -> list[Domain]:
        return [domain.varying(axis, x) for domain, x in zip(domains, chosen, strict=True)]

    turns = [*range(axes)] * _MOST_ROUNDS
    if by_rows:
        rows = [x.among(0, ways) for x, ways in zip(along(0), ways_of(by_rows), strict=True)]
        chosen = _solved(ledger, rows, [x.options[0] for x in rows], float("inf")).arrangements
        turns = turns[1:]
    best = None
    for count, axis in enumerate(turns):
        found = _solved(ledger, along(axis), chosen, limit)
        if best and count >= axes - 1 and found.rank(limit) >= best.rank(limit):
            break
        best, chosen = found, found.arrangements
    assert best is not None
    return best


def _solved(
    ledger: Ledger, domains: Sequence[Domain], start: Sequence[Arrangement], limit: float
) -> Choice:
    places = [domain.index[x] for domain, x in zip(domains, start, strict=True)]
    solution = solve(ledger.problem(domains), limit, [places])
    chosen = [domain.options[i] for domain, i in zip(domains, solution.choices, strict=True)]
    return Choice(chosen, solution.cost, solution.peak)
