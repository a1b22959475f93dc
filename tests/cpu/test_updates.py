"""Updates and overwritten inputs: right in every case, and in place where they can be."""

import numpy as np
import pytest
from support import flow
from support.ir import random_array, tensor

from sorus import primitives as P
from sorus.errors import ExecutionError, InternalError
from sorus.ir import dims
from sorus.ir.dtypes import BY_SHORT_NAME, boolean, f32, i64
from sorus.ir.parser import parse
from sorus.ir.printer import to_text

N = dims.symbol("n")
VECTOR, INT, FLAG = tensor("n", dtype=i64), tensor(dtype=i64), tensor(dtype=boolean)


def whole_passes(module, **options):
    """The launches that go over a whole array of `n` rows."""
    launches = flow.launches(module, **options)
    return [x.name for x in launches if x.name != "scatter" and N in x.writes[0].shape]


def fill(ops, i, tape):
    return flow.set_row(ops, tape, i, flow.number(ops, i * i))


def fill_under_a_branch(ops, i, tape):
    is_odd = ops.cast(flow.number(ops, i % 2), boolean)
    return flow.if_(ops, is_odd, lambda ops: fill(ops, i, tape), lambda ops: tape)


def fill_in_an_inner_loop(ops, i, tape):
    return flow.for_(ops, i, fill_under_a_branch, tape)


def fill_in_an_open_loop(ops, i, tape):
    def body(ops, k, tape):
        tape = flow.set_row(ops, tape, flow.bind(ops, k), flow.number(ops, i))
        k = ops.apply(P.sub, k, 2)
        return ops.apply(P.less, 0, k), k, tape

    return flow.while_(ops, ops.constant(True), body, flow.number(ops, i), tape)[1]


