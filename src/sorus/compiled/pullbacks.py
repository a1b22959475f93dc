"""A pullback that leaves `jit`. Its backward pass becomes a second program, which takes what the
first one saved."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sorus import loading
from sorus import primitives as P
from sorus.compiled import variants
from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.flow.lifting import Needs, called_from
from sorus.frontends.python.mirror.endings import DELIVERIES, Ending
from sorus.frontends.python.trace import Region, current, ops
from sorus.frontends.python.transforming.gradients import Pullback, matching_leaves
from sorus.ir import dims, parser, printer
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import FLOATS, DType, boolean
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import zeros


def deliver(pullback: Pullback, ending: Ending) -> str:
    """The guard's expression for a plain Python function that does what `pullback` does."""
    trace = current()
    floats = {path: y for path, y in pullback.outputs.items() if y.dtype in FLOATS}
    region = trace.enter(Region(trace.region, [y.type for y in floats.values()]))
    graph, incoming = region.graph, dict(zip(floats, region.graph.params, strict=True))
    graph.results = pullback.values([incoming.get(path) for path in pullback.outputs])
    trace.leave()
    needs = Needs(graph, ())
    saved = [item for item in needs.free if isinstance(item, Value)]
    inner = {value: Value(value.type) for value in saved}
    graph.params += inner.values()
    needs.replace(inner)
    symbols = {item for item in needs.free if isinstance(item, str)}
    symbols |= {*trace.module.input_symbols, *(s for p in graph.params for s in _symbols(p))}
    carriers = [_carrier(name) for name in sorted(symbols)]
    graph.params = [*_with_plain_sizes(graph), *(Value(x.type) for x in carriers)]

    names = [str(i) for i in range(len(graph.params) + len(graph.results))]
    functions = called_from(graph.walk())
    module = Module(graph, names[: len(graph.params)], names[len(graph.params) :], functions)
    # The two modules share functions, which compiling changes.
    text = printer.to_text(module, weights=True)
    region.discard()
    program = _Backward(text, [x.form for x in pullback.inputs], trace.callbacks)

    shapes = {path: (y.dtype, _shape(y.dims, ending)) for path, y in floats.items()}
    expected = ", ".join(
        f"{ending.constant(path)}: ({ending.constant(dtype)}, {shape})"
        for path, (dtype, shape) in shapes.items()
    )
    residuals = "".join(f"{ending.output(value, Form.ARRAY)}, " for value in [*saved, *carriers])
    outline = containers.map_leaves(lambda x, path: 0, pullback.output_tree)
    trees = f"{ending.expression(outline)}, {ending.expression(pullback.positions)}"
    partial, run = ending.constant(functools.partial), ending.constant(program.run)
    return f"{partial}({run}, ({residuals}), {{{expected}}}, {trees})"


DELIVERIES[Pullback] = deliver


def _symbols(value: Value) -> frozenset[str]:
    return dims.symbols_of(value.shape)


def _carrier(name: str) -> Value:
    """An empty array that takes a size from one program to the other."""
    return zeros(ops(), TensorType(boolean, (dims.symbol(name), 0)))


def _shape(shape: Shape, ending: Ending) -> str:
    def size(dim: Dim) -> str:
        is_number = isinstance(dim, int)
        return str(dim) if is_number else ending.output(ops().sizes([dim], ()), Form.PYTHON)

    return f"({''.join(f'{size(dim)}, ' for dim in shape)})"


def _with_plain_sizes(graph: Graph) -> list[Value]:
    """Parameters as a main graph needs them, each size a number or a symbol."""
    builder, params = P.Ops(graph, graph.first), []
    for old in graph.params:
        fresh = current().module.fresh_symbol
        shape = tuple(dim if isinstance(dim, int) else fresh("size") for dim in old.shape)
        params.append(Value(TensorType(old.dtype, shape)))
        old.replace_with(builder.reshape(params[-1], old.shape))
    return params


class _Backward:
    def __init__(
        self, text: str, forms: list[Form], callbacks: Sequence[Callable[..., Any]]
    ) -> None:
        self.text, self.forms, self.callbacks = text, forms, callbacks

    @functools.cached_property
    def entry(self) -> variants.Entry:
        module = parser.parse(self.text)
        inputs = [Form.ARRAY] * len(module.main.params)
        return variants.load(module, inputs, self.forms, self.callbacks, loading.thread_count(None))

    def run(
        self,
        residuals: Sequence[Any],
        expected: dict[str, tuple[DType, tuple[int, ...]]],
        outline: Any,
        positions: Any,
        cotangent: Any,
    ) -> Any:
        given, arrays = matching_leaves(cotangent, outline, "the cotangent"), []
        for path, (dtype, shape) in expected.items():
            x = np.zeros(shape, dtype) if given[path] is None else given[path]
            arrays.append(np.array(x, dtype, order="C"))
            if arrays[-1].shape != shape:
                problem = f"must have the shape {list(shape)}, not {list(arrays[-1].shape)}"
                raise InputError(f"the cotangent{path} {problem}")
        results = self.entry(*arrays, *residuals)
        assert results is not None
        return containers.map_leaves(lambda i, path: None if i is None else results[i], positions)
