"""A module as boxes and the values between them."""

import ast
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dtypes import i64
from sorus.ir.graph import Graph, Module, Node, Origin, Value, sizes_in
from sorus.ir.primitive import Fusion
from sorus.ir.printer import nodes_text
from sorus.ir.types import TensorType

Json = dict[str, Any]

_ONNX_LABEL = re.compile(r"""node ('.*'|".*") \((\w+)\)""")
#: From the kind that says the most about a box to the kind that says the least.
_KINDS = (Fusion.ANCHOR, Fusion.REDUCTION, Fusion.OPAQUE, Fusion.ELEMENTWISE, Fusion.VIEW)


class Origins:
    """The model's nodes, numbered alike in every drawing."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def numbers(self, labels: Iterable[str]) -> list[int]:
        return [self._numbers.setdefault(label, len(self._numbers)) for label in labels]

    def described(self) -> list[Json]:
        return [dict(zip(("name", "op"), _split(label), strict=True)) for label in self._numbers]


def _split(label: str) -> tuple[str, str]:
    """A node's name and its operator, where the label has that form."""
    match = _ONNX_LABEL.fullmatch(label)
    try:
        return (str(ast.literal_eval(match[1])), match[2]) if match else (label, "")
    except (SyntaxError, ValueError):
        return label, ""


def sized(type_: TensorType, sizes: Mapping[str, int]) -> TensorType:
    shape = tuple(dims.substitute(dim, sizes) for dim in type_.shape)
    return TensorType(type_.dtype, shape, type_.layout)


class Drawing:
    """With `by_origin`, the primitives that one node of the model became share a box."""

    def __init__(
        self, module: Module, sizes: Mapping[str, int], origins: Origins, *, by_origin: bool = False
    ) -> None:
        self._sizes, self._origins, self._by_origin = sizes, origins, by_origin
        self._boxes: list[Json] = []
        self._values: list[Json] = []
        self._numbers: dict[Value, int] = {}
        #: A made-up value for each size that has been bound and not yet used.
        self._bound: dict[str, Value] = {}
        self._control_origins = {node.origin for node in module.walk() if _is_control(node)}
        self.box_of: dict[Node | None, int] = {}
        self._root = self._graph(module.main, module.input_names, module.output_names)
        for function in module.functions:
            body = {"name": "body", "boxes": self._graph(function.graph)}
            self._root.append(self._box("control", f"function {function.name}", regions=[body]))

    def described(self) -> Json:
        return {"root": self._root, "boxes": self._boxes, "values": self._values}

    def _graph(
        self, graph: Graph, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> list[int]:
        def named(
            values: Sequence[Value], names: Sequence[str], word: str
        ) -> Iterable[tuple[str, Value]]:
            return zip(names or (f"{word} {i}" for i in range(len(values))), values, strict=True)

        boxes = [
            self._box("input", name, outputs=[value])
            for name, value in named(graph.params, inputs, "input")
        ]
        # Constants, sizes and checks on sizes read nothing, and would only be clutter.
        drawn = (node for node in graph if node.inputs or node.regions)
        boxes += (self._group(list(nodes)) for _, nodes in itertools.groupby(drawn, self._key))
        return boxes + [
            self._box("output", name, inputs=[value])
            for name, value in named(graph.results, outputs, "result")
        ]

    def _key(self, node: Node) -> object:
        return node.origin if self._by_origin and node.origin and not _is_control(node) else node

    def _group(self, nodes: list[Node]) -> int:
        first, inside = nodes[0], set(nodes)
        inputs = [value for node in nodes for value in node.inputs]
        outputs = [x for node in nodes for x in node.outputs if not inside.issuperset(x.users)]
        fields: Json = {"origins": self._origins.numbers(own_origin(first))}
        for node in nodes:
            inputs += self._sizes_first_used_by(node)
            if node.op.binds:
                (name,) = node.attrs[node.op.binds].symbols
                self._bound[name] = Value(TensorType(i64), node, name)
                outputs.append(self._bound[name])
        inputs = [value for value in inputs if value.node not in inside]
        if _is_control(first):
            kind, title = "control", first.op.name
            fields["regions"] = [
                {"name": name, "boxes": self._graph(region, *_port_names(first, region))}
                for name, region in zip(first.op.regions, first.regions, strict=True)
            ]
        else:
            work = [inner for node in nodes for inner in _work_of(node)]
            kind = min((node.op.fusion for node in work), key=_KINDS.index).name.lower()
            title = " \N{MIDDLE DOT} ".join(dict.fromkeys(node.op.name for node in work))
            fields["code"] = nodes_text(nodes)
        # The work around a loop's body has the loop's origin too.
        is_helper = not _is_control(first) and first.origin in self._control_origins
        if self._by_origin and first.origin and not is_helper:
            title = _split(first.origin[0])[1] or title
        number = self._box(kind, title, inputs, outputs or nodes[-1].outputs, **fields)
        self.box_of.update(dict.fromkeys(nodes, number))
        return number

    def _sizes_first_used_by(self, node: Node) -> list[Value]:
        """No edge of the IR leaves a node that binds a size, so one is drawn to its first use."""
        users = [node, *(x.node for x in node.inputs if x.node and not x.node.inputs)]
        used = dims.symbols_of(x for user in users for x in sizes_in((*user.attrs.values(),)))
        return [self._bound.pop(name) for name in sorted(used & self._bound.keys())]

    def _box(
        self,
        kind: str,
        title: str,
        inputs: Iterable[Value] = (),
        outputs: Iterable[Value] = (),
        **fields: Any,
    ) -> int:
        read, made = (list(map(self._value, dict.fromkeys(x))) for x in (inputs, outputs))
        for number in made:
            self._values[number]["box"] = len(self._boxes)
        self._boxes.append({"kind": kind, "title": title, "inputs": read, "outputs": made} | fields)
        return len(self._boxes) - 1

    def _value(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._values)
            actual = sized(value.type, self._sizes)
            count = actual.size
            self._values.append(
                {
                    "name": value.name,
                    "type": str(value.type),
                    "sized": str(actual),
                    "layout": value.type.layout.value,
                    "bytes": count * value.dtype.itemsize if isinstance(count, int) else None,
                }
            )
        return self._numbers[value]


def own_origin(node: Node) -> Origin:
    """Without the loops and branches that it lies in, which the drawing shows anyway."""
    owner = node.graph.owner if node.graph else None
    outer = owner.origin if owner else ()
    return tuple(label for label in node.origin if label not in outer) or node.origin[:1]


def _port_names(owner: Node, region: Graph) -> tuple[list[str], list[str]]:
    state = [f"state {index}" for index in range(len(region.params))]
    if not owner.op.repeats:
        return state, []
    conditions = ["go on?"] * (len(region.results) - len(state))
    return state, [*conditions, *(f"next {name}" for name in state)]


def _is_control(node: Node) -> bool:
    return bool(node.regions) and node.op is not P.fused


def _work_of(node: Node) -> list[Node]:
    inner = [each for region in node.regions for each in region if each.inputs]
    return inner or [node]
