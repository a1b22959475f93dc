"""Run a module with NumPy, one node at a time. This is the oracle for every other backend."""

import functools
import itertools
import math
import weakref
from collections import ChainMap
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionError, InputError
from sorus.ir import dims
from sorus.ir.dims import Sym
from sorus.ir.dtypes import Array
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.primitive import failure, too_large
from sorus.primitives.control import MAX_CALL_DEPTH, TOO_DEEP, Run

Observer = Callable[[Value, Array], None]

#: What `nonce` counts with. It lasts from one run of a module to the next.
_COUNTERS: MutableMapping[Module, Iterator[int]] = weakref.WeakKeyDictionary()


def run(
    module: Module,
    inputs: Sequence[Array],
    observe: Observer | None = None,
    callbacks: Sequence[Callable[..., object]] = (),
) -> list[Array]:
    """The outputs, but for those that overwrite an input, which are stored there at the end.
    `observe` is shown each value of the main graph as it is computed."""
    sizes: dict[str, int] = {}
    for name, param, array in zip(module.input_names, module.main.params, inputs, strict=True):
        for dim, size in zip(param.shape, array.shape, strict=False):
            if isinstance(dim, Sym):
                sizes.setdefault(min(dim.symbols), size)
        if array.dtype != param.dtype or array.shape != _resolved(param.shape, sizes):
            raise InputError(
                f"input {name!r} is {array.dtype}{list(array.shape)}, not {param.type}"
            )
    try:
        with np.errstate(all="ignore"):
            counter = _COUNTERS.setdefault(module, itertools.count())
            scope = _Scope(_Machine(sizes, callbacks, counter), {}, sizes, observe)
            results = [np.array(x, order="C") for x in _finish(scope.run(module.main, inputs))]
    except MemoryError as error:
        raise ExecutionError(f"out of memory: {error}") from None
    for output, target in module.overwrites.items():
        inputs[target][...] = results[output]
    return [result for index, result in enumerate(results) if index not in module.overwrites]


def _finish(first: Run) -> tuple[Array, ...]:
    """Run `first` and all that it yields, on a stack of our own."""
    stack = [first]
    results: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(results))
            results = None
        except StopIteration as stop:
            stack.pop()
            results = stop.value
    return tuple(results)


def _resolved(attr: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(attr, tuple):
        return tuple(_resolved(item, sizes) for item in attr)
    return dims.substitute(attr, sizes) if isinstance(attr, Sym) else attr


class _Machine:
    """What all scopes of one run share."""

    def __init__(
        self,
        input_sizes: dict[str, int],
        callbacks: Sequence[Callable[..., object]],
        counter: Iterator[int],
    ) -> None:
        self.counter = counter
        self.input_sizes = input_sizes
        self.callbacks = callbacks
        self.stashes: dict[int, bytearray] = {}
        self.depth = 0
        self.last_reads = functools.cache(_last_reads)

    def call(self, node: Node, function: Function, *arguments: Array) -> Run:
        if self.depth >= MAX_CALL_DEPTH:
            raise ExecutionError(node.blame(TOO_DEEP))
        self.depth += 1
        results = yield _Scope(self, {}, self.input_sizes).run(function.graph, arguments)
        self.depth -= 1
        return results


def _last_reads(graph: Graph) -> dict[Node, list[Value]]:
    """For each node in order, the values that are not needed after it."""
    dying: dict[Node, list[Value]] = {node: [] for node in graph}
    last_reader = {value: node for node in graph for value in node.reads()}
    for value, node in last_reader.items():
        if graph not in value.users:
            dying[node].append(value)
    return dying


class _Scope:
    def __init__(
        self,
        machine: _Machine,
        arrays: MutableMapping[Value, Array],
        sizes: MutableMapping[str, int],
        observe: Observer | None = None,
    ) -> None:
        self.machine = machine
        self.arrays = ChainMap({}, arrays)
        self.sizes = ChainMap({}, sizes)
        self.observe = observe

    def run(self, graph: Graph, arguments: Sequence[Array]) -> Run:
        own = self.arrays.maps[0]
        own.update(zip(graph.params, arguments, strict=True))
        for node, dying in self.machine.last_reads(graph).items():
            results = self.compute(node)
            if isinstance(results, Generator):
                results = yield results
            results = results if isinstance(results, tuple) else (results,)
            for value, array in zip(node.outputs, results, strict=True):
                own[value] = np.asarray(array, value.dtype)
                if self.observe:
                    self.observe(value, own[value])
            for value in dying:
                own.pop(value, None)
        return tuple(self.arrays[value] for value in graph.results)

    def compute(self, node: Node) -> Any:
        inputs = [self.arrays[value] for value in node.inputs]
        attrs = {name: self.attr(node, attr) for name, attr in node.attrs.items()}
        if node.op is P.host:
            # What a callback raises is its own, and is not blamed on the node.
            return node.op.reference(*inputs, **attrs, callbacks=self.machine.callbacks)
        if node.op in (P.stash, P.unstash):
            attrs["stashes"] = self.machine.stashes
        if node.op is P.nonce:
            attrs["counter"] = self.machine.counter
        for name, region in zip(node.op.regions, node.regions, strict=True):
            attrs[name] = functools.partial(self.enter, region)
        try:
            for value in node.outputs:
                shape = _resolved(value.shape, self.sizes)
                if math.prod(max(size, 1) for size in shape) > dims.MAX_SIZE:
                    raise failure(too_large(shape))
            result = node.op.reference(*inputs, **attrs)
        except ExecutionError as error:
            raise type(error)(node.blame(str(error))) from None
        if node.op.binds:
            (name,) = node.attrs[node.op.binds].symbols
            self.sizes[name] = int(inputs[0])
        return result

    def attr(self, node: Node, attr: Any) -> Any:
        if isinstance(attr, Function):
            return functools.partial(self.machine.call, node, attr)
        return _resolved(attr, self.sizes)

    def enter(self, graph: Graph, *arguments: Array, bound: Mapping[str, int] | None = None) -> Run:
        scope = _Scope(self.machine, self.arrays, self.sizes)
        scope.sizes.update(bound or {})
        return scope.run(graph, arguments)
