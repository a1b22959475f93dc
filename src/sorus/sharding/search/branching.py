"""Branch and bound, breadth first, with the messages of elimination as its bounds.

A state is a choice for the variables so far. For each of some objectives it carries a value
that no completion goes below, and it is dropped once one is over its ceiling. If more states are
left than the beam is wide, the least promising go, and the search is no longer a proof.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sorus.sharding.search.elimination import Elimination
from sorus.sharding.search.packed import NOBODY, Indices
from sorus.sharding.search.problem import Table
from sorus.sharding.search.relaxation import Objective, Relaxation


class Bound(NamedTuple):
    objective: Objective
    ceiling: float
    #: Whether staying far below the ceiling is promising, and not merely allowed.
    guides: bool


def branch(
    relaxation: Relaxation, goals: list[Bound], implied: list[Bound], width: int
) -> tuple[Indices, bool]:
    """Choices within all ceilings, the most promising first, and whether none were overlooked.

    Choices may be left out for others that are no worse in any of `goals`. The bounds in
    `implied` follow from those, and only speed the search.
    """
    elimination = relaxation.elimination
    objectives, ceilings, guides = zip(*goals, *implied, strict=True)
    pools = np.stack([elimination.eliminate(relaxation.entries(o)) for o in objectives], axis=1)
    values = (elimination.bound(pools) + [relaxation.constant(o) for o in objectives])[None]
    top, guiding = np.array(ceilings), np.array(guides)
    values = values[(values <= top).all(axis=1)]
    smallest = np.min_scalar_type(int(elimination.options.max()))
    states = np.zeros((len(values), len(elimination.options)), smallest)
    edges = np.sort(relaxation.ranks[relaxation.problem.edges[0]], axis=0)
    is_open = np.ones(len(elimination.options), bool)
    is_complete = True
    for variable, tables, messages in _depth_first(elimination):
        if not len(states):
            break
        tried = np.arange(elimination.options[variable])
        for message in messages:
            values = values - pools[_places(elimination, message, states)]
        grown = values[:, None]
        for table in tables:
            places = _places(elimination, table, states)[:, None]
            grown = grown + pools[places + tried * elimination.strides[table, 0]]
        parents, options = np.nonzero((grown <= top).all(axis=2))
        states, values = states[parents], grown[parents, options]
        states[:, variable] = options
        is_open[variable] = False
        if len(states) > width:
            border = np.unique(edges[1, is_open[edges[0]] & ~is_open[edges[1]]])
            kept = _undominated(states[:, border], values[:, : len(goals)])
            if len(kept) > width:
                is_complete = False
                kept = kept[_by_promise((values[kept] - top)[:, guiding])[:width]]
            states, values = states[kept], values[kept]
    states = states[_by_promise((values - top)[:, guiding])]
    return states[:, relaxation.ranks].astype(np.intp), is_complete


def _places(elimination: Elimination, table: int, states: Indices) -> Indices:
    """Where in the pool the table's entry is for each state. Open variables count as 0."""
    scope, strides = elimination.scopes[table], elimination.strides[table]
    return np.asarray(states[:, scope] @ strides + elimination.offsets[table])


def _by_promise(excess: Table) -> Indices:
    return np.argsort(excess.max(axis=1), kind="stable")


def _undominated(borders: Indices, goals: Table) -> Indices:
    """Among states with the same future, the Pareto front of the first two goals."""
    parts = borders, goals[:, 2:], np.zeros((len(goals), 1), np.uint8)
    rows = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
    _, groups = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_inverse=True)
    order = np.lexsort((goals[:, 0], goals[:, :2][:, -1], groups))
    # Each group's keys are below those of all before it, so one running minimum serves all.
    keys = np.unique(goals[order, 0], return_inverse=True)[1] - groups[order] * len(order)
    return order[np.diff(np.minimum.accumulate(keys), prepend=len(order)) < 0]


def _depth_first(elimination: Elimination) -> Iterator[tuple[int, list[int], list[int]]]:
    """Each variable, its bucket and its messages, after the variables that those mention.

    Finishing one subtree before the next keeps the border short, so that states merge.
    """
    count = len(elimination.options) - 1
    buckets: list[list[int]] = [[] for _ in range(count + 1)]
    sent: list[list[int]] = [[] for _ in range(count)]
    for table, owner in enumerate(elimination.scopes[:, 0].tolist()):
        buckets[owner].append(table)
    senders = dict(enumerate(elimination.senders.tolist(), elimination.given))
    for message, sender in senders.items():
        sent[sender].append(message)
    waiting = [len(messages) for messages in sent]
    stack = [NOBODY]
    while stack:
        variable = stack.pop()
        if variable != NOBODY:
            yield variable, buckets[variable], sent[variable]
        for table in reversed(buckets[variable]):
            if table in senders:
                waiting[senders[table]] -= 1
                if not waiting[senders[table]]:
                    stack.append(senders[table])
