"""A small frontend for the transforms, and checks of them against the reference backend.

A function here is `function(ops, *values)`, and gives a value or a list of them.
"""

import numpy as np

from sorus import primitives as P
from sorus.backends import reference
from sorus.ir.dtypes import FLOATS, f64
from sorus.ir.graph import Function, Graph, Module, Value
from sorus.ir.types import TensorType
from sorus.ir.verifier import verify
from sorus.transforms import batch, linearize
from sorus.transforms.unmark import unmark
from support.ir import random_array


def listed(results):
    return [results] if isinstance(results, Value) else list(results)


class Ops(P.Ops):
    """Adds control flow. `ops.mul(x, 2)` is any elementwise primitive."""

    def __init__(self, graph, module):
        super().__init__(graph, origin=("test",))
        self.module = module

    def __getattr__(self, name):
        op = getattr(P, name)
        return lambda *operands: self.apply(op, *operands)

    def trace(self, function, *types):
        graph = Graph(types)
        graph.results = listed(function(Ops(graph, self.module), *graph.params))
        return graph

    def over(self, function, values):
        return self.trace(function, *(value.type for value in values))

    def sum(self, x):
        return self.reshape(self.emit(P.reduce_sum, x, axes=tuple(range(x.rank))), ())

    def row(self, x, index):
        return self.reshape(self.slice_axis(x, 0, index, 1), x.shape[1:])

    def set_row(self, x, index, row):
        place = {"starts": (index, *[0] * row.rank), "steps": (1,) * x.rank}
        return self.emit(P.update_slice, x, self.unsqueeze(row, [0]), **place)

    def size(self, x):
        symbol = self.module.fresh_symbol("n")
        self.emit_all(P.bind_size, [x], {"symbol": symbol})
        return symbol

    def print(self, *values):
        self.emit_all(P.host, values, {"number": 0})

    def check(self, condition):
        self.emit_all(P.assert_, [condition], {"message": ("failed",)})

    def branch(self, condition, then, otherwise):
        return self.emit_all(P.if_, [condition], {}, [self.trace(then), self.trace(otherwise)])

    def loop(self, count, body, *state):
        index = self.module.fresh_symbol("i")
        graph = self.over(lambda ops, *values: body(ops, index, *values), state)
        return self.emit_all(P.for_, state, {"count": count, "index": index}, [graph])

    def loop_while(self, test, body, *state):
        def step(ops, *values):
            values = listed(body(ops, *values))
            return [test(ops, *values), *values]

        return self.emit_all(P.while_, [test(self, *state), *state], {}, [self.over(step, state)])

    def recurse(self, body, result_types, *arguments):
        """`body(ops, call, *values)` may use `call(ops, *values)`."""
        functions = self.module.functions
        graph = Graph(value.type for value in arguments)
        function = Function(f"f{len(functions)}", graph, tuple(result_types))
        functions.append(function)

        def call(ops, *values):
            return ops.emit_all(P.call, values, {"callee": function})

        graph.results = listed(body(Ops(graph, self.module), call, *graph.params))
        return call(self, *arguments)

    def checkpoint(self, function, *values):
        return self.emit_all(P.checkpoint, values, {}, [self.over(function, values)])

    def custom_vjp(self, primal, forward, backward, *values):
        first, second = self.over(primal, values), self.over(forward, values)
        third = self.over(backward, [*second.results[len(first.results) :], *first.results])
        return self.emit_all(P.custom_vjp, values, {}, [first, second, third])


def floats(values):
    return [value.dtype in FLOATS for value in values]


def vjp(ops, function, arguments, active=None):
    graph = ops.over(function, arguments)
    active = active or floats(arguments)
    return linearize(ops, ops.module, graph, arguments, active, floats(graph.results))


def weighted(function):
    """A sum of all float results, in which each element has another weight."""

    def loss(ops, *arguments):
        total = ops.scalar(0, f64)
        for number, y in enumerate(listed(function(ops, *arguments))):
            if y.dtype in FLOATS:
                places = ops.cast(ops.emit(P.iota, size=y.type.size), f64)
                weights = ops.reshape(ops.cos(ops.add(places, number)), y.shape)
                total = ops.add(total, ops.sum(ops.mul(ops.cast(y, f64), weights)))
        return total

    return loss


