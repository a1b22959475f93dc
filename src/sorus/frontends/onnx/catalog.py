"""What each operator of a model means: a converter of ours, or a function made of other ones."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.onnx.operators import CONVERTERS
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.traversal import all_nodes

#: By domain. The default one is "".
Opsets: TypeAlias = Mapping[str, int]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(entries: Sequence[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in entries}
    newest = defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise UnsupportedError(
            f"the model uses opset {opsets['']}, and the installed onnx package knows only up to "
            f"{newest}: upgrade onnx, or export with an older opset"
        )
    return opsets


def is_built_in(domain: str, op_type: str) -> bool:
    """Whether Sorus converts the operator, or the standard defines it by way of others."""
    if (domain, op_type) in CONVERTERS:
        return True
    schema: Any = defs.get_schema(op_type) if not domain and defs.has(op_type) else None
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


class Catalog:
    def __init__(self, model: ModelProto) -> None:
        self._functions: dict[tuple[str, str, str], FunctionProto] = {}
        for function in model.functions:
            key = domain_of(function.domain), text(function.name), text(function.overload)
            if self._functions.setdefault(key, function) is not function:
                raise ModelError(f"the function {function.name!r} is defined twice")

    def function_for(self, node: NodeProto) -> FunctionProto | None:
        """The model's own function that a node calls. A converter of that name is preferred."""
        key = domain_of(node.domain), text(node.op_type)
        return None if key in CONVERTERS else self._functions.get((*key, text(node.overload)))

    def unsupported(self, nodes: Iterable[NodeProto]) -> Counter[str]:
        """The operators that these nodes need, in subgraphs and functions too, and Sorus lacks."""
        missing: Counter[str] = Counter()
        pending, seen = [nodes], set()
        while pending:
            for node in all_nodes(pending.pop()):
                key = domain_of(node.domain), text(node.op_type)
                if function := self.function_for(node):
                    pending += [] if id(function) in seen else [function.node]
                    seen.add(id(function))
                elif not is_built_in(*key):
                    missing[".".join(filter(None, key))] += 1
        return missing

    def check(self, nodes: Iterable[NodeProto]) -> None:
        missing = [
            f"{name!r} ({count} node{'s' * (count > 1)})"
            for name, count in sorted(self.unsupported(nodes).items())
        ]
        if missing:
            raise UnsupportedError(f"the model uses unsupported operators: {', '.join(missing)}")
