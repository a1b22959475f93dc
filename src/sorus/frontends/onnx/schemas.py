"""Checking a node against its operator's schema, so that converters see only well-formed ones."""

import functools
from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper
from onnx.shape_inference import InferenceError

from sorus.errors import ModelError, TypingError, UnsupportedError
from sorus.frontends.onnx.declarations import DECLARED
from sorus.frontends.onnx.operands import Nothing, Operand
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.registry import OLDEST_OPSET
from sorus.frontends.onnx.tensors import TYPE_NAMES
from sorus.ir.graph import Value

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


class Schema:
    def __init__(self, schema: defs.OpSchema) -> None:
        self._schema = schema
        self._inputs = schema.inputs
        self._input_types = [frozenset(formal.types) for formal in schema.inputs]
        self._takes_tensors = [any(x.startswith("tensor") for x in y) for y in self._input_types]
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

    def check_dtypes(self, inputs: Sequence[Operand | None]) -> None:
        first_of_kind: dict[str, tuple[str, str]] = {}
        for position, value in enumerate(inputs):
            if value is None:
                continue
            place = min(position, len(self._inputs) - 1)
            formal, allowed = self._inputs[place], self._input_types[place]
            if not isinstance(value, Value) or not self._takes_tensors[place]:
                _check_container(formal.name, value, allowed)
                continue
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

    def definition(
        self, node: NodeProto, inputs: Sequence[Operand | None], opset: int
    ) -> FunctionProto:
        """The standard's function that does what a well-formed node does."""
        schema: Any = self._schema
        versions = [
            *schema.function_opset_versions,
            *schema.context_dependent_function_opset_versions,
        ]
        if not versions:
            raise UnsupportedError(f"{node.op_type} is not supported in opset {opset}")
        version = max((each for each in versions if each <= opset), default=min(versions))
        if version in schema.function_opset_versions:
            body = schema.get_function_with_opset_version(version)
        else:
            types = [_declared(x).SerializeToString() for x in inputs]
            try:
                body = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            except (RuntimeError, ValueError, IndexError, InferenceError) as error:
                raise ModelError(f"its inputs and attributes don't fit: {error}") from None
        function: FunctionProto = FunctionProto.FromString(body)
        if not function.node:
            raise ModelError("the standard doesn't define it for these inputs and attributes")
        defaults = (item.default_value for item in schema.attributes.values())
        function.attribute_proto.extend(x for x in defaults if x.type != AttributeProto.UNDEFINED)
        return function


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema:
    if (domain, op_type) in DECLARED:
        return Schema(DECLARED[domain, op_type]())
    try:
        schema = defs.get_schema(op_type, opset if domain else max(opset, OLDEST_OPSET), domain)
    except (defs.SchemaError, TypeError):  # The version may not even fit a C int.
        raise ModelError(f"the operator does not exist in opset {opset}") from None
    if schema.since_version > opset:
        raise UnsupportedError(
            f"the model uses opset {opset}, and the oldest supported is {OLDEST_OPSET}: "
            "convert it with onnx.version_converter"
        )
    return Schema(schema)


def _check_container(name: str, value: Operand, allowed: frozenset[str]) -> None:
    """An optional that isn't empty can't be told from what it holds."""
    if isinstance(value, Nothing):
        kind, fits = "an empty optional", any(x.startswith("optional") for x in allowed)
    else:
        kind = f"tensor({TYPE_NAMES[value.dtype]})"
        kind = kind if isinstance(value, Value) else f"seq({kind})"
        fits = kind in allowed or f"optional({kind})" in allowed
    if not fits:
        raise TypingError(f"the input {name} can't be {kind}")


def _declared(value: Operand | None) -> TypeProto:
    if value is None or isinstance(value, Nothing):
        return TypeProto()
    data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    if not isinstance(value, Value):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(data_type, None))
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(data_type, shape)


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
