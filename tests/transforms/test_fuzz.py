"""Random programs, against differences and a Python loop. SORUS_FUZZ_SEEDS says how many."""

import os
import random

import numpy as np
import pytest
from support import cpu
from support.control_programs import custom_sine
from support.transforms import build, check_batching, check_gradient, grad, normal, vmap

from sorus import primitives as P
from sorus.ir.dtypes import i64

SIZE = 3


class Program:
    """Each value is a bounded square matrix, so that any can stand for any other."""

    def __init__(self, seed):
        self.seed = seed

    def __call__(self, ops, x, y, count):
        self.random = random.Random(self.seed)
        return self.block(ops, [x, y], [count], 2, 2)

    def block(self, ops, values, indices, depth, count):
        """`indices` are sizes or integer values, each below SIZE."""
        values = list(values)
        for _ in range(self.random.randint(1, 4)):
            a, b = values[-1], self.random.choice(values)
            if depth and self.random.random() < 0.5:
                values += self.control(ops, a, b, values, indices, depth - 1)
            else:
                values.append(self.simple(ops, a, b, indices))
        return [values[-1], *self.random.choices(values, k=count - 1)]

    def index(self, ops, indices):
        index = self.random.choice(indices)
        return ops.size(index) if hasattr(index, "dtype") else index

    def simple(self, ops, a, b, indices):
        def index():
            return self.index(ops, indices)

        def picks():
            return ops.constant(self.random.choices(range(SIZE), k=SIZE), i64)

        return self.random.choice(
            [
                lambda: ops.sin(ops.add(a, b)),
                lambda: ops.tanh(ops.mul(a, b)),
                lambda: ops.tanh(ops.matmul(a, b)),
                lambda: ops.cos(ops.matmul(ops.swap_last_axes(b), a)),
                lambda: ops.sin(ops.add(a, ops.emit(P.reduce_sum, b, axes=(0,)))),
                lambda: ops.emit(P.softmax, ops.swap_last_axes(a), axes=(1,)),
                lambda: ops.where(ops.less(a, 0.123), b, ops.cos(a)),
                lambda: ops.set_row(a, index(), ops.sin(ops.row(b, index()))),
                lambda: ops.set_row(a, index(), ops.tanh(ops.matmul(ops.row(a, index()), b))),
                lambda: ops.mul(a, ops.cos(ops.sum(ops.sin(ops.slice_axis(b, 1, 0, index()))))),
                lambda: ops.emit(P.gather, a, picks(), axis=1),
                lambda: ops.emit(P.scatter, a, picks(), b, axis=0, add=False),
                lambda: custom_sine(ops, a, ops.cos(ops.sum(b))),
            ]
        )()

    def control(self, ops, a, b, values, indices, depth):
        def block(ops, *own, more=()):
            return self.block(ops, [*values, *own], [*indices, *more], depth, 2)

        def test(ops, x):
            return ops.less(ops.sum(x), 0.321)

        def counted():
            count = self.random.choice(
                [lambda: 2, lambda: SIZE, lambda: self.index(ops, indices)]
            )()
            return ops.loop(count, lambda ops, i, *state: block(ops, *state, more=[i]), b, a)

        def open_ended():
            def goes_on(ops, n, x, y):
                return ops.less(n, ops.where(test(ops, x), 1, two))

            def step(ops, n, *state):
                return ops.add(n, 1), *block(ops, *state, more=[n])

            two = ops.scalar(2, i64)
            return ops.loop_while(goes_on, step, ops.scalar(0, i64), b, a)[1:]

        def recursive():
            def body(ops, call, x, y, n):
                def deeper(ops):
                    (z,) = call(ops, *self.block(ops, [x, y], [n], 0, 2), ops.sub(n, 1))
                    return result(ops, self.block(ops, [x, ops.mul(y, z)], [n], depth, 1)[0])

                return ops.branch(ops.less(n, 1), lambda ops: result(ops, x), deeper)

            result = self.random.choice([lambda ops, x: x, lambda ops, x: ops.sin(ops.sum(x))])
            (z,) = ops.recurse(body, [result(ops, a).type], a, b, ops.scalar(2, i64))
            return [ops.mul(b, z)]

        return self.random.choice(
            [
                counted,
                counted,
                open_ended,
                recursive,
                lambda: ops.branch(test(ops, b), block, block),
                lambda: ops.checkpoint(block, a),
            ]
        )()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SORUS_FUZZ_SEEDS", "8"))))
def test_random_program(seed):
    function, choose = Program(seed), random.Random(seed)
    batch = [np.tanh(normal(2, SIZE, SIZE, seed=seed + i)) for i in (0, 1)] + [np.array([2, 1])]
    arrays = [np.asarray(x[0]) for x in batch]
    flags = choose.choice([(1, 0, 0), (0, 1, 1), (0, 0, 1), (1, 1, 0)])
    mixed = [x if flag else y for x, y, flag in zip(batch, arrays, flags, strict=True)]
    check_gradient(function, *arrays)
    check_batching(function, *mixed, flags=flags)
    if seed % 4 == 0:
        check_gradient(grad(function), *arrays)
    elif seed % 4 == 1:
        check_batching(grad(function), *mixed, flags=flags)
    elif seed % 4 == 2:
        check_gradient(vmap(function, flags), *mixed)
    else:
        cpu.check(build(grad(function), *arrays), arrays, threads=[1])
