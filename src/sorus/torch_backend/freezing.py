"""Graphs whose parameters are constants, and so are folded and packed only once."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from sorus.frontends.torch.scope import check_operators
from sorus.torch_backend.calling import CompiledGraph


class FrozenGraph:
    """Dynamo runs one graph for every module of a class, and doesn't guard on their parameters. So
    this keeps a program for each set of them, and compiles it again when one has changed."""

    def __init__(self, graph: fx.GraphModule, parameters: Sequence[int]) -> None:
        check_operators(graph)
        inputs = graph.graph.find_nodes(op="placeholder")
        writes = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        written = {node.args[0] for node in writes}
        self._boxed_call = True
        self._graph = graph
        self._positions = [
            position
            for position in parameters
            if inputs[position] not in written
            and all(isinstance(size, int) for size in inputs[position].meta["val"].shape)
        ]
        #: By the parameters' identities: their states, the program, and what forgets it.
        self._programs: dict[tuple[int, ...], tuple[object, CompiledGraph, object]] = {}

    def __call__(self, arguments: list[Any]) -> list[Any]:
        parameters = [arguments[position] for position in self._positions]
        key, programs = tuple(map(id, parameters)), self._programs
        state = [(x.data_ptr(), x.is_inference() or x._version) for x in parameters]
        known = programs.get(key)
        if known is None or known[0] != state:
            frozen = dict(zip(self._positions, parameters, strict=True))
            watches = [weakref.ref(x, lambda _: programs.pop(key, None)) for x in parameters]
            known = programs[key] = state, CompiledGraph(self._graph, frozen), watches
        return known[1](arguments)
