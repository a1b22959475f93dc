"""The state that a loop or a recursive function carries, found by tracing until it settles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sorus.frontends.python.flow.join import Join, Key
from sorus.frontends.python.flow.state import Slot, Snapshot, Way
from sorus.frontends.python.flow.templates import (
    Conflict,
    Options,
    Same,
    Template,
    Tree,
    widened,
    widened_at,
)

_REMADE = Conflict("is a new function each time", "Define it beforehand")


class Carried(Join):
    def __init__(self, base: Snapshot, what: str, *, is_statement: bool = False) -> None:
        super().__init__(base, what, is_statement=is_statement)
        self.start = Way(base)

    def widen(self, way: Way, given: Mapping[Key, Any], dead: frozenset[int]) -> bool:
        """Cover how a path ends too, and say whether that took a change."""
        before = self._summary()
        slots = [*(key for key in self.templates if isinstance(key, Slot))]
        for slot in dict.fromkeys([*slots, *self.live_slots(way, dead)]):
            template = widened_at(slot, self.templates.get(slot), self.start, way)
            self.templates[slot] = _REMADE if self._is_remade(template) else template
        for key, x in given.items():
            self.templates[key] = widened(self.templates.get(key, Same(x, way)), x, way)
        self.add_cells(way)
        return self._summary() != before

    def _is_remade(self, template: Template) -> bool:
        """Whether it holds a function that the body makes, which is another at each attempt."""
        if isinstance(template, Tree):
            return any(map(self._is_remade, template.children.values()))
        options = template.options if isinstance(template, Options) else ()
        new = [getattr(f, "__code__", type(f)) for f in options if id(f) not in self.base.seen]
        return len(set(new)) < len(new)

    def _summary(self) -> tuple[Any, ...]:
        return dict(self.templates), len(self.cells), len(self.problems)

    @property
    def has_conflict(self) -> bool:
        return any(isinstance(template, Conflict) for template in self.templates.values())
