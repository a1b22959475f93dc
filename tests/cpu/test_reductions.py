"""Reductions, and the composites made of them."""

import itertools

import numpy as np
import pytest
from support.cpu import Case, check_cases, compiled, reversed_in_memory
from support.ir import build, random_array, tensor

from sorus import primitives as P
from sorus.ir.dtypes import bf16, f16, f32, f64

ALL_AXES = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]


def over(op, axes, x, view=lambda ops, x: x, **attrs):
    label = f"{op} {axes} of {getattr(x, 'shape', '')}"
    return Case(label, lambda ops, x: ops.emit(op, view(ops, x), axes=axes, **attrs), [x])


@pytest.mark.parametrize("op", [P.reduce_sum, P.reduce_max, P.softmax], ids=str)
def test_any_axes_and_sizes(op):
    sizes = [(3, 5, 37), (1, 1, 1), (2, 300, 9), (70, 2, 1), (0, 3, 4), (3, 0, 4), (3, 4, 0)]
    cases = [over(op, axes, tensor("a", "b", "c")) for axes in ALL_AXES]
    check_cases(cases, *(dict(zip("abc", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("shape", [(3, 5, 37), (9, 70, 4), (2, 0, 3)], ids=str)
def test_fixed_sizes(shape):
    check_cases([over(P.reduce_sum, axes, tensor(*shape)) for axes in ALL_AXES])


def test_views():
    views = [
        reversed_in_memory,
        lambda ops, x: ops.transpose(x, [2, 0, 1]),
        lambda ops, x: ops.broadcast(ops.slice_axis(x, 1, 2, 1), (3, 20, 18)),
        lambda ops, x: ops.broadcast(ops.slice_axis(x, 1, 2, 1), (3, 0, 18)),
    ]
    x = tensor(3, 5, 18)
    check_cases([over(P.reduce_sum, axes, x, v) for v in views for axes in [(1,), (0, 2)]])


def test_long_rows_and_columns():
    shapes = [((100_003,), (0,)), ((3001, 10), (0,)), ((130, 700), (0,)), ((130, 700), (0, 1))]
    check_cases([over(P.reduce_sum, axes, tensor(*shape)) for shape, axes in shapes])


@pytest.mark.parametrize("dtype", [f32, f16], ids=str)
def test_a_long_sum_does_not_stall(dtype):
    count = 2**25 if dtype == f32 else 5000

    def function(ops, one):
        return ops.emit(P.reduce_sum, ops.broadcast(one, (count, 2)), axes=(0,))

    (total,) = compiled(build(function, tensor(2, dtype=dtype))).run([np.ones(2, dtype)])
    assert total.tolist() == [[count, count]]


@pytest.mark.parametrize("dtype", [f32, f64, bf16], ids=str)
def test_normalization(dtype):
    cases = [
        over(op, axes, tensor(*shape, dtype=dtype), **attrs)
        for op, attrs in [(P.softmax, {}), (P.layer_norm, {"epsilon": 1e-5})]
        for shape, axes in [((5, 384), (1,)), ((7, 3), (1,)), ((2, 11, 19), (1,))]
    ]
    check_cases(cases)


def test_softmax_of_extreme_rows():
    x = random_array((6, 21))
    x[0], x[1, :20], x[2, 20], x[3, 0], x[4] = -np.inf, -np.inf, np.nan, np.inf, x[4] * 1e30
    check_cases([over(P.softmax, (1,), x), over(P.softmax, (0,), x.T.copy())])
