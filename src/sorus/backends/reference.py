"""Run a module with NumPy, one node at a time. This is the oracle for every other backend."""

import functools
import math
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np

from sorus.errors import ExecutionError, InputError
from sorus.ir import dims
from sorus.ir.dims import Sym
from sorus.ir.dtypes import Array
from sorus.ir.graph import Function, Graph, Module, Node, Value
from sorus.ir.primitive import too_large
from sorus.primitives.control import TOO_DEEP

Observer = Callable[[Value, Array], None]


def run(module: Module, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """`observe` is shown each value of the main graph as it is computed."""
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
            results = _Scope(sizes, {}, sizes, observe).run(module.main, *inputs)
        return [np.array(result, order="C") for result in results]
    except RecursionError:
        raise ExecutionError(TOO_DEEP) from None
    except MemoryError as error:
        raise ExecutionError(f"out of memory: {error}") from None


def _resolved(attr: Any, sizes: MutableMapping[str, int]) -> Any:
    if isinstance(attr, tuple):
        return tuple(_resolved(item, sizes) for item in attr)
    return dims.substitute(attr, sizes) if isinstance(attr, Sym) else attr


class _Blamed(ExecutionError):
    """An error that already names its node."""


class _Scope:
    def __init__(
        self,
        input_sizes: dict[str, int],
        arrays: MutableMapping[Value, Array],
        sizes: MutableMapping[str, int],
        observe: Observer | None = None,
    ) -> None:
        self.input_sizes = input_sizes
        self.arrays = ChainMap({}, arrays)
        self.sizes = ChainMap({}, sizes)
        self.observe = observe

    def run(self, graph: Graph, *arguments: Array) -> tuple[Array, ...]:
        own = self.arrays.maps[0]
        own.update(zip(graph.params, arguments, strict=True))
        last_reader = {value: node for node in graph for value in node.reads()}
        for node in graph:
            for value, array in zip(node.outputs, self.compute(node), strict=True):
                own[value] = np.asarray(array, value.dtype)
                if self.observe:
                    self.observe(value, own[value])
            for value in node.reads():
                if last_reader[value] is node and graph not in value.users:
                    own.pop(value, None)
        return tuple(self.arrays[value] for value in graph.results)

    def compute(self, node: Node) -> Sequence[Any]:
        inputs = [self.arrays[value] for value in node.inputs]
        attrs = {name: self.attr(attr) for name, attr in node.attrs.items()}
        for name, region in zip(node.op.regions, node.regions, strict=True):
            attrs[name] = functools.partial(self.enter, self.arrays, self.sizes, region)
        try:
            for value in node.outputs:
                shape = _resolved(value.shape, self.sizes)
                if math.prod(max(size, 1) for size in shape) > dims.MAX_SIZE:
                    raise ExecutionError("".join(map(str, too_large(shape))))
            result = node.op.reference(*inputs, **attrs)
        except _Blamed:
            raise
        except ExecutionError as error:
            raise _Blamed(node.blame(str(error))) from None
        if node.op.binds:
            (name,) = node.attrs[node.op.binds].symbols
            self.sizes[name] = int(inputs[0])
        return result if isinstance(result, tuple) else (result,)

    def attr(self, attr: Any) -> Any:
        if isinstance(attr, Function):
            return functools.partial(self.enter, {}, self.input_sizes, attr.graph)
        return _resolved(attr, self.sizes)

    def enter(
        self,
        arrays: MutableMapping[Value, Array],
        sizes: MutableMapping[str, int],
        graph: Graph,
        *arguments: Array,
    ) -> tuple[Array, ...]:
        return _Scope(self.input_sizes, arrays, sizes).run(graph, *arguments)
