"""The Python objects that a branch or a loop body may change, saved so that it can be undone."""

from __future__ import annotations

import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sorus.frontends.python import containers
from sorus.frontends.python.containers import UNBOUND, Entries
from sorus.frontends.python.trace import Region, current, unsupported
from sorus.frontends.python.tracer import Cell, Contents, Tracer
from sorus.ir.dtypes import Array

_ATOMS = frozenset({Tracer, int, float, bool, str, type(None), type})


class Slot(NamedTuple):
    """An entry of a container. A variable is entry 0 of its closure cell."""

    holder: int
    key: Any


@dataclass(frozen=True, eq=False)
class Selected:
    """A function that the data has picked. Calling it is a branch."""

    options: tuple[Any, ...]
    position: Any

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("a function that the data has picked can only be called by your own code")


class Snapshot:
    """The entries of all the mutable containers that can be reached from some roots."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.saved: dict[int, tuple[Any, Entries]] = {}
        #: What has state that can't be put back, with a sign of that state.
        self.iterators: dict[int, tuple[Any, int]] = {}
        self._arrays: list[tuple[Array, bytes]] = []
        #: All that was reached, by id.
        self.seen: dict[int, Any] = {}
        work = [*roots, *(known.holder for known in current().outside.values())]
        while work:
            x = work.pop()
            if type(x) in _ATOMS or id(x) in self.seen:
                continue
            self.seen[id(x)] = x
            found = containers.entries(x)
            if found is not None:
                self.saved[id(x)] = x, found
                work += found.values()
            elif isinstance(x, np.ndarray):
                self._arrays.append((x, x.tobytes()))
            elif isinstance(x, Iterator):
                self.iterators[id(x)] = x, operator.length_hint(x)
                work += containers.held_by(x)
            else:
                work += x.options if isinstance(x, Selected) else containers.held_by(x)

    def _holders(self) -> dict[int, tuple[Any, Entries]]:
        """With the caller's containers that have been reached since, as they were at the call."""
        outside = {key: (x.holder, x.initial) for key, x in current().outside.items()}
        return outside | self.saved

    def holds(self, x: Any) -> bool:
        return id(x) in self.saved or id(x) in current().outside

    def original(self, holder: int) -> tuple[Any, Entries]:
        if holder in self.saved:
            return self.saved[holder]
        return current().outside[holder].holder, current().outside[holder].initial

    def holder(self, slot: Slot) -> Any:
        return self.original(slot.holder)[0]

    def before(self, slot: Slot) -> Any:
        outside, entries = current().outside.get(slot.holder), self.original(slot.holder)[1]
        if slot.key not in entries and outside and outside.fetch:
            return outside.fetch(slot.key)
        return entries.get(slot.key, UNBOUND)

    def undo(self) -> dict[int, Entries]:
        """Put everything back, and return the entries that each changed container had."""
        changed = self.differences()
        for key in changed:
            containers.set_entries(*self.original(key))
        return changed

    def differences(self) -> dict[int, Entries]:
        check_frozen()
        if any(x.tobytes() != data for x, data in self._arrays):
            raise unsupported(
                "an array that came from outside NumPy's own functions is written to under "
                "control flow on data. Pass it through np.array() first"
            )
        if any(operator.length_hint(x) != left for x, left in self.iterators.values()):
            raise iterator_refusal()
        changed = {}
        for key, (holder, old) in self._holders().items():
            new = containers.entries(holder)
            assert new is not None
            if not _is_unchanged(holder, old, new):
                changed[key] = new
        return changed

    def assign(self, slot: Slot, value: Any) -> None:
        holder = self.holder(slot)
        found = containers.entries(holder)
        assert found is not None
        found[slot.key] = value
        if value is UNBOUND:
            del found[slot.key]
        containers.set_entries(holder, found)

    def is_variable(self, slot: Slot) -> bool:
        return type(self.holder(slot)) is types.CellType and slot.holder not in current().outside


def _is_unchanged(holder: Any, old: Entries, new: Entries) -> bool:
    is_in_order = not isinstance(holder, dict) or list(old) == list(new)
    return is_in_order and containers.same_entries(old, new)


def iterator_refusal() -> Exception:
    return unsupported(
        "an iterator is advanced under control flow on data. Keep its items in an array, and "
        "index that with a counter"
    )


