"""Run a graph on a batch of arguments at once. The batch is the first axis of what has one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir import dims
from sorus.ir.builder import Builder
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Effect, Fusion
from sorus.ir.types import TensorType
from sorus.passes import flow
from sorus.primitives.rules import Batch, along_next_axes, is_zero, over_leading_axes, zeros
from sorus.transforms.cloning import Cloner, Unchecked, decomposed, discard
from sorus.transforms.functions import Functions, is_statement, reachable
from sorus.transforms.loops import read_row, record
from sorus.transforms.sweep import sum_to

_BY_FUSION = {Fusion.ELEMENTWISE: over_leading_axes, Fusion.REDUCTION: along_next_axes}


def batch(
    ops: P.Ops,
    module: Module,
    graph: Graph,
    arguments: Sequence[Value],
    batched: Sequence[bool],
    size: Dim,
) -> list[tuple[Value, bool]]:
    """Emit `graph`, which it consumes, for `size` sets of arguments. Those marked in `batched` have
    a first axis of that size, and each result comes with whether it has one."""
    functions = Functions(module, graph)
    for node in (inner for outer in graph for inner in reachable(outer) if inner.op.communicates):
        problem = "vmap can't map a collective, since the ranks' batches may differ"
        raise UnsupportedError(node.blame(f"{problem}: call it outside vmap, on the whole batch"))
    batcher = _Batcher(functions, size, rename=False)
    batcher.analyze(graph, batched)
    values = batcher.graph(ops, graph, arguments)
    flags = batcher.flags(graph.results)
    functions.finish()
    discard(graph)
    return list(zip(values, flags, strict=True))


def _is_ordered(node: Node) -> bool:
    """Whether a node must run for each element, even if it reads nothing that differs."""
    if flow.open_regions(node):
        return False
    return any(is_statement(x) and x.op.effect is Effect.ORDERED for x in reachable(node))


class _Batcher(Cloner):
    def __init__(self, functions: Functions, size: Dim, *, rename: bool) -> None:
        super().__init__(functions.module if rename else None)
        self.functions = functions
        self.size = size
        #: The values, symbols and nodes that differ between elements of the batch.
        self.batched: set[flow.Item] = set()
        #: The nodes so far that bind such symbols.
        self.binders: dict[str, Node] = {}

    def analyze(self, graph: Graph, flags: Sequence[bool]) -> None:
        edges = list(flow.dependences(graph))
        nodes = list(flow.within(graph))
        graphs = [graph, *(region for node in nodes for region in flow.open_regions(node))]
        more: set[flow.Item] = {*compress(graph.params, flags), *filter(_is_ordered, nodes)}
        while True:
            self.batched = flow.descendants(edges, self.batched | more)
            # What has to join a loop over the batch gets all of its results stacked.
            more = {
                node
                for inner in graphs
                for span in self._spans(list(inner))
                if len(span) > 1
                for node in span
                if node not in self.batched
                and not self.batched.isdisjoint([*flow.walk(node), *node.reads()])
            }
            if not more:
                return

    def _is_ragged(self, value: Value) -> bool:
        return not self.batched.isdisjoint(dims.symbols_of(value.shape))

    def _needs_own_sizes(self, node: Node) -> bool:
        """Whether a node binds or uses a size that differs between elements."""
        return node in self.batched and not self.batched.isdisjoint(
            flow.symbols_in(flow.walk(node))
        )

    def _spans(self, nodes: list[Node]) -> Iterator[list[Node]]:
        """The nodes one at a time, but together while a value lives that can't be stacked."""
        last_read = {value: place for place, node in enumerate(nodes) for value in node.reads()}
        own_sizes = [*map(self._needs_own_sizes, nodes), False]
        start = end = 0
        for place, node in enumerate(nodes):
            if own_sizes[place]:
                ragged = filter(self._is_ragged, node.outputs)
                end = max(end, place + own_sizes[place + 1], *(last_read.get(x, 0) for x in ragged))
            if place >= end:
                yield nodes[start : place + 1]
                start = place + 1

    def flags(self, values: Iterable[Value]) -> tuple[bool, ...]:
        return tuple(value in self.batched for value in values)

    def type_of(self, value: Value) -> TensorType:
        type_ = super().type_of(value)
        return self._widened(type_) if value in self.batched else type_

    def _widened(self, type_: TensorType) -> TensorType:
        return TensorType(type_.dtype, (self.size, *type_.shape))

    def filled(self, ops: P.Ops, values: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
        """What stands for these values, with a batch axis wherever one is wanted."""
        return [
            ops.broadcast(new, (self.size, *new.shape)) if flag and old not in self.batched else new
            for old, new, flag in zip(values, map(self.value, values), wanted, strict=True)
        ]

    def graph(self, ops: Builder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        ragged = dims.symbols_of(dim for value in graph.results for dim in value.shape)
        for node in graph:
            if node in self.batched and ragged & flow.bound_by(node):
                problem = "the shape of a result of vmap depends on the batched data"
                raise UnsupportedError(node.blame(f"{problem}: pad it to one size, or use a mask"))
        return super().graph(ops, graph, arguments)

    def nodes(self, ops: Builder, nodes: list[Node]) -> None:
        for span in self._spans(nodes):
            own = Unchecked(ops.graph, ops.before, span[0].origin or ops.origin)
            for node in span:
                if node not in self.batched:
                    self._shared(own, node)
            members = [node for node in span if node in self.batched]
            if any(map(self._needs_own_sizes, members)) or (
                members and not self._at_once(own, *members)
            ):
                self._one_by_one(own, members)

    def _shared(self, ops: P.Ops, node: Node) -> None:
        """Copy a node that does the same for all elements, though its regions may see a batch."""
        if not flow.open_regions(node):
            Cloner(self.module, self.values, self.sizes).node(ops, node)
            return
        attrs = self.attrs(node)
        params, outputs = self.flags(node.regions[0].params), self.flags(node.outputs)
        inputs = self.filled(ops, node.inputs, (False,) * (len(node.inputs) - len(params)) + params)
        outputs = (False,) * (len(node.regions[0].results) - len(outputs)) + outputs
        self.add(ops, node, inputs, attrs, [self._region(ops, x, outputs) for x in node.regions])

    def _region(self, ops: P.Ops, graph: Graph, wanted: Sequence[bool]) -> Graph:
        copy = self.region(graph)
        copy.results = self.filled(Unchecked(copy, origin=ops.origin), graph.results, wanted)
        return copy

    def _at_once(self, ops: P.Ops, node: Node) -> bool:
        """Emit a node for the whole batch, if there is a way to."""
        inputs, flags = [self.value(x) for x in node.inputs], self.flags(node.inputs)
        rule = node.op.batching or _BY_FUSION.get(node.op.fusion)
        results: Value | Sequence[Value] | None = None
        if node.op is P.custom_vjp:
            results = self._custom_vjp(ops, node, inputs, flags)
        elif node.op is P.call:
            results = self._call(ops, node, inputs, flags)
        elif rule:
            results = rule(ops, Batch(node.op, self.size, flags), *inputs, **self.attrs(node))
        elif node.op.decompose:
            parts = decomposed(node)
            self.analyze(parts, flags)
            self.graph(ops, parts, inputs)
            results = self.filled(ops, parts.results, [True] * len(node.outputs))
        if results is None:
            return False
        for old, new in zip(
            node.outputs, [results] if isinstance(results, Value) else results, strict=True
        ):
            self.values[old] = ops.reshape(new, self.type_of(old).shape)
        return True

    def _call(
        self, ops: P.Ops, call: Node, inputs: list[Value], flags: tuple[bool, ...]
    ) -> Sequence[Value] | None:
        functions, size = self.functions, self.size
        if not dims.symbols_of([size]) <= set(functions.module.input_symbols):
            return None  # A function sees no other sizes.

        def build(ops: P.Ops, graph: Graph, params: list[Value]) -> list[Value]:
            batcher = _Batcher(functions, size, rename=True)
            batcher.analyze(graph, flags)
            batcher.graph(ops, graph, params)
            return batcher.filled(ops, graph.results, [True] * len(graph.results))

        types = [x.type for x in inputs], [self.type_of(y) for y in call.outputs]
        callee = functions.derive(call, ("batched", flags, size), *types, build)
        return ops.emit_all(P.call, inputs, {"callee": callee})

    def _custom_vjp(
        self, ops: P.Ops, node: Node, inputs: list[Value], flags: tuple[bool, ...]
    ) -> Sequence[Value]:
        primal, forward, backward = node.regions
        every = (True,) * len(node.outputs)
        self.analyze(primal, flags)
        self.analyze(forward, flags)
        residuals = self.flags(forward.results[len(every) :])
        self.analyze(backward, residuals + every)
        rule = self._region(ops, backward, [True] * len(inputs))
        # An input that all elements share gets the sum of their cotangents.
        inner = Unchecked(rule, origin=ops.origin)
        rule.results = [
            sum_to(inner, g, x.shape)
            if x.dtype in FLOATS and not is_zero(g)
            else zeros(inner, x.type)
            for x, g in zip(inputs, rule.results, strict=True)
        ]
        regions = [self._region(ops, primal, every), self._region(ops, forward, every + residuals)]
        return ops.emit_all(P.custom_vjp, inputs, {}, [*regions, rule])

    def _one_by_one(self, ops: P.Ops, nodes: list[Node]) -> None:
        """Emit a loop over the batch that runs `nodes` as they are, and stacks their results."""
        walked = [inner for node in nodes for inner in flow.walk(node)]
        inside = {item for node in walked for item in (node, *node.regions)}
        outputs = dict.fromkeys(value for node in nodes for value in node.outputs)
        # A size that differs between elements is bound again in each loop that uses it.
        earlier = [self.binders[x] for x in sorted(flow.symbols_in(walked)) if x in self.binders]
        self.binders.update((name, node) for node in nodes for name in flow.bound_by(node))
        inside.difference_update(node for node in nodes if node.op.binds)
        escaping = [value for value in outputs if not inside.issuperset(value.users)]
        if self.size == 0:
            self.values.update((value, zeros(ops, self.type_of(value))) for value in escaping)
            return
        module, body = self.functions.module, Graph()
        inner, cloner = Unchecked(body, origin=ops.origin), Cloner(module, sizes=dict(self.sizes))
        index = module.fresh_symbol("b")
        for node in *earlier, *nodes:
            for value in (*node.inputs, *flow.captured(node.regions)):
                if value not in outputs and value not in cloner.values:
                    new = self.value(value)
                    cloner.values[value] = (
                        read_row(inner, new, index) if value in self.batched else new
                    )
        cloner.nodes(inner, [*earlier, *nodes])
        stacks = [zeros(ops, record(inner, cloner.value(y), self.size, index)) for y in escaping]
        results = ops.emit_all(P.for_, stacks, {"count": self.size, "index": index}, [body])
        self.values.update(zip(escaping, results, strict=True))
