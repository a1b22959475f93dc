"""A model's main graph, in a form that is easy to edit."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from sorus.errors import ModelError
from sorus.frontends.onnx.ordering import node_label, sorted_nodes
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.schemas import schema_of
from sorus.frontends.onnx.traversal import names_read, subgraphs
from sorus.ir.dtypes import Array

#: No operator reads a shape or its axes from a larger constant than this.
_MOST_OUTLINED_ELEMENTS = 1024
#: Before this version, each initializer had to be an input too.
_LEAST_IR_VERSION = 4


def operator(node: NodeProto) -> str:
    """Its type, which has a prefix unless it is a standard one."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def input_of(node: NodeProto, position: int) -> str:
    return node.input[position] if position < len(node.input) else ""


class Graph:
    """Nodes in the order of execution, and constants by name. Nodes are replaced and never
    changed, so graphs may share them."""

    def __init__(self, model: ModelProto) -> None:
        """`model` is left without its nodes and initializers."""
        proto = model.graph
        self.constants: dict[str, TensorProto | Array] = {x.name: x for x in proto.initializer}
        self.inputs = [info for info in proto.input if info.name not in self.constants]
        self.outputs: list[str] = [info.name for info in proto.output]
        self._taken = set(_names_in(proto))
        self.nodes: list[NodeProto] = []
        given = [*self.constants, *(info.name for info in self.inputs)]
        given += [sparse.values.name for sparse in proto.sparse_initializer]
        for node in sorted_nodes(list(proto.node), given):
            holds_tensor = [item.name for item in node.attribute] == ["value"]
            if operator(node) == "Constant" and holds_tensor and len(node.output) == 1:
                self.constants[node.output[0]] = node.attribute[0].t
            else:
                self.nodes.append(node)
        for field in ("node", "initializer", "input", "value_info"):
            proto.ClearField(field)  # type: ignore[arg-type, unused-ignore]
        self._shell = model

    @property
    def opset(self) -> int:
        versions = [x.version for x in self._shell.opset_import if x.domain in ("", "ai.onnx")]
        if not versions:
            raise ModelError("the model declares no opset for the standard operators")
        return int(versions[0])

    @property
    def has_functions(self) -> bool:
        return bool(self._shell.functions)

    def without_nodes(self) -> Self:
        """A graph with the same inputs, outputs and constants, to write a new version in."""
        other = copy.copy(self)
        other.nodes, other.constants, other._taken = [], dict(self.constants), set(self._taken)
        return other

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        """Those of a standard operator, with their defaults. A malformed node is an error."""
        try:
            schema = schema_of("", node.op_type, self.opset)
            schema.check_counts(node)
            return schema.defaults | schema.attributes(node)
        except ModelError as error:
            raise ModelError(f"{node_label(node)}: {error}") from None

    def array(self, name: str) -> Array | None:
        """The value, if it is a constant."""
        found = self.constants.get(name)
        if not isinstance(found, TensorProto):
            return found
        try:
            return numpy_helper.to_array(found)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"the initializer {name!r} is damaged: {error}") from None

    def readers(self) -> defaultdict[str, list[NodeProto]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in names_read(node):
                found[name].append(node)
        return found

    def fresh(self, hint: str) -> str:
        """A name that no value and no node has."""
        name, count = hint, 1
        while name in self._taken:
            count += 1
            name = f"{hint}_{count}"
        self._taken.add(name)
        return name

    def constant(self, hint: str, array: Array) -> str:
        name = self.fresh(hint)
        self.constants[name] = np.asarray(array)
        return name

    def add(self, op_type: str, inputs: Sequence[str], result: str, **attributes: Any) -> str:
        return self.add_all(op_type, inputs, [result], **attributes)[0]

    def add_all(
        self, op_type: str, inputs: Sequence[str], results: list[str], **attributes: Any
    ) -> list[str]:
        name = self.fresh(f"{results[0]}_{op_type}")
        self.nodes.append(helper.make_node(op_type, inputs, results, name, **attributes))
        return results

    def add_like(
        self, node: NodeProto, inputs: Sequence[str], result: str, without: Iterable[str] = ()
    ) -> NodeProto:
        """A copy of `node` on other values, less the attributes in `without`."""
        new = helper.make_node(node.op_type, inputs, [result], node.name, domain=node.domain)
        new.attribute.extend(item for item in node.attribute if item.name not in without)
        self.nodes.append(new)
        return new

    def prune(self) -> None:
        self.nodes, self.constants = self._needed(self.outputs)

    def _needed(self, outputs: Sequence[str]) -> tuple[list[NodeProto], dict[str, Any]]:
        live, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.output):
                live.update(names_read(node))
                nodes.append(node)
        return nodes[::-1], {name: x for name, x in self.constants.items() if name in live}

    def to_proto(self, outputs: Sequence[str] | None = None, outline: bool = False) -> ModelProto:
        """The model, perhaps with other outputs. An outline takes its large constants as inputs,
        so that tools that serialize it are quick, and work beyond 2 GB."""
        model = copy.deepcopy(self._shell)
        proto = model.graph
        if outputs is not None:
            proto.ClearField("output")
            proto.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        nodes, constants = self._needed(self.outputs if outputs is None else outputs)
        proto.node.extend(nodes)
        proto.input.extend(self.inputs)
        for name, value in constants.items():
            tensor = value if isinstance(value, TensorProto) else numpy_helper.from_array(value)
            if outline and math.prod(tensor.dims) > _MOST_OUTLINED_ELEMENTS:
                info = helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
                proto.input.append(info)
            else:
                proto.initializer.add().CopyFrom(tensor)
                proto.initializer[-1].name = name
        least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = max(model.ir_version, least, _LEAST_IR_VERSION)
        return model

    def following(self, outline: ModelProto) -> "Graph":
        """This graph with the nodes and the opsets of an outline that has been rewritten."""
        model = copy.deepcopy(self._shell)
        model.ClearField("functions")
        model.ClearField("opset_import")
        model.opset_import.extend(outline.opset_import)
        model.graph.node.extend(outline.graph.node)
        model.graph.input.extend([*self.inputs, *outline.graph.input[len(self.inputs) :]])
        model.graph.initializer.extend(outline.graph.initializer)
        other = Graph(model)
        other.inputs, other.constants = self.inputs, self.constants | other.constants
        return other


def _names_in(graph: GraphProto) -> Iterator[str]:
    yield from (text(item.name) for item in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from map(text, (node.name, *node.output))
        for inner in subgraphs(node):
            yield from _names_in(inner)
