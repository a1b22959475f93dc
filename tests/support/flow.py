"""Build control flow by hand, and compare native code with the reference on it."""

import itertools

import numpy as np

from sorus import compiler, loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.backends.cpu import codegen
from sorus.executable.interface import Form
from sorus.ir import dims
from sorus.ir.dtypes import i64
from sorus.ir.graph import Function, Graph, Value
from sorus.ir.types import TensorType
from sorus.ir.verifier import verify
from sorus.schedule.steps import Launch, Loop, Repeat
from support.ir import build
from support.native import HOST

_numbers = itertools.count()


def _listed(results):
    return [results] if isinstance(results, Value) else list(results)


def subgraph(function, values=(), *extra):
    graph = Graph(TensorType(value.dtype, value.shape) for value in values)
    graph.results = _listed(function(P.Ops(graph), *extra, *graph.params))
    return graph


def for_(ops, count, body, *state):
    """`body(ops, index, *state)` gives the next state."""
    index = dims.symbol(f"i{next(_numbers)}")
    attrs = {"count": count, "index": index}
    return ops.emit_all(P.for_, state, attrs, [subgraph(body, state, index)])


def while_(ops, condition, body, *state):
    """`body(ops, *state)` gives the next condition and the next state."""
    return ops.emit_all(P.while_, [condition, *state], {}, [subgraph(body, state)])


def if_(ops, condition, then, otherwise):
    return ops.emit_all(P.if_, [condition], {}, [subgraph(then), subgraph(otherwise)])


def function(name, param_types, result_types, body):
    """`body(ops, itself, *parameters)` gives the results."""
    result = Function(name, Graph(param_types), tuple(result_types))
    result.graph.results = _listed(body(P.Ops(result.graph), result, *result.graph.params))
    return result


def call(ops, callee, *arguments):
    return ops.emit_all(P.call, arguments, {"callee": callee})


def host(ops, number, *values):
    ops.emit_all(P.host, values, {"number": number})


def assert_(ops, condition, *message):
    ops.emit_all(P.assert_, [condition], {"message": message or ("failed",)})


def bind(ops, value):
    symbol = dims.symbol(f"k{next(_numbers)}")
    ops.emit_all(P.bind_size, [value], {"symbol": symbol})
    return symbol


def number(ops, dim, dtype=i64):
    return ops.cast(ops.sizes([dim], ()), dtype)


def row(ops, x, index):
    return ops.reshape(ops.slice_axis(x, 0, index, 1), x.shape[1:])


def set_row(ops, x, index, value):
    update = ops.reshape(ops.broadcast(value, x.shape[1:]), (1, *x.shape[1:]))
    starts = (index, *[0] * (x.rank - 1))
    return ops.emit(P.update_slice, x, update, starts=starts, steps=(1,) * x.rank)


def filled(ops, value, shape, dtype):
    return ops.broadcast(ops.scalar(value, dtype), shape)


def total(ops, x):
    return ops.reshape(ops.emit(P.reduce_sum, x, axes=tuple(range(x.rank))), ())


def module_of(main, *types, overwrites=None, functions=()):
    module = build(lambda ops, *params: [], *types)
    module.main.results = _listed(main(P.Ops(module.main), *module.main.params))
    module.output_names = [f"y{i}" for i in range(len(module.main.results))]
    module.functions, module.overwrites = list(functions), overwrites or {}
    verify(module)
    return module


def countdown():
    """Sums the numbers down to 0, by recursion."""

    def body(ops, itself, n):
        def deeper(ops):
            return ops.apply(P.add, n, call(ops, itself, ops.apply(P.sub, n, 1))[0])

        return if_(ops, ops.apply(P.equal, n, 0), lambda ops: n, deeper)

    scalar = TensorType(i64, ())
    callee = function("countdown", [scalar], [scalar], body)
    return module_of(lambda ops, n: call(ops, callee, n), scalar, functions=[callee])


def native(module, callbacks=(), threads=1):
    """The entry on arrays. This optimizes `module` in place."""
    compiler.optimize(module)
    program = loading.load_module(module, threads)
    inputs, outputs = program.interface.inputs, program.interface.outputs
    return program.entry([Form.ARRAY] * len(inputs), [Form.ARRAY] * len(outputs), callbacks)


def assert_equal(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def agrees(module, *input_sets):
    """Native code gives exactly the reference's outputs, and leaves the same in the inputs.
    Returns both, for the last set."""
    wanted = []
    for inputs in input_sets:
        arrays = [np.array(x) for x in inputs]
        wanted.append([*reference.run(module, arrays), *arrays])
    entry = native(module)
    for inputs, expected in zip(input_sets, wanted, strict=True):
        arrays = [np.array(x) for x in inputs]
        assert_equal([*entry(*arrays), *arrays], expected)
    return wanted[-1]


def launches(module, *, in_loops=False):
    """The launches of an optimized module, or only those that lie in a loop."""

    def of(block, repeats):
        for step in block.steps:
            if isinstance(step, Launch) and (repeats or not in_loops):
                yield step
            for inner in step.blocks:
                yield from of(inner, repeats or isinstance(step, Loop | Repeat))

    return list(of(codegen.schedule_for(module, HOST).main.body, False))
