"""A function that recurses on data becomes a function in the module.

Its body is traced until the types of its arguments, of its result and of the state that it changes
have settled. While they haven't, a recursive call is treated as one that never returns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.flow import frames
from sorus.frontends.python.flow.branches import run
from sorus.frontends.python.flow.carried import Carried
from sorus.frontends.python.flow.frames import Frame
from sorus.frontends.python.flow.join import Join, Key
from sorus.frontends.python.flow.jumps import RAISED, RESULT, Exit, Jump, Outcome
from sorus.frontends.python.flow.lifting import close_functions
from sorus.frontends.python.flow.sharing import Packed, Sharing
from sorus.frontends.python.flow.state import Snapshot, Way, freeze, keep_apart
from sorus.frontends.python.flow.templates import Conflict, Same, detached, widened
from sorus.frontends.python.trace import Region, current, ops, unsupported
from sorus.frontends.python.tracer import Cell
from sorus.ir.graph import Function

_MOST_ATTEMPTS = 32


def run_frame(frame: Frame, *, is_region: bool = False) -> Outcome:
    def body() -> None:
        raise Jump(Outcome.of(Exit.RETURN, frame.body()))

    with frames.entered(frame):
        return run(body, frame.dead_at_return, is_region=is_region)


class Recursion:
    def __init__(self, site: Hashable, frame: Frame, parameters: Sequence[str]) -> None:
        self.site, self.frame, self.parameters = site, frame, parameters
        self.first_arguments = self._arguments(frame)
        self.base = Snapshot([*frames.roots(), *frame.free, *self.first_arguments.values()])
        what = f"recursion of {frame.name}"
        self.state = Carried(self.base, what)
        self.arguments, self.result = Join(self.base, what), Join(self.base, what)
        for key, x in self.first_arguments.items():
            self.arguments.templates[key] = Same(x, self.state.start)
        #: The older arrays that an argument or a result may be a view of.
        self.shared: set[Cell] = set()
        #: What the arrays that a call gives back share, with each other and with older ones.
        self.sharing = Sharing()
        self.returns_argument = False
        self.is_settled = False

    def _arguments(self, frame: Frame) -> dict[Key, Any]:
        return {f"the argument {n!r}": frame.variables[n].cell_contents for n in self.parameters}

    def define_and_call(self) -> Any:
        trace = current()
        trace.recursions.append(self)
        self.outer = set(trace.region.lineage())
        for _ in range(_MOST_ATTEMPTS):
            self._attempt()
            if self.is_settled:
                break
            self.region.discard()
        else:
            raise unsupported("the types in this recursion never settle")
        trace.recursions.pop()
        if not self.result.templates:
            raise unsupported(f"{self.frame.name} never returns")
        result = self._call(self.state.start, self.first_arguments)
        if not trace.recursions:
            close_functions(trace.module, self.node)
        return result

    def _attempt(self) -> None:
        trace, self.is_settled = current(), True
        types = self.arguments.types()
        region = Region(trace.region, [*types, *self.state.types()], base=self.base)
        self.region = trace.enter(region)
        trace.sites.update(dict.fromkeys(region.graph.params, self.site))
        returned = (*self.result.types(), *self.state.types())
        self.function = Function(self.frame.name, region.graph, returned)
        passed, head = self.arguments.unpack(region.graph.params[: len(types)])
        head += self.state.unpack(region.graph.params[len(types) :])[1]
        for cell in _arrays(head, self.arguments, self.state):
            for other in self.shared:
                cell.entangle(other, f"that differs between the calls of {self.frame.name}")
        # These are copies, so the caller would not see a change to them.
        for x, _ in (*self.arguments.copies, *self.state.copies):
            trace.look_alikes.setdefault(id(x), {id(x): x})
            freeze(x, self._refusal(f"changes a {type(x).__name__}"))
        for variable in self.frame.variables.values():
            containers.set_entries(variable, {})
        for name, x in zip(self.parameters, passed.values(), strict=True):
            self.frame.variables[name].cell_contents = x

        outcome = run_frame(self.frame, is_region=True)
        end = Way(self.base, region)
        if not outcome.exits:
            return
        if any(
            region.overwritten[c].value is not c.contents.value
            for c in head
            if c in region.overwritten
        ):
            raise unsupported(self._refusal("writes to an array"))
        given: dict[Key, Any] = {RESULT: outcome.result}
        self.is_settled &= not self.state.widen(end, {}, frozenset())
        if not self.result.templates:
            self.result.templates[RESULT], self.is_settled = detached(outcome.result, end), False
        self._widen(self.result, end, given)
        if not self.is_settled:
            self.sharing = Sharing()
        else:
            packed = self.result.pack(end, given), self.state.pack(end, {})
            region.graph.results = [value for part in packed for value in part.values]
            memories = [cell for part in packed for cell in part.memories]
            self._note_sharing(memories, head)
            self.is_settled &= not self.sharing.add(Packed([], memories, set()))

    def _refusal(self, change: str) -> str:
        return (
            f"{self.frame.name} {change} that differs between its recursive calls. Pass the same "
            "one to each call, with indices"
        )

    def _widen(self, join: Join, way: Way, given: dict[Key, Any]) -> None:
        for key, x in given.items():
            template = widened(join.templates[key], x, way)
            self.is_settled &= template == join.templates[key]
            join.templates[key] = template
        for key, template in (join.templates | self.state.templates).items():
            if isinstance(template, Conflict):
                raise unsupported(
                    f"in {join.what}, {join.name(key)} {template.reason}. A function that recurses "
                    "on data must keep to one type and shape"
                )

    def _note_sharing(self, memories: Sequence[Cell | None], head: Sequence[Cell] = ()) -> None:
        before = len(self.shared), self.returns_argument
        cells = {other for cell in memories if cell for other in (cell, *cell.partners)}
        self.shared |= {c for c in cells if c.born.is_visible and c.born.home in self.outer}
        self.returns_argument |= not cells.isdisjoint(head)
        self.is_settled &= before == (len(self.shared), self.returns_argument)

    def call_from_inside(self, frame: Frame) -> Any:
        way, given = Way.so_far(self.base), self._arguments(frame)
        for region in set(current().region.lineage()) - self.outer:
            for cell, old in region.overwritten.items():
                is_new = cell.born.home in self.outer and cell not in self.state.cells
                if is_new and old.value is not cell.contents.value:
                    self.state.cells[cell], self.is_settled = None, False
        self.is_settled &= not self.state.widen(way, {}, frozenset())
        self._widen(self.arguments, way, given)
        if not self.is_settled or not self.result.templates:
            raise Jump(RAISED)
        return self._call(way, given)

    def _call(self, way: Way, given: dict[Key, Any]) -> Any:
        packed = self.arguments.pack(way, given), self.state.pack(way, {})
        memories = [cell for part in packed for cell in part.memories if cell]
        self._note_sharing(memories)
        inputs = [value for part in packed for value in part.values]
        results = ops().emit_all(P.call, inputs, {"callee": self.function})
        self.node = current().region.graph.last
        count = len(self.result.types())
        passed, made = self.result.unpack(results[:count])
        made += self.state.unpack(results[count:])[1]
        for cell in self.state.cells:
            # The call has dealt with the older partners, but can't see its caller's own arrays.
            for partner, reason in cell.partners.items():
                if partner.born.home not in self.outer:
                    partner.spoil(reason)
        self.sharing.apply(made, self.result.uncertainty)
        self._freeze_passed_containers(given)
        if self.returns_argument:
            for cell in _arrays(made, self.result, self.state):
                for other in {*memories, *self.shared}:
                    cell.entangle(other, f"{self.frame.name} may return one of its arguments")
        return passed[RESULT]

    def _freeze_passed_containers(self, given: dict[Key, Any]) -> None:
        """A container that comes back may be one that went in, or may come back twice."""
        copies = [*self.result.copies, *self.state.copies]
        uses = Counter(key for _, tree in copies for key in set(map(id, tree.sources)))
        uses.update(current().look_alikes.keys())
        for copy, tree in copies:
            if any(uses[id(x)] > 1 for x in tree.sources):
                passed = [x for x, _ in Snapshot(given.values()).saved.values()]
                keep_apart([copy], [x for x in passed if type(x) is tree.kind], self.result.what)


def _arrays(cells: Sequence[Cell], *joins: Join) -> list[Cell]:
    """Those among the cells of these joins' leaves that are arrays."""
    leaves = [leaf for join in joins for leaf, _ in join.leaves()]
    return [cell for cell, leaf in zip(cells, leaves, strict=True) if leaf.form is Form.ARRAY]
