"""The kernels that only certain sizes choose, for the order in which they touch memory."""

import numpy as np
from support.cpu import Case, check_cases, compiled, constant, launches_of, module_of
from support.ir import random_array, tensor
from support.windows import pool

from sorus import primitives as P
from sorus.ir.dtypes import f16, f32, f64, i8, i32


def biased(ops, a, b, bias):
    return ops.apply(P.add, ops.matmul(a, b), bias)


def transposed_left(ops, a, b):
    return ops.matmul(ops.swap_last_axes(a), b)


def transposed_right(ops, a, b):
    return ops.matmul(a, ops.swap_last_axes(b))


THIN = [
    Case("one row", P.Ops.matmul, [tensor(1, "k"), tensor("k", "n")]),
    Case("uneven tiles", biased, [tensor(13, 101), tensor(101, 99), tensor(99)]),
    Case("batched", transposed_left, [tensor(3, 64, 2, dtype=f64), tensor(3, 64, 96, dtype=f64)]),
]
SHALLOW = [
    Case("lone rows", transposed_right, [tensor(2, "m", "k"), tensor(2, 21, "k")]),
    Case("any", biased, [tensor("m", "k"), tensor("k", "n"), tensor("m", "n")]),
    Case("weights", lambda ops, a: ops.matmul(a, constant(ops, 70, 301)), [tensor("m", 70)]),
]


def over(op, axes, *shape, dtype=f32):
    return Case(
        f"{op} {shape}", lambda ops, x: ops.emit(op, x, axes=axes), [tensor(*shape, dtype=dtype)]
    )


def doubled_and_summed(ops, x):
    y = ops.apply(P.add, x, x)
    return ops.emit(P.concat, y, ops.emit(P.reduce_sum, y, axes=(0,)), axis=0)


COLUMNS = [
    over(P.reduce_mean, (0,), "m", "n"),
    over(P.reduce_max, (0, 2), 2, 3, "m", "n", dtype=i32),
    over(P.reduce_sum, (0,), "m", 301, dtype=f16),
    Case("two results", doubled_and_summed, [tensor("m", "n")]),
]


def pooled(shape, reduction, sizes, dtype=f32, **window):
    def function(ops, x):
        return pool(ops, x, reduction, sizes, **window)

    return Case(f"{shape} {reduction} {sizes}", function, [tensor(*shape, dtype=dtype)])


PLANES = [
    pooled((2, 3, "m", "n"), "max", (3, 3), stride=2, low=2),
    pooled((1, 2, "m", 37), "sum", (2, 5), f64, dilation=2, low=(3, 0), high=(1, 6)),
    pooled(("k", 2, 9, 50), "max", (3, 4), i8, stride=3),
]
SIZES = [
    dict(zip("mkn", x, strict=True))
    for x in [(67, 9, 4200), (1, 0, 5), (1, 19, 37), (0, 17, 33), (250, 1, 1)]
]


def test_products_columns_and_planes():
    check_cases(THIN + SHALLOW + COLUMNS + PLANES, *SIZES)


def test_plain_images_are_pooled_without_a_padded_copy():
    assert launches_of(module_of(PLANES[:1])) == ["pool"]


def test_nan_reaches_only_its_windows():
    x = random_array((1, 2, 7, 19))
    x[0, 0, 0, 18], x[0, 1, 3, 8], x[0, 1, 6, 0] = np.nan, np.nan, np.inf
    check_cases(
        [pooled(x.shape, kind, (3, 3), low=1)._replace(inputs=[x]) for kind in ("max", "sum")]
    )


def test_a_long_sum_down_wide_columns_keeps_its_digits():
    x = np.tile(random_array((256,)), (1 << 13, 1))
    program = compiled(module_of([over(P.reduce_sum, (0,), *x.shape)]), guarded=False)
    np.testing.assert_allclose(program.run([x])[0], x[:1] * len(x), rtol=5e-7)
