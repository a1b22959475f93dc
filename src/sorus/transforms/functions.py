"""Functions derived from others, and copies of code that leave out its effects."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir.builder import Builder
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.primitive import Effect
from sorus.ir.types import TensorType
from sorus.passes.flow import walk
from sorus.transforms.cloning import Cloner, Unchecked


def is_statement(node: Node) -> bool:
    """Whether a node is there only for its effect. Checks of sizes don't count: they guard the
    memory that other nodes touch, so they stay with those nodes."""
    has_effect = node.op.effect is not Effect.NONE
    return has_effect and not (node.outputs or node.op.binds or node.op in (P.require, P.call))


def reachable(node: Node) -> Iterator[Node]:
    """`node`, what it holds, and what any of that calls."""
    seen: set[Function] = set()
    pending = [walk(node)]
    while pending:
        for inner in pending.pop():
            yield inner
            if inner.op is P.call and inner.attrs["callee"] not in seen:
                seen.add(inner.attrs["callee"])
                pending.append(inner.attrs["callee"].graph.walk())


def communicates(node: Node) -> bool:
    return any(inner.op.communicates for inner in reachable(node))


def exchanges_floats(node: Node) -> bool:
    """Whether other ranks may wait for its backward pass, whatever this one needs of it."""
    values = (x for y in reachable(node) if y.op.communicates for x in (*y.inputs, *y.outputs))
    return any(value.dtype in FLOATS for value in values)


def _is_message(node: Node) -> bool:
    return node.op in (P.send, P.receive)


def _is_loud(node: Node) -> bool:
    return is_statement(node) or _is_message(node)


def _is_complete(function: Function) -> bool:
    return len(function.graph.results) == len(function.result_types)


class Functions:
    """Makes each derived function once. Bodies wait for `finish`, so that a recursive function
    finds its own variant, and is whole before another is derived from it."""

    def __init__(self, module: Module, graph: Graph) -> None:
        for node in graph.walk():
            callee = node.attrs["callee"] if node.op is P.call else None
            if callee and not (callee in module.functions and _is_complete(callee)):
                problem = "within a recursive function, grad and vmap can't go through recursion"
                raise UnsupportedError(node.blame(f"{problem}: apply them outside that function"))
        self.module = module
        self._pending: deque[Callable[[], None]] = deque()

    def derive(
        self,
        call: Node,
        key: tuple[Hashable, ...],
        param_types: Iterable[TensorType],
        result_types: Iterable[TensorType],
        build: Callable[[P.Ops, Graph, list[Value]], Sequence[Value]],
    ) -> Function:
        """The variant of a call's callee that `build(ops, callee's graph, parameters)` makes."""
        source: Function = call.attrs["callee"]
        origin, functions = call.origin, self.module.functions
        known = source.derived.get(key)
        if known and known in functions:
            return known
        name = f"{source.name}_{key[0]}{len(functions)}"
        function = source.derived[key] = Function(name, Graph(param_types), tuple(result_types))
        functions.append(function)

        def define() -> None:
            ops = Unchecked(function.graph, origin=origin)
            function.graph.results = build(ops, source.graph, function.graph.params)

        self._pending.append(define)
        return function

    def finish(self) -> None:
        while self._pending:
            self._pending.popleft()()

    def quiet(self, call: Node) -> Function:
        """The callee of `call`, without its effects."""
        source: Function = call.attrs["callee"]
        key = ("quiet",)
        if _is_complete(source) and not any(map(_is_loud, reachable(call))):
            return source
        function = self.derive(
            call,
            key,
            (value.type for value in source.graph.params),
            source.result_types,
            lambda ops, graph, params: Quiet(self).graph(ops, graph, params),
        )
        function.derived[key] = function
        return function


class Quiet(Cloner):
    """Copies code that has run before, without its effects. A group's collective runs again, as it
    does on all members. A message can't, since its other end need not be run again."""

    def __init__(self, functions: Functions, sizes: dict[str, Dim] | None = None) -> None:
        super().__init__(functions.module, sizes=sizes)
        self.functions = functions
        #: The same copy, for code that has yet to run.
        self.faithful = Cloner(self.module, self.values, self.sizes)

    def node(self, ops: Builder, node: Node) -> None:
        inputs = [self.value(x) for x in node.inputs]
        if node.op is P.call:
            self.add(ops, node, inputs, {"callee": self.functions.quiet(node)})
        elif node.op is P.custom_vjp:
            *forward, backward = node.regions
            regions = [*map(self.region, forward), self.faithful.region(backward)]
            self.add(ops, node, inputs, {}, regions)
        elif not _is_loud(node):
            super().node(ops, node)
        elif _is_message(node):
            problem = f"the gradient would have to run {node.op.name} a second time"
            raise UnsupportedError(
                node.blame(f"{problem}: move it out of the while loop, checkpoint or recursion")
            )
