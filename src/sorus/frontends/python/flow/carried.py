"""The state that a loop or a recursive function carries, found by tracing until it settles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sorus.frontends.python.flow.join import Join, Key
from sorus.frontends.python.flow.state import Slot, Snapshot, Way
from sorus.frontends.python.flow.templates import (
    Conflict,
    Same,
    widened,
    widened_at,
)
from sorus.frontends.python.tracer import Cell


class Carried(Join):
    def __init__(self, base: Snapshot, what: str) -> None:
        super().__init__(base, what)
        self.start = Way(base)

    def widen(self, way: Way, given: Mapping[Key, Any], dead: frozenset[int]) -> bool:
        """Cover how a path ends too, and say whether that took a change."""
        before = self._summary()
        slots = [*(key for key in self.templates if isinstance(key, Slot))]
        for slot in dict.fromkeys([*slots, *self.live_slots(way, dead)]):
            self.templates[slot] = widened_at(slot, self.templates.get(slot), self.start, way)
        for key, x in given.items():
            self.templates[key] = widened(self.templates.get(key, Same(x, way)), x, way)
        self.add_cells(way)
        return self._summary() != before

    def _summary(self) -> tuple[Any, ...]:
        return dict(self.templates), len(self.cells), len(self.problems)

    @property
    def has_conflict(self) -> bool:
        return any(isinstance(template, Conflict) for template in self.templates.values())


class Sharing:
    """What memory each carried array may be: an older cell, or that of another carried array."""

    def __init__(self) -> None:
        self.pairs: set[tuple[int, Cell | int]] = set()

    def add(self, memories: Sequence[Cell | None]) -> bool:
        """Cover one more path, and say whether that took a change."""
        before = len(self.pairs)
        positions: dict[Cell | None, list[int]] = {}
        for position, memory in enumerate(memories):
            positions.setdefault(memory, []).append(position)
        for position, memory in enumerate(memories):
            for other in [memory, *memory.partners] if memory else []:
                self.pairs.update((position, p) for p in positions.get(other, ()) if p != position)
                if other.born.is_visible:
                    self.pairs.add((position, other))
        return len(self.pairs) > before

    def apply(self, made: Sequence[Cell], what: str) -> None:
        for position, other in self.pairs:
            partner = made[other] if isinstance(other, int) else other
            made[position].entangle(partner, f"that changes from one turn of {what} to the next")
