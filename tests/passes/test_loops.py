"""The passes over loops and branches. `run_passes` compares values before and after."""

import numpy as np
import pytest
from support import flow
from support.ir import only_node, op_counts, op_names, run_passes, tensor

from sorus import primitives as P
from sorus.backends import reference
from sorus.errors import ExecutionIndexError
from sorus.ir import dims
from sorus.ir.dtypes import boolean, f32, i64
from sorus.ir.verifier import verify
from sorus.passes.claims import holds_at_every_index
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget

N, M, K = map(dims.symbol, "nmk")
FLAG = tensor(dtype=boolean)


def simplified(main, *types, **options):
    module = flow.module_of(main, *types)
    run_passes(module, simplify, **options)
    return module


def inside(module, op=P.for_):
    return [node.op.name for node in only_node(module, op).regions[0].walk()]


def unary(op, x):
    return lambda ops: ops.emit(op, x)


@pytest.mark.parametrize(("condition", "left"), [(True, "exp"), (False, "sin")])
def test_a_known_branch_is_inlined(condition, left):
    def main(ops, x):
        return flow.if_(ops, ops.constant(condition), unary(P.exp, x), unary(P.sin, x))

    assert op_names(simplified(main, tensor(4))) == [left]


def test_an_inlined_branch_may_bind_a_name_that_is_bound_again():
    def counted(ops, size):
        ops.emit_all(P.bind_size, [size], {"symbol": K})
        return flow.total(ops, ops.emit(P.iota, size=K))

    def main(ops, a, b):
        (first,) = flow.if_(ops, ops.constant(True), lambda ops: counted(ops, a), lambda ops: a)
        return first, counted(ops, b)

    scalar = tensor(dtype=i64)
    assert "if" not in op_names(simplified(main, scalar, scalar, inputs=[np.array(3), np.array(5)]))


def sum_of_rows(count, place=lambda i: i):
    def main(ops, x):
        def body(ops, i, total):
            return ops.apply(P.add, total, flow.row(ops, x, place(i)))

        return flow.for_(ops, count, body, flow.filled(ops, 1, x.shape[1:], f32))

    return main


@pytest.mark.parametrize(("count", "loops"), [(0, 0), (1, 0), (2, 1)])
def test_a_counted_loop_of_no_or_one_turn_vanishes(count, loops):
    assert op_counts(simplified(sum_of_rows(count), tensor(3, 4)))["for"] == loops


def test_a_single_turn_that_must_fail_still_fails_when_it_runs():
    module = flow.module_of(sum_of_rows(1, lambda i: i - 1), tensor(3, 4))
    simplify(module, Budget())
    verify(module)
    with pytest.raises(ExecutionIndexError):
        reference.run(module, [np.ones((3, 4), f32)])


@pytest.mark.parametrize(("starts", "left"), [(False, []), (True, ["exp"])])
def test_an_open_loop_of_no_or_one_turn_vanishes(starts, left):
    def main(ops, x):
        def body(ops, x):
            return ops.constant(False), ops.emit(P.exp, x)

        return flow.while_(ops, ops.constant(starts), body, x)

    assert op_names(simplified(main, tensor(4))) == left


def test_state_that_never_changes_is_dropped():
    def main(ops, x, scale):
        def body(ops, i, x, scale):
            return ops.apply(P.mul, x, scale), scale

        return flow.for_(ops, 3, body, x, scale)

    module = simplified(main, tensor(4), tensor(4))
    assert len(only_node(module, P.for_).outputs) == 1
    assert module.main.results[1] is module.main.params[1]


def test_state_that_swaps_is_kept():
    def main(ops, x, y):
        return flow.for_(ops, 3, lambda ops, i, x, y: (y, x), x, y)[0]

    assert len(only_node(simplified(main, tensor(4), tensor(4)), P.for_).outputs) == 2


def test_an_unused_tape_vanishes_through_nested_loops_and_branches():
    def main(ops, x, flag):
        def inner(ops, j, x, tape):
            def record(ops):
                return flow.set_row(ops, tape, j, ops.emit(P.exp, x))

            return ops.emit(P.sin, x), *flow.if_(ops, flag, record, lambda ops: tape)

        def outer(ops, i, *state):
            return flow.for_(ops, 5, inner, *state)

        return flow.for_(ops, 2, outer, x, flow.filled(ops, 0, (5, 4), f32))[0]

    assert op_names(simplified(main, tensor(4), FLAG)) == ["for", "for", "sin"]


def test_state_that_an_effect_or_the_condition_reads_is_kept():
    def main(ops, x):
        def body(ops, left, shown, unused):
            flow.assert_(ops, ops.apply(P.less, shown, 99))
            left, shown, unused = (ops.apply(P.sub, y, 1) for y in (left, shown, unused))
            return ops.apply(P.less, 0, left), left, shown, unused

        flow.while_(ops, ops.apply(P.less, 0, x), body, x, x, x)
        return x

    module = simplified(main, tensor(dtype=i64), inputs=[np.array(4)])
    assert len(only_node(module, P.while_).outputs) == 2