def fill_by_scatter(ops, i, tape):
    place = flow.number(ops, i // 2)
    return ops.emit(P.scatter, tape, place, place, axis=0, add=True)


def copy_within(ops, i, tape):
    return flow.set_row(ops, tape, i, flow.row(ops, tape, i // 2))


def fill_through_a_view(ops, i, tape):
    column = ops.transpose(ops.reshape(tape, [1, N]), [1, 0])
    return ops.reshape(fill(ops, i, column), [N])


def sort_by_swaps(ops, i, x):
    def compare(ops, j, x):
        a, b = flow.row(ops, x, j), flow.row(ops, x, i)

        def swap(ops):
            return flow.set_row(ops, flow.set_row(ops, x, j, b), i, a)

        return flow.if_(ops, ops.apply(P.less, b, a), swap, lambda ops: x)

    return flow.for_(ops, i, compare, x)


@pytest.mark.parametrize(
    "body",
    [
        fill,
        fill_under_a_branch,
        fill_in_an_inner_loop,
        fill_in_an_open_loop,
        fill_by_scatter,
        copy_within,
        fill_through_a_view,
        sort_by_swaps,
    ],
)
def test_a_loop_updates_its_state_in_place(body):
    module = flow.module_of(lambda ops, x: flow.for_(ops, N, body, x), VECTOR)
    result, x = flow.agrees(module, *([random_array([n], i64)] for n in (0, 1, 13)))
    assert whole_passes(module, in_loops=True) == []
    assert whole_passes(module) == ["copy"]
    if body is sort_by_swaps:
        flow.assert_equal([result], [np.sort(x)])


def test_an_operand_with_a_later_use_is_left_alone():
    def main(ops, x):
        x = ops.apply(P.add, x, 1)
        changed = flow.for_(ops, N, fill, x)[0]
        return ops.apply(P.sub, changed, x), flow.set_row(ops, x, 0, ops.scalar(7, i64)), x

    flow.agrees(flow.module_of(main, VECTOR), [random_array([40], i64)])


@pytest.mark.parametrize(("source", "start", "step"), [(0, 1, 1), (1, 0, 1), (0, N - 1, -1)])
def test_an_update_may_overlap_its_operand(source, start, step):
    def main(ops, x):
        window = ops.slice_axis(x, 0, source, N - 1)
        return ops.emit(P.update_slice, x, window, starts=(start,), steps=(step,))

    flow.agrees(flow.module_of(main, VECTOR, overwrites={0: 0}), [np.arange(100)], [np.arange(1)])


@pytest.mark.parametrize("name", ["f32", "f16", "bool", "u8"])
def test_scatter_applies_repeated_indices_in_order(name):
    dtype = BY_SHORT_NAME[name]

    def main(ops, x, indices, updates):
        return [ops.emit(P.scatter, x, indices, updates, axis=1, add=add) for add in (False, True)]

    module = flow.module_of(
        main,
        tensor(3, 4, "n", dtype=dtype),
        tensor("m", dtype=i64),
        tensor(3, "m", "n", dtype=dtype),
    )
    sets = [
        [random_array([3, 4, n], dtype), np.array(at, i64), random_array([3, len(at), n], dtype, 1)]
        for n, at in [(19, [1, -3, 3, 1, -4]), (0, [2]), (5, [])]
    ]
    flow.agrees(module, *sets)


def test_a_bad_index_leaves_the_array_as_it_was():
    def main(ops, x, indices):
        return ops.emit(P.scatter, x, indices, indices, axis=0, add=False)

    module = flow.module_of(main, VECTOR, tensor(3, dtype=i64), overwrites={0: 0})
    entry, x = flow.native(module), np.zeros(50, i64)
    assert whole_passes(module) == []
    with pytest.raises(IndexError, match="index 50 is out of range for axis 0") as caught:
        entry(x, np.array([1, 50, 2]))
    assert isinstance(caught.value, ExecutionError)
    assert not x.any()


def descend(ops, w, g):
    return ops.apply(P.sub, w, ops.apply(P.mul, g, 3))


def test_a_step_of_descent_is_one_pass():
    module = flow.module_of(descend, VECTOR, VECTOR, overwrites={0: 0})
    w, g = flow.agrees(module, [np.full(40, 10), np.arange(40)])
    flow.assert_equal([w], [10 - 3 * g])
    assert whole_passes(module) == ["mul+sub"]


@pytest.mark.parametrize(
    ("main", "overwrites"),
    [
        (lambda ops, a, b: (b, a), {0: 0, 1: 1}),
        (lambda ops, a, b: (a, descend(ops, a, b), a), {1: 0, 2: 1}),
        (lambda ops, a, b: (descend(ops, a, b), descend(ops, b, a)), {0: 0, 1: 1}),
        (lambda ops, a, b: [descend(ops, a, b)] * 3, {0: 0, 1: 1}),
        (lambda ops, a, b: (a, ops.slice_axis(b, 0, N - 1, N, -1)), {0: 0, 1: 1}),
        (lambda ops, a, b: (ops.broadcast(flow.row(ops, a, 1), [N]), a), {0: 0}),
    ],
)
def test_other_outputs_read_the_old_value(main, overwrites):
    module = flow.module_of(main, VECTOR, VECTOR, overwrites=overwrites)
    module = parse(to_text(module))
    assert module.overwrites == overwrites
    flow.agrees(module, [np.arange(40), np.arange(40) ** 2])


def check_between_steps(ops, w, flag):
    w = flow.set_row(ops, ops.apply(P.mul, w, 2), 0, ops.scalar(9, i64))
    flow.assert_(ops, flag)
    return ops.apply(P.add, w, 1)


def check_of_the_same_expression(ops, w, flag):
    def changed():
        return flow.set_row(ops, w, 0, ops.scalar(9, i64))

    flow.assert_(ops, ops.apply(P.less, flow.total(ops, changed()), 0))
    return changed()


def check_in_a_loop(ops, w, flag):
    def body(ops, i, w):
        flow.assert_(ops, ops.apply(P.less, flow.number(ops, i), 5))
        return fill(ops, i, w)

    return flow.for_(ops, N, body, w)


def check_of_a_size_after_a_callback(ops, w, flag):
    flow.host(ops, 0, flag)
    doubled = ops.apply(P.mul, w, 2)
    ops.require_zero(N - 1, ("failed",))
    return flow.set_row(ops, doubled, 0, ops.scalar(9, i64))


@pytest.mark.parametrize(
    "main",
    [
        check_between_steps,
        check_of_the_same_expression,
        check_in_a_loop,
        check_of_a_size_after_a_callback,
    ],
)
def test_nothing_is_written_before_an_earlier_check(main):
    entry = flow.native(flow.module_of(main, VECTOR, FLAG, overwrites={0: 0}), [lambda flag: None])
    w = np.ones(40, i64)
    with pytest.raises(ExecutionError, match="failed"):
        entry(w, np.array(False))
    assert (w == 1).all()


def test_a_callback_sees_the_old_contents_of_the_callers_array():
    def main(ops, w):
        doubled = ops.apply(P.mul, w, 2)
        flow.host(ops, 0, doubled)
        return ops.apply(P.add, doubled, 1)

    w, seen = np.ones(40, f32), []
    module = flow.module_of(main, tensor("n"), overwrites={0: 0})
    assert flow.native(module, [lambda doubled: seen.extend([doubled[0], w[0]])])(w) == ()
    assert [*seen, w[0]] == [2, 1, 3]


def test_updates_at_computed_indices_copy_nothing():
    def main(ops, a, b, i, j):
        return [flow.set_row(ops, x, flow.bind(ops, at), at) for x, at in ((a, i), (b, j))]

    module = flow.module_of(main, VECTOR, VECTOR, INT, INT, overwrites={0: 0, 1: 1})
    flow.agrees(module, [np.zeros(40, i64), np.zeros(40, i64), 3, 39])
    assert whole_passes(module) == []


@pytest.mark.parametrize("overwrites", [{0: 1}, {0: 2}, {0: 0, 1: 0}])
def test_the_verifier_refuses_a_bad_overwrite(overwrites):
    with pytest.raises(InternalError, match="overwrit"):
        flow.module_of(lambda ops, x, flag: (x, x), VECTOR, FLAG, overwrites=overwrites)
