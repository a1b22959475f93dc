"""Values, nodes and graphs.

A graph is an ordered list of nodes, and that order is the order of their effects. A node may own
subgraphs, which see every value defined before the node.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sorus.ir.dims import Shape, Sym, symbol
from sorus.ir.dtypes import DType
from sorus.ir.primitive import Effect, Primitive
from sorus.ir.types import TensorType

#: Where a node came from, in the user's terms. A merged node has several; the first is blamed.
Origin: TypeAlias = tuple[str, ...]
_MAX_ORIGINS = 24


def merge_origins(origins: Iterable[Origin]) -> Origin:
    return tuple(dict.fromkeys(label for origin in origins for label in origin))[:_MAX_ORIGINS]


class Value:
    """A result of `node`, or a parameter of a graph when `node` is None."""

    __slots__ = ("name", "node", "type", "users")

    def __init__(self, type_: TensorType, node: Node | None = None, name: str = "") -> None:
        self.type = type_
        self.node = node
        #: The user's name for this value, if it has one. Rewrites pass it on.
        self.name = name
        #: How many times each node reads this value, and each graph returns it.
        self.users: dict[User, int] = {}

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def replace_with(self, other: Value) -> None:
        """Make every user read `other` instead."""
        for user in list(self.users):
            user.replace_operand(self, other)
        other.name = other.name or self.name

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else 'parameter'}: {self.type}>"


class User:
    """Something that reads values, and keeps their `users` up to date."""

    __slots__ = ("_operands", "_replaced")

    def __init__(self) -> None:
        self._operands: tuple[Value, ...] = ()
        self._replaced: list[tuple[Value, Value]] = []

    @property
    def operands(self) -> tuple[Value, ...]:
        if self._replaced:
            final: dict[Value, Value] = {}
            while self._replaced:
                old, new = self._replaced.pop()
                final[old] = final.get(new, new)
            self._operands = tuple(final.get(value, value) for value in self._operands)
        return self._operands

    def replace_operand(self, old: Value, new: Value) -> None:
        """The tuple is rebuilt only when it is next read, so that replacing each of many operands
        in turn takes linear time."""
        count = old.users.pop(self)
        new.users[self] = new.users.get(self, 0) + count
        self._replaced.append((old, new))

    def set_operands(self, values: Iterable[Value]) -> None:
        old, self._operands = self.operands, tuple(values)
        for value in self.operands:
            value.users[self] = value.users.get(self, 0) + 1
        for value in old:
            value.users[self] -= 1
            if not value.users[self]:
                del value.users[self]


class Node(User):
    __slots__ = ("attrs", "graph", "next", "op", "origin", "outputs", "previous", "regions")

    def __init__(
        self,
        op: Primitive,
        inputs: Iterable[Value],
        attrs: Mapping[str, Any],
        types: Iterable[TensorType],
        origin: Origin = (),
        regions: Sequence[Graph] = (),
    ) -> None:
        super().__init__()
        self.op = op
        self.attrs = attrs
        self.outputs = tuple(Value(type_, self) for type_ in types)
        self.origin = origin
        self.regions = tuple(regions)
        self.graph: Graph | None = None
        self.previous: Node | None = None
        self.next: Node | None = None
        self.set_operands(inputs)
        for region in regions:
            region.owner = self

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def effect(self) -> Effect:
        inner = (node.effect for region in self.regions for node in region)
        return max(self.op.effect, *inner, Effect.NONE) if self.regions else self.op.effect

    @property
    def is_dead(self) -> bool:
        return not any(value.users for value in self.outputs) and self.effect is Effect.NONE

    def reads(self) -> Iterator[Value]:
        """Every value that this node or its subgraphs read, those defined inside included."""
        yield from self.operands
        for region in self.regions:
            yield from region.results
            for node in region:
                yield from node.reads()

    def blame(self, message: str) -> str:
        return f"{self.origin[0]}: {message}" if self.origin else message

    def erase(self) -> None:
        assert self.graph is not None
        self.graph.unlink(self)
        self.set_operands(())
        for region in self.regions:
            region.results = ()
            for node in region:
                node.erase()

    def __repr__(self) -> str:
        return f"<node {self.op.name}>"


class Graph(User):
    __slots__ = ("first", "last", "owner", "params")

    def __init__(self, param_types: Iterable[TensorType] = ()) -> None:
        super().__init__()
        self.params = [Value(type_) for type_ in param_types]
        self.owner: Node | None = None
        self.first: Node | None = None
        self.last: Node | None = None

    @property
    def results(self) -> tuple[Value, ...]:
        return self.operands

    @results.setter
    def results(self, values: Iterable[Value]) -> None:
        self.set_operands(values)

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Put `node` before another, or last."""
        previous = before.previous if before else self.last
        node.graph = self
        self._join(previous, node)
        self._join(node, before)
        return node

    def unlink(self, node: Node) -> None:
        self._join(node.previous, node.next)
        node.graph = node.previous = node.next = None

    def _join(self, left: Node | None, right: Node | None) -> None:
        if left:
            left.next = right
        else:
            self.first = right
        if right:
            right.previous = left
        else:
            self.last = left

    def __iter__(self) -> Iterator[Node]:
        """The nodes as they stand now, skipping any that are taken out along the way."""
        nodes = []
        node = self.first
        while node:
            nodes.append(node)
            node = node.next
        return (node for node in nodes if node.graph is self)

    def walk(self) -> Iterator[Node]:
        """The nodes of this graph and of its subgraphs, each owner before what it owns."""
        for node in self:
            yield node
            for region in node.regions:
                yield from region.walk()


@dataclass(eq=False)
class Function:
    """The target of `call`. It sees its parameters and the module's input sizes, and no more."""

    name: str
    graph: Graph
    result_types: tuple[TensorType, ...]
    #: The functions that transforms have made from this one, by what was asked of them.
    derived: dict[Hashable, Function] = field(default_factory=dict)


@dataclass(eq=False)
class Module:
    """A whole program. Each size of a parameter of `main` is a number or a bare symbol."""

    main: Graph
    input_names: list[str]
    output_names: list[str]
    functions: list[Function] = field(default_factory=list)
    #: For each output that replaces an input in the caller's memory, the position of that input.
    overwrites: dict[int, int] = field(default_factory=dict)
    #: How many names `fresh_symbol` has given.
    symbol_count: int = 0

    def fresh_symbol(self, hint: str) -> Sym:
        """A symbol that is new to this module. The same calls always give the same names."""
        self.symbol_count += 1
        return symbol(f"{hint.rstrip('_0123456789')}__{self.symbol_count}")

    @property
    def graphs(self) -> list[Graph]:
        return [self.main, *(function.graph for function in self.functions)]

    @property
    def input_symbols(self) -> list[str]:
        sizes = (dim for value in self.main.params for dim in value.shape if isinstance(dim, Sym))
        return list(dict.fromkeys(name for dim in sizes for name in dim.symbols))

    def walk(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph.walk()


def sizes_in(attr: Any) -> Iterator[Sym]:
    """The symbolic sizes within an attribute."""
    if isinstance(attr, Sym):
        yield attr
    elif isinstance(attr, tuple):
        for item in attr:
            yield from sizes_in(item)
