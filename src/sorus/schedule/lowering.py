"""Turn a module into a schedule. Views and control flow are handled here, and a backend's
subclass picks the kernels. Every result gets new memory: `coalesce` then removes the copies."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Function, Graph, Module, Node, Origin, Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import Primitive
from sorus.ir.types import TensorType
from sorus.schedule import steps
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Block, Routine, Schedule
from sorus.schedule.views import View


class Lowering(abc.ABC):
    def __init__(self) -> None:
        self.views: dict[Value, View] = {}
        self.origin: Origin = ()
        self._block = Block()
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
        main = Routine()
        self._routine(main, module.main, frozenset(module.input_symbols))
        for function, routine in self._routines.items():
            self._routine(routine, function.graph, frozenset(module.input_symbols))
        return Schedule(main, list(self._routines.values()), module.input_symbols)

    def fresh(self, type_: TensorType, order: Sequence[int] | None = None) -> View:
        buffer = Buffer(Home.ARENA, type_.size * type_.dtype.itemsize)
        self._block.locals.append(buffer)
        self._limit(type_.shape)
        return View.dense(buffer, type_, order)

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
        index have been written."""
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
            steps.Launch,
            name=name,
            kernel=kernel,
            reads=reads,
            writes=writes,
            flops=flops,
            may_share=may_share,
            is_copy=is_copy and bool(may_share),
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

    def _add(self, kind: type[steps.Step], **fields: Any) -> None:
        self._block.steps.append(kind(origin=self.origin, **fields))

    def _limit(self, shape: Shape) -> None:
        if dims.symbols_of(shape):
            self._add(steps.Limit, shape=shape)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[Block]:
        outer, origin = self._block, self.origin
        self._block = block
        yield block
        self._block, self.origin = outer, origin

    def _routine(self, routine: Routine, graph: Graph, known: frozenset[str]) -> None:
        def of_caller(type_: TensorType) -> View:
            return View.dense(Buffer(Home.CALLER, type_.size * type_.dtype.itemsize), type_)

        routine.inputs = [of_caller(value.type) for value in graph.params]
        with self._inside(routine.body):
            for view in routine.inputs:
                self._limit(view.shape)
            for result in self._graph(graph, routine.inputs):
                sized_by_caller = dims.symbols_of(result.shape) <= known
                home = of_caller(result.type) if sized_by_caller else self.fresh(result.type)
                routine.outputs.append(self.copy(result, home))
            for index, view in enumerate(routine.outputs):
                if view.buffer.home is Home.ARENA:
                    self._add(steps.Publish, output=index, reads=[view])

    def _graph(self, graph: Graph, arguments: Sequence[View]) -> list[View]:
        self.views.update(zip(graph.params, arguments, strict=True))
        for node in graph:
            self.origin = node.origin
            handler = _HANDLERS.get(node.op, type(self).launch_kernels)
            results = handler(self, node, *(self.views[value] for value in node.inputs))
            self.views.update(zip(node.outputs, results, strict=True))
            for value in node.outputs:
                self._limit(value.shape)
        return [self.views[value] for value in graph.results]

    def _require(self, node: Node) -> Sequence[View]:
        self._add(steps.Check, **node.attrs)
        return ()

    def _bind_size(self, node: Node, x: View) -> Sequence[View]:
        self._add(steps.Bind, symbol=dims.symbol_name(node.attrs["symbol"]), reads=[x])
        return ()

    def _slice(self, node: Node, x: View) -> Sequence[View]:
        cuts = zip(node.attrs["starts"], node.attrs["shape"], node.attrs["steps"], strict=True)
        for axis, cut in enumerate(cuts):
            x = x.sliced(axis, *cut)
        return [x]

    def _if(self, node: Node, condition: View) -> Sequence[View]:
        results = [self.fresh(value.type) for value in node.outputs]
        blocks = []
        for region in node.regions:
            with self._inside(Block()) as block:
                for source, destination in zip(self._graph(region, ()), results, strict=True):
                    self.copy(source, destination)
            blocks.append(block)
        self._add(steps.Branch, reads=[condition], blocks=blocks)
        return results

    def _while(self, node: Node, *initial: View) -> Sequence[View]:
        carried = [self.copied(view) for view in initial]
        buffers = {view.buffer for view in carried}
        with self._inside(Block()) as block:
            following = self._graph(node.regions[0], carried[1:])
            # The state changes all at once, so what is read from it is first set aside.
            changes = [
                (self.copied(new) if new.buffer in buffers else new, old)
                for new, old in zip(following, carried, strict=True)
                if new != old
            ]
            for new, old in changes:
                self.copy(new, old)
        self._add(steps.Loop, reads=carried[:1], blocks=[block])
        return carried[1:]

    def _call(self, node: Node, *arguments: View) -> Sequence[View]:
        reads = [self.row_major(view) for view in arguments]
        writes = [self.fresh(value.type) for value in node.outputs]
        callee = self._routines[node.attrs["callee"]]
        self._add(steps.Call, callee=callee, reads=reads, writes=writes)
        return writes


_HANDLERS: dict[Primitive, Callable[..., Sequence[View]]] = {
    P.constant: lambda lowering, node: [lowering.weight(node.attrs["value"])],
    P.reshape: lambda lowering, node, x: [lowering.reshaped(x, node.attrs["shape"])],
    P.transpose: lambda lowering, node, x: [x.transposed(node.attrs["perm"])],
    P.broadcast: lambda lowering, node, x: [x.broadcast(node.attrs["shape"])],
    P.slice_: Lowering._slice,
    P.require: Lowering._require,
    P.bind_size: Lowering._bind_size,
    P.if_: Lowering._if,
    P.while_: Lowering._while,
    P.call: Lowering._call,
}


def _coincide(a: View, b: View) -> bool:
    """Whether each view fills its buffer, and both put every element at the same place."""
    fills = a.buffer.nbytes == b.buffer.nbytes == a.size * a.dtype.itemsize
    same_places = (a.shape, a.strides, a.blocks) == (b.shape, b.strides, b.blocks)
    return fills and same_places and a.offset == b.offset == 0 and a.dtype == b.dtype
