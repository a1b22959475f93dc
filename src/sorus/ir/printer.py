"""IR to text. The text is deterministic, and `parser` reads it back."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sorus.ir.dims import Sym
from sorus.ir.dtypes import FLOATS, short_name
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.literal import Literal

_MAX_LISTED_ELEMENTS = 16


def to_text(module: Module, *, weights: bool = False, origins: bool = True) -> str:
    """Without `weights`, the elements of all but tiny constants are left out."""
    printer = _Printer(weights, origins)
    printer.module(module)
    return "\n".join(printer.lines) + "\n"


def digest(module: Module) -> str:
    """A hash of all that the module says, the elements of its constants included."""
    printer = _Hasher(weights=True, origins=True)
    printer.module(module)
    return hashlib.sha256("\n".join(printer.lines).encode()).hexdigest()


def node_in_context(module: Module, node: Node, around: int = 3) -> str:
    """The lines around a node, with the node marked."""
    printer = _Printer(weights=False, origins=True)
    printer.module(module)
    line = printer.line_of.get(node, 0)
    shown = range(max(line - around, 0), min(line + around + 1, len(printer.lines)))
    return "\n".join(f"{'>' if i == line else ' '} {printer.lines[i]}" for i in shown)


def nodes_text(nodes: Sequence[Node]) -> str:
    """Some nodes by themselves, after a line for each value that they read from elsewhere."""
    printer, inside = _Printer(weights=False, origins=False), set(nodes)
    outer = (value for node in nodes for value in node.inputs if value.node not in inside)
    for value in dict.fromkeys(outer):
        if value.node and not value.node.inputs and not value.node.regions:
            printer.node(value.node, "")
        else:
            printer.lines.append(printer.define([value]))
    for node in nodes:
        printer.node(node, "")
    return "\n".join(printer.lines)


def _function_name(function: Function) -> str:
    name = function.name
    return "@" + (name if name.isascii() and name.isidentifier() else json.dumps(name))


class _Printer:
    def __init__(self, weights: bool, origins: bool) -> None:
        self.weights = weights
        self.origins = origins
        self.lines: list[str] = []
        self.line_of: dict[Node, int] = {}
        self.numbers: dict[Value, int] = {}

    def module(self, module: Module) -> None:
        # Callees come first, so that only recursion refers to something not yet seen.
        for function in module.functions:
            results = ", ".join(map(str, function.result_types))
            params = self.define(function.graph.params)
            self.lines.append(f"func {_function_name(function)}({params}) -> ({results}) {{")
            self.body(function.graph, "")
            self.lines.append("}")
        named = zip(module.input_names, module.main.params, strict=True)
        inputs = ", ".join(f"{json.dumps(name)} {self.define([value])}" for name, value in named)
        outputs = ", ".join(
            json.dumps(name)
            + (f" overwrites {module.overwrites[index]}" if index in module.overwrites else "")
            for index, name in enumerate(module.output_names)
        )
        self.lines.append(f"main({inputs}) -> ({outputs}) {{")
        self.body(module.main, "")
        self.lines.append("}")

    def define(self, values: Iterable[Value]) -> str:
        return ", ".join(
            f"%{self.numbers.setdefault(value, len(self.numbers))}: {value.type}"
            for value in values
        )

    def refer(self, values: Iterable[Value]) -> str:
        return ", ".join(f"%{self.numbers.get(value, 'undefined')}" for value in values)

    def body(self, graph: Graph, indent: str) -> None:
        for node in graph:
            self.node(node, indent + "  ")
        self.lines.append(f"{indent}  return({self.refer(graph.results)})")

    def node(self, node: Node, indent: str) -> None:
        # The verifier prints malformed nodes too, which may lack attributes or subgraphs.
        names = [name for name in node.op.attrs if name in node.attrs]
        attrs = [f"{name}={self.attr(node.attrs[name])}" for name in names]
        arguments = ", ".join(filter(None, [self.refer(node.inputs), *attrs]))
        results = f"{self.define(node.outputs)} = " if node.outputs else ""
        line = f"{indent}{results}{node.op.name}({arguments})"
        if self.origins and node.origin:
            line += f" from {self.attr(node.origin)}"
        self.line_of[node] = len(self.lines)
        for name, region in zip(node.op.regions, node.regions, strict=False):
            self.lines.append(f"{line} {name}({self.define(region.params)}) {{")
            self.body(region, indent)
            line = indent + "}"
        self.lines.append(line)

    def attr(self, attr: Any) -> str:
        if isinstance(attr, tuple):
            return f"[{', '.join(map(self.attr, attr))}]"
        if isinstance(attr, Sym):
            return f"<{attr}>"
        if isinstance(attr, np.dtype):
            return short_name(attr)
        if isinstance(attr, Literal):
            return self.literal(attr)
        if isinstance(attr, Function):
            return _function_name(attr)
        if isinstance(attr, type):
            return attr.__name__
        return json.dumps(attr) if isinstance(attr, str | bool) else repr(attr)

    def literal(self, literal: Literal) -> str:
        if literal.size <= _MAX_LISTED_ELEMENTS:
            array = literal.read().ravel()
            items = array.astype(float) if literal.dtype in FLOATS else array
            return f"{literal.type}{{{', '.join(map(self.attr, items.tolist()))}}}"
        if not self.weights:
            return f"{literal.type}{{...}}"
        return f'{literal.type}{{"{base64.b64encode(literal.read().tobytes()).decode()}"}}'


class _Hasher(_Printer):
    def literal(self, literal: Literal) -> str:
        elements = np.ascontiguousarray(literal.read()).reshape(-1).view(np.uint8)
        return f"{literal.type}{{{hashlib.sha256(elements.data).hexdigest()}}}"
