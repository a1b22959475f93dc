"""Functions with control flow, each with arguments, for tests of the transforms."""

import numpy as np

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dtypes import f64, i64
from support.transforms import normal

PROGRAMS = {}


def program(*arrays):
    def register(function):
        PROGRAMS[function.__name__] = function, list(map(np.asarray, arrays))
        return function

    return register


def zeros(ops, *shape):
    return ops.broadcast(ops.scalar(0, f64), shape)


@program(normal(3), normal(3, seed=1))
def nested_branches(ops, x, y):
    def inner(ops):
        e = ops.exp(x)
        return ops.branch(
            ops.less(ops.row(y, 0), 0), lambda ops: [ops.mul(e, ops.sin(y)), x], lambda ops: [y, e]
        )

    return [
        *ops.branch(ops.less(ops.sum(x), 0), inner, lambda ops: [ops.mul(x, x), ops.tanh(y)]),
        *ops.branch(ops.less(0, ops.sum(x)), inner, lambda ops: [y, zeros(ops, 3)]),
    ]


@program(normal(4, 2, 3), normal(3, 5), normal(5, 5), normal(5), normal(2, 5))
def recurrent_cell(ops, xs, w, u, b, h):
    def step(ops, i, h):
        z = ops.sigmoid(ops.add(ops.matmul(ops.row(xs, i), w), b))
        c = ops.tanh(ops.matmul(ops.mul(z, h), ops.swap_last_axes(u)))
        return ops.add(ops.mul(ops.sub(1, z), h), ops.mul(z, c))

    return ops.loop(xs.shape[0], step, h)


@program(normal(3, 3), normal(3))
def matrix_times_vector(ops, w, h):
    return ops.loop(3, lambda ops, i, h: ops.tanh(ops.add(ops.matmul(w, h), ops.matmul(h, w))), h)


@program(normal(2), normal(2, seed=1), normal(2, seed=2))
def rotating_state(ops, x, y, z):
    def step(ops, i, a, b, c, same, count):
        return b, ops.mul(c, same), ops.sin(a), same, ops.add(count, 1)

    return ops.loop(4, step, x, zeros(ops, 2), y, z, ops.scalar(0, i64))[:1]


@program(normal(5, 2))
def element_by_element(ops, x):
    def step(ops, i, out):
        return ops.set_row(out, i, ops.sin(ops.row(x, i)))

    return ops.loop(x.shape[0], step, zeros(ops, *x.shape))


@program(normal(5, 2))
def running_in_place(ops, x):
    def step(ops, i, out):
        return ops.set_row(out, i + 1, ops.mul(ops.row(out, i), ops.cos(ops.row(out, i + 1))))

    return ops.loop(dims.maximum(x.shape[0] - 1, 0), step, x)


@program(normal(5, 2))
def in_place_under_a_branch(ops, x):
    def step(ops, i, out):
        previous = ops.less(ops.sum(ops.row(out, i)), 0.5)
        return ops.branch(
            previous,
            lambda ops: ops.set_row(out, i + 1, ops.mul(ops.row(out, i), ops.row(x, i))),
            lambda ops: out,
        )

    return ops.loop(dims.maximum(x.shape[0] - 1, 0), step, x)


@program(normal(3, 4), normal())
def nested_loops(ops, x, s):
    def outer(ops, i, s):
        row = ops.row(x, i)
        return ops.loop(4, lambda ops, j, s: ops.sin(ops.mul(s, ops.row(row, j))), ops.add(s, 1))

    return ops.loop(3, outer, s)


@program(normal(4, 4))
def triangular_loops(ops, x):
    def outer(ops, i, out):
        def inner(ops, j, out):
            return ops.set_row(out, i, ops.mul(ops.row(out, i), ops.cos(ops.row(out, j))))

        return ops.loop(i, inner, out)

    return ops.loop(4, outer, x)


@program(normal(4))
def growing_prefix(ops, x):
    def step(ops, i, x):
        return ops.add(x, ops.sum(ops.sin(ops.slice_axis(x, 0, 0, i + 1))))

    return ops.loop(4, step, x)


@program(normal(5), [3, 1, 0, 5])
def sizes_from_data(ops, x, counts):
    def step(ops, i, x):
        part = ops.tanh(ops.slice_axis(x, 0, 0, ops.size(ops.row(counts, i))))
        return ops.mul(x, ops.add(ops.sum(part), 0.5))

    return ops.loop(4, step, x)


