"""Start each collective early and wait for it late, so that it travels while kernels run.

Starts keep their order, and a rank waits only once it has started all that came before. So it never
holds up another for longer than the blocking program would, and each rank may decide alone.
"""

from collections import deque
from dataclasses import dataclass, field

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Effect, Fusion
from sorus.passes import flow
from sorus.passes.ordering import may_stop

#: The most memory that transfers and their postponed readers hold, unless one alone is larger.
BYTES_IN_FLIGHT = 8 << 20
#: Each is tested between kernels.
_MOST_IN_FLIGHT = 32


def overlap(module: Module) -> None:
    for graph in dict.fromkeys(node.graph for node in module.walk() if node.op.communicates):
        assert graph is not None
        for node in _Waits().order(_started_early(graph)):
            if node.graph:
                graph.unlink(node)
            graph.insert(node)


def typical_bytes(value: Value) -> int:
    return dims.typical(value.type.size) * value.dtype.itemsize


def may_sink(node: Node) -> bool:
    """Whether a reader may wait with its collective. A product doesn't: it is the work to overlap
    with, and after its weight's update it would need a copy of the weight."""
    if node.effect is not Effect.NONE or may_stop(node) or (node.regions and not node.op.isolated):
        return False
    return all(inner.op.fusion is not Fusion.ANCHOR for inner in flow.walk(node))


def must_see_none_in_flight(node: Node) -> bool:
    """A callback, a function or a subgraph may communicate in a way of its own."""
    return node.effect is Effect.ORDERED and not node.op.communicates and node.op is not P.nonce


def _started_early(graph: Graph) -> list[Node]:
    """A start goes back no further than where the one before it was, so just one is early."""
    position = {node: index for index, node in enumerate(graph)}
    places, barrier = {node: (index, index) for node, index in position.items()}, -1
    for node, index in position.items():
        if node.op.communicates:
            moved, target = [node], barrier
            for value in (x for each in moved for x in each.inputs):
                source = value.node if value.node in position else None
                if source and source.op.fusion is Fusion.VIEW:
                    moved.append(source)
                elif source:
                    target = max(target, position[source])
                # Before another reader, it could not overwrite its operand.
                others = (position[x] for x in value.users if x in position and x not in moved)
                target = max([target, *(other for other in others if other < index)])
            places.update((x, min(places[x], (target, position[x]))) for x in moved)
        if node.effect is not Effect.NONE or may_stop(node):
            barrier = index
    return sorted(places, key=places.__getitem__)


@dataclass(eq=False)
class _Flight:
    number: int
    nbytes: int
    #: Its wait, and the readers that follow it.
    postponed: list[Node] = field(default_factory=list)


class _Waits:
    def __init__(self) -> None:
        self._order: list[Node] = []
        self._flights: deque[_Flight] = deque()
        #: For each value that has been postponed, the last flight that it needs.
        self._needs: dict[Value, _Flight] = {}

    def order(self, nodes: list[Node]) -> list[Node]:
        for number, node in enumerate(nodes):
            needed = [self._needs[x] for x in node.reads() if x in self._needs]
            latest = max(needed, key=lambda flight: flight.number, default=None)
            if latest and self._postpone(node, latest):
                continue
            if must_see_none_in_flight(node):
                self._land_until(number)
            self._land_until(latest.number if latest else -1)
            if node.op.communicates and node.outputs:
                self._start(node, number)
            else:
                self._order.append(node)
        self._land_until(len(nodes))
        return self._order

    def _has_room(self, nbytes: int) -> bool:
        return sum(flight.nbytes for flight in self._flights) + nbytes <= BYTES_IN_FLIGHT

    def _postpone(self, node: Node, flight: _Flight) -> bool:
        others = (x for x in node.inputs if x.node and x not in self._needs)
        held = sum(typical_bytes(x) for x in others if x.node and x.node.op is not P.constant)
        # A few scalars, such as a learning rate, don't keep a large transfer from overlapping.
        if not may_sink(node) or (held > BYTES_IN_FLIGHT // 64 and not self._has_room(held)):
            return False
        flight.nbytes += held
        flight.postponed.append(node)
        self._needs.update(dict.fromkeys(node.outputs, flight))
        return True

    def _start(self, node: Node, number: int) -> None:
        held = [node.output, *(node.inputs if node.op is P.swap_blocks else ())]
        flight = _Flight(number, sum(map(typical_bytes, held)))
        while self._flights and not (
            self._has_room(flight.nbytes) and len(self._flights) < _MOST_IN_FLIGHT
        ):
            self._land_until(self._flights[0].number)
        wait = Node(P.wait, [], {}, [node.output.type], node.origin)
        node.output.replace_with(wait.output)
        wait.set_operands([node.output])
        flight.postponed.append(wait)
        self._needs[wait.output] = flight
        self._flights.append(flight)
        self._order.append(node)

    def _land_until(self, number: int) -> None:
        while self._flights and self._flights[0].number <= number:
            for node in self._flights.popleft().postponed:
                self._order.append(node)
                for value in node.outputs:
                    del self._needs[value]
