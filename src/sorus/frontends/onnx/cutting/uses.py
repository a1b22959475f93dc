"""What a node asks of an engine, in terms that need no protobuf."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto, TypeProto, defs, helper

from sorus.frontends.onnx.catalog import domain_of, opsets_of
from sorus.frontends.onnx.cutting.outline import Outline
from sorus.frontends.onnx.cutting.ports import Port, port_of
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.traversal import all_nodes


class Use(NamedTuple):
    """Of an operator. Inside subgraphs and functions, types are not known."""

    #: With its domain, unless that is the default one: "Conv", or "ai.onnx.ml.ZipMap".
    operator: str
    opset: int
    #: None for one that is left out.
    inputs: list[Port | None]
    outputs: list[Port | None]
    #: The names of the inputs that are constants.
    constants: frozenset[str]
    #: Those that are integers, strings, or lists of integers.
    attributes: dict[str, Any]


def operator_name(domain: str, op_type: str) -> str:
    return ".".join(filter(None, (domain_of(domain), text(op_type))))


def standard_operators() -> dict[str, bool]:
    """Those of the ONNX specification, and whether it defines each in terms of others."""
    schemas: Iterable[Any] = defs.get_all_schemas()
    return {
        operator_name(s.domain, s.name): s.has_function or s.has_context_dependent_function
        for s in schemas
    }


def uses_of(outline: Outline, index: int, types: Mapping[str, TypeProto]) -> Iterator[Use]:
    """The node's own, and then those in its subgraphs and in the functions that it calls."""
    root = outline.nodes[index]
    functions = outline.called_by([root])
    calls = {(function.domain, function.name) for function in functions}
    no_types: Mapping[str, TypeProto] = {}
    scopes = [([root], outline.opsets, types)] + [
        (list(f.node), opsets_of(f.opset_import), no_types) for f in functions
    ]
    for nodes, opsets, known in scopes:
        inner = list(all_nodes(nodes))
        constants = {node.output[0] for node in inner if node.op_type == "Constant" and node.output}
        for node in inner:
            if (node.domain, node.op_type) not in calls and node.op_type != "Constant":
                fixed = (x for x in node.input if x in constants or x in outline.constants)
                yield _use(node, opsets.get(domain_of(node.domain), 0), known, frozenset(fixed))


def _use(
    node: NodeProto, opset: int, types: Mapping[str, TypeProto], constants: frozenset[str]
) -> Use:
    inputs, outputs = (
        [port_of(name, types.get(name, TypeProto())) if name else None for name in names]
        for names in (node.input, node.output)
    )
    plain = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING)
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute if a.type in plain}
    attributes = {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }
    operator = operator_name(node.domain, node.op_type)
    return Use(operator, opset, inputs, outputs, constants, attributes)
