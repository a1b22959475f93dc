"""A function traced once, into a graph of its own, with chosen arrays as its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sorus import transforms
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.flow import branches, frames
from sorus.frontends.python.flow.join import Join
from sorus.frontends.python.flow.jumps import RAISED, Exit, Jump, Outcome
from sorus.frontends.python.flow.sharing import Sharing
from sorus.frontends.python.flow.state import Snapshot, Way
from sorus.frontends.python.flow.templates import detached
from sorus.frontends.python.overrides import callee
from sorus.frontends.python.trace import Region, current, ops, unsupported
from sorus.frontends.python.tracer import Cell, Contents, Tracer, as_tracer, form_of
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import zeros

_PASSED = "what the function returns"


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return callee(current().adopted(function))(*args, **kwargs)


def traced_leaves(tree: Any) -> dict[str, Tracer]:
    """The arrays and numbers in a tree, by path."""
    found = containers.leaves(tree).items()
    return {path: as_tracer(x) for path, x in found if form_of(x) is not None}


def with_leaves(tree: Any, new: dict[str, Any]) -> Any:
    return containers.map_leaves(lambda x, path: new.get(path, x), tree)


def standing_for(x: Tracer) -> Tracer:
    """The parameter that `x` has been passed to the enclosing transforms as, or else `x`."""
    for region in reversed(list(current().region.lineage())):
        x = next((parameter for given, parameter in region.arguments if given is x), x)
    return x


class Subgraph:
    """Make it, give it parameters, `trace` it, put its graph to use, and then `finish`.

    The graph returns the `outputs` first, and then whatever else leaves the function."""

    def __init__(self, what: str) -> None:
        self.what, self.origin = what, ops().origin
        self.region = Region(current().region)
        self.region.ops.origin = self.origin
        self.graph = self.region.graph
        self.pairs = self.region.arguments
        self._copies: list[tuple[Any, Any, containers.Entries]] = []

    def parameter(self, x: Tracer, shape: Shape | None = None) -> Tracer:
        value = self.add_parameter(TensorType(x.dtype, x.dims if shape is None else shape))
        form = Form.SCALAR if shape == () else x.form
        self.pairs.append((x, Tracer(Cell(value, self.region), form, x.order)))
        return self.pairs[-1][1]

    def add_parameter(self, type_: TensorType) -> Value:
        self.graph.params.append(Value(type_))
        return self.graph.params[-1]

    def arguments(self, tree: Any, replace: Callable[[Any, str], Any], path: str = "") -> Any:
        """A copy of a tree with other leaves. What the function does to it is done to the tree."""
        children = containers.parts(tree)
        if children is None:
            return replace(tree, path)
        new = {
            key: self.arguments(child, replace, path + containers.step_text(tree, key))
            for key, child in children.items()
        }
        copy = containers.rebuilt(tree, new)
        if not isinstance(tree, tuple):
            self._copies.append((tree, copy, new))
        return copy

    def trace(self, block: Callable[[], tuple[Any, Any]], *reachable: Any) -> None:
        """`block` returns the outputs, whose leaves all become results, and anything else."""
        trace = current()
        base = Snapshot([*frames.roots(), *reachable, *(copy for _, copy, _ in self._copies)])
        self._share_memory()

        def body() -> None:
            raise Jump(Outcome.of(Exit.RETURN, block()))

        trace.enter(self.region)
        outcome = branches.run(body, is_region=True)
        if not outcome.exits:
            trace.leave()
            fillers = [zeros(ops(), p.type) for p in self.graph.params]
            transforms.inline(ops(), self.graph, fillers)
            transforms.discard(self.graph)
            raise Jump(RAISED)
        self.output_tree, passed = outcome.result
        self.output_tree = with_leaves(self.output_tree, {})
        self.outputs = traced_leaves(self.output_tree)
        values = [x.value for x in self.outputs.values()]
        self.written = [
            (x, p) for x, p in self.pairs if p.cell.contents.value not in self.graph.params
        ]
        self._written_values = [p.value for _, p in self.written]
        self._leave(base, passed, values)

    def _share_memory(self) -> None:
        reason = f"one is the argument of {self.what} that stands for the other"
        for x, parameter in self.pairs:
            if x.form is Form.ARRAY:
                for other in (x.cell, *x.cell.partners):
                    parameter.cell.entangle(other, reason)

    def _leave(self, base: Snapshot, passed: Any, outputs: list[Value]) -> None:
        self.symbols, self.region.symbols = self.region.symbols, set()
        way, join = Way(base, self.region), Join(base, self.what)
        for x, parameter in self.pairs:
            x.cell.partners.pop(parameter.cell, None)
        for x, _ in self.written:
            # It is about to be written for real.
            if x.cell in way.cells and way.cells[x.cell].value is x.cell.contents.value:
                del way.cells[x.cell]
        join.templates[_PASSED] = detached(passed, way)
        for slot in way.slots():
            join.templates[slot] = detached(way.get(slot), way)
        join.add_cells(way)
        self.changes_state = len(join.templates) > 1 or bool(join.cells)
        self.join, self.packed = join, join.pack(way, {_PASSED: passed})
        self.graph.results = [*outputs, *self._written_values, *self.packed.values]
        self.way = way

    def check_sizes(self) -> None:
        """For a graph that stays apart, whose own symbols mean nothing outside."""
        for value in self.graph.results:
            if dims.symbols_of(value.shape) & self.symbols:
                raise unsupported(
                    f"under {self.what}, the size of a result depends on the data. Return an "
                    "array of a fixed size, with a mask or a count"
                )

    def finish(self, results: Sequence[Value]) -> Any:
        """Given the results that follow the outputs, carry out the function's changes, and
        return the second thing that `block` returned."""
        trace = current()
        trace.region.symbols |= self.symbols
        passed, made = self.join.unpack(results[len(self.written) :])
        Sharing(self.packed).apply(made, self.join.uncertainty)
        self.way.pass_on_frozen()
        for (x, _), value in zip(self.written, results, strict=False):
            x.write(value)
        for x, parameter in self.pairs:
            # A container that outlives the function may still hold it.
            if x.dims == parameter.dims and not x.cell.contents.problem:
                parameter.region = parameter.cell.born = trace.region
                parameter.cell.contents = Contents(x.value, trace.region)
                parameter.cell.partners.clear()
        for original, copy, before in self._copies:
            after = containers.entries(copy) or {}
            if not containers.same_entries(before, after):
                old = containers.parts(original) or {}
                kept = {k: old[k] if x is before.get(k, old) else x for k, x in after.items()}
                containers.set_entries(original, kept)
        return passed[_PASSED]