def check_iterator(x: Any) -> None:
    """Refuse to advance an iterator that is older than the branch or loop body being traced."""
    if any(r.base and id(x) in r.base.iterators for r in current().region.lineage()):
        raise iterator_refusal()


def freeze(holder: Any, problem: str) -> None:
    found = containers.entries(holder)
    assert found is not None
    current().region.frozen[id(holder)] = holder, found, problem


def keep_apart(copies: Sequence[Any], others: Sequence[Any], what: str) -> None:
    """Freeze containers that may be one object, and whatever each of those may be."""
    groups = current().look_alikes
    group = {id(x): x for x in (*copies, *others)}
    for x in others:
        group |= groups.get(id(x), {})
    for key, holder in group.items():
        groups[key] = group
        problem = (
            f"a {type(holder).__name__} is changed, but after {what} it may or may not be the same "
            "object as another. Make a new one instead of changing it"
        )
        freeze(holder, problem)


def check_frozen() -> None:
    for region in current().region.lineage():
        for holder, old, problem in region.frozen.values():
            new = containers.entries(holder) or {}
            outside = current().outside.get(id(holder))
            if outside and outside.fetch:
                old = {key: outside.fetch(key) for key in new} | old
            if not _is_unchanged(holder, old, new):
                raise unsupported(problem)


class Way:
    """How one path through a region ended. Making it leaves the region and undoes its changes.
    Without a region, it is the path on which nothing happened."""

    def __init__(self, base: Snapshot, region: Region | None = None) -> None:
        self.base, self.region = base, region
        self.changed: dict[int, Entries] = {}
        self.cells: dict[Cell, Contents] = {}
        if region:
            assert current().region is region
            self.changed = base.undo()
            current().leave()
            for cell, old in region.overwritten.items():
                if cell.born.is_visible:
                    self.cells[cell], cell.contents = cell.contents, old

    @staticmethod
    def so_far(base: Snapshot) -> Way:
        """The path that is being traced, up to here."""
        way = Way(base)
        way.changed = base.differences()
        return way

    def slots(self) -> Iterator[Slot]:
        """Those that it changed."""
        for holder, new in self.changed.items():
            is_reordered = self.reorders(holder, self)
            for key in self.base.original(holder)[1] | new:
                slot = Slot(holder, key)
                if is_reordered or self.get(slot) is not self.base.before(slot):
                    yield slot

    def reorders(self, holder: int, other: Way) -> bool:
        """Whether a join can't keep the order that a dict's keys have on two paths."""
        x, old = self.base.original(holder)
        if not isinstance(x, dict):
            return False
        own, others = (way.changed.get(holder, old) for way in (self, other))
        shared = [key for key in own if key in others]
        # A join leaves the old keys where they are, and adds the others behind them.
        kept = [key for key in old | own if key in own and key in others]
        return shared != kept or shared != [key for key in others if key in own]

    def get(self, slot: Slot) -> Any:
        if slot.holder not in self.changed:
            return self.base.before(slot)
        new, outside = self.changed[slot.holder], current().outside.get(slot.holder)
        if slot.key not in new and outside and outside.fetch:
            return outside.fetch(slot.key)
        return new.get(slot.key, UNBOUND)

    def parts(self, x: Any) -> Entries | None:
        if id(x) not in self.changed or isinstance(x, types.CellType | set):
            return containers.parts(x)
        unwritten = containers.parts(x) if containers.has_attributes(x) else None
        return (unwritten or {}) | self.changed[id(x)]

    def contents(self, cell: Cell) -> Contents:
        return self.cells.get(cell, cell.contents)

    def owns(self, x: Tracer) -> bool:
        """Whether a tracer was made on this path, and so can't be used after it."""
        return not (x.region.is_visible and x.cell.born.is_visible)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Add nodes at the end of this path, and see its arrays as it left them."""
        outer = {cell: cell.contents for cell in self.cells}
        self._enter()
        yield
        if self.region:
            current().leave()
        for cell, contents in outer.items():
            cell.contents = contents

    def _enter(self) -> None:
        if self.region:
            current().enter(self.region)
        for cell, contents in self.cells.items():
            cell.contents = contents

    def reopen(self) -> None:
        """Go on tracing from the end of this path."""
        self._enter()
        for holder, new in self.changed.items():
            containers.set_entries(self.base.original(holder)[0], new)

    def pass_on_frozen(self) -> None:
        for holder, _, problem in self.region.frozen.values() if self.region else ():
            freeze(holder, problem)
