"""`stop_gradient`, `checkpoint` and `custom_vjp`, alone and under other transforms."""

import numpy as np
import pytest
from support import cpu
from support.control_programs import zeros
from support.ir import op_counts
from support.transforms import build, check_batching, grad, normal, run, vjp, vmap

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir.dtypes import f64


def slope(function):
    """The gradient of the sum of one result, by the first argument."""

    def gradient(ops, x, *rest):
        (y,), pullback = vjp(ops, lambda ops, x: function(ops, x, *rest), [x])
        return pullback(ops, [ops.broadcast(ops.scalar(1, f64), y.shape)])[0] or zeros(
            ops, *x.shape
        )

    return gradient


def value_under_an_inner_gradient(function):
    def value(ops, x):
        (y,), pullback = vjp(ops, function, [x])
        pullback(ops, [y])
        return y

    return value


def half_stopped(ops, x):
    return ops.mul(x, ops.emit(P.stop_gradient, x))


def false_square(ops, x):
    """Its custom gradient is 5x, which tells it from the true one."""

    def backward(ops, saved, g):
        ops.print(g)
        return ops.mul(ops.mul(saved, g), 5)

    return ops.custom_vjp(
        lambda ops, x: ops.mul(x, x), lambda ops, x: [ops.mul(x, x), x], backward, x
    )[0]


def in_a_loop_on_data(function):
    def looped(ops, x):
        step = lambda ops, y, n: [function(ops, y), ops.add(n, 1)]  # noqa: E731
        return ops.loop_while(lambda ops, y, n: ops.less(n, 1), step, x, zeros(ops))[0]

    return looped


def in_a_function(function):
    return lambda ops, x: ops.recurse(lambda ops, call, x: function(ops, x), [x.type], x)[0]


WRAPPERS = {
    "alone": lambda function: function,
    "batch": vmap,
    "inner gradient": value_under_an_inner_gradient,
    "loop": in_a_loop_on_data,
    "call": in_a_function,
    "checkpoint": lambda function: lambda ops, x: ops.checkpoint(function, x)[0],
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_marks_hold_within_other_constructs(wrap):
    x, printed = np.array([1.0, -3.0]), []
    np.testing.assert_array_equal(run(slope(wrap(half_stopped)), x)[0], x)
    np.testing.assert_array_equal(run(slope(wrap(false_square)), x, printed=printed)[0], 5 * x)
    assert len(printed) == (2 if wrap in (vmap, value_under_an_inner_gradient) else 1)


def test_a_second_derivative_goes_through_the_custom_rule():
    assert run(slope(slope(false_square)), 3.0) == [5]


def test_forward_runs_once_in_place_of_primal():
    def saying(number, residuals):
        def function(ops, x):
            ops.print(ops.scalar(number, f64))
            return [ops.exp(x)] * (1 + residuals)

        return function

    def function(ops, x):
        return ops.custom_vjp(saying(1, 0), saying(2, 1), lambda ops, y, g: ops.mul(y, g), x)

    for transformed, expected in (function, 1), (slope(function), 2):
        printed = []
        assert run(transformed, 0.0, printed=printed) == [1]
        assert printed == [(expected,)]


def scaled_by(scale):
    def function(ops, x):
        product = lambda ops, x: ops.mul(x, scale)  # noqa: E731
        return ops.custom_vjp(product, product, product, x)[0]

    return function


def test_a_custom_gradient_may_read_only_inactive_outer_values():
    inner = slope(lambda ops, x, scale: ops.sin(scaled_by(scale)(ops, x)))
    assert run(inner, 0.0, 3.0) == [3]
    check_batching(inner, 0.5, [3.0, 4.0], flags=[False, True])
    for function in (
        lambda ops, scale, x: scaled_by(scale)(ops, x),
        lambda ops, scale, x: inner(ops, x, scale),
    ):
        with pytest.raises(UnsupportedError, match=r"^test: .* pass that value as an argument"):
            run(slope(function), 3.0, 1.0)


def test_a_checkpoint_is_computed_again_after_all_passes():
    def function(ops, x, w):
        def block(ops, x):
            return ops.matmul(ops.tanh(ops.matmul(x, ops.exp(w))), w)

        return ops.sin(*ops.checkpoint(block, x))

    arrays = [normal(3, 4), normal(4, 4)]
    module = build(grad(function), *arrays)
    cpu.check(module, arrays, threads=[1])
    counts = op_counts(module)
    assert (counts["tanh"], counts["exp"], counts["checkpoint"]) == (2, 2, 0)


def test_a_loop_keeps_nothing_from_inside_a_checkpoint():
    def function(ops, h, w, v):
        def block(ops, h):
            return ops.matmul(ops.tanh(ops.matmul(h, w)), v)

        return ops.loop(7, lambda ops, i, h: ops.checkpoint(block, h), h)

    module = build(grad(function), normal(2, 3), normal(3, 50), normal(50, 3))
    shapes = [value.shape for node in module.walk() if node.op is P.for_ for value in node.outputs]
    assert [shape for shape in shapes if shape[0] == 7] == [(7, 2, 3)]
