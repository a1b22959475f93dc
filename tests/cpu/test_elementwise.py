"""Fused loops over operands that broadcast, transpose and differ in dtype."""

import itertools

from support.cpu import Case, check, check_cases, reversed_in_memory
from support.ir import build, tensor

from sorus import primitives as P
from sorus.ir.dtypes import BY_SHORT_NAME, f32
from sorus.primitives.attention import scoring


def subtract(ops, x, y):
    return ops.apply(P.sub, x, y)


def test_broadcasting_that_the_run_decides():
    def biased(ops, x, w, bias):
        return ops.apply(P.add, ops.matmul(x, w), bias)

    def summed(ops, x, y):
        return ops.emit(P.reduce_sum, subtract(ops, x, y), axes=(1,))

    def masked(ops, q, k, mask):
        mask = ops.broadcast(mask, (3, k.shape[0]))
        return ops.emit(P.attention, q, k, k, mask, **scoring(1.0))

    x, y = tensor(3, "a"), tensor("b")
    cases = [
        Case("subtract", subtract, [x, y]),
        Case("sum", summed, [x, y]),
        Case("bias", biased, [tensor(3, 5), tensor(5, "a"), tensor("c")]),
        Case("mask", masked, [tensor(3, 5), tensor("a", 5), tensor("c")]),
    ]
    sizes = [(37, 37, 37), (37, 1, 1), (1, 37, 1), (0, 1, 1), (1, 0, 1), (1, 1, 1)]
    check_cases(cases, *(dict(zip("abc", each, strict=True)) for each in sizes))


def test_every_transposition():
    def case(perm, shape):
        def function(ops, x, y):
            return subtract(ops, ops.transpose(x, perm), y)

        return Case(f"{perm}", function, [tensor(*shape), tensor(*(shape[i] for i in perm))])

    shapes = (3, 37, 300), ("a", "b", "c")
    cases = [case(perm, shape) for perm in itertools.permutations(range(3)) for shape in shapes]
    check_cases(cases, {"a": 18, "b": 1, "c": 5}, {"a": 2, "b": 290, "c": 33})


def test_mixed_dtypes_and_negative_strides():
    def function(ops, x, y):
        chosen = ops.apply(P.less, ops.cast(reversed_in_memory(ops, x), f32), y)
        return ops.apply(P.where, chosen, x, ops.swap_last_axes(x))

    dtypes = [BY_SHORT_NAME[name] for name in ("bool", "i8", "bf16", "f64")]
    check_cases([Case(f"{d}", function, [tensor(19, 19, dtype=d), tensor(19)]) for d in dtypes])


def test_a_chain_too_long_for_one_kernel():
    def function(ops, x, y):
        values = [x, y]
        for step in range(150):
            op = (P.sub, P.maximum, P.minimum)[step % 3]
            values.append(ops.apply(op, values[-1], values[step * 7 % len(values)]))
        return values[::10]

    check(build(function, tensor("n", 5), tensor(5)), {"n": 7})


def test_the_most_axes():
    def function(ops, x):
        flipped = ops.transpose(x, range(31, -1, -1))
        return ops.emit(P.reduce_sum, subtract(ops, x, flipped), axes=tuple(range(0, 32, 2)))

    check(build(function, tensor(*[2] * 5, *[1] * 22, *[2] * 5)))
