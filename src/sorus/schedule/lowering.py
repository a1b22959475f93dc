"""Turn a module into a schedule. Views and control flow are handled here, and a backend's
subclass picks the kernels. Every result gets new memory: `coalesce` then removes the copies."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Function, Graph, Module, Node, Origin, Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import Effect, Primitive
from sorus.ir.types import TensorType
from sorus.schedule import steps
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.placement import Placement
from sorus.schedule.snapshots import slices_read_across_updates
from sorus.schedule.steps import Block, Launch, Routine, Schedule, Step
from sorus.schedule.tapes import source_of_row, tapes_of
from sorus.schedule.views import View


@dataclass(eq=False)
class _Scope:
    """A block that is being written."""

    block: Block
    repeats: bool = False
    #: The symbols that it has bound so far.
    symbols: set[str] = field(default_factory=set)
    #: Where the next check of sizes goes: as early as it can, without passing another effect.
    check_place: int = 0
    limited: set[Shape] = field(default_factory=set)


class Lowering(abc.ABC):
    def __init__(self) -> None:
        self.views: dict[Value, View] = {}
        self.origin: Origin = ()
        self._node: Node | None = None
        self.placement = Placement(self.fresh)
        self._scopes: list[_Scope] = []
        #: How many scopes were open where each value was defined.
        self._depths: dict[Value, int] = {}
        #: The last step of each node that has any.
        self._last_steps: dict[Node | None, Step] = {}
        #: The results that become a row of a tape, and the updates that are already done thus.
        self._rows: dict[Value, Node] = {}
        self._updated: dict[Node, View] = {}
        self._weights: dict[Literal, View] = {}
        self._routines: dict[Function, Routine] = {}

    @abc.abstractmethod
    def launch_kernels(self, node: Node, *inputs: View) -> Sequence[View]:
        """Compute a node, and return where its results are."""

    @abc.abstractmethod
    def copy_kernel(self, view: View) -> Hashable:
        """The kernel that copies a view into another of the same shape."""

    @staticmethod
    def handles(op: Primitive) -> bool:
        """Whether an operation needs no kernel from the backend."""
        return op in _HANDLERS

    def schedule(self, module: Module) -> Schedule:
        self._routines = {function: Routine() for function in module.functions}
        main, known = Routine(), frozenset(module.input_symbols)
        self._routine(main, module.main, known, module.overwrites)
        for function, routine in self._routines.items():
            self._routine(routine, function.graph, known, {})
        return Schedule(main, list(self._routines.values()), module.input_symbols)

    @property
    def is_in_loop(self) -> bool:
        return any(scope.repeats for scope in self._scopes)

    def fresh(self, type_: TensorType, order: Sequence[int] | None = None) -> View:
        buffer = Buffer(Home.ARENA, type_.size * type_.dtype.itemsize)
        self._block.locals.append(buffer)
        self._limit(type_.shape)
        return View.dense(buffer, type_, order)

    def place_for(self, value: Value) -> View:
        """Where a kernel is about to write `value`: new memory, or its row of a tape."""
        update = self._rows.get(value)
        if update is None:
            return self.fresh(value.type)
        tape, row = update.inputs
        whole = self._updated[update] = self.copied(self.views[tape])
        place = _cut(whole, shape=row.shape, **update.attrs).reshaped(value.shape)
        assert place is not None
        return place

    def weight(self, literal: Literal) -> View:
        if literal not in self._weights:
            buffer = Buffer(Home.WEIGHTS, literal.size * literal.dtype.itemsize, literal)
            self._weights[literal] = View.dense(buffer, literal.type)
        return self._weights[literal]

    def launch(
        self,
        name: str,
        kernel: Hashable,
        reads: Sequence[View],
        writes: Sequence[View],
        *,
        pointwise: Sequence[View] = (),
        flops: Dim = 0,
        is_copy: bool = False,
    ) -> None:
        """`pointwise` are the reads whose elements are not needed once the results at the same
        index have been written. A result that is only changed here and there is also a read."""
        if writes and all(view.distinct_size == 0 for view in writes):
            return
        may_share = [
            (written.buffer, read.buffer)
            for written in writes
            for read in pointwise
            if _coincide(written, read)
            and sum(x.buffer is read.buffer for x in reads) == pointwise.count(read)
        ]
        self._add(
            Launch,
            name=name,
            kernel=kernel,
            reads=reads,
            writes=writes,
            flops=flops,
            may_share=may_share,
            is_copy=is_copy,
        )

    def copy(self, source: View, destination: View, name: str = "copy") -> View:
        source = source.broadcast(destination.shape)
        kernel = self.copy_kernel(source)
        self.launch(name, kernel, [source], [destination], pointwise=[source], is_copy=True)
        return destination

    def copied(self, view: View) -> View:
        return self.copy(view, self.fresh(view.type))

    def row_major(self, view: View) -> View:
        return view if view.is_row_major else self.copied(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        result = view.reshaped(shape) or self.copied(view).reshaped(shape)
        assert result is not None
        return result

    @property
    def _block(self) -> Block:
        return self._scopes[-1].block

    def _add(self, kind: type[Step], **fields: Any) -> None:
        self._block.steps.append(kind(origin=self.origin, node=self._node, **fields))

    def _check(self, kind: type[Step], **fields: Any) -> None:
        scope = self._scopes[-1]
        scope.block.steps.insert(scope.check_place, kind(origin=self.origin, **fields))
        scope.check_place += 1

    def _limit(self, shape: Shape) -> None:
        if not dims.symbols_of(shape) or any(shape in scope.limited for scope in self._scopes):
            return
        self._scopes[-1].limited.add(shape)
        self._check(steps.Limit, shape=shape)

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[Block]:
        outer = self.origin, self._node
        self._scopes.append(scope)
        yield scope.block
        self._scopes.pop()
        self.origin, self._node = outer

    def _routine(
        self, routine: Routine, graph: Graph, known: frozenset[str], overwrites: Mapping[int, int]
    ) -> None:
        def of_caller(type_: TensorType) -> View:
            return View.dense(Buffer(Home.CALLER, type_.size * type_.dtype.itemsize), type_)

        routine.inputs = [of_caller(value.type) for value in graph.params]
        routine.overwritten = [routine.inputs[target] for target in overwrites.values()]
        with self._inside(_Scope(routine.body)):
            for view in routine.inputs:
                self._limit(view.shape)
            results = self._graph(graph, routine.inputs)
            for result in (x for index, x in enumerate(results) if index not in overwrites):
                sized_by_caller = dims.symbols_of(result.shape) <= known
                home = of_caller(result.type) if sized_by_caller else self.fresh(result.type)
                routine.outputs.append(self.copy(result, home))
            self._assign(routine.overwritten, [results[index] for index in overwrites])
            for index, view in enumerate(routine.outputs):
                if view.buffer.home is Home.ARENA:
                    self._add(steps.Publish, output=index, reads=[view])
            self._protect(routine.overwritten, [graph.results[index] for index in overwrites])

    def _protect(self, inputs: Sequence[View], new_values: Sequence[Value]) -> None:
        """Keep each overwritten input intact for as long as the program may stop.

        That can cost a copy, which is out of proportion for a partial update. So an update, a loop
        or a branch that nothing reads is done in its turn, and waits for no later check."""
        kept: dict[Step | None, list[View]] = {}
        barrier, barriers = None, {}
        for step in self._block.steps:
            barriers[step] = barrier = step if step.may_stop else barrier
        for view, value in zip(inputs, new_values, strict=True):
            while len(value.users) == 1 and value.node and value.node.op is P.reshape:
                value = value.node.inputs[0]
            node = value.node
            is_partial = node and (node.op.updates or (node.regions and not node.op.isolated))
            own = self._last_steps.get(node) if is_partial and len(value.users) == 1 else None
            kept.setdefault(barriers[own] if own else barrier, []).append(view)
        self._block.steps = [
            each
            for step in self._block.steps
            for each in ([step, steps.Keep(reads=kept[step])] if step in kept else [step])
        ]

    def _graph(self, graph: Graph, arguments: Sequence[View]) -> list[View]:
        scope, depth = self._scopes[-1], len(self._scopes)
        snapshots = slices_read_across_updates(graph)
        self.views.update(zip(graph.params, arguments, strict=True))
        self._depths.update(dict.fromkeys(graph.params, depth))
        for node in graph:
            self.origin, self._node = node.origin, node
            for value in node.outputs:
                self._limit(value.shape)
            # Checks are inserted before the node's steps, and move them along.
            first = len(scope.block.steps) - scope.check_place
            handler = _HANDLERS.get(node.op, type(self).launch_kernels)
            results = handler(self, node, *(self.views[value] for value in node.inputs))
            if node in snapshots:
                results = [self.copied(view) for view in results]
            self.views.update(zip(node.outputs, results, strict=True))
            self._depths.update(dict.fromkeys(node.outputs, depth))
            own = scope.block.steps[scope.check_place + first :]
            if own:
                self._note_effects(node, own)
                self._hoist_rearrangements(node, own)
                if node.effect is not Effect.NONE:
                    scope.check_place = len(scope.block.steps)
        self._node = graph.owner
        return [self.views[value] for value in graph.results]

    def _note_effects(self, node: Node, own: Sequence[Step]) -> None:
        self._last_steps[node] = own[-1]
        if node.op.may_stop:
            # An update checks everything first, in a launch that writes nothing.
            for step in own:
                if isinstance(step, Launch) and not (node.op.updates and step.writes):
                    step.may_fail = True

    def _hoist_rearrangements(self, node: Node, own: Sequence[Step]) -> None:
        """A kernel may need an operand packed. If loops don't change it, once is enough."""
        if not self.is_in_loop or node.op in _HANDLERS:
            return
        depths: dict[Buffer, int] = {}
        for value in node.inputs:
            buffer = self.views[value].buffer
            depths[buffer] = max(depths.get(buffer, 0), self._depths[value])
        writers = Counter(view.buffer for step in own for view in step.writes)
        results = {self.views[value].buffer for value in node.outputs}
        # A step of a fused group may compute with a size, such as the loop's index.
        members = (member for region in node.regions for member in region if member.op is P.sizes)
        sizes = [dim for member in members for dim in member.attrs["values"]]
        for step in own:
            if len(step.reads) != 1 or len(step.writes) != 1:
                continue
            (read,), (written,) = step.reads, step.writes
            buffer = written.buffer
            is_private = buffer in self._block.locals and buffer not in results
            if read.buffer not in depths or not is_private or writers[buffer] > 1:
                continue
            symbols = read.symbols | written.symbols | dims.symbols_of([buffer.nbytes, *sizes])
            bound = (i for i, scope in enumerate(self._scopes, 1) if scope.symbols & symbols)
            depth = max([depths[read.buffer], *bound])
            loops = [i for i, scope in enumerate(self._scopes) if scope.repeats and i >= depth]
            if loops:
                outer = self._scopes[loops[0] - 1].block
                self._block.steps.remove(step)
                self._block.locals.remove(buffer)
                outer.steps.append(step)
                outer.locals.append(buffer)
                depths[buffer] = depth

    def _assign(self, destinations: Sequence[View], sources: Sequence[View]) -> None:
        """All change at once, so what is read from a destination is first set aside."""
        buffers = {view.buffer for view in destinations}
        changes = [
            (self.copied(new) if new.buffer in buffers else new, old)
            for new, old in zip(sources, destinations, strict=True)
            if new != old
        ]
        for new, old in changes:
            self.copy(new, old)

    def _require(self, node: Node) -> Sequence[View]:
        self._check(steps.Check, **node.attrs)
        return ()

    def _bind_size(self, node: Node, x: View) -> Sequence[View]:
        (symbol,) = node.attrs["symbol"].symbols
        self._scopes[-1].symbols.add(symbol)
        self._add(steps.Bind, symbol=symbol, reads=[x])
        return ()

    def _slice(self, node: Node, x: View) -> Sequence[View]:
        return [_cut(x, **node.attrs)]

    def _update_slice(self, node: Node, x: View, update: View) -> Sequence[View]:
        if node in self._updated:
            return [self._updated[node]]
        # In the operand's own order, so that a transposed array is updated in place too.
        is_dense = x.fills and x.distinct_size == x.size
        result = self.copy(x, self.fresh(x.type, x.order() if is_dense else None))
        self.copy(update, _cut(result, shape=update.shape, **node.attrs), "update")
        return [result]

    def _if(self, node: Node, condition: View) -> Sequence[View]:
        results = [self.fresh(value.type) for value in node.outputs]
        blocks = []
        for region in node.regions:
            with self._inside(_Scope(Block())) as block:
                self._assign(results, self._graph(region, ()))
            blocks.append(block)
        self._add(steps.Branch, reads=[condition], blocks=blocks)
        return results

    def _loop(self, node: Node, *initial: View) -> Sequence[View]:
        tapes = tapes_of(node)
        self._rows.update((row, tape) for tape in tapes.values() if (row := source_of_row(tape)))
        carried = [
            self.fresh(view.type) if place in tapes and view.buffer.literal else self.copied(view)
            for place, view in enumerate(initial)
        ]
        state = carried[len(carried) - len(node.outputs) :]
        index = set(dims.symbols_of([node.attrs.get("index", 0)]))
        with self._inside(_Scope(Block(), repeats=True, symbols=set(index))) as block:
            self._assign(carried, self._graph(node.regions[0], state))
        if index:
            self._add(steps.Repeat, count=node.attrs["count"], symbol=min(index), blocks=[block])
        else:
            self._add(steps.Loop, reads=carried[:1], blocks=[block])
        # The copies keep small state private to the loop, which can then hold it in registers.
        return [self.copied(view) for view in state]

    def _call(self, node: Node, *arguments: View) -> Sequence[View]:
        reads = [self.row_major(view) for view in arguments]
        writes = [self.fresh(value.type) for value in node.outputs]
        callee = self._routines[node.attrs["callee"]]
        self._add(steps.Call, callee=callee, reads=reads, writes=writes)
        return writes

    def _host(self, node: Node, *values: View) -> Sequence[View]:
        self._add(steps.Host, reads=[self.row_major(view) for view in values], **node.attrs)
        return ()

    def _stash(self, node: Node, token: View, x: View, start: View) -> Sequence[View]:
        self._add(steps.Stash, reads=[self.row_major(x), start], **node.attrs)
        return [token]

    def _unstash(self, node: Node, token: View) -> Sequence[View]:
        results = [self.fresh(node.output.type)]
        self._add(steps.Unstash, writes=results, number=node.attrs["number"])
        return results


