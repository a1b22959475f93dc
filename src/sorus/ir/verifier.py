"""The rules that every module obeys, between any two passes."""

from collections import Counter
from collections.abc import Iterable

from sorus.errors import InternalError, TypingError
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Function, Graph, Module, Node, User, Value, sizes_in
from sorus.ir.primitive import Checks
from sorus.ir.printer import node_in_context
from sorus.ir.types import TensorType


def verify(module: Module) -> None:
    """Raise `InternalError`, showing the node at fault, if `module` is malformed."""
    _Verifier(module).run()


class _Verifier:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.node: Node | None = None
        self.visible: set[Value] = set()
        self.defined: set[Value] = set()
        self.symbols = set(module.input_symbols)

    def need(self, condition: bool, problem: str) -> None:
        if not condition:
            context = f"\n{node_in_context(self.module, self.node)}" if self.node else ""
            raise InternalError(f"invalid IR: {problem}{context}")

    def run(self) -> None:
        module, main = self.module, self.module.main
        self.need(len(module.input_names) == len(main.params), "each input needs one name")
        self.need(len(module.output_names) == len(main.results), "each output needs one name")
        for dim in (dim for value in main.params for dim in value.shape):
            is_bare = isinstance(dim, int) or dims.symbol_name(dim) is not None
            self.need(is_bare, f"the input size {dim} is neither a number nor a symbol")
        targets = module.overwrites.values()
        self.need(len(set(targets)) == len(targets), "an input is overwritten twice")
        for output, target in module.overwrites.items():
            exist = output in range(len(main.results)) and target in range(len(main.params))
            fits = exist and main.results[output].type.agrees_with(main.params[target].type)
            self.need(fits, f"the output {output} can't overwrite the input {target}")
        self.graph(main)
        for function in module.functions:
            self.graph(function.graph)
            self.same_types(function.graph.results, function.result_types)

    def graph(self, graph: Graph) -> None:
        values = list(graph.params)
        symbols: list[str] = []
        self.define(graph.params, None)
        for node in graph:
            self.check_node(node)
            if node.op.binds:
                symbols += self.bind(node.attrs[node.op.binds])
            self.define(node.outputs, node)
            values += node.outputs
        self.check_operands(graph)
        self.visible.difference_update(values)
        self.symbols.difference_update(symbols)

    def bind(self, symbol: Dim) -> frozenset[str]:
        names = dims.symbols_of([symbol])
        self.need(not names & self.symbols, f"the size {symbol} is bound twice")
        self.symbols |= names
        return names

    def define(self, values: Iterable[Value], node: Node | None) -> None:
        for value in values:
            self.need(value not in self.defined, "a value is defined twice")
            self.need(value.node is node, "a value does not point to its node")
            self.need(value.type.layout.suits(value.shape), f"{value.type} can't have its layout")
            self.check_sizes(value.shape)
            for user in value.users:
                is_live = not isinstance(user, Node) or user.graph is not None
                self.need(is_live and value in user.operands, "a value lists a stale user")
            self.defined.add(value)
            self.visible.add(value)

    def check_sizes(self, sizes: Iterable[Dim]) -> None:
        unbound = dims.symbols_of(sizes) - self.symbols
        self.need(not unbound, f"the size {min(unbound, default='')} is not bound here")

    def check_operands(self, user: User) -> None:
        for value, count in Counter(user.operands).items():
            self.need(value in self.visible, "a value is used where it is not defined")
            self.need(value.users.get(user) == count, "a value does not list one of its users")

    def check_node(self, node: Node) -> None:
        self.node = node
        self.check_operands(node)
        for name, attr in node.attrs.items():
            if name not in (node.op.binds, node.op.binds_inside):
                self.check_sizes(sizes_in(attr))
            if isinstance(attr, Function):
                self.need(attr in self.module.functions, f"@{attr.name} is not defined")
        inner = self.bind(node.attrs.get(node.op.binds_inside or "", 0))
        for region in node.regions:
            self.need(region.owner is node, "a subgraph does not point to its owner")
            outer = self.visible
            self.visible = set() if node.op.isolated else outer
            self.graph(region)
            self.visible = outer
        self.symbols -= inner
        self.node = node
        types = [value.type for value in node.inputs]
        try:
            expected = node.op.result_types(Checks(), types, node.attrs, node.regions)
        except TypingError as error:
            self.need(False, str(error))
        except (TypeError, ValueError, AttributeError) as error:
            self.need(False, f"an attribute is of the wrong kind: {error}")
        self.same_types(node.outputs, expected)

    def same_types(self, values: tuple[Value, ...], expected: tuple[TensorType, ...]) -> None:
        agree = len(values) == len(expected) and all(
            value.type.agrees_with(type_) for value, type_ in zip(values, expected, strict=True)
        )
        self.need(agree, f"the results should have the types ({', '.join(map(str, expected))})")
