"""Lists that a native loop appends to. The items of all iterations become rows of one array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from types import CellType
from typing import Any

from sorus import primitives as P
from sorus.executable.interface import Form
from sorus.frontends.python import containers, library
from sorus.frontends.python.containers import Entries
from sorus.frontends.python.flow.join import Join
from sorus.frontends.python.flow.state import Selected, Snapshot, Way, keep_apart
from sorus.frontends.python.flow.templates import (
    Conflict,
    Leaf,
    Options,
    Same,
    Template,
    Tree,
    detached,
)
from sorus.frontends.python.known import concrete_dim
from sorus.frontends.python.trace import current, ops, unsupported
from sorus.frontends.python.tracer import Cell, array
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import zeros

_WAY_OUT = "Make an array that is large enough before the loop, and write to out[i]"


class Collector:
    """Takes a list's place in its variable while the body is traced."""

    def __init__(self, variable: CellType) -> None:
        self.variable, self.list = variable, variable.cell_contents
        variable.cell_contents = self

    @staticmethod
    def for_variables(variables: Sequence[CellType]) -> list[Collector]:
        holding = [(cell, containers.entries(cell) or {}) for cell in variables]
        return [Collector(cell) for cell, found in holding if type(found.get(0)) is list]

    def keep_if_unshared(self, reachable: Snapshot) -> bool:
        """The body would not see the items arrive if it read the list by another name."""
        if reachable.holds(self.list):
            self.variable.cell_contents = self.list
        return not reachable.holds(self.list)

    def restart(self) -> None:
        self.items: list[Any] = []
        self._region = current().region

    def append(self, item: Any) -> None:
        if current().region is not self._region:
            raise unsupported(f"whether or how often this appends depends on the data. {_WAY_OUT}")
        self.items.append(item)


def _containers(template: Template) -> list[Any]:
    """The mutable ones that a template stands for."""
    if not isinstance(template, Tree):
        return []
    own = [x for x in template.sources if not isinstance(x, tuple)]
    return [*own, *(x for child in template.children.values() for x in _containers(child))]


class Stacks:
    def __init__(
        self,
        collectors: Sequence[Collector],
        end: Way,
        head: Sequence[Cell],
        carried: Sequence[Cell | None],
    ) -> None:
        assert end.region is not None
        self.collectors, self.end, self.region = collectors, end, end.region
        self.join, self.head, self.carried = Join(end.base, "loop"), set(head), carried
        self.items = {
            (number, position): item
            for number, collector in enumerate(collectors)
            for position, item in enumerate(collector.items)
        }
        for key, item in self.items.items():
            template = self.join.templates[key] = detached(item, end)
            if isinstance(template, Conflict):
                raise unsupported(f"the item that this loop appends {template.reason}")
        self.packed = self.join.pack(end, dict(self.items.items()))
        # A later iteration could change an item through another view of its memory.
        lasting = [*end.cells, *head]
        written = {c for c in lasting if c in self.region.overwritten}
        written |= {c for c, h in zip(carried, head, strict=True) if c and h in written}
        if any(written & {cell, *cell.partners} for cell in self.packed.memories if cell):
            raise unsupported("this loop appends an array that it later changes. Append a .copy()")

    def find_shared_containers(self, loop: Join, heads: Sequence[tuple[Any, Entries]]) -> None:
        """Each item gets containers of its own, which won't do if something else holds them too.
        `heads` has those that an iteration starts with, and what they held then."""
        own = [x for template in self.join.templates.values() for x in _containers(template)]
        carried = [x for template in loop.templates.values() for x in _containers(template)]
        uses = Counter(map(id, [*own, *carried, *(x for x, _ in heads)]))
        uses.update(current().look_alikes.keys())
        self.shared = [x for x in own if uses[id(x)] > 1]
        self.shared_kinds = set(map(type, self.shared))
        for x, old in heads:
            is_same = containers.same_entries(old, containers.entries(x) or {})
            if type(x) in self.shared_kinds and not is_same:
                kind = type(x).__name__
                raise unsupported(
                    f"this loop appends a {kind} that it later changes. Append a copy"
                )

    def refuse(self) -> None:
        if self.items:
            raise unsupported(f"how often this loop appends depends on the data. {_WAY_OUT}")

    def carry(self, count: Dim, index: Sym) -> tuple[list[Value], list[Value]]:
        """Add the stacks to the body's state. Return their first values, and their next ones."""
        if not self.items:
            return [], []
        self.count = concrete_dim(count, "for the length of a list", _WAY_OUT)
        initial, following = [], []
        for item in self.packed.values:
            shape = (count, *item.shape)
            stack = Value(TensorType(item.dtype, shape))
            initial.append(zeros(ops(), stack.type))
            self.region.graph.params.append(stack)
            with self.end.resumed():
                row = ops().unsqueeze(item, [0])
                place = {"starts": (index, *[0] * item.rank), "steps": (1,) * row.rank}
                following.append(ops().emit(P.update_slice, stack, row, **place))
        return initial, following

    def finish(self, results: Sequence[Value], made: Sequence[Cell], loop: Join) -> list[Cell]:
        """Give each variable its list back, with the items. Return the stacks' cells. `made` has
        those of the arrays that the loop carried."""
        stacks = [array(value) for value in results]
        forms: list[Form] = [leaf.form for leaf, _ in self.join.leaves()]
        rows = iter([library.rows(x, form) for x, form in zip(stacks, forms, strict=True)])

        def column(template: Template) -> list[Any]:
            if isinstance(template, Same):
                # Only an object that is older than the loop is the same in all iterations.
                x = template.value
                has_state = isinstance(x, set | Iterator) or getattr(x, "__closure__", None)
                if has_state and id(x) not in self.end.base.seen:
                    raise unsupported(f"this loop appends a new {type(x).__name__} each time")
                return [x] * self.count
            if isinstance(template, Leaf):
                return next(rows)
            if isinstance(template, Options):
                return [Selected(template.options, position) for position in next(rows)]
            assert not isinstance(template, Conflict)
            children = {key: column(child) for key, child in template.children.items()}
            like = template.sources[0]
            built = [
                containers.rebuilt(like, {key: items[i] for key, items in children.items()})
                for i in range(self.count)
            ]
            if template.kind in self.shared_kinds:
                kept = [x for copy, tree in loop.copies for x in (copy, *tree.sources)]
                alike = [x for x in [*kept, *self.shared] if type(x) is template.kind]
                keep_apart(built, alike, loop.what)
            return built

        columns = {key: column(self.join.templates[key]) for key in self.items}
        for number, collector in enumerate(self.collectors):
            own = [items for (owner, _), items in columns.items() if owner == number]
            collector.list += [item for iteration in zip(*own, strict=True) for item in iteration]
            collector.variable.cell_contents = collector.list
        cells = [stack.cell for stack in stacks]
        self._share_across_iterations(cells, made)
        return cells

    def _share_across_iterations(self, stacks: Sequence[Cell], made: Sequence[Cell]) -> None:
        """An array that is older than its iteration may also be an item from an earlier one."""

        def related(memory: Cell | None) -> set[Cell]:
            return {memory, *memory.partners} if memory else set()

        reason = f"{self.join.what} may have appended one array twice"
        items = list(zip(stacks, map(related, self.packed.memories), strict=True))
        carried = zip(made, map(related, self.carried), strict=True)
        older = [cell for cell, memories in [*items, *carried] if memories & self.head]
        for stack, memories in items:
            if stack in older or any(memory.born.is_visible for memory in memories):
                stack.partners[stack] = reason
            for other in older if memories.intersection(self.carried) else ():
                stack.entangle(other, reason)
