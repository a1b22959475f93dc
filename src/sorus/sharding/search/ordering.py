"""The order in which variables are eliminated, which decides how large the tables grow."""

from collections import deque
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush
from math import prod

#: A variable with more neighbors goes last, and what it would fill in is not worked out.
_CROWDED = 20


def elimination_order(
    options: list[int], edges: Iterable[tuple[int, int]]
) -> tuple[list[int], list[int]]:
    """The variables in order, and the entries of the table that each then needs."""
    graph: list[set[int]] = [set() for _ in options]
    for left, right in edges:
        graph[left].add(right)
        graph[right].add(left)
    done = [False] * len(options)
    order, sizes = [], []
    for choose in (_chains, _least_fill):
        for variable in choose(graph, options, done):
            neighbors = graph[variable]
            done[variable] = True
            order.append(variable)
            size = options[variable]
            for neighbor in neighbors:
                size *= options[neighbor]
                others = graph[neighbor]
                if len(neighbors) <= _CROWDED:
                    others |= neighbors
                    others.discard(neighbor)
                others.discard(variable)
            sizes.append(size)
    return order, sizes


def _chains(graph: list[set[int]], options: list[int], done: list[bool]) -> Iterator[int]:
    """Variables of at most two neighbors: they are most, and never widen the graph."""
    queue = deque(sorted(range(len(graph)), key=options.__getitem__, reverse=True))
    while queue:
        variable = queue.popleft()
        if not done[variable] and len(graph[variable]) <= 2:
            yield variable
            queue.extend(sorted(graph[variable]))


def _least_fill(graph: list[set[int]], options: list[int], done: list[bool]) -> Iterator[int]:
    """Always the variable whose neighbors lack the fewest edges among themselves."""

    def score(variable: int) -> tuple[int, int, int]:
        neighbors = graph[variable]
        degree = len(neighbors)
        if degree > _CROWDED:
            return _CROWDED**2, degree, variable
        present = sum([len(neighbors & graph[neighbor]) for neighbor in neighbors])
        size = prod([options[neighbor] for neighbor in neighbors])
        return degree * (degree - 1) - present, size, variable

    scores = {variable: score(variable) for variable, gone in enumerate(done) if not gone}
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