_HANDLERS: dict[Primitive, Callable[..., Sequence[View]]] = {
    P.constant: lambda lowering, node: [lowering.weight(node.attrs["value"])],
    P.reshape: lambda lowering, node, x: [lowering.reshaped(x, node.attrs["shape"])],
    P.transpose: lambda lowering, node, x: [x.transposed(node.attrs["perm"])],
    P.broadcast: lambda lowering, node, x: [x.broadcast(node.attrs["shape"])],
    P.slice_: Lowering._slice,
    P.strided: lambda lowering, node, x: [x.strided(**node.attrs)],
    P.barrier: lambda lowering, node, x: [x],
    P.update_slice: Lowering._update_slice,
    P.require: Lowering._require,
    P.bind_size: Lowering._bind_size,
    P.if_: Lowering._if,
    P.while_: Lowering._loop,
    P.for_: Lowering._loop,
    P.call: Lowering._call,
    P.host: Lowering._host,
    P.stash: Lowering._stash,
    P.unstash: Lowering._unstash,
}


def _cut(x: View, *, starts: Shape, shape: Shape, steps: Sequence[int]) -> View:
    for axis, cut in enumerate(zip(starts, shape, steps, strict=True)):
        x = x.sliced(axis, *cut)
    return x


def _coincide(a: View, b: View) -> bool:
    """Whether each view fills its buffer, and both put every element at the same place."""
    fills = a.fills and a.buffer.nbytes == b.buffer.nbytes
    same_places = (a.shape, a.strides, a.blocks) == (b.shape, b.strides, b.blocks)
    return fills and same_places and a.offset == b.offset == 0 and a.dtype == b.dtype
