"""Which activations a static model holds in integers, and writing the graph with them.

A runtime computes a node in integers when it reads only DequantizeLinear and feeds only
QuantizeLinear. So such a node's result is rounded for all of its readers. A value that float code
computes is rounded only for the integer nodes that read it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto

from sorus.quantizer.graph import Graph, input_of, operator
from sorus.quantizer.grids import Grid
from sorus.quantizer.layers import Layer
from sorus.quantizer.writer import Writer

#: These only pick among the elements of their first input, so their result has its grid.
_MOVING = (
    "MaxPool",
    "Reshape",
    "Flatten",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Identity",
    "Slice",
)
#: These have integer kernels, whose result has a grid of its own.
_POOLING, _JOINING = ("AveragePool", "GlobalAveragePool"), ("Add", "Concat")


class _Clamp(NamedTuple):
    node: NodeProto
    low: float
    high: float


class Placement:
    def __init__(self, graph: Graph, layers: Sequence[Layer], rounds_activations: bool) -> None:
        self._graph, self._readers = graph, graph.readers()
        self._layers = {id(layer.node): layer for layer in layers}
        products = [x.node for x in layers if rounds_activations and not x.is_table]
        self._products = set(map(id, products))
        #: Each value that has a grid, and the value whose range decides that grid.
        self.sources = {node.input[0]: node.input[0] for node in products}
        self._held: set[str] = set()
        #: The integer nodes, each with the Relu or Clip that comes before its result is rounded.
        self._integer: dict[int, _Clamp | None] = {}
        for node in graph.nodes:
            self._place(node)

    def grids(self, measured: Mapping[str, Grid]) -> dict[str, Grid]:
        return {name: measured[source] for name, source in self.sources.items()}

    def _place(self, node: NodeProto) -> None:
        if len(node.output) != 1 or not self._runs_in_integers(node):
            return
        moves = operator(node) in _MOVING
        clamp = None if moves else self._clamp_after(node)
        result = (clamp.node if clamp else node).output[0]
        # Nothing is gained by rounding an output. Nor the result of a matrix product that only
        # float code reads, since runtimes have integer products with a float result.
        is_matrix = operator(node) in ("MatMul", "Gemm")
        if result in self._graph.outputs or (is_matrix and not self._feeds_only_products(result)):
            return
        self._integer[id(node)] = clamp
        self._held.add(result)
        self.sources[result] = self.sources[node.input[0]] if moves else result

    def _runs_in_integers(self, node: NodeProto) -> bool:
        kind = operator(node)
        if kind in _JOINING:
            have_grids = all(name in self.sources for name in node.input)
            return have_grids and not self._held.isdisjoint(node.input)
        if kind in _MOVING + _POOLING:
            return input_of(node, 0) in self._held
        return id(node) in self._products

    def _feeds_only_products(self, name: str) -> bool:
        return all(id(x) in self._products and x.input[0] == name for x in self._readers[name])

    def _clamp_after(self, node: NodeProto) -> _Clamp | None:
        graph, result = self._graph, node.output[0]
        if len(self._readers[result]) != 1 or result in graph.outputs:
            return None
        (reader,) = self._readers[result]
        if operator(reader) == "Relu":
            return _Clamp(reader, 0.0, math.inf)
        if operator(reader) != "Clip":
            return None
        bounds = [-math.inf, math.inf]
        for side in (0, 1):
            if name := input_of(reader, side + 1):
                bound = graph.array(name)
                if bound is None or bound.size != 1:
                    return None
                bounds[side] = float(bound.item())
        return _Clamp(reader, *bounds)

    def write(self, writer: Writer) -> None:
        absorbed = {id(clamp.node) for clamp in self._integer.values() if clamp}
        for node in self._graph.nodes:
            if id(node) in self._integer:
                self._write_integer(writer, node, self._integer[id(node)])
            elif id(node) in self._layers:
                writer.layer(self._layers[id(node)], node.output[0])
            elif id(node) not in absorbed:
                writer.graph.nodes.append(node)

    def _write_integer(self, writer: Writer, node: NodeProto, clamp: _Clamp | None) -> None:
        graph, name = writer.graph, (clamp.node if clamp else node).output[0]
        exact = graph.fresh(f"{node.output[0]}_exact")
        if id(node) in self._layers:
            writer.layer(self._layers[id(node)], exact)
        else:
            count = len(node.input) if operator(node) in _JOINING else 1
            inputs = [*map(writer.on_grid, node.input[:count]), *node.input[count:]]
            graph.add_like(node, inputs, exact)
        if clamp and not writer.grid_of[name].clips_to(clamp.low, clamp.high):
            inputs, exact = [exact, *clamp.node.input[1:]], graph.fresh(f"{name}_exact")
            graph.add_like(clamp.node, inputs, exact)
        writer.round_to(name, exact, name)
