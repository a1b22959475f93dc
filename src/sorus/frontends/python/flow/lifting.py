"""A function in a module sees only its parameters. This passes in what a traced one also read."""

from __future__ import annotations

from collections.abc import Iterable

from sorus import primitives as P
from sorus.frontends.python.trace import unsupported
from sorus.ir import core, dims
from sorus.ir.dtypes import i64
from sorus.ir.graph import Function, Graph, Module, Node, User, Value, sizes_in
from sorus.ir.types import TensorType


def called_from(nodes: Iterable[Node]) -> list[Function]:
    found: dict[Function, None] = {}
    work = list(nodes)
    while work:
        node = work.pop()
        if node.op is P.call and node.attrs["callee"] not in found:
            found[node.attrs["callee"]] = None
            work += node.attrs["callee"].graph.walk()
    return list(found)


class Needs:
    """The values and symbols that a graph uses, and those that it defines."""

    def __init__(self, graph: Graph, given_symbols: Iterable[str]) -> None:
        self.graph, nodes = graph, list(graph.walk())
        graphs = [graph, *(region for node in nodes for region in node.regions)]
        self.users: list[User] = [*nodes, *graphs]
        self.defined: set[Value | str] = {*given_symbols}
        self.defined.update(value for g in graphs for value in g.params)
        used: list[Value | str] = [value for user in self.users for value in user.operands]
        for node in nodes:
            self.defined.update(node.outputs)
            for name in filter(None, (node.op.binds, node.op.binds_inside)):
                self.defined.update(node.attrs[name].symbols)
            used += sorted(dims.symbols_of(sizes_in(tuple(node.attrs.values()))))
        self.free: dict[Value | str, None] = {}
        for item in used:
            self.add(item)

    def add(self, item: Value | str) -> bool:
        is_new = item not in self.defined and item not in self.free
        if is_new and not (isinstance(item, Value) and core.literal_of(item)):
            self.free[item] = None
            return True
        return False

    def replace(self, inner: dict[Value, Value]) -> None:
        """Read these in place of the free values, and copies in place of outer constants."""
        builder = P.Ops(self.graph, self.graph.first)
        for user in self.users:
            for value in dict.fromkeys(user.operands):
                literal = core.literal_of(value)
                if literal and value not in self.defined and value not in inner:
                    inner[value] = builder.constant(literal)
                if value in inner:
                    user.replace_operand(value, inner[value])


def close_functions(module: Module, entry: Node | None) -> None:
    """Close the functions that a call leads to, and add them to the module."""
    assert entry is not None
    functions = [f for f in called_from([entry]) if f not in module.functions]
    needs = {function: Needs(function.graph, module.input_symbols) for function in functions}
    calls = [
        (needs[function], node)
        for function in functions
        for node in function.graph.walk()
        if node.op is P.call and node.attrs["callee"] in needs
    ]
    while [x for own, node in calls for x in list(needs[node.attrs["callee"]].free) if own.add(x)]:
        pass
    for node in [entry, *(node for _, node in calls)]:
        assert node.graph is not None
        builder = P.Ops(node.graph, node, node.origin)
        extra = [
            item if isinstance(item, Value) else builder.sizes([dims.symbol(item)], ())
            for item in needs[node.attrs["callee"]].free
        ]
        node.set_operands([*node.inputs, *extra])
    for function, need in needs.items():
        _add_parameters(function, need, module)
        function.name = str(module.fresh_symbol("recursion"))
        module.functions.append(function)


def _add_parameters(function: Function, need: Needs, module: Module) -> None:
    graph, inner = function.graph, {}
    for item in need.free:
        graph.params.append(Value(item.type if isinstance(item, Value) else TensorType(i64)))
        if isinstance(item, Value):
            inner[item] = graph.params[-1]
        else:
            builder = P.Ops(graph, graph.first)
            builder.emit_all(P.bind_size, graph.params[-1:], {"symbol": dims.symbol(item)})
    need.replace(inner)
    for type_ in (*(value.type for value in graph.params), *function.result_types):
        if not dims.symbols_of(type_.shape) <= set(module.input_symbols):
            raise unsupported(
                f"{function.name} recurses on data, and uses an array whose size depends on data. "
                "Pass it an array of a fixed size, and a count"
            )
