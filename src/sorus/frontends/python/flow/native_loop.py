"""A loop in the graph. Its body is traced again until what it carries has settled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.frontends.python import containers, known
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.flow import frames
from sorus.frontends.python.flow.branches import Dead, ignoring, run
from sorus.frontends.python.flow.carried import Carried
from sorus.frontends.python.flow.join import Key
from sorus.frontends.python.flow.jumps import CODE, NORMAL, RESULT, Exit, Jump, Outcome
from sorus.frontends.python.flow.sharing import Packed, Sharing
from sorus.frontends.python.flow.stacking import Collector, Stacks
from sorus.frontends.python.flow.state import Snapshot, Way
from sorus.frontends.python.flow.templates import Same, Template
from sorus.frontends.python.trace import Region, current, ops, unsupported
from sorus.frontends.python.tracer import Cell, as_tracer, python_size
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value

_MOST_PEELED = 2
_MOST_ATTEMPTS = 32
_COUNTER = "the count of iterations"


class NativeLoop:
    """A `for` node, or a `while` node if the count is unknown or the body may leave early. In a
    `while`, the outcome CONTINUE means another iteration, and NORMAL that the test failed."""

    def __init__(
        self,
        site: Hashable,
        test: Callable[[Dim], bool | Value],
        iterate: Callable[[Dim], None],
        done: int,
        total: Dim | None,
        dead: Dead,
    ) -> None:
        self.site, self.test, self.iterate, self.dead = site, test, iterate, dead
        self.done, self.total = done, total
        self.count = 0 if total is None else dims.maximum(total - done, 0)
        self.is_counted = total is not None
        self.origin = ops().origin

    def trace(self, going: bool | Value, collectors: Sequence[Collector]) -> Outcome:
        self.base = Snapshot([*frames.roots(), *(c.variable for c in collectors)])
        self.collectors = [c for c in collectors if c.keep_if_unshared(self.base)]
        self.base = Snapshot(frames.roots()) if collectors else self.base
        self.join = Carried(self.base, "loop", is_statement=True)
        self.entry = Outcome.either(going, Exit.CONTINUE, Exit.NORMAL)
        self.exits = self.entry.exits
        self.given: dict[Key, Any] = {}
        if not self.is_counted:
            self._use_while()
        self.sharing = Sharing()
        for _ in range(_MOST_ATTEMPTS):
            start = self.join.pack(self.join.start, self.given)
            self.sharing.add(start)
            end, given, head = self._attempt()
            if given is None or self.join.widen(end, given, self.dead):
                self._peel_if_that_helps()
                self.sharing = Sharing()
            else:
                packed = self.join.pack(end, given)
                if not self.sharing.add(packed):
                    return self._emit(start, end, packed, head, going is True)
            assert end.region is not None
            end.region.discard()
        raise unsupported("the types of this loop's variables never settle")

    def _use_while(self) -> None:
        self.is_counted = False
        self.given = {CODE: self.entry.code, RESULT: UNBOUND}
        if self.total is not None:
            self.given[_COUNTER] = self.done
        first: dict[Key, Template] = {k: Same(x, self.join.start) for k, x in self.given.items()}
        self.join.templates = first | self.join.templates

    def _attempt(self) -> tuple[Way, dict[Key, Any] | None, list[Cell]]:
        """Trace the body once. What it passes on is None if a `while` turns out to be needed."""
        trace, types, sharing = current(), self.join.types(), self.sharing
        region = trace.enter(Region(trace.region, [*types, *sharing.flag_types()], base=self.base))
        region.ops.origin = self.origin
        trace.sites.update(dict.fromkeys(region.graph.params, self.site))
        with ignoring(self.dead):
            passed, head = self.join.unpack(region.graph.params[: len(types)])
        self.head_containers = [(x, containers.entries(x) or {}) for x, _ in self.join.copies]
        reason = f"that changes from one turn of {self.join.what} to the next"
        sharing.apply(head, reason, sharing.by_pair(region.graph.params[len(types) :]))
        index = self._index(region, passed)
        given: dict[Key, Any] = {}
        if _COUNTER in passed:
            given[_COUNTER] = python_size(index + 1)
        for collector in self.collectors:
            collector.restart()

        def step() -> None:
            self.iterate(index)
            if not self.is_counted:
                raise Jump(Outcome.either(self.test(index + 1), Exit.CONTINUE, Exit.NORMAL))

        copies, trace.copies = trace.copies, 1
        outcome = run(step, self.dead, is_region=True)
        trace.copies = copies
        end = Way(self.base, region)
        if not outcome.exits:
            self._peel()
        if self.is_counted and outcome.exits != {Exit.NORMAL}:
            self._use_while()
            return end, None, head
        if not self.is_counted:
            self.exits |= outcome.exits
            given.update(outcome.passed())
        return end, given, head

    def _index(self, region: Region, passed: dict[Key, Any]) -> Dim:
        """How many iterations are done."""
        if self.is_counted:
            symbol = self.symbol = current().module.fresh_symbol("index")
            region.symbols |= symbol.symbols
            region.counter = symbol, self.count
        elif _COUNTER in passed:
            symbol = known.bind(as_tracer(passed[_COUNTER]).value)
        else:
            return 0
        current().sites[min(symbol.symbols)] = self.site
        if self.total is not None:
            region.counter = symbol, self.total - self.done * self.is_counted
        return symbol + self.done * self.is_counted

    def _peel_if_that_helps(self) -> None:
        """The first iteration may change a type, or write to an argument that later ones don't."""
        trace = current()
        peeled = trace.choices.peeled[self.site]
        spoils_input = any(cell in trace.input_cells for cell in self.join.problems)
        if (self.join.has_conflict and peeled < _MOST_PEELED) or (spoils_input and not peeled):
            self._peel()
        if self.join.has_conflict:
            trace.suspect_loops.append(self.site)

    def _peel(self) -> None:
        current().choices.peeled[self.site] += 1
        raise Retrace

    def _emit(
        self, start: Packed, end: Way, packed: Packed, head: list[Cell], runs: bool
    ) -> Outcome:
        assert end.region is not None
        trace, body, join = current(), end.region.graph, self.join
        stacks = Stacks(self.collectors, end, head, packed.memories)
        stacks.find_shared_containers(join, self.head_containers)
        first = [*start.values, *self.sharing.flags_on(start)]
        with end.resumed():
            following = [*packed.values, *self.sharing.flags_on(packed)]
        if self.is_counted:
            empty, filled = stacks.carry(self.count, self.symbol)
            body.results = [*following, *filled]
            attrs = {"count": self.count, "index": self.symbol}
            results = self._ops().emit_all(P.for_, [*first, *empty], attrs, [body])
        else:
            stacks.refuse()
            with end.resumed():
                body.results = [self._is_going(following), *following]
            results = self._ops().emit_all(P.while_, [self._is_going(first), *first], {}, [body])
        trace.sites.update(dict.fromkeys(results, self.site))
        with ignoring(self.dead):
            passed, made = join.unpack(results[: len(start.values)])
        last = packed._replace(memories=[*packed.memories, *stacks.packed.memories])
        sharing = Sharing(last) if runs else Sharing(last, start)
        flags = self.sharing.by_pair(results[len(start.values) : len(first)])
        cells = stacks.finish(results[len(first) :], made, join)
        sharing.apply([*made, *cells], join.uncertainty, flags)
        if runs:
            self._trust_assignments(made, results, packed.values)
        end.pass_on_frozen()
        if self.is_counted:
            return NORMAL
        return Outcome.among(self.exits - {Exit.CONTINUE}, passed[CODE], passed[RESULT])

    def _ops(self) -> P.Ops:
        builder = current().region.ops
        builder.origin = self.origin
        return builder

    def _is_going(self, values: list[Value]) -> Value:
        """The code is the first thing that a `while` carries, unless it never changes."""
        template = self.join.templates[CODE]
        if isinstance(template, Same):
            return self._ops().constant(template.value == Exit.CONTINUE)
        return self._ops().apply(P.equal, values[0], int(Exit.CONTINUE))

    @staticmethod
    def _trust_assignments(made: list[Cell], results: Sequence[Value], ends: list[Value]) -> None:
        """A loop that surely runs has assigned what its body always assigns."""
        certain = {r for r, end in zip(results, ends, strict=False) if core.scalar_of(end) is True}
        for cell in made:
            if cell.is_set and cell.is_set[0] in certain:
                cell.is_set = None
