"""What a gradient saves and computes, and how its code grows."""

import math
from collections import Counter

import pytest
from support.control_programs import PROGRAMS
from support.ir import op_counts, tensor
from support.transforms import build, grad, normal, run, vmap

from sorus import compiler
from sorus import primitives as P
from sorus.ir.dtypes import f64, i64
from sorus.ir.primitive import Fusion


def simplified(function, *examples):
    module = build(function, *examples)
    compiler.optimize(module, "simplify")
    return module


def in_loops(module):
    return [node for loop in module.main if loop.op.repeats for node in loop.regions[0].walk()]


@pytest.mark.parametrize(
    "name", ["element_by_element", "running_in_place", "in_place_under_a_branch"]
)
@pytest.mark.parametrize("transform", [grad, lambda f: grad(grad(f))])
def test_a_step_that_touches_one_row_costs_one_row(name, transform):
    module = simplified(transform(PROGRAMS[name][0]), normal(1000, 2))
    assert max(y.type.size for node in module.walk() for y in node.outputs) <= 2000
    for node in in_loops(module):
        is_free = node.regions or node.op is P.update_slice or node.op.fusion is Fusion.VIEW
        assert is_free or all(y.type.size <= 2 for y in node.outputs)


def test_gathers_through_a_reshape_add_in_place():
    def function(ops, table, indices):
        def step(ops, i, table):
            flat, index = ops.reshape(table, (2000,)), ops.row(indices, i)
            picked = ops.sin(ops.emit(P.gather, flat, index, axis=0))
            return ops.set_row(table, i, ops.broadcast(picked, (2,)))

        return ops.loop(5, step, table)

    module = simplified(grad(function), normal(1000, 2), tensor(5, dtype=i64))
    large = {node.op for node in in_loops(module) if any(y.type.size > 10 for y in node.outputs)}
    assert large == {P.reshape, P.update_slice, P.scatter}


def test_weights_get_one_product_after_the_loop():
    function, (xs, *rest) = PROGRAMS["recurrent_cell"]
    module = simplified(grad(function), tensor("steps", *xs.shape[1:], dtype=f64), *rest)
    inside = Counter(node.op for node in in_loops(module))
    # Two in the forward step, and one for each of their left operands in the backward step.
    assert (inside[P.matmul], op_counts(module)["matmul"], inside[P.reduce_sum]) == (4, 6, 0)
    forward = next(node for node in module.main if node.op is P.for_)
    # The state, and tapes of it, the sigmoid and the tanh. The input is its own tape.
    assert [y.rank for y in forward.outputs] == [2, 3, 3, 3]


def test_what_no_step_changes_is_not_taped():
    def function(ops, x, w):
        def step(ops, i, y, same):
            return ops.add(y, ops.mul(ops.exp(w), ops.sin(same))), same

        return ops.loop(9, step, x, w)

    module = build(grad(function), normal(2), normal(2))
    assert all(y.type.size <= 2 for node in module.walk() for y in node.outputs)


def test_recursion_to_a_number_makes_each_call_once(monkeypatch):
    function, _ = PROGRAMS["scalar_recursion"]
    calls, call = [], P.call.reference

    def counted(*arguments, callee):
        calls[-1] += 1
        return call(*arguments, callee=callee)

    monkeypatch.setitem(vars(P.call), "reference", counted)
    for transformed in function, grad(function):
        calls.append(0)
        run(transformed, 0.7, 6)
    assert calls[0] == calls[1] > 0


def test_a_derived_function_is_made_once():
    function, arrays = PROGRAMS["vector_recursion"]

    def twice(ops, x, w, n):
        y, _ = function(ops, x, w, n)
        return ops.emit_all(P.call, [y, w, n], y.node.attrs)

    assert len(build(grad(twice), *arrays).functions) <= 3


def in_sequence(count):
    def function(ops, x):
        for _ in range(count):
            (x,) = ops.loop(3, lambda ops, i, y: ops.mul(ops.sin(y), y), x)
            (x,) = ops.branch(ops.less(x, 0), lambda ops, x=x: ops.exp(x), lambda ops, x=x: x)
        return x

    return function


def nested_branches(count):
    def function(ops, x, depth=count):
        if depth == 0:
            return x
        y = ops.mul(x, 2)
        return ops.branch(
            ops.less(x, depth), lambda ops: ops.exp(y), lambda ops: function(ops, y, depth - 1)
        )

    return function


def nested_loops(count):
    def function(ops, x, depth=count):
        if depth == 0:
            return ops.sin(x)
        return ops.loop(2, lambda ops, i, y: function(ops, y, depth - 1), x)

    return function


@pytest.mark.parametrize("transform", [grad, vmap])
@pytest.mark.parametrize("family", [in_sequence, nested_branches, nested_loops])
def test_code_grows_linearly(family, transform):
    x = normal(2) if transform is vmap else normal()
    small, large = (sum(1 for _ in build(transform(family(n)), x).walk()) for n in (3, 24))
    assert math.log(large / small, 8) < 1.1
