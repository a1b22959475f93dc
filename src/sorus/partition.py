"""Cutting a directed acyclic graph between two engines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Segment(NamedTuple):
    is_delegated: bool
    #: In increasing order.
    nodes: list[int]


def partition(sources: Sequence[Iterable[int]], delegated: Sequence[bool]) -> list[Segment]:
    """The fewest segments of one kind each that can run in turn, in linear time.

    Node `i` reads the nodes `sources[i]`, which all come before it. Neighbouring segments of one
    kind could be merged, so the best cut alternates, and all that is left to choose is the kind
    that comes last. Each node runs as late as it can, which keeps work on weights and sizes in the
    segment that uses it.
    """
    return min((_ending_with(last, sources, delegated) for last in (False, True)), key=len)


def _ending_with(
    last: bool, sources: Sequence[Iterable[int]], delegated: Sequence[bool]
) -> list[Segment]:
    # How many segments come after each node's.
    depths = [int(kind != last) for kind in delegated]
    for node in reversed(range(len(depths))):
        for source in sources[node]:
            crosses = delegated[source] != delegated[node]
            depths[source] = max(depths[source], depths[node] + crosses)
    members: list[list[int]] = [[] for _ in range(max(depths, default=0) + 1)]
    for node, depth in enumerate(depths):
        members[depth].append(node)
    return [Segment(delegated[nodes[0]], nodes) for nodes in reversed(members) if nodes]
