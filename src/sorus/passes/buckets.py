"""Merge small, independent all-reduces into buckets.

What is independent may differ between members: one whose block is empty, or that adds no bias, has
fewer dependences. Yet all must send the same. So each rank works out how long each all-reduce could
wait, the ranks tell each other, and the least holds. That is why this is not one of the compiler's
own passes, which each rank runs alone, or not at all if its cache has the program.
"""

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.passes.overlap import may_sink, must_see_none_in_flight, typical_bytes
from sorus.primitives.collectives import Group

BUCKET_BYTES = 4 << 20
#: Copying more than this into a bucket takes longer than starting a transfer of its own.
SMALL_BYTES = 256 << 10


class _Entry(NamedTuple):
    """An all-reduce, as one member sees it."""

    #: Its operation and dtype.
    kind: tuple[str, str]
    #: None unless it is small.
    nbytes: int | None
    #: The number of the group's last all-reduce that it can wait for.
    reach: int


@dataclass
class _Bucket:
    reach: int
    nbytes: int = 0
    numbers: list[int] = field(default_factory=list)


def merge_into_buckets(module: Module, gather: Callable[[Any], Sequence[Any]]) -> None:
    """All ranks must call this together. `gather(x)` gives each rank's `x`, by rank."""
    nodes: dict[Group, list[Node]] = defaultdict(list)
    entries: dict[Group, list[_Entry]] = defaultdict(list)
    graphs = [*module.graphs, *(region for node in module.walk() for region in node.regions)]
    for graph in graphs:
        _survey(graph, nodes, entries)
    everyone, changed = gather(dict(entries)), set[Graph]()
    for group, own in nodes.items():
        for numbers in _buckets([everyone[rank].get(group, []) for rank in group]):
            changed.add(_merge([own[number] for number in numbers]))
    for graph in changed:
        _sink_readers(graph)


def reduced_together(ops: P.Ops, values: Sequence[Value], **attrs: Any) -> list[Value]:
    """The `all_reduce` of each of these tensors, which have one dtype, in one transfer."""
    if len(values) == 1:
        return [ops.emit(P.all_reduce, *values, **attrs)]
    flat = ops.emit(P.concat, *(ops.reshape(x, [x.type.size]) for x in values), axis=0)
    whole = ops.emit(P.all_reduce, flat, **attrs)
    starts = itertools.accumulate((x.type.size for x in values), initial=0)
    return [
        ops.reshape(ops.slice_axis(whole, 0, start, x.type.size), x.shape)
        for x, start in zip(values, starts, strict=False)
    ]


def _survey(
    graph: Graph, nodes: dict[Group, list[Node]], entries: dict[Group, list[_Entry]]
) -> None:
    order = list(graph)
    places: dict[Group, list[int]] = defaultdict(list)
    for place, node in enumerate(order):
        if node.op is P.all_reduce:
            places[node.attrs["group"]].append(place)
    deadlines = _deadlines(order) if places else []
    for group, own in places.items():
        first = len(nodes[group])
        for node, deadline in ((order[place], deadlines[place]) for place in own):
            is_small = not dims.symbols_of(node.output.shape) and _is_small(node.output)
            nbytes = typical_bytes(node.output) if is_small else None
            reach = first + bisect.bisect_left(own, deadline) - 1
            nodes[group].append(node)
            entries[group].append(_Entry((node.attrs["op"], node.output.dtype.name), nbytes, reach))


def _is_small(value: Value) -> bool:
    return typical_bytes(value) <= SMALL_BYTES


def _deadlines(order: Sequence[Node]) -> list[int]:
    """For each node, the place of the first one that it must stay before, if light work sinks."""
    deadlines, barrier = [], len(order)
    needed_at: dict[Value, int] = {}
    for place, node in reversed(list(enumerate(order))):
        deadlines.append(min([barrier, *(needed_at.get(x, barrier) for x in node.outputs)]))
        is_light = may_sink(node) and all(x.node is None or _is_small(x) for x in node.inputs)
        needed = deadlines[-1] if is_light else place
        for value in node.reads():
            needed_at[value] = min(needed_at.get(value, needed), needed)
        if must_see_none_in_flight(node):
            barrier = place
    return deadlines[::-1]


def _buckets(members: Sequence[Sequence[_Entry]]) -> Iterator[list[int]]:
    """None at all unless the members' code has the same all-reduces."""
    if len({tuple(entry[:2] for entry in entries) for entries in members}) > 1:
        return
    buckets: list[_Bucket] = []
    filling: dict[tuple[str, str], _Bucket] = {}
    for number, views in enumerate(zip(*members, strict=True)):
        (kind, nbytes, _), reach = views[0], min(entry.reach for entry in views)
        if nbytes is None:
            continue
        bucket = filling.get(kind)
        if bucket is None or bucket.reach < number or bucket.nbytes + nbytes > BUCKET_BYTES:
            bucket = filling[kind] = _Bucket(reach)
            buckets.append(bucket)
        bucket.reach, bucket.nbytes = min(bucket.reach, reach), bucket.nbytes + nbytes
        bucket.numbers.append(number)
    yield from (bucket.numbers for bucket in buckets if len(bucket.numbers) > 1)


def _merge(nodes: Sequence[Node]) -> Graph:
    last = nodes[-1]
    graph = last.graph
    assert graph is not None
    ops = P.Ops(graph, last, last.origin)
    results = reduced_together(ops, [node.inputs[0] for node in nodes], **last.attrs)
    for node, result in zip(nodes, results, strict=True):
        node.output.replace_with(result)
        node.erase()
    return graph


def _sink_readers(graph: Graph) -> None:
    """Keep the order, except that a node comes after what it reads."""
    order, placed = list(graph), set[Node]()
    waiting: dict[Node, list[int]] = defaultdict(list)
    ready = list(range(len(order)))
    while ready:
        place = heapq.heappop(ready)
        node = order[place]
        sources = (x.node for x in node.reads() if x.node and x.node.graph is graph)
        if missing := next((source for source in sources if source not in placed), None):
            waiting[missing].append(place)
            continue
        placed.add(node)
        graph.unlink(node)
        graph.insert(node)
        for reader in waiting.pop(node, ()):
            heapq.heappush(ready, reader)
