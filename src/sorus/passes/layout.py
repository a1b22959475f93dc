"""Give every value a layout, and convert wherever a kernel can't take the one that arrives."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sorus import primitives as P
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Fusion
from sorus.ir.types import Layout


class LayoutRule(NamedTuple):
    """The layouts of a kernel, best first. Those that don't suit a shape are passed over."""

    takes: Sequence[Layout] = (Layout.PLAIN,)
    #: Empty when the result follows the inputs.
    gives: Sequence[Layout] = (Layout.PLAIN,)
    #: What the inputs after the first take, if that differs.
    others_take: Sequence[Layout] = ()


#: Loop kernels address each operand in its own way.
FLOWS_THROUGH = LayoutRule(takes=tuple(Layout), gives=())
#: Strides can describe any view of these, though not of blocks.
STRIDED = LayoutRule(takes=(Layout.CHANNELS_LAST, Layout.PLAIN))


def assign_layouts(module: Module, rule_of: Callable[[Node], LayoutRule]) -> None:
    """`rule_of` is asked about the nodes whose traits don't settle the matter."""
    for graph in module.graphs:
        _Assignment(rule_of).graph(graph)


class _Assignment:
    def __init__(self, rule_of: Callable[[Node], LayoutRule]) -> None:
        self.rule_of = rule_of
        #: The same elements in other layouts. A conversion back finds the original here.
        self.twins: dict[Value, dict[Layout, Value]] = {}
        self.owners: dict[Value, Graph] = {}

    def graph(self, graph: Graph) -> None:
        self.owners.update(dict.fromkeys(graph.params, graph))
        for node in graph:
            rule = self.rule(node)
            taken = itertools.chain([rule.takes], itertools.repeat(rule.others_take or rule.takes))
            node.set_operands(list(map(self.in_one_of, node.inputs, taken)))
            for region in node.regions:
                self.graph(region)
            for value in node.outputs:
                followed = [x.type.layout for x in node.inputs if x.rank == value.rank]
                wanted = rule.gives or [x for x in followed if x is not Layout.PLAIN]
                layout = next((x for x in wanted if x.suits(value.shape)), Layout.PLAIN)
                value.type = value.type.with_layout(layout)
        graph.results = [self.in_one_of(value, [Layout.PLAIN]) for value in graph.results]

    def rule(self, node: Node) -> LayoutRule:
        if node.op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION):
            return FLOWS_THROUGH
        if node.op is P.broadcast and node.output.rank == node.inputs[0].rank:
            return FLOWS_THROUGH
        return STRIDED if node.op.fusion is Fusion.VIEW else self.rule_of(node)

    def in_one_of(self, value: Value, layouts: Sequence[Layout]) -> Value:
        suitable = [layout for layout in layouts if layout.suits(value.shape)]
        if value.type.layout in suitable or not suitable:
            return value
        twins = self.twins.setdefault(value, {value.type.layout: value})
        if suitable[0] not in twins:
            twins[suitable[0]] = self.convert(value, suitable[0])
            self.twins[twins[suitable[0]]] = twins
        return twins[suitable[0]]

    def convert(self, value: Value, layout: Layout) -> Value:
        """Convert just after the definition: there it serves every user, and can be fused."""
        producer = value.node
        conversion = Node(
            P.copy,
            [value],
            {},
            [value.type.with_layout(layout)],
            producer.origin if producer else (),
        )
        conversion.output.name = value.name
        if producer:
            assert producer.graph is not None
            producer.graph.insert(conversion, producer.next)
        else:
            owner = self.owners[value]
            owner.insert(conversion, owner.first)
        return conversion.output