def grad(function):
    """The gradient of `weighted(function)` by each float argument."""

    def gradient(ops, *arguments):
        _, pullback = vjp(ops, weighted(function), arguments)
        found = zip(pullback(ops, [ops.scalar(1, f64)]), arguments, strict=True)
        return [
            g or ops.broadcast(ops.scalar(0, x.dtype), x.shape)
            for g, x in found
            if x.dtype in FLOATS
        ]

    return gradient


def vmap(function, flags=None):
    def batched(ops, *arguments):
        pairs = list(zip(arguments, flags or [True] * len(arguments), strict=True))
        size = next(x.shape[0] for x, flag in pairs if flag)
        graph = ops.trace(function, *(TensorType(x.dtype, x.shape[flag:]) for x, flag in pairs))
        results = batch(ops, ops.module, graph, arguments, [flag for _, flag in pairs], size)
        return [y if flag else ops.broadcast(y, (size, *y.shape)) for y, flag in results]

    return batched


def build(function, *examples):
    """The module of a function, for types or for arrays like these."""
    types = [x if isinstance(x, TensorType) else TensorType(x.dtype, x.shape) for x in examples]
    graph = Graph(types)
    module = Module(graph, [f"x{i}" for i in range(len(types))], [])
    graph.results = listed(function(Ops(graph, module), *graph.params))
    module.output_names = [f"y{i}" for i in range(len(graph.results))]
    verify(module)
    return module


def run(function, *arrays, printed=None):
    """The results, after `unmark`. What is printed is added to `printed`."""
    arrays = list(map(np.asarray, arrays))
    module = build(function, *arrays)
    unmark(module)
    verify(module)
    log = [] if printed is None else printed
    return reference.run(module, arrays, callbacks=[lambda *values: log.append(values)])


def normal(*shape, seed=0):
    return random_array(shape, f64, seed + sum(shape))


def check_gradient(function, *arrays, types=None):
    """Compare with central differences, along a random direction for each float argument."""
    arrays = list(map(np.asarray, arrays))
    loss = build(weighted(function), *(types or arrays))
    module = build(grad(function), *(types or arrays))
    unmark(module)
    verify(module)
    ignore = [lambda *values: None]
    gradients = iter(reference.run(module, arrays, callbacks=ignore))
    step = 1e-6
    for position, x in enumerate(arrays):
        if x.dtype in FLOATS:
            gradient, direction = next(gradients), random_array(x.shape, f64, 77 + position)
            assert gradient.shape == x.shape
            ends = []
            for moved in x + step * direction, x - step * direction:
                inputs = [*arrays[:position], np.asarray(moved), *arrays[position + 1 :]]
                ends += reference.run(loss, inputs, callbacks=ignore)
            expected = (ends[0] - ends[1]) / (2 * step)
            assert np.isfinite(expected)
            # The difference of the two losses has their rounding errors, divided by the step.
            noise = 1e-8 * max(abs(ends[0]), 10)
            np.testing.assert_allclose((gradient * direction).sum(), expected, 1e-6, noise)


def check_batching(function, *arrays, flags=None, types=None):
    """Compare with a Python loop, and give the module."""
    arrays = list(map(np.asarray, arrays))
    pairs = list(zip(arrays, flags or [True] * len(arrays), strict=True))
    size = next(len(x) for x, flag in pairs if flag)
    rows = [[np.asarray(x[i]) if flag else x for x, flag in pairs] for i in range(size)]
    single, module = build(function, *rows[0]), build(vmap(function, flags), *(types or arrays))
    ignore = [lambda *values: None]
    expected = zip(*(reference.run(single, row, callbacks=ignore) for row in rows), strict=True)
    for actual, parts in zip(
        reference.run(module, arrays, callbacks=ignore), expected, strict=True
    ):
        wanted = np.stack(parts)
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual.astype(f64), wanted.astype(f64), 1e-11, 1e-12)
    return module
