"""Turning one FX graph into one graph of the IR, a node at a time."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.blame import blaming, place
from sorus.frontends.torch.node_ops import NodeOps, exactly, example_of
from sorus.frontends.torch.operators import CONVERTERS
from sorus.frontends.torch.registry import name_of
from sorus.frontends.torch.sizes import Sizes
from sorus.frontends.torch.tensors import checked_dtype, literal_of
from sorus.ir.graph import Graph, Value

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
#: Keywords that say what the result is, which its example says too.
_OF_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_INTEGER_TYPES = {"int", "List[int]", "Optional[int]", "Optional[List[int]]"}


def calls_in(graph: fx.GraphModule) -> Iterator[fx.Node]:
    """The operators of a graph and of its subgraphs."""
    for part in graph.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op.startswith("call_"))


def arguments_of(target: Any, args: Sequence[Any], kwargs: Any) -> Iterator[tuple[Any, Any]]:
    """Each argument of an ATen operator's schema, and what a call gives for it."""
    for position, argument in enumerate(target._schema.arguments):
        given = args[position] if position < len(args) else argument.default_value
        yield argument, kwargs.get(argument.name, given)


def line_of(node: fx.Node) -> str | None:
    """The innermost line of the user's that led to a node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    theirs = [frame for frame in frames if not frame[0].startswith(_PYTORCH_FOLDER)] or frames
    return place(theirs[-1][0], int(theirs[-1][1])) if theirs else None


def check_operators(graph: fx.GraphModule) -> None:
    missing: dict[str, str | None] = {}
    for node in calls_in(graph):
        if name_of(node.target) not in CONVERTERS:
            missing.setdefault(name_of(node.target).removesuffix(".default"), line_of(node))
    if missing:
        listed = ", ".join(f"{name} ({line})" if line else name for name, line in missing.items())
        raise UnsupportedError(
            f"the graph uses unsupported operators: {listed}. Under torch.compile, "
            "torch.compiler.disable leaves a function to PyTorch"
        )


def draws(graph: fx.GraphModule) -> bool:
    return any(CONVERTERS[name_of(node.target)].draws for node in calls_in(graph))


class Scope:
    def __init__(self, source: fx.GraphModule, graph: Graph, sizes: Sizes) -> None:
        self.source = source
        self.graph = graph
        self.sizes = sizes
        self.values: dict[fx.Node, Any] = {}
        #: The last value of each input that the graph writes to.
        self.written: dict[fx.Node, Value] = {}
        #: The tensors whose memory is addressed from the start of their storage.
        self.anchored: set[fx.Node] = set()
        #: The two words that this graph's random numbers come from, if it draws any.
        self.key: Sequence[Value] = ()
        self._draws = 0

    def seed(self, ops: P.Ops, seed: Value) -> None:
        halves = seed, ops.apply(P.shift_right, seed, 32)
        self.key = [ops.cast(half, np.dtype(np.uint32)) for half in halves]

    def next_key(self, ops: P.Ops) -> list[Value]:
        """A key that nothing else uses, or none if the program draws nothing."""
        if not self.key:
            return []
        self._draws += 1
        counter = [ops.constant(np.uint32(word)) for word in (self._draws, 0)]
        return [ops.emit(P.threefry, *self.key, *counter, word=word) for word in (0, 1)]

    def inner(self, source: fx.GraphModule, graph: Graph, key: Sequence[Value]) -> Scope:
        scope = Scope(source, graph, Sizes(self.sizes.module, self.sizes))
        scope.key = key
        return scope

    def call(self, arguments: Sequence[Any]) -> Any:
        """Convert the graph, given all of its inputs."""
        ops = P.Ops(self.graph)
        for node, x in zip(self.source.graph.find_nodes(op="placeholder"), arguments, strict=True):
            self.values[node] = self.conformed(ops, x, example_of(node))
        results = self.run()
        if self.written:
            raise UnsupportedError("a branch or a loop body writes to one of its inputs")
        return fx.map_arg(results, self.values.__getitem__)

    def run(self) -> Any:
        """Convert what follows the inputs, and return the graph's results as FX has them."""
        for node in self.source.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = self._attribute(node)
            elif node.op == "call_function":
                name, line = name_of(node.target).removesuffix(".default"), line_of(node)
                with blaming(line or name):
                    ops = NodeOps(self, node, (line or name,), example_of(node))
                    found = self.convert(ops, node.target, node.args, node.kwargs)
                    self.values[node] = self._results(ops, found, example_of(node))
        return self.source.graph.output_node().args[0]

    def _attribute(self, node: fx.Node) -> Any:
        found = operator.attrgetter(str(node.target))(self.source)
        is_tensor = isinstance(found, torch.Tensor)
        return P.Ops(self.graph).constant(literal_of(found)) if is_tensor else found

    def convert(self, ops: NodeOps, target: Any, args: Sequence[Any], kwargs: Any) -> Any:
        function, value_of = CONVERTERS[name_of(target)].function, self.values.__getitem__
        if not isinstance(target, torch._ops.OpOverload):
            return function(ops, *fx.map_arg(args, value_of), **fx.map_arg(kwargs, value_of))
        positional, keywords = [], {}
        for argument, given in arguments_of(target, args, kwargs):
            is_integer = str(argument.type) in _INTEGER_TYPES
            value = fx.map_arg(given, (lambda x: self._size(ops, x)) if is_integer else value_of)
            if argument.name == "generator":
                if value is not None:
                    raise UnsupportedError("only PyTorch's default generator is supported")
            elif not argument.kwarg_only:
                positional.append(value)
            elif argument.name not in _OF_RESULT:
                keywords[argument.name] = value
        return function(ops, *positional, **keywords)

    def _size(self, ops: P.Ops, node: fx.Node) -> Any:
        x = self.values[node]
        if not isinstance(x, Value):
            return x
        return self.sizes.of_scalar(ops, x, signed=not statically_known_true(example_of(node) >= 0))

    def _results(self, ops: NodeOps, found: Any, example: Any) -> Any:
        if not isinstance(example, tuple | list) or ops.node.target is operator.getitem:
            return self.conformed(ops, found, example)
        pairs = enumerate(zip(found, example, strict=True))
        return [self.conformed(ops, *pair) if ops.wants(place) else None for place, pair in pairs]

    def conformed(self, ops: P.Ops, x: Any, example: Any) -> Any:
        """`x` in the dtype and the shape of PyTorch's example."""
        if example is None or isinstance(example, tuple | list):
            return x
        dtype = checked_dtype(example)
        if not isinstance(example, torch.Tensor):
            return ops.reshape(ops.cast(x, dtype), ()) if isinstance(x, Value) else x
        if x is None:
            return ops.broadcast(ops.scalar(0, dtype), self.sizes.need(example.shape))
        x = ops.cast(x, dtype)
        if x.rank != example.ndim:
            return ops.reshape(x, self.sizes.need(example.shape))
        return exactly(ops, x, list(map(self.sizes.learn, example.shape, x.shape)))
