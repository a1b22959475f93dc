"""Finding the nodes that Sorus refuses, and the type of every value, in one pass over a model."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from onnx import NodeProto, TypeProto, helper, shape_inference

from sorus.errors import UnsupportedError
from sorus.frontends.onnx.catalog import Catalog
from sorus.frontends.onnx.cutting.outline import Outline
from sorus.frontends.onnx.cutting.parts import ForeignPart, foreign_part, part_model
from sorus.frontends.onnx.cutting.ports import Size, port_of, spelling, tensor_type
from sorus.frontends.onnx.importer import input_type, node_budget
from sorus.frontends.onnx.ordering import node_label
from sorus.frontends.onnx.scope import Scope, Shared
from sorus.frontends.onnx.symbols import Symbols
from sorus.frontends.onnx.traversal import names_read
from sorus.ir import dims
from sorus.ir.graph import Graph, Value

#: What `_knowledge` gives for a type that has a rank, or needs none.
_FULL_KNOWLEDGE = 2

#: Gives the type and the shape of each output of a model, as far as another engine can tell.
Inference = Callable[[ForeignPart], Sequence[tuple[str, list[Size] | None]]]


class Survey:
    """A type comes from the first that knows it: Sorus's importer, ONNX's inference, the other
    engine's, and the model's own declarations. It is empty if none does."""

    def __init__(self, outline: Outline, ask_engine: Inference) -> None:
        self._outline, self._ask_engine = outline, ask_engine
        graph = outline.model.graph
        self._declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        self.types: dict[str, TypeProto] = defaultdict(TypeProto, outline.inputs)
        for name, tensor in outline.initializers.items():
            self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        #: Why, by the node's position.
        self.refusals: dict[int, str] = {}
        trial = _Trial(outline, outline.inputs, outline.constant_nodes)
        self.types |= trial.types_of(outline.constant_nodes)
        for index, node in enumerate(outline.nodes):
            if refusal := trial.refusal(node):
                self.refusals[index] = refusal
            names = [name for name in node.output if name]
            known = {} if refusal else trial.types_of(names)
            if len(known) < len(names):
                known = self._inferred(index, names) | known
            self.types |= known
            if refusal:
                trial.receive(known)

    def refusals_apart(self, members: Sequence[int]) -> dict[int, str]:
        """What it refuses of these nodes when they are a model of their own."""
        outline = self._outline
        inputs, constants, outputs = outline.boundary(members)
        trial = _Trial(outline, {name: self.types[name] for name in inputs}, constants)
        refusals, leaving = {}, set(outputs)
        for index in members:
            node = outline.nodes[index]
            names = [name for name in node.output if name]
            refusal = trial.refusal(node)
            if not refusal and (stuck := leaving.intersection(names) - set(trial.types_of(names))):
                refusal = f"its output {min(stuck)!r} is no tensor, and would have to leave Sorus"
            if refusal:
                refusals[index] = refusal
                trial.receive({name: self.types[name] for name in names})
        return refusals

    def _inferred(self, index: int, names: list[str]) -> dict[str, TypeProto]:
        found = {name: TypeProto() for name in names}

        def complete(types: Iterable[TypeProto]) -> bool:
            """Keep what says more. Returns whether all is known."""
            for name, type_ in zip(names, types, strict=True):
                if _knowledge(type_) > _knowledge(found[name]):
                    found[name] = type_
            return all(_knowledge(type_) == _FULL_KNOWLEDGE for type_ in found.values())

        part = part_model(self._outline, [index], self.types, names)
        symbols = {x for info in part.graph.input for x in port_of("", info.type).shape or ()}
        inferred = part
        # Its errors have no common base. The provider will say what is wrong with such a node.
        with contextlib.suppress(Exception):
            inferred = shape_inference.infer_shapes(part)
        if not complete(info.type for info in inferred.graph.output):
            asked = self._ask_engine(foreign_part(part, self._outline, self.types))
            if not complete(tensor_type(*answer) for answer in asked):
                # Declared sizes are often those of the example that the model was exported with.
                complete(_only_sizes(self._declared.get(name, TypeProto())) for name in names)
        return {name: _only_sizes(type_, symbols, fixed=True) for name, type_ in found.items()}


def _knowledge(type_: TypeProto) -> int:
    if not spelling(type_):
        return 0
    lacks_rank = type_.HasField("tensor_type") and not type_.tensor_type.HasField("shape")
    return _FULL_KNOWLEDGE - lacks_rank


def _only_sizes(
    type_: TypeProto, symbols: Iterable[Size] = (), *, fixed: bool = False
) -> TypeProto:
    """Without any but these symbols, and without fixed sizes unless `fixed`."""
    port, kept = port_of("", type_), set(symbols)
    if port.shape is None:
        return type_
    shape = [x if (fixed if isinstance(x, int) else x in kept) else None for x in port.shape]
    return tensor_type(port.type, shape)


class _Trial:
    """An import that goes on past the nodes that it refuses. Its graph is thrown away."""

    def __init__(
        self, outline: Outline, inputs: Mapping[str, TypeProto], constants: Iterable[str]
    ) -> None:
        sizes = (x for type_ in inputs.values() for x in port_of("", type_).shape or ())
        self._symbols = Symbols(size for size in sizes if isinstance(size, str))
        self._catalog = Catalog(outline.model)
        budget = node_budget(outline.model.graph)
        shared = Shared(outline.source, self._symbols, self._catalog, budget)
        self._scope = Scope(shared, Graph(), outline.opsets, initializers=outline.initializers)
        #: Why Sorus can't read a value.
        self._unusable = dict.fromkeys(outline.sparse, "sparse initializers are not supported")
        self.receive(inputs)
        for name in constants:
            node = outline.constant_nodes.get(name)
            if node and (refusal := self.refusal(node)):
                self._unusable[name] = refusal

    def receive(self, types: Mapping[str, TypeProto]) -> None:
        """Take values from outside."""
        for name, type_ in types.items():
            if _knowledge(type_) < _FULL_KNOWLEDGE:
                lacking = "rank" if _knowledge(type_) else "type"
                self._unusable[name] = f"the {lacking} of {name!r} is not known"
                continue
            try:
                own = input_type(name, helper.make_value_info(name, type_), self._symbols)
            except UnsupportedError as error:
                self._unusable[name] = str(error)
            else:
                self._scope.define(name, Value(own))

    def refusal(self, node: NodeProto) -> str | None:
        """Import a node, or say why not. What is wrong with the model is raised, as always."""
        if missing := self._catalog.unsupported([node]):
            return f"it has no {', '.join(sorted(missing))}"
        for name in names_read(node):
            if name in self._unusable:
                return self._unusable[name]
        try:
            self._scope.add(node)
        except UnsupportedError as error:
            return str(error).removeprefix(f"{node_label(node)}: ")
        return None

    def types_of(self, names: Iterable[str]) -> dict[str, TypeProto]:
        """Of those that are tensors."""
        values = ((name, self._scope.values.get(name)) for name in names)
        return {name: _type_of(value) for name, value in values if isinstance(value, Value)}


def _type_of(value: Value) -> TypeProto:
    # The brackets keep a formula apart from a symbol that the model spells the same.
    shape = [x if isinstance(x, int) else dims.symbol_name(x) or f"({x})" for x in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
