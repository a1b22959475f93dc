"""Patterns over values. Matching backtracks, so every way to match is tried in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sorus.ir.core import literal_of, scalar_of
from sorus.ir.graph import Node, Value
from sorus.ir.primitive import Primitive

Operators = Primitive | Callable[[Primitive], bool]


class Match(NamedTuple):
    values: Mapping[str, Value]
    nodes: tuple[Node, ...]


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """Matches any value. A name that occurs twice must stand for the same value."""

    name: str = ""
    guards: tuple[Callable[[Value], bool], ...] = ()

    def named(self, name: str) -> Pattern:
        return replace(self, name=name)

    def where(self, guard: Callable[[Value], bool]) -> Pattern:
        return replace(self, guards=(*self.guards, guard))

    def used_once(self) -> Pattern:
        """Match only if the value has one user, in the graph that computes it. Replacing the
        match then removes the value, and moves no work into a loop."""
        return self.where(_has_one_local_user)

    def could_be(self, op: Primitive) -> bool:
        return True

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        if self.name and so_far.values.get(self.name, value) is not value:
            return
        for match in self._structure(value, so_far):
            is_consistent = match.values.get(self.name, value) is value
            if is_consistent and all(guard(value) for guard in self.guards):
                bound = {**match.values, self.name: value} if self.name else match.values
                yield Match(bound, match.nodes)

    def _structure(self, value: Value, so_far: Match) -> Iterator[Match]:
        yield so_far


@dataclass(frozen=True)
class _NodePattern(Pattern):
    operators: Operators
    inputs: Sequence[Pattern] | None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def could_be(self, op: Primitive) -> bool:
        return op is self.operators if isinstance(self.operators, Primitive) else self.operators(op)

    def _structure(self, value: Value, so_far: Match) -> Iterator[Match]:
        node = value.node
        if node is None or not self.could_be(node.op):
            return
        if any(node.attrs.get(name) != attr for name, attr in self.attrs.items()):
            return
        so_far = Match(so_far.values, (*so_far.nodes, node))
        if self.inputs is None:
            yield so_far
        elif len(self.inputs) == len(node.inputs):
            yield from _match_all(self.inputs, node.inputs, so_far)
            if node.op.commutative:
                yield from _match_all(self.inputs, node.inputs[::-1], so_far)


@dataclass(frozen=True)
class _Alternatives(Pattern):
    options: Sequence[Pattern]

    def could_be(self, op: Primitive) -> bool:
        return any(option.could_be(op) for option in self.options)

    def _structure(self, value: Value, so_far: Match) -> Iterator[Match]:
        for option in self.options:
            yield from option.matches(value, so_far)


@dataclass(frozen=True)
class _Exclusion(Pattern):
    options: Sequence[Pattern]

    def _structure(self, value: Value, so_far: Match) -> Iterator[Match]:
        if not any(True for option in self.options for _ in option.matches(value, so_far)):
            yield so_far


def _has_one_local_user(value: Value) -> bool:
    if len(value.users) != 1:
        return False
    (user,) = value.users
    return value.node is None or value.node.graph is (
        user.graph if isinstance(user, Node) else user
    )


def _match_all(
    patterns: Sequence[Pattern], values: Sequence[Value], so_far: Match
) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for match in patterns[0].matches(values[0], so_far):
        yield from _match_all(patterns[1:], values[1:], match)


def _pattern(item: Pattern | str) -> Pattern:
    return var(item) if isinstance(item, str) else item


def var(name: str = "") -> Pattern:
    """Any value. As an input of `node`, a string means the same."""
    return Pattern(name=name)


def const(name: str = "") -> Pattern:
    return var(name).where(lambda value: literal_of(value) is not None)


def scalar(number: float | None = None, name: str = "") -> Pattern:
    """A constant with one element, equal to `number` if that is given."""
    if number is None:
        return var(name).where(lambda value: scalar_of(value) is not None)
    return var(name).where(lambda value: scalar_of(value) == number)


def node(operators: Operators, *inputs: Pattern | str, **attrs: Any) -> Pattern:
    """The result of a primitive, or of any for which `operators` is true. With no input patterns,
    any inputs match. A commutative primitive matches its inputs in either order."""
    return _NodePattern(operators, [_pattern(item) for item in inputs] or None, attrs)


def any_of(*options: Pattern | str) -> Pattern:
    return _Alternatives([_pattern(option) for option in options])


def none_of(*options: Pattern | str) -> Pattern:
    return _Exclusion([_pattern(option) for option in options])
