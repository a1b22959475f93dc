"""Schemas for operators that the onnx package lacks. They are never registered with it, since its
registry is shared with the rest of the process."""

from collections.abc import Callable
from typing import Any

from onnx import defs, helper

MICROSOFT = "com.microsoft"

#: By domain and operator. Each has one version.
DECLARED: dict[tuple[str, str], Callable[[], defs.OpSchema]] = {}

_Schema = defs.OpSchema
_FLOATS, _BYTES = "float16 bfloat16 float double", "int8 uint8"
_KINDS = {
    "T": _FLOATS,
    "V": _FLOATS,
    "Q": _BYTES,
    "R": _BYTES,
    "CODE": f"{_BYTES} int16 uint16 int32",
    "INDEX": "int32 int64",
    "ANY": f"{_FLOATS} {_BYTES}",
}
_CONSTRAINTS = {
    kind: [f"tensor({name})" for name in names.split()] for kind, names in _KINDS.items()
}
_ATTRIBUTE_TYPES = {int: _Schema.AttrType.INT, tuple: _Schema.AttrType.INTS}


def declare(
    op_type: str, inputs: str, outputs: str, domain: str = MICROSOFT, **attributes: Any
) -> None:
    """`inputs` and `outputs` are words such as `x`, `bias?` or `ids:int32?`, where `?` marks what
    is optional, and `*` any number of any types. The type is `T` unless it is stated, and one in
    capitals is any of its `_KINDS`.
    An attribute has its default, or else its type: `int` if it is required, or `tuple`."""

    def build() -> defs.OpSchema:
        return _Schema(
            op_type,
            domain,
            1,
            inputs=[*map(_parameter, inputs.split())],
            outputs=[*map(_parameter, outputs.split())],
            type_constraints=[(name, types, "") for name, types in _CONSTRAINTS.items()],
            attributes=[_attribute(name, given) for name, given in attributes.items()],
        )

    DECLARED[domain, op_type] = build


def _parameter(word: str) -> defs.OpSchema.FormalParameter:
    name, _, kind = word.rstrip("?*").partition(":")
    options = _Schema.FormalParameterOption
    return _Schema.FormalParameter(
        name,
        f"tensor({kind})" if kind.islower() else kind or "T",
        param_option={"?": options.Optional, "*": options.Variadic}.get(word[-1], options.Single),
        is_homogeneous=not word.endswith("*"),
    )


def _attribute(name: str, given: Any) -> defs.OpSchema.Attribute:
    if isinstance(given, type):
        return _Schema.Attribute(name, _ATTRIBUTE_TYPES[given], required=given is int)
    return _Schema.Attribute(name, helper.make_attribute(name, given))
