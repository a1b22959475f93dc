"""A model's main graph, as the nodes that its outputs need and the names that join them."""

from collections.abc import Iterable
from typing import NamedTuple

from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, helper, inliner

from sorus.errors import ModelError
from sorus.frontends.onnx.catalog import domain_of, opsets_of
from sorus.frontends.onnx.ordering import sorted_nodes
from sorus.frontends.onnx.reading import read_model, text
from sorus.frontends.onnx.traversal import all_nodes, names_read
from sorus.frontends.source import ModelSource

#: Calls can multiply a model's size at each level. Beyond this many nodes, they are left whole.
_MOST_INLINED_NODES = 200_000
#: For a model with no opset of the default domain. In this one, Identity takes any value.
_IDENTITY_OPSET = 16


class Boundary(NamedTuple):
    inputs: list[str]
    constants: list[str]
    outputs: list[str]


class Outline:
    """Constants are not among the nodes: every part that reads one gets a copy."""

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.model = _with_calls_inlined(read_model(source.model))
        self.opsets = opsets_of(self.model.opset_import)
        graph = self.model.graph
        self.initializers = {text(tensor.name): tensor for tensor in graph.initializer}
        self.sparse = {text(tensor.values.name): tensor for tensor in graph.sparse_initializer}
        stored = {*self.initializers, *self.sparse}
        self.inputs: dict[str, TypeProto] = {
            text(info.name): info.type for info in graph.input if info.name not in stored
        }
        nodes = sorted_nodes(list(graph.node), [*self.inputs, *stored])
        self.constant_nodes = {node.output[0]: node for node in nodes if _is_constant(node)}
        self.constants = {*stored, *self.constant_nodes}
        self._names = {*self.inputs, *stored, *(x for n in all_nodes(nodes) for x in n.output)}
        nodes = [node for node in nodes if not _is_constant(node)]

        self.output_names = [text(info.name) for info in graph.output]
        #: The value that each output is. Each has a node of its own, and so its own memory.
        self.results = self._results(nodes)
        self.nodes = _needed(nodes, self.results)
        self.reads = [names_read(node) for node in self.nodes]
        self.producers = {x: i for i, node in enumerate(self.nodes) for x in node.output if x}
        self._readers: dict[str, list[int]] = {name: [len(self.nodes)] for name in self.results}
        for index, names in enumerate(self.reads):
            for name in names:
                self._readers.setdefault(name, []).append(index)

    def _results(self, nodes: list[NodeProto]) -> list[str]:
        if not self.output_names:
            raise ModelError("the graph has no outputs")
        unclaimed = {name for node in nodes for name in node.output if name}
        defined = {*unclaimed, *self.inputs, *self.constants}
        results = []
        for name in self.output_names:
            if name not in defined:
                raise ModelError(f"the output {name!r} is not defined")
            results.append(name if name in unclaimed else self.fresh_name(name))
            if name not in unclaimed:
                nodes.append(helper.make_node("Identity", [name], [results[-1]]))
                self.opsets.setdefault("", _IDENTITY_OPSET)
            unclaimed.discard(name)
        return results

    def fresh_name(self, hint: str) -> str:
        while hint in self._names:
            hint += "'"
        self._names.add(hint)
        return hint

    def boundary(self, members: Iterable[int]) -> Boundary:
        """What some nodes read from the others, and what the others and the caller get of them."""
        inside = dict.fromkeys(members)
        read = dict.fromkeys(name for index in inside for name in self.reads[index])
        outer = [name for name in read if self.producers.get(name) not in inside]
        made = (name for index in inside for name in self.nodes[index].output)
        return Boundary(
            [name for name in outer if name not in self.constants],
            [name for name in outer if name in self.constants],
            [name for name in made if any(i not in inside for i in self._readers.get(name, ()))],
        )

    def called_by(self, nodes: Iterable[NodeProto]) -> list[FunctionProto]:
        return _called_by(nodes, self.model)


def _is_constant(node: NodeProto) -> bool:
    is_well_formed = len(node.output) == 1 and not node.input
    return node.op_type == "Constant" and not domain_of(node.domain) and is_well_formed


def _needed(nodes: list[NodeProto], results: Iterable[str]) -> list[NodeProto]:
    wanted, needed = set(results), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(names_read(node))
            needed.append(node)
    return needed[::-1]


def _called_by(nodes: Iterable[NodeProto], model: ModelProto) -> list[FunctionProto]:
    """The local functions that the nodes reach."""
    unseen = {(f.domain, f.name, f.overload): f for f in model.functions}
    found, pending = [], [list(nodes)] if unseen else []
    while pending:
        for node in all_nodes(pending.pop()):
            if function := unseen.pop((node.domain, node.op_type, node.overload), None):
                found.append(function)
                pending.append(list(function.node))
    return found


def _with_calls_inlined(model: ModelProto) -> ModelProto:
    """So that one operator in a function doesn't take all of it along. A function whose opsets
    differ from the model's stays a call."""
    if not model.functions or _inlined_size(model) > _MOST_INLINED_NODES:
        return model
    try:
        return inliner.inline_local_functions(model)
    except Exception as error:  # It raises several that share no other base.
        raise ModelError(f"the model's functions are not valid: {error}") from None


def _inlined_size(model: ModelProto) -> int:
    """Counting stops past the limit, so recursion ends too."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    count, pending = 0, [model.graph.node]
    while pending and count <= _MOST_INLINED_NODES:
        for node in all_nodes(pending.pop()):
            count += 1
            if function := functions.get((node.domain, node.op_type, node.overload)):
                pending.append(function.node)
    return count
