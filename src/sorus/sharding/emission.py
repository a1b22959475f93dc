"""The module that one rank runs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.types import TensorType
from sorus.passes import flow
from sorus.primitives.sharding import rule_of
from sorus.sharding.costs import Arrangement
from sorus.sharding.outline import Tensor, Work
from sorus.sharding.placements import Spread, communicates, local_shape
from sorus.sharding.redistribution import Seat, redistribute
from sorus.sharding.schedule import tasks_of
from sorus.sharding.stages import Segment, Staging
from sorus.transforms.cloning import Cloner, Unchecked


class Emitter:
    """It has the same inputs and returned outputs as the whole module. An input that lives on
    another stage is empty."""

    def __init__(self, staging: Staging, chosen: Sequence[Arrangement], seat: Seat) -> None:
        self.outline, self.staging, self.seat = staging.outline, staging, seat
        self._chosen, source = chosen, staging.outline.module
        self._stage, self._whole = seat.rank // math.prod(seat.mesh), (None,) * len(seat.mesh)
        self.module = Module(
            Graph(), list(source.input_names), [], symbol_count=source.symbol_count
        )
        #: The tensor that each value came from, if that took a collective.
        self.moved: dict[Value, Tensor] = {}
        self._cloner = Cloner(self.module)
        self._functions = _copy_functions(source, self.module)
        #: Each tensor that this stage has, in the spread that it is kept in.
        self._held: dict[Tensor, Value] = {}
        self._tags = {tensor: tag for tag, tensor in enumerate(staging.senders)}
        #: The inputs that each tensor replaces, and what has replaced each so far.
        self._replaces: dict[Tensor | None, list[Tensor]] = defaultdict(list)
        self._replacements: dict[Tensor, Value] = {}
        self._main(source)

    def _main(self, source: Module) -> None:
        module, inputs, ops = self.module, self.outline.inputs, Unchecked(self.module.main)
        written = {i: inputs[j] for i, j in source.overwrites.items() if self._has(inputs[j])}
        for i, target in written.items():
            self._replaces[self.outline.tensor_of.get(source.main.results[i])].append(target)
        for tensor in inputs:
            absent = TensorType(tensor.value.dtype, (0,) * tensor.value.rank)
            module.main.params.append(Value(self._type(tensor) if self._has(tensor) else absent))
        self._define_all(ops, inputs, compress(module.main.params, map(self._has, inputs)))
        self._nodes(ops, source.main)
        results: list[Value] = []
        for i, value in enumerate(source.main.results):
            if i in written:
                target = written[i]
                module.overwrites[len(results)] = source.overwrites[i]
                results.append(self._replacements.get(target) or self._as(ops, value, target))
            elif i not in source.overwrites:
                results.append(self._read(ops, value, self._whole))
        module.main.results = results
        module.output_names = [f"result {i}" for i in range(len(results))]

    def _has(self, tensor: Tensor) -> bool:
        return self._stage in self.staging.homes[tensor.number]

    def _kept(self, tensor: Tensor) -> Spread:
        return self._chosen[tensor.number][0]

    def _type(self, tensor: Tensor) -> TensorType:
        if not tensor.value.type.is_static:
            return self._cloner.type_of(tensor.value)
        shape = local_shape(tensor.shape, self._kept(tensor), self.seat.mesh, self.seat.device)
        return TensorType(tensor.value.dtype, shape)

    def _move(self, ops: P.Ops, tensor: Tensor, x: Value, source: Spread, target: Spread) -> Value:
        x = redistribute(ops, self.seat, x, source, target)
        if communicates(source, target):
            self.moved[x] = tensor
        return x

    def _read(self, ops: P.Ops, value: Value, spread: Spread) -> Value:
        tensor = self.outline.tensor_of.get(value)
        if tensor is None:
            assert value.node is not None
            constant = ops.constant(value.node.attrs["value"])
            return redistribute(ops, self.seat, constant, self._whole, spread)
        if tensor not in self._held:
            self._receive(ops, tensor)
        return self._move(ops, tensor, self._held[tensor], self._kept(tensor), spread)

    def _as(self, ops: P.Ops, value: Value, target: Tensor) -> Value:
        return self._read(ops, value, self._kept(target))

    def _peer(self, stage: int) -> int:
        return stage * math.prod(self.seat.mesh) + self.seat.device

    def _receive(self, ops: P.Ops, tensor: Tensor) -> None:
        if (sender := self.staging.senders.get(tensor, {}).get(self._stage)) is not None:
            type_, peer, tag = self._type(tensor), self._peer(sender), self._tags[tensor]
            self._held[tensor] = ops.emit(
                P.receive, peer=peer, tag=tag, dtype=type_.dtype, shape=type_.shape
            )

    def _define(self, ops: P.Ops, tensor: Tensor, x: Value) -> None:
        """Whoever else needs it is served at once, and so is an input that it replaces."""
        self._held[tensor] = x
        for stage, sender in self.staging.senders.get(tensor, {}).items():
            if sender == self._stage:
                ops.emit_all(P.send, [x], {"peer": self._peer(stage), "tag": self._tags[tensor]})
        for target in self._replaces.get(tensor, ()) if ops.graph is self.module.main else ():
            self._replacements[target] = self._as(ops, tensor.value, target)

    def _define_all(self, ops: P.Ops, tensors: Sequence[Tensor], own: Iterable[Value]) -> None:
        """For inputs, state and the results of regions. `own` are those that this stage has."""
        for tensor, x in zip(filter(self._has, tensors), own, strict=True):
            self._define(ops, tensor, x)
        for tensor in tensors:
            self._receive(ops, tensor)

    def _nodes(self, ops: P.Ops, nodes: Iterable[Node]) -> None:
        for node in nodes:
            work = self.outline.work_of.get(node)
            if work and self._stage in self.staging.runners[work.number]:
                ops.origin = node.origin
                (self._control if node.regions else self._share)(ops, work)

    def _share(self, ops: P.Ops, work: Work) -> None:
        node, seat, count = work.node, self.seat, work.kind.input_count
        spreads = self._chosen[len(self.outline.tensors) + work.number]
        pairs = list(zip(node.inputs, spreads, strict=False))
        read = {pair: self._read(ops, *pair) for pair in dict.fromkeys(pairs)}
        attrs = self._cloner.attrs(node)
        if node.op is P.call:
            attrs["callee"] = self._functions[attrs["callee"]]
        if any(map(any, spreads)) and (rule := rule_of(node.op)) and rule.resized:
            shapes = zip(work.kind.shapes, spreads, strict=True)
            part = tuple(local_shape(*pair, seat.mesh, seat.device) for pair in shapes)
            attrs |= rule.resized(work.kind.shapes, part, **attrs)
        results = ops.emit_all(node.op, [read[pair] for pair in pairs], attrs)
        if node.op is P.nonce and not attrs["counted"]:
            results = (self._agreed(ops, work, results[0]),)
        for tensor, x, spread in zip(work.results, results, spreads[count:], strict=True):
            self._define(ops, tensor, self._move(ops, tensor, x, spread, self._kept(tensor)))

    def _agreed(self, ops: P.Ops, work: Work, x: Value) -> Value:
        """Ranks may round differently, and would hang if they then took different branches."""
        devices = math.prod(self.seat.mesh)
        stages = self.staging.runners[work.number]
        group = tuple(stage * devices + i for stage in stages for i in range(devices))
        is_alone = len(group) == 1 or self.seat.turn is not None
        return x if is_alone else ops.emit(P.all_reduce, x, op="max", group=group)

    def _control(self, ops: P.Ops, work: Work) -> None:
        node, tensor_of = work.node, self.outline.tensor_of
        for tensor in filter(None, map(tensor_of.get, node.reads())):
            is_outer = tensor.producer is None or tensor.producer.number < work.number
            if is_outer and tensor not in self._held:
                self._receive(ops, tensor)
        tensors = [tensor_of[value] for value in node.outputs]
        inputs = self._handed(ops, work, node.inputs, tensors if node.op.repeats else [])
        if work is self.staging.loop:
            results: Sequence[Value] = self._pipeline(
                ops, work, list(filter(self._has, tensors)), inputs
            )
        else:
            attrs = self._cloner.attrs(node)
            regions = [self._region(work, region, tensors) for region in node.regions]
            results = ops.emit_all(node.op, inputs, attrs, regions)
        self._define_all(ops, tensors, results)

    def _handed(
        self, ops: P.Ops, work: Work, values: Sequence[Value], targets: Sequence[Tensor]
    ) -> list[Value]:
        """A condition, if there is one, and then the values for those targets that are here."""
        count = len(values) - len(targets)
        flags = [self._agreed(ops, work, self._read(ops, x, self._whole)) for x in values[:count]]
        pairs = zip(values[count:], targets, strict=True)
        return [*flags, *(self._as(ops, x, target) for x, target in pairs if self._has(target))]

    def _region(self, work: Work, source: Graph, tensors: Sequence[Tensor]) -> Graph:
        state = tensors if work.node.op.repeats else []
        graph = Graph(map(self._type, filter(self._has, state)))
        ops = Unchecked(graph, origin=work.node.origin)
        if len(self.staging.runners[work.number]) > 1:
            self._define_all(ops, state, graph.params)
        else:
            self._held.update(zip(state, graph.params, strict=True))
        self._nodes(ops, source)
        graph.results = self._handed(ops, work, source.results, tensors)
        return graph

    def _pipeline(
        self, ops: P.Ops, loop: Work, own: Sequence[Tensor], first: Sequence[Value]
    ) -> list[Value]:
        """The loop over micro-batches, unrolled into this stage's order of passes."""
        staging, outer, (body,) = self.staging, self._held, loop.node.regions
        totals = dict(zip(own, first, strict=True))
        updates = zip(flow.state_of(body.results, loop.node), loop.node.outputs, strict=True)
        tensor_of = self.outline.tensor_of
        total_of = {value.node: (value, tensor_of[total]) for value, total in updates}
        batches = [dict(outer) for _ in range(staging.batches)]
        for is_backward, batch in tasks_of(self._stage, staging.count, staging.batches):
            self._held = batches[batch]
            self._held.update(totals)
            self._cloner.sizes.update(
                dict.fromkeys(dims.symbols_of([loop.node.attrs["index"]]), batch)
            )
            for work, segment in staging.segments.items():
                if segment == Segment(self._stage, is_backward):
                    self._nodes(ops, [work.node])
                    if update := total_of.get(work.node):
                        totals[update[1]] = self._as(ops, *update)
        self._held = outer
        return list(totals.values())


def _copy_functions(source: Module, module: Module) -> dict[Function, Function]:
    """Each rank runs all of a function."""
    copies = {
        function: Function(
            function.name, Cloner(None).region(function.graph), function.result_types
        )
        for function in source.functions
    }
    module.functions = list(copies.values())
    for node in module.walk():
        if node.op is P.call:
            node.attrs = {"callee": copies[node.attrs["callee"]]}
    return copies
