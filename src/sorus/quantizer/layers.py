"""Finding the nodes that have weights."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from sorus.errors import InputError
from sorus.frontends.onnx.traversal import all_nodes, subgraphs
from sorus.ir.dtypes import FLOATS, Array, f32
from sorus.quantizer.graph import Graph, input_of, operator
from sorus.quantizer.options import LayerReport

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_QUANTIZED_MARKS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "QLinear",
    "Integer",
    "NBits",
    "Quantized",
)
#: A smaller table saves nothing, and a narrower one is more likely to hold coordinates.
_LEAST_TABLE_SIZE, _LEAST_TABLE_WIDTH = 4096, 16


@dataclass(frozen=True, eq=False)
class Layer:
    node: NodeProto
    #: The name of its weights, and their axis with an entry for each output channel or each row.
    weights: str
    axis: int
    #: One number for each channel, if the node adds a constant of that kind.
    bias: Array | None = None

    @property
    def name(self) -> str:
        return _name_of(self.node)

    @property
    def is_table(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def result(self) -> str:
        return str(self.node.output[0])


def _name_of(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def refuse_quantized(graph: Graph, label: str) -> None:
    kinds = {node.op_type for node in all_nodes(graph.nodes)}
    if found := sorted(x for x in kinds if any(mark in x for mark in _QUANTIZED_MARKS)):
        raise InputError(
            f"{label} is already quantized, since it uses {', '.join(found)}: "
            "run it as it is, or start from the float model"
        )


def find_layers(graph: Graph) -> tuple[list[Layer], list[LayerReport]]:
    """Those that can be quantized, and those that can't."""
    layers, refused, readers = [], [], graph.readers()
    for node in graph.nodes:
        found: Layer | str | None = None
        if operator(node) in (*_PRODUCTS, "ConvTranspose"):
            found = _product(graph, node)
        elif operator(node) == "Gather":
            found = _table(graph, node, readers[input_of(node, 0)])
        if isinstance(found, Layer):
            layers.append(found)
        elif found:
            refused.append(LayerReport(_name_of(node), node.op_type, None, found))
        refused += [
            LayerReport(_name_of(inner), inner.op_type, None, f"inside {node.op_type}")
            for body in subgraphs(node)
            for inner in all_nodes(body.node)
            if operator(inner) in _PRODUCTS
        ]
    return layers, refused


def _problem(weights: Array) -> str | None:
    if weights.dtype != f32:
        return f"{weights.dtype.name} weights"
    if not weights.size:
        return "empty weights"
    return None if np.isfinite(weights).all() else "NaN or infinity in its weights"


def _product(graph: Graph, node: NodeProto) -> Layer | str | None:
    """None for a product of two computed values, such as attention's."""
    attributes, kind = graph.attributes(node), node.op_type
    weights = graph.array(node.input[1])
    if weights is None:
        if node.input[0] in graph.constants:
            return "its weights are on the left"
        return "its weights are computed" if kind.startswith("Conv") else None
    if problem := _problem(weights):
        return problem
    if kind == "ConvTranspose":
        return "no integer form in ONNX"
    if (weights.ndim < 3) if kind == "Conv" else (weights.ndim != 2):
        return f"weights of rank {weights.ndim}"
    if attributes.get("alpha", 1) != 1 or (input_of(node, 2) and attributes.get("beta", 1) != 1):
        return "a computed bias with a factor"
    axis = 0 if kind == "Conv" or attributes.get("transB") else 1
    channels, bias = weights.shape[axis], graph.array(input_of(node, 2))
    if bias is None or bias.shape not in ((), (1,), (channels,), (1, channels)):
        return Layer(node, node.input[1], axis)
    if not np.isfinite(bias).all():
        return "NaN or infinity in its bias"
    return Layer(node, node.input[1], axis, np.broadcast_to(bias.ravel(), channels))


def _table(graph: Graph, node: NodeProto, readers: list[NodeProto]) -> Layer | str | None:
    axis, table = graph.attributes(node)["axis"], graph.array(node.input[0])
    if table is None or table.ndim != 2 or axis not in (0, -2) or table.dtype not in FLOATS:
        return None
    if math.prod(table.shape) < _LEAST_TABLE_SIZE or table.shape[1] < _LEAST_TABLE_WIDTH:
        return None
    if any(operator(reader) not in (*_PRODUCTS, "Gather") for reader in readers):
        return "other nodes need its table in float"
    return _problem(table) or Layer(node, node.input[0], 0)
