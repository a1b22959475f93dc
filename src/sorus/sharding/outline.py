"""A module as the planner sees it: flat lists of tensors and of the work between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Fusion
from sorus.passes import flow
from sorus.primitives.sharding import Loop, Shapes, rule_of

#: The guess for a loop whose length the data decides.
_TYPICAL_TURNS = 8


@dataclass(eq=False)
class Tensor:
    """A value that is not a constant. A loop's result is the same tensor as its state."""

    value: Value
    number: int
    #: The nodes around it, outermost first, and the moments of its definition and its last use.
    within: tuple[Work, ...]
    first: int
    last: int
    producer: Work | None = None
    readers: list[Work] = field(default_factory=list)
    #: Whether it is handed to a region, out of one, or to the caller.
    is_handed_over: bool = False
    #: Whether it takes memory of its own, and doesn't just pass through a fused kernel.
    is_stored: bool = True

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(dims.typical, self.value.shape))

    @functools.cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.value.dtype.itemsize

    @property
    def source(self) -> Tensor:
        """What it was made from outside any loop, if that took no other tensor: a weight is one
        thing, however it is transposed or cast."""
        tensor = self
        while (work := tensor.producer) and not work.within and len(work.inputs) == 1:
            (tensor,) = work.inputs
        return tensor

    @functools.cached_property
    def base(self) -> Tensor | None:
        """The tensor that this is a view of, or else itself. None is a constant."""
        is_view = self.producer is not None and self.producer.is_view
        source = self.producer.tensors[0] if self.producer and is_view else self
        return source.base if source and is_view else source


class Kind:
    """What is the same for all nodes of one primitive, attributes and types."""

    def __init__(self, node: Node) -> None:
        self.node, self.input_count = node, len(node.inputs)
        self.types = [value.type for value in (*node.inputs, *node.outputs)]
        self.shapes: Shapes = tuple(tuple(map(dims.typical, x.shape)) for x in self.types)
        rule = rule_of(node.op)
        if not all(x.is_static and x.size != 0 for x in self.types):
            rule = None
        self.loops: list[Loop] = list(rule.loops(self.shapes, **node.attrs)) if rule else []
        self.passes = rule.passes if rule else ()
        self.flops = dims.typical(node.op.flops(*self.types, **node.attrs)) if node.op.flops else 0


@dataclass(eq=False)
class Work:
    node: Node
    number: int
    kind: Kind
    #: For each input and result. None is a constant, or passes through a `Handover`.
    tensors: list[Tensor | None]
    within: tuple[Work, ...]
    #: How many times it runs in a call.
    repeats: float
    #: The moment of its last inner node. Its own moment is its number.
    end: int = 0
    #: How many nodes with loops of their own have been so far. Nodes of one run may fuse.
    run: int = 0

    @property
    def inputs(self) -> list[Tensor]:
        return list(filter(None, self.tensors[: self.kind.input_count]))

    @property
    def results(self) -> list[Tensor]:
        return list(filter(None, self.tensors[self.kind.input_count :]))

    @property
    def is_view(self) -> bool:
        return self.node.op.fusion is Fusion.VIEW


class Handover(NamedTuple):
    """`source` takes the place of `target`. With no target it is needed whole."""

    source: Tensor
    target: Tensor | None
    within: tuple[Work, ...]
    moment: int
    repeats: float


