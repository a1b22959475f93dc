"""Small inputs that released compilers got wrong, and faults that this backend once had."""

import numpy as np
import pytest
from support.cpu import check, compiled
from support.ir import build, random_array, tensor

from sorus import primitives as P
from sorus.errors import ExecutionError
from sorus.ir import dims
from sorus.ir.dtypes import boolean, f32, i32, i64

NAN, INF = np.nan, np.inf


def run(function, *arrays):
    module = build(function, *(tensor(*x.shape, dtype=x.dtype) for x in arrays))
    (result,) = compiled(module).run(arrays)
    return result


def assert_equal(actual, expected, dtype=f32):
    np.testing.assert_array_equal(actual, np.array(expected, dtype), strict=True)


def test_a_transpose_that_moves_nothing():
    def function(ops, a, b, c):
        return ops.apply(P.add, ops.matmul(ops.emit(P.transpose, a, perm=(0, 1)), b), c)

    a, b, c = np.arange(12, dtype=f32).reshape(3, 2, 2)
    assert_equal(run(function, a, b, c), a @ b + c)


def test_a_look_alike_of_attention():
    def function(ops, q, k, v):
        scores = ops.apply(P.mul, ops.matmul(q, ops.transpose(k, (0, 2, 3, 1))), 0.5)
        return ops.matmul(ops.emit(P.softmax, scores, axes=(3,)), v)

    check(build(function, *[tensor(2, 4, 4, 4)] * 3))


def test_casts_do_not_merge():
    x = np.array([-0.2, -0.1, 0, 0.1, 0.2], f32)
    assert_equal(run(lambda ops, x: ops.cast(ops.cast(x, i32), boolean), x), [False] * 5, boolean)


def test_an_empty_contraction():
    assert_equal(run(P.Ops.matmul, np.ones((4, 0), f32), np.ones((0, 4), f32)), np.zeros((4, 4)))


def test_nan_passes_through_maximum():
    rows = np.array([[NAN, 1], [2, NAN]], f32)
    assert_equal(run(lambda ops, x: ops.apply(P.maximum, x, 0), rows), rows)
    assert_equal(run(lambda ops, x: ops.emit(P.reduce_max, x, axes=(1,)), rows), [[NAN], [NAN]])


def test_multiplying_by_zero():
    x = np.array([NAN, INF, 1], f32)
    assert_equal(run(lambda ops, x: ops.apply(P.mul, x, 0), x), [NAN, NAN, 0])


def test_integer_division_never_traps():
    x, y = np.array([-(2**31), 7], i32), np.array([-1, 0], i32)
    assert_equal(run(lambda ops, x, y: ops.apply(P.floor_div, x, y), x, y), [-(2**31), 0], i32)


def test_results_are_fresh_arrays():
    def function(ops, x):
        y, fixed = ops.apply(P.neg, x), ops.constant(np.ones(3, f32))
        return [ops.apply(P.add, x, 0), x, y, y, fixed]

    program, x = compiled(build(function, tensor(3)), guarded=False), random_array(3)
    arrays = [x, *program.run([x]), *program.run([x])]
    for index, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


@pytest.mark.parametrize("rows", [0, "n"])
def test_a_gather_of_nothing_checks_its_indices(rows):
    def function(ops, x, indices):
        return ops.emit(P.gather, x, indices, axis=1)

    program = compiled(build(function, tensor(rows, 3), tensor(2, dtype=i64)))
    x = np.ones((0, 3), f32)
    assert program.run([x, np.array([2, -3])])[0].shape == (0, 2)
    with pytest.raises(ExecutionError, match="index 3 is out of range for axis 1"):
        program.run([x, np.array([0, 3])])


def test_a_gather_of_one_repeated_element_checks_all_its_indices():
    def function(ops, indices):
        return ops.emit(P.gather, ops.broadcast(ops.scalar(7, i64), (5,)), indices, axis=0)

    program, good = compiled(build(function, tensor("n", dtype=i64))), np.arange(83) % 10 - 5
    assert program.run([good])[0].tolist() == [7] * 83
    for place, bad in (0, 5), (41, -6), (82, 2**63 - 1), (81, -(2**63)):
        with pytest.raises(ExecutionError, match=f"index {bad} is out of range"):
            program.run([np.where(np.arange(83) == place, bad, good)])


def test_an_empty_part_of_one_element():
    """An axis of size 1 has no stride, so a view of none of it looks like a broadcast."""

    def function(ops, x, empty, filler):
        part = ops.slice_axis(x, 0, 0, dims.minimum(empty.shape[0], 1))
        padded = ops.emit(P.pad, part, filler, low=(1 - part.shape[0],), high=(0,))
        return [padded, ops.emit(P.reduce_sum, part, axes=(0,))]

    check(build(function, tensor(1), tensor("n"), tensor()), {"n": 0}, {"n": 2})
    check(build(function, tensor(1), tensor(0), tensor()))


def test_a_sum_of_one_element_of_a_transposed_operand():
    def function(ops, x):
        return ops.emit(P.reduce_sum, ops.transpose(x, (1, 0, 2)), axes=(2,))

    check(build(function, tensor(64, 48, 1)))
