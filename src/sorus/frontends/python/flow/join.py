"""Passing Python state out of regions, or round a loop, as a list of values in the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionOverflowError
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.flow import frames
from sorus.frontends.python.flow.jumps import RESULT
from sorus.frontends.python.flow.sharing import Packed
from sorus.frontends.python.flow.state import Selected, Slot, Snapshot, Way, keep_apart
from sorus.frontends.python.flow.templates import (
    Conflict,
    Leaf,
    Options,
    Same,
    Template,
    Tree,
)
from sorus.frontends.python.trace import current, ops, origin, unsupported
from sorus.frontends.python.tracer import Cell, Contents, Tracer, as_tracer
from sorus.ir.dtypes import INTEGERS, boolean
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import zeros

#: A `Slot`, or a name for something that is passed along with the slots, such as a result.
Key = Hashable


class Join:
    """`templates` and `cells` say what is passed. `pack` gives the values on one path, and
    `unpack` makes the state from the values that stand for all paths."""

    def __init__(self, base: Snapshot, what: str, *, is_statement: bool = False) -> None:
        """Unless it `is_statement`, the expression around it may hold whatever `base` has."""
        self.base, self.is_statement = base, is_statement
        #: Such as "the branch at ...".
        self.what = f"the {what} at {''.join(origin())}"
        self.templates: dict[Key, Template] = {}
        #: The arrays that are written to.
        self.cells: dict[Cell, None] = {}
        #: The arrays that some path spoils.
        self.problems: dict[Cell, str] = {}
        #: Variables that nothing reads from here on.
        self.dropped: set[Slot] = set()
        #: The mutable containers that the last `unpack` made, each with its template.
        self.copies: list[tuple[Any, Tree]] = []

    def add_cells(self, way: Way) -> None:
        for cell, contents in way.cells.items():
            if contents.value is not cell.contents.value:
                self.cells[cell] = None
            if contents.problem and not cell.contents.problem:
                self.problems.setdefault(cell, contents.problem)

    def live_slots(self, way: Way, dead: frozenset[int]) -> list[Slot]:
        slots = list(way.slots())
        self.dropped.update(slot for slot in slots if slot.holder in dead)
        return [slot for slot in slots if slot.holder not in dead]

    def leaves(self) -> Iterator[tuple[Leaf, bool]]:
        """Each leaf, and whether a flag goes with it to say that it was assigned."""

        def walk(template: Template) -> Iterator[Leaf]:
            if isinstance(template, Leaf):
                yield template
            elif isinstance(template, Options):
                yield template.leaf
            elif isinstance(template, Tree):
                for child in template.children.values():
                    yield from walk(child)

        for key, template in self.templates.items():
            for leaf in walk(template):
                yield leaf, leaf.is_partial and isinstance(key, Slot)

    def types(self) -> list[TensorType]:
        types = []
        for leaf, has_flag in self.leaves():
            types += [TensorType(leaf.dtype, leaf.dims), *[TensorType(boolean)] * has_flag]
        return types + [cell.contents.value.type for cell in self.cells]

    def pack(self, way: Way, given: Mapping[Key, Any]) -> Packed:
        """`given` has what is no slot, and may override a slot."""
        found: list[Any] = []

        def collect(template: Template, x: Any) -> None:
            if isinstance(template, Leaf):
                found.append(x)
            elif isinstance(template, Options):
                with way.resumed():
                    found.append(template.position_of(x, ops()))
            elif isinstance(template, Tree):
                parts = {} if x is UNBOUND else way.parts(x) or {}
                for key, child in template.children.items():
                    collect(child, parts.get(key, UNBOUND))

        for key, template in self.templates.items():
            is_slot = isinstance(key, Slot) and key not in given
            collect(template, way.get(key) if is_slot else given[key])  # type: ignore[arg-type]
        packed = Packed([], [], set())
        with way.resumed():
            for x, (leaf, has_flag) in zip(found, self.leaves(), strict=True):
                packed.values.extend(_leaf_values(x, leaf, has_flag)[: 1 + has_flag])
                # A scalar has partners if it is an array with no axes on some paths.
                is_array = isinstance(x, Tracer) and (x.form is Form.ARRAY or x.cell.partners)
                if is_array and leaf.form is Form.ARRAY and not x.steps:
                    packed.wholes.add(len(packed.memories))
                packed.memories.append(x.cell if is_array else None)
            packed.values.extend(cell.contents.value for cell in self.cells)
        return packed

    def unpack(self, values: Sequence[Value]) -> tuple[dict[Key, Any], list[Cell]]:
        """Install the slots and cells. Return what is no slot, and the cell of each leaf."""
        remaining = iter(values)
        made: list[Cell] = []
        copies: list[tuple[Any, Tree]] = []

        def build(template: Template, key: Key) -> Any:
            if isinstance(template, Same):
                return template.value
            if isinstance(template, Conflict):
                return UNBOUND
            if isinstance(template, Options):
                return Selected(template.options, build(template.leaf, key))
            if isinstance(template, Tree):
                children = {name: build(child, key) for name, child in template.children.items()}
                copies.append((containers.rebuilt(template.sources[0], children), template))
                return copies[-1][0]
            made.append(Cell(next(remaining)))
            if template.is_partial and isinstance(key, Slot):
                problem = f"has no value of this type on the path taken through {self.what}"
                made[-1].is_set = next(remaining), f"{self.name(key)} {problem}"
            return Tracer(made[-1], template.form, template.order)

        built = {key: build(template, key) for key, template in self.templates.items()}
        for slot in self.dropped:
            self.base.assign(slot, UNBOUND)
        for key, x in built.items():
            if isinstance(key, Slot) and (x is not UNBOUND or self.base.is_variable(key)):
                self.base.assign(key, x)
        for cell in self.cells:
            cell.replace(Contents(next(remaining), current().region, cell.contents.problem))
        for cell, problem in self.problems.items():
            cell.replace(cell.contents._replace(problem=problem))
        others = {key: x for key, x in built.items() if not isinstance(key, Slot)}
        self.copies = [(copy, tree) for copy, tree in copies if not isinstance(copy, tuple)]
        self._check_objects(self.copies, others)
        return others, made

    def _check_objects(self, copies: list[tuple[Any, Tree]], others: dict[Key, Any]) -> None:
        """Deal with conflicts, and with containers that were copied though something shares them.
        Neither matters for an object that nothing can reach any more."""
        conflicts = {k: t for k, t in self.templates.items() if isinstance(t, Conflict)}
        if not conflicts and not copies:
            return
        trace, choices = current(), current().choices
        reachable = Snapshot([*frames.live_objects(), *others.values()])

        def is_in_use(x: Any) -> bool:
            if reachable.holds(x):
                return True
            if not self.base.holds(x):
                return False
            if self.is_statement:
                frames.watch_caller()
            return not self.is_statement

        for key, conflict in conflicts.items():
            message = f"after {self.what}, {self.name(key)} {conflict.reason}. {conflict.way_out}"
            if isinstance(key, Slot) and self.base.is_variable(key):
                current().conflicts[frames.variable_name(key.holder)] = message
                current().lost[key.holder] = self.base.holder(key), conflict
            elif key == RESULT and trace.is_in_outermost_function and not choices.returns_apart:
                choices.returns_apart = True
                raise Retrace
            elif not isinstance(key, Slot) or is_in_use(self.base.holder(key)):
                raise unsupported(message)
        uses = Counter(key for _, tree in copies for key in set(map(id, tree.sources)))
        uses.update(trace.look_alikes.keys())
        for copy, tree in copies:
            if shared := [x for x in tree.sources if uses[id(x)] > 1 or is_in_use(x)]:
                keep_apart([copy], shared, self.what)

    def name(self, key: Key) -> str:
        if not isinstance(key, Slot):
            return str(key)
        holder, outside = self.base.holder(key), current().outside.get(key.holder)
        if self.base.is_variable(key):
            return repr(frames.variable_name(key.holder))
        owner = outside.path if outside else f"a {type(holder).__name__}"
        return f"the entry {containers.step_text(holder, key.key)} of {owner}"

    @property
    def uncertainty(self) -> str:
        """Why it isn't known what the leaves share."""
        return f"that depends on the path through {self.what}"


def _leaf_values(x: Any, leaf: Leaf, has_flag: bool) -> list[Value]:
    """The value in the leaf's type, and whether it was assigned."""
    builder = ops()
    if x is UNBOUND:
        filler = zeros(builder, TensorType(leaf.dtype, leaf.dims))
        return [filler, builder.constant(np.False_)]
    tracer = as_tracer(x)
    value = tracer.read(builder) if has_flag else tracer.value
    converted = builder.cast(value, leaf.dtype)
    if leaf.dtype in INTEGERS and value.dtype not in (leaf.dtype, boolean):
        fits = builder.apply(P.equal, builder.cast(converted, value.dtype), value)
        message = ExecutionOverflowError, f"a Python integer is out of bounds for {leaf.dtype}"
        builder.emit_all(P.assert_, [fits], {"message": message})
    flag = tracer.cell.is_set
    return [converted, flag[0] if flag else builder.constant(np.True_)]