class Outline:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.works: list[Work] = []
        self.tensors: list[Tensor] = []
        self.handovers: list[Handover] = []
        self.tensor_of: dict[Value, Tensor] = {}
        self.work_of: dict[Node, Work] = {}
        self.constant_bytes = 0
        self._kinds: dict[Hashable, Kind] = {}
        self._read_in_loops: list[tuple[Tensor, Work]] = []
        self.inputs = [self._define(value, ()) for value in module.main.params]
        self._graph(module.main, (), 1)
        self.end = len(self.works)
        for i, value in enumerate(module.main.results):
            target = self.inputs[module.overwrites[i]] if i in module.overwrites else None
            self._hand_over(value, target, (), 1)
        self._settle_lifetimes()

    def _define(self, value: Value, within: tuple[Work, ...]) -> Tensor:
        moment = max(len(self.works) - 1, 0)
        tensor = self.tensor_of[value] = Tensor(value, len(self.tensors), within, moment, moment)
        self.tensors.append(tensor)
        return tensor

    def _read(self, value: Value, within: tuple[Work, ...]) -> Tensor | None:
        if tensor := self.tensor_of.get(value):
            tensor.last = len(self.works)
            loops = (x for x in within[len(tensor.within) :] if x.node.op.repeats)
            if loop := next(loops, None):
                self._read_in_loops.append((tensor, loop))
        return tensor

    def _hand_over(
        self, value: Value, target: Tensor | None, within: tuple[Work, ...], repeats: float
    ) -> None:
        if source := self._read(value, within):
            source.is_handed_over = True
            self.handovers.append(Handover(source, target, within, len(self.works), repeats))

    def _graph(self, graph: Graph, within: tuple[Work, ...], repeats: float) -> None:
        for node in graph:
            if node.op is P.constant:
                self.constant_bytes += node.attrs["value"].size * node.output.dtype.itemsize
                continue
            state = flow.state_of(node.inputs, node) if node.op.repeats else ()
            read = [self._read(x, within) for x in node.inputs[: len(node.inputs) - len(state)]]
            work = Work(node, len(self.works), self._kind(node), read, within, repeats)
            self.work_of[node] = work
            self.works.append(work)
            for tensor in filter(None, read):
                tensor.readers.append(work)
            results = [self._define(value, within) for value in node.outputs]
            for tensor in results:
                tensor.producer = work
            if node.regions:
                work.tensors += [None] * (len(state) + len(results))
                self._regions(work, state, results)
            else:
                work.tensors += results
            work.end = len(self.works) - 1

    def _regions(self, work: Work, state: Sequence[Value], results: Sequence[Tensor]) -> None:
        node, within = work.node, (*work.within, work)
        turns = dims.typical(node.attrs.get("count", _TYPICAL_TURNS if node.op.repeats else 1))
        for value, tensor in zip(state, results, strict=False):
            self._hand_over(value, tensor, work.within, work.repeats)
        for region in node.regions:
            self.tensor_of.update(zip(region.params, results, strict=False))
            self._graph(region, within, work.repeats * turns)
            targets = [*[None] * (len(region.results) - len(results)), *results]
            for value, target in zip(region.results, targets, strict=True):
                self._hand_over(value, target, within, work.repeats * turns)
        for tensor in results:
            tensor.last = len(self.works)

    def _kind(self, node: Node) -> Kind:
        key = node.op, *(x.type for x in (*node.inputs, *node.outputs)), *node.attrs.items()
        if key not in self._kinds:
            self._kinds[key] = Kind(node)
        return self._kinds[key]

    def _settle_lifetimes(self) -> None:
        for tensor, loop in self._read_in_loops:
            tensor.last = max(tensor.last, loop.end)
        for tensor in self.inputs:
            tensor.last = self.end
        for work in reversed(self.works):
            if work.is_view:
                for base in work.inputs:
                    base.last = max(base.last, work.results[0].last)
        run = 0
        for work in self.works:
            work.run = run = run + (work.node.op.fusion in (Fusion.ANCHOR, Fusion.OPAQUE))
        replacing = {x.source for x in self.handovers if x.target and _replaces(x, x.target)}
        for work in self.works:
            for tensor in work.results:
                is_fused = not tensor.is_handed_over and _is_fused(work, tensor)
                tensor.is_stored = not (work.is_view or is_fused or tensor in replacing)


def _replaces(handover: Handover, target: Tensor) -> bool:
    """Whether the source is computed in its target's memory. A loop's first state is copied."""
    return target.producer is None or target.producer in handover.within


def _is_fused(work: Work, tensor: Tensor) -> bool:
    """A guess at what the fusion pass will do, which costs far less than running it."""
    is_anchor = work.node.op.fusion is Fusion.ANCHOR
    takers = (Fusion.ELEMENTWISE,) if is_anchor else (Fusion.ELEMENTWISE, Fusion.REDUCTION)
    return (is_anchor or work.node.op.fusion is Fusion.ELEMENTWISE) and all(
        reader.node.op.fusion in takers and reader.run == work.run for reader in tensor.readers
    )
