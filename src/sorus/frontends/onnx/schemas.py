"""Checking a node against its operator's schema, so that converters see only well-formed ones."""

import functools
from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, defs, helper

from sorus.errors import ModelError, TypingError
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.tensors import TYPE_NAMES
from sorus.ir.graph import Value

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


class Schema:
    def __init__(self, schema: defs.OpSchema) -> None:
        self._inputs = schema.inputs
        self._input_types = [frozenset(formal.types) for formal in schema.inputs]
        self._outputs = schema.outputs
        self._input_counts = schema.min_input, schema.max_input
        self._output_counts = schema.min_output, schema.max_output
        attributes: dict[str, Any] = schema.attributes
        self._attribute_types = {name: item.type.name for name, item in attributes.items()}
        self._required = [name for name, item in attributes.items() if item.required]
        self.defaults = {
            name: _value(item.default_value)
            for name, item in attributes.items()
            if item.default_value.type != AttributeProto.UNDEFINED
        }

    def check_counts(self, node: NodeProto) -> None:
        _check_names("input", node.input, self._inputs, *self._input_counts)
        _check_names("output", node.output, self._outputs, *self._output_counts)

    def check_dtypes(self, inputs: Sequence[Value | None]) -> None:
        first_of_kind: dict[str, tuple[str, str]] = {}
        for position, value in enumerate(inputs):
            if value is None:
                continue
            place = min(position, len(self._inputs) - 1)
            formal, allowed = self._inputs[place], self._input_types[place]
            dtype = TYPE_NAMES[value.dtype]
            if f"tensor({dtype})" not in allowed:
                names = ", ".join(
                    sorted(n for n in TYPE_NAMES.values() if f"tensor({n})" in allowed)
                )
                raise TypingError(f"the input {formal.name} is {dtype}, and must be one of {names}")
            other, expected = first_of_kind.setdefault(formal.type_str, (formal.name, dtype))
            if dtype != expected and formal.is_homogeneous:
                raise TypingError(
                    f"the inputs {other} and {formal.name} must have the same dtype, "
                    f"but are {expected} and {dtype}"
                )

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        """Those that the node sets."""
        values: dict[str, Any] = {}
        for attribute in node.attribute:
            name = text(attribute.name)
            if name not in self._attribute_types:
                raise ModelError(f"the operator has no attribute {name!r} in this opset")
            if name in values:
                raise ModelError(f"the attribute {name!r} is given twice")
            if attribute.ref_attr_name:
                raise ModelError(f"the attribute {name!r} is a reference, outside any function")
            expected = self._attribute_types[name]
            found = AttributeProto.AttributeType.Name(attribute.type)
            if found != expected:
                raise ModelError(f"the attribute {name!r} must be {expected}, not {found}")
            values[name] = _value(attribute)
        for name in self._required:
            if name not in values:
                raise ModelError(f"the attribute {name!r} is missing")
        return values


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema:
    try:
        return Schema(defs.get_schema(op_type, opset, domain))
    except defs.SchemaError:
        raise ModelError(f"the operator does not exist in opset {opset}") from None


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(value)
    return text(value) if isinstance(value, bytes) else value


def _check_names(
    kind: str,
    names: Sequence[str],
    formals: Sequence[defs.OpSchema.FormalParameter],
    least: int,
    most: int,
) -> None:
    if not least <= len(names) <= most:
        if least == most:
            expected = str(least)
        else:
            expected = f"{least} to {most}" if most == len(formals) else f"at least {least}"
        raise ModelError(f"the number of {kind}s is {len(names)}, and must be {expected}")
    for position, name in enumerate(names):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != _OPTIONAL:
            raise ModelError(f"the {kind} {formal.name} is required, and is left out")