def test_branch_results_that_agree_or_are_unused_are_dropped():
    def main(ops, x, flag):
        def arm(op):
            return lambda ops: (x, ops.emit(op, x), ops.emit(P.tanh, x))

        return flow.if_(ops, flag, arm(P.exp), arm(P.sin))[:2]

    assert op_names(simplified(main, tensor(4), FLAG)) == ["if", "exp", "sin"]


def test_invariant_work_leaves_all_the_loops_that_it_can():
    def main(ops, x, w):
        def outer(ops, i, x):
            def inner(ops, j, y):
                weights = ops.emit(P.tanh, ops.transpose(w, [1, 0]))
                return ops.apply(P.add, ops.matmul(y, weights), ops.emit(P.sin, x))

            return flow.for_(ops, 3, inner, x)

        return flow.for_(ops, 2, outer, x)

    names = op_names(simplified(main, tensor(2, 4), tensor(4, 4)))
    assert names == ["transpose", "tanh", "for", "sin", "for", "matmul", "add"]


def test_work_that_may_fail_stays_in_a_loop_that_may_not_run():
    def main(ops, x, index, _):
        def body(ops, i, total):
            picked = ops.apply(P.add, ops.emit(P.gather, x, index, axis=0), flow.row(ops, x, 7))
            return ops.apply(P.add, total, picked)

        return flow.for_(ops, M, body, ops.scalar(0, f32))

    inputs = [np.ones(2, f32), np.array(99), np.ones(0, f32)]
    module = simplified(main, tensor("n"), tensor(dtype=i64), tensor("m"), inputs=inputs)
    assert {"gather", "require", "slice"} <= set(inside(module))


@pytest.mark.parametrize(("prints_first", "stays"), [(False, False), (True, True)])
def test_an_invariant_check_leaves_a_loop_that_runs_but_passes_no_effect(prints_first, stays):
    def main(ops, x):
        def body(ops, i, total):
            if prints_first:
                flow.host(ops, 0)
            return ops.apply(P.add, total, flow.row(ops, x, 2))

        return flow.for_(ops, 3, body, ops.scalar(0, f32))

    module = flow.module_of(main, tensor("n"))
    simplify(module, Budget())
    assert ("require" in inside(module)) == ("slice" in inside(module)) == stays


@pytest.mark.parametrize(
    ("op", "shape", "branches"), [(P.neg, (), 0), (P.neg, (40,), 1), (P.exp, (), 1)]
)
def test_only_a_cheap_branch_on_scalars_becomes_where(op, shape, branches):
    def main(ops, x, flag):
        return flow.if_(ops, flag, unary(op, x), unary(P.abs_, x))

    assert op_counts(simplified(main, tensor(*shape), FLAG))["if"] == branches


def test_a_branch_that_guards_a_check_stays():
    def main(ops, x):
        has_one = ops.apply(P.less, 0, flow.number(ops, N))
        return flow.if_(ops, has_one, lambda ops: flow.row(ops, x, 0), lambda o: o.scalar(0, f32))

    assert "if" in op_names(simplified(main, tensor("n"), sizes={"n": 0}))


@pytest.mark.parametrize(
    ("size", "count", "place"),
    [
        (5, 5, lambda i: i),
        (9, 4, lambda i: 2 * i + 1),
        (N, N, lambda i: i),
        (N, N, lambda i: N - 1 - i),
        (N, dims.maximum(N - 1, 0), lambda i: i + 1),
        (N, dims.minimum(N, 3), lambda i: i),
        (N, N // 2, lambda i: 2 * i + 1),
        (N, (N + 1) // 2, lambda i: 2 * i),
    ],
)
def test_an_index_within_the_count_needs_no_check(size, count, place):
    assert "require" not in op_names(simplified(sum_of_rows(count, place), tensor(size, 4)))


def test_the_proof_never_accepts_an_index_out_of_range():
    i = dims.symbol("i")
    counts = [4, N, N + 1, N // 2, M, dims.maximum(N - 2, 0), dims.minimum(N, M)]
    places = [i, i + 1, i - 1, 2 * i, N - i, N - 1 - i, i * i, i // 2, i * M, dims.minimum(i, 2)]
    for count in counts:
        for place in places:
            zero = dims.maximum(-place, place + 1 - N, 0)
            if holds_at_every_index(zero, i, count):
                for sizes in ({"n": n, "m": m} for n in range(7) for m in range(7)):
                    turns = range(dims.evaluate(count, sizes))
                    assert not any(dims.evaluate(zero, sizes | {"i": k}) for k in turns)


def test_a_spent_budget_changes_nothing():
    module = flow.module_of(sum_of_rows(1), tensor(3, 4))
    simplify(module, Budget(0))
    assert "for" in op_names(module)
