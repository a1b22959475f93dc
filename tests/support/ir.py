"""Build small modules, run passes on them, and compare them on the reference backend."""

import re
from collections import Counter

import numpy as np

from sorus import primitives as P
from sorus.backends import reference
from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, accumulator, boolean, f32
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.parser import parse
from sorus.ir.printer import to_text
from sorus.ir.types import TensorType
from sorus.ir.verifier import verify
from sorus.rewrite import Budget

SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, -0.0, 0.0)


def tensor(*shape, dtype=f32):
    """A type. A string in the shape is a symbol."""
    return TensorType(dtype, tuple(dims.symbol(n) if isinstance(n, str) else n for n in shape))


def build(function, *types):
    """The module that `function(ops, *parameters)` builds."""
    graph = Graph(types)
    results = function(P.Ops(graph), *graph.params)
    graph.results = [results] if isinstance(results, Value) else results
    inputs = [f"x{i}" for i in range(len(types))]
    module = Module(graph, inputs, [f"y{i}" for i in range(len(graph.results))])
    verify(module)
    return module


def program(params, *lines):
    """A module from the parameters of `main` and the lines of its body, as IR text. The last line
    is the `return`."""
    named = re.sub(r"%(\w+):", r'"\1" %\1:', params)
    outputs = ", ".join(f'"y{i}"' for i in range(lines[-1].count("%")))
    return parse("\n".join([f"main({named}) -> ({outputs}) {{", *lines, "}"]))


def summing_with_the_index(length):
    """A loop over a fused reduction whose only operand in memory never changes."""
    return program(
        f"%x: i64[{length}], %start: i64[1]",
        "%total: i64[1] = for(%start, count=3, index=<i>) body(%so_far: i64[1]) {",
        "%index: i64[] = sizes(values=[<i>], shape=[], dtype=i64)",
        f"%larger: i64[{length}] = maximum(%x, %index)",
        "%sum: i64[1] = reduce_sum(%larger, axes=[0])",
        "%next: i64[1] = add(%sum, %so_far)",
        "return(%next) }",
        "return(%total)",
    )


def body_text(module):
    """The lines of `main`, without its header and its indentation."""
    lines = to_text(module, origins=False).splitlines()
    start = next(i for i, line in enumerate(lines) if line.startswith("main("))
    return [line.strip() for line in lines[start + 1 : -1]]


def op_names(module):
    """The primitives in order, constants aside."""
    return [node.op.name for node in module.walk() if node.op is not P.constant]


def op_counts(module):
    return Counter(op_names(module))


def only_node(module, op):
    (node,) = (node for node in module.walk() if node.op is op)
    return node


def random_array(shape, dtype=f32, seed=0):
    normal = np.asarray(np.random.default_rng(seed).standard_normal(shape))
    if dtype == boolean:
        return np.asarray(normal > 0)
    return normal.astype(dtype) if dtype in FLOATS else np.asarray(normal * 9, int).astype(dtype)


def input_sets(module, sizes):
    """Ordinary inputs, and then the same with NaN, infinities and both zeros put in."""
    sizes = {name: 3 + i for i, name in enumerate(module.input_symbols)} | sizes
    arrays = [
        random_array([dims.evaluate(dim, sizes) for dim in param.shape], param.dtype, seed)
        for seed, param in enumerate(module.main.params)
    ]
    special = [array.copy() for array in arrays]
    for array in special[:1]:
        if array.dtype in FLOATS:
            array.flat[: len(SPECIAL_FLOATS)] = SPECIAL_FLOATS[: array.size]
    return [arrays, special]


def assert_same(actual, expected, *, exact):
    """With `exact`, equal but for the bits of a NaN. Without, equal up to a few roundings."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(actual, expected)
        return
    # Half precision rounds at each step before a rewrite, and once after it.
    tolerance = 0 if exact else 1e-5 if accumulator(expected.dtype) == expected.dtype else 2e-2
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    if exact:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def run_passes(module, *passes, exact=True, inputs=None, sizes=None):
    """Run each `pass_(module, budget)`, and check after each that the module is valid and gives
    the same values. Returns the names of the rules that fired."""
    sets = [inputs] if inputs else input_sets(module, sizes or {})
    before = [reference.run(module, arrays) for arrays in sets]
    budget = Budget()
    for pass_ in passes:
        pass_(module, budget)
        verify(module)
        for arrays, results in zip(sets, before, strict=True):
            for actual, expected in zip(reference.run(module, arrays), results, strict=True):
                assert_same(actual, expected, exact=exact)
    return budget.fired
