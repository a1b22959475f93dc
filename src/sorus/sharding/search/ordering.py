"""The order in which variables are eliminated, which decides how large the tables grow.

Eliminating a variable links all its neighbors. Where its table would be too large, its weakest
links are cut, and with them the edges of the problem that they stand for.
"""

from collections import deque
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import combinations
from math import inf, prod
from typing import TypeAlias

#: Two variables, and the edge's strength: the most that ignoring it can cost.
Edge: TypeAlias = tuple[int, int, float]
#: A strength, and the number of an edge or the two links that it joins.
_Link: TypeAlias = "tuple[float, int | tuple[_Link, _Link]]"
_Graph: TypeAlias = list[dict[int, _Link]]

#: A variable with more neighbors goes last, and what it would fill in is not worked out.
_CROWDED = 24
#: One table may take this many times its equal share of the work that is left.
_GREED = 8


def elimination_order(
    options: list[int], edges: list[Edge], widest: int, work: int
) -> tuple[list[int], list[int]]:
    """The variables in order, and the numbers of the edges that are cut.

    A table gets about `widest` entries at most, and all of them together `work`.
    """
    order, cut = _order(options, edges, widest, work, negligible=-inf)
    if lost := [edges[number][2] for number in cut]:
        # When a table overflows, the weak links that widened it have long steered the order.
        # Cutting all their like from the start often saves the strong ones.
        weakest = min((strength for strength in lost if strength), default=0)
        other, fewer = _order(options, edges, widest, work, negligible=1.1 * weakest)
        if sum(edges[number][2] for number in fewer) < sum(lost):
            return other, fewer
    return order, cut


def _order(
    options: list[int], edges: list[Edge], widest: int, work: int, negligible: float
) -> tuple[list[int], list[int]]:
    graph: _Graph = [{} for _ in options]
    for number, (left, right, strength) in enumerate(edges):
        graph[left][right] = graph[right][left] = strength, number
    left_over = set(range(len(options)))
    order, cut = [], []
    for choose in (_chains, _least_fill):
        for variable in choose(graph, options, left_over):
            size = options[variable]
            for neighbor in graph[variable]:
                size *= options[neighbor]
                del graph[neighbor][variable]
            kept = list(graph[variable].items())
            if len(kept) > 2:
                allowed = min(widest, work * _GREED // max(len(left_over), 2 * _GREED))
                kept.sort(key=lambda item: item[1][0], reverse=True)
                while len(kept) > 2 and (size > allowed or kept[-1][1][0] <= negligible):
                    neighbor, link = kept.pop()
                    size //= options[neighbor]
                    cut.append(link)
            _fill(graph, kept)
            work -= size
            left_over.remove(variable)
            order.append(variable)
    return order, _edges(cut)


def _fill(graph: _Graph, neighbors: list[tuple[int, _Link]]) -> None:
    """Links in series are as strong as the weaker one, and in parallel as both together."""
    for (left, one), (right, other) in combinations(neighbors, 2):
        link = one if one[0] <= other[0] else other
        if beside := graph[left].get(right):
            link = link[0] + beside[0], (link, beside)
        graph[left][right] = graph[right][left] = link


def _edges(links: list[_Link]) -> list[int]:
    edges, seen = set(), set()
    while links:
        _, parts = links.pop()
        if isinstance(parts, int):
            edges.add(parts)
        elif id(parts) not in seen:
            seen.add(id(parts))
            links += parts
    return sorted(edges)


def _chains(graph: _Graph, options: list[int], left_over: set[int]) -> Iterator[int]:
    """Variables of at most two neighbors: they are most, and never widen the graph."""
    queue = deque(sorted(range(len(graph)), key=options.__getitem__, reverse=True))
    while queue:
        variable = queue.popleft()
        if len(graph[variable]) <= 2 and variable in left_over:
            yield variable
            queue.extend(graph[variable])


def _least_fill(graph: _Graph, options: list[int], left_over: set[int]) -> Iterator[int]:
    """Always the variable that adds the fewest links, each weighed by the size of its table."""

    def score(variable: int) -> tuple[float, int, int]:
        neighbors = graph[variable]
        if len(neighbors) > _CROWDED:
            return inf, len(neighbors), variable
        fill = 0
        for left, right in combinations(neighbors, 2):
            if right not in graph[left]:
                fill += options[left] * options[right]
        return fill, prod([options[neighbor] for neighbor in neighbors]), variable

    scores = {variable: score(variable) for variable in left_over}
    heap = list(scores.values())
    heapify(heap)
    while heap:
        entry = heappop(heap)
        variable = entry[2]
        if scores.get(variable) is entry:
            del scores[variable]
            yield variable
            for neighbor in graph[variable]:
                scores[neighbor] = score(neighbor)
                heappush(heap, scores[neighbor])
