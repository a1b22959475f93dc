"""Which uses of an operator a provider accepts, as rules that are plain data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sorus.frontends.onnx.cutting.ports import Port
from sorus.frontends.onnx.cutting.uses import Use

EVERY_OPSET = range(1 << 31)


@dataclass(frozen=True)
class Rule:
    """One way to take an operator. A type or a rank that is not known counts as acceptable: if it
    isn't, the provider says so when it loads the segment."""

    opsets: range = EVERY_OPSET
    #: The types allowed at each position. None allows any, and the last goes for all later ones.
    inputs: Sequence[Collection[str] | None] = (None,)
    outputs: Sequence[Collection[str] | None] = (None,)
    #: The positions of the inputs that must be constants.
    constants: Collection[int] = ()
    #: Those allowed for the first input.
    ranks: Collection[int] | None = None
    #: The values allowed for an attribute, if it is set.
    attributes: Mapping[str, Collection[int | str]] = field(default_factory=dict)

    def objection(self, use: Use) -> str | None:
        for ports, allowed in (use.inputs, self.inputs), (use.outputs, self.outputs):
            for position, port in enumerate(ports):
                types = allowed[min(position, len(allowed) - 1)]
                if port and types is not None and port.type not in ("", *types):
                    return f"it takes no {use.operator} with a {port.type}"
        for position in self.constants:
            if (port := _input(use, position)) and port.name not in use.constants:
                return f"input {position} of {use.operator} must be a constant"
        first = _input(use, 0)
        if self.ranks and first and first.shape is not None and len(first.shape) not in self.ranks:
            return f"it takes no {use.operator} of rank {len(first.shape)}"
        for name, values in self.attributes.items():
            if name in use.attributes and use.attributes[name] not in values:
                return f"it takes no {use.operator} with {name}={use.attributes[name]!r}"
        return None


#: By operator. A use is accepted if any of its rules has no objection.
Table: TypeAlias = Mapping[str, Sequence[Rule]]


def objection(table: Table, use: Use) -> str | None:
    """Why the provider doesn't accept this, if it doesn't."""
    if use.operator not in table:
        return f"it has no {use.operator}"
    objections = [rule.objection(use) for rule in table[use.operator] if use.opset in rule.opsets]
    if not objections:
        return f"it has no {use.operator} in opset {use.opset}"
    return None if None in objections else objections[0]


def _input(use: Use, position: int) -> Port | None:
    return use.inputs[position] if position < len(use.inputs) else None
