"""Python's control flow on data gives what plain Python gives, from one compile."""

import numpy as np
import pytest
from support.flow_programs import (
    PROGRAMS,
    VECTORS,
    iterates_over_arrays,
    sorts_in_place,
    while_on_data,
)
from support.jit import assert_same_calls, compiling, on_reference

import sorus
from sorus import primitives as P


#: Python's int and float, or NumPy's scalars, come out of a join as the one type.
def _plain(fn):
    def unified(x):
        return _floats(fn(x))

    return unified


def _floats(tree):
    if isinstance(tree, tuple):
        return tuple(map(_floats, tree))
    return np.float64(tree) if isinstance(tree, int | float | np.bool_) else tree


@pytest.mark.parametrize("native", [False, True], ids=["reference", "native"])
@pytest.mark.parametrize("fn", PROGRAMS)
def test_equals_python(fn, native):
    modules = assert_same_calls(_plain(fn), [(x,) for x in VECTORS], native=native)
    assert len(modules) == 1


def test_the_outermost_function_may_return_different_types():
    def find(x):
        for i in range(len(x)):
            x[i] += 1
            if x[i] > 4:
                return i, "found"
        if x[0] < 1:
            return x[:2]

    assert len(assert_same_calls(find, [(x,) for x in VECTORS])) == 1


@pytest.mark.parametrize("fn", [while_on_data, iterates_over_arrays, sorts_in_place])
def test_works_for_symbolic_sizes(fn):
    if fn is iterates_over_arrays:
        calls = [(np.arange(12.0),), (np.arange(12.0) - 3,)]
    else:
        calls = [(np.cos(np.arange(n * 1.0)) * 4,) for n in (5, 30, 1, 2, 17)]
    assert len(assert_same_calls(fn, calls)) <= 2


def _node_count(fn, *arguments):
    with on_reference() as modules:
        sorus.jit(fn)(*arguments)
    return sum(1 for _ in modules[0].walk())


def test_a_long_loop_is_not_copied_out():
    def scan(xs):
        h, hs = np.zeros(3), []
        for x in xs:
            h = np.tanh(h + x)
            hs.append(h)
        return np.stack(hs) + np.array([x * 2 for x in xs])

    def counted(x, steps):
        i = 0
        while i < steps:
            x, i = np.sin(x), i + 1
        return x

    assert _node_count(scan, np.ones((20, 3))) == _node_count(scan, np.ones((900, 3)))
    sizes = {_node_count(lambda x, n=n: counted(x, n), np.ones(3)) for n in (20, 900)}
    assert len(sizes) == 1


def test_what_is_known_at_compile_time_leaves_no_control_flow():
    def fn(x):
        levels, n = 0, 1000
        while n > 1:
            n, levels = n // 2, levels + 1
        for _ in range(3):
            x = x * 2 if levels > 5 else None
        return x + np.zeros(levels)[:1]

    with on_reference() as modules:
        np.testing.assert_array_equal(sorus.jit(fn)(np.ones(2)), [8, 8])
    assert not any(node.op in (P.if_, P.while_, P.for_) for node in modules[0].walk())


def test_runaway_recursion_is_an_exception():
    def descend(x):
        return x if x < 0 else descend(x + 1) + 1

    compiled = sorus.jit(descend)
    with compiling(), pytest.raises(sorus.SorusError, match="nested"):
        compiled(np.float64(1))
    assert compiled(np.float64(-1)) == -1