@program(normal(4, 2), [3, 1, 1, -2])
def gathers_in_a_loop(ops, table, indices):
    def step(ops, i, h):
        flat = ops.reshape(ops.mul(table, 2), (8,))
        picked = ops.emit(P.gather, table, ops.row(indices, i), axis=0)
        return ops.sin(ops.add(ops.mul(h, picked), ops.slice_axis(flat, 0, 2 * i, 2)))

    return ops.loop(4, step, ops.row(table, 0))


@program(normal(2), 3)
def count_from_data(ops, x, count):
    return ops.loop(ops.size(count), lambda ops, i, y: ops.mul(ops.sin(y), x), x)


@program(normal(2, 3))
def lag_longer_than_the_loop(ops, x):
    def step(ops, i, y):
        is_late = ops.less(2, ops.sizes([i], ()))
        return ops.branch(
            is_late, lambda ops: ops.mul(y, ops.row(x, i - 3)), lambda ops: ops.sin(y)
        )

    return ops.loop(2, step, ops.row(x, 0))


@program(normal(2))
def no_steps(ops, x):
    return ops.loop(0, lambda ops, i, y: ops.sin(y), ops.mul(x, x))


@program(normal(3) * 3, normal(3, 3) * 0.2)
def loop_on_data(ops, h, u):
    return ops.loop_while(
        lambda ops, h: ops.less(0.01, ops.sum(ops.mul(h, h))),
        lambda ops, h: ops.tanh(ops.matmul(h, u)),
        h,
    )


@program(np.array([2.0, 3.0]), 0.6)
def loops_on_data_in_each_other(ops, x, rate):
    def shrink(ops, y, limit):
        return ops.loop_while(
            lambda ops, y: ops.less(limit, ops.sum(y)), lambda ops, y: ops.mul(y, rate), y
        )[0]

    def step(ops, total, y):
        y = ops.loop(2, lambda ops, i, y: ops.add(shrink(ops, y, 1), ops.sqrt(x)), y)[0]
        return ops.add(total, ops.sum(y)), y

    return ops.loop_while(lambda ops, total, y: ops.less(total, 9), step, zeros(ops), x)


@program(0.7, 4)
def scalar_recursion(ops, x, n):
    def body(ops, call, x, n):
        def deeper(ops):
            (a,), (b,) = call(ops, ops.sin(x), ops.sub(n, 1)), call(ops, x, ops.sub(n, 2))
            return ops.tanh(ops.add(ops.mul(a, x), b))

        return ops.branch(ops.less(n, 1), lambda ops: ops.mul(x, x), deeper)

    return ops.recurse(body, [x.type], x, n)


@program(normal(3), normal(3, 3), 3)
def vector_recursion(ops, x, w, n):
    def body(ops, call, x, w, n):
        def deeper(ops):
            y, total = call(ops, ops.cos(x), w, ops.sub(n, 1))
            return ops.tanh(ops.matmul(y, w)), ops.add(total, ops.sum(ops.mul(x, y)))

        return ops.branch(ops.less(n, 1), lambda ops: [x, zeros(ops)], deeper)

    return ops.recurse(body, [x.type, zeros(ops).type], x, w, n)


@program(0.4, 2)
def recursion_through_loops(ops, x, n):
    def body(ops, call, x, n):
        def step(ops, i, y):
            return ops.sin(ops.add(call(ops, y, ops.sub(n, 1))[0], x))

        return ops.loop(ops.size(n), step, ops.mul(x, x))

    return ops.recurse(body, [x.type], x, n)


@program(normal(3, 2), normal(2, 2), normal(2))
def checkpoints(ops, xs, w, h):
    def step(ops, i, h):
        def block(ops, h):
            inner = ops.checkpoint(lambda ops: ops.exp(ops.row(xs, i)))[0]
            return ops.tanh(ops.add(ops.matmul(h, w), inner))

        return ops.checkpoint(block, h)

    return ops.loop(3, step, h)


def custom_sine(ops, x, scale):
    """`sin(x) * scale`, with its true gradient as a custom one."""
    return ops.custom_vjp(
        lambda ops, x, scale: ops.mul(ops.sin(x), scale),
        lambda ops, x, scale: [ops.mul(ops.sin(x), scale), ops.mul(ops.cos(x), scale), ops.sin(x)],
        lambda ops, slope, sine, g: [ops.mul(g, slope), ops.sum(ops.mul(g, sine))],
        x,
        scale,
    )[0]


@program(normal(3), 1.5)
def custom_gradients(ops, x, scale):
    (y,) = ops.loop(3, lambda ops, i, y: custom_sine(ops, y, scale), custom_sine(ops, x, scale))
    return ops.loop_while(
        lambda ops, y: ops.less(0.3, ops.sum(ops.abs_(y))),
        lambda ops, y: custom_sine(ops, y, ops.mul(scale, 0.3)),
        y,
    )
