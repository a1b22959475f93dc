"""Matrix products over the shapes, strides and dtypes that lead to different code."""

import dataclasses
import itertools

import numpy as np
import pytest
from support.cpu import Case, check_cases, constant, launches_of, module_of, reversed_in_memory
from support.ir import random_array, tensor
from support.native import HOST
from support.products import FORMS, SIZES, product

from sorus import primitives as P
from sorus.ir.dtypes import BY_SHORT_NAME, f32, f64


@pytest.mark.parametrize("form", FORMS)
def test_fixed_sizes(form):
    check_cases([product(form, *sizes) for sizes in SIZES])


def test_symbolic_sizes():
    cases = [product(form, "m", "k", "n") for form in FORMS]
    cases += [product(form, "m", 24, 40) for form in FORMS[:2]]
    cases += [product("Ab", 24, "k", 40), product("ab", "m", "k", 1), product("ab", 1, "k", "n")]
    sizes = [*SIZES, (5, 4, 0), (300, 9, 33), (6, 1100, 16)]
    check_cases(cases, *(dict(zip("mkn", each, strict=True)) for each in sizes))


def test_every_remainder():
    def subtract(ops, y, other):
        return ops.apply(P.sub, y, other)

    sizes = itertools.product(range(1, 14), [0, 1, 2, 3, 5], [1, 7, 8, 9, 15, 16, 17, 33])
    cases = [product(form, "m", "k", "n") for form in ("ab", "AB")]
    cases += [product("aB", "m", "k", "n", then=subtract, extra=[tensor("m", "n")])]
    check_cases(cases, *(dict(zip("mkn", each, strict=True)) for each in sizes), threads=[1])


def test_larger_than_the_caches():
    check_cases([product(form, 250, 1030, 270) for form in FORMS[:3]], threads=[2])


def test_few_rows_of_a_weight_larger_than_the_caches():
    def layer(ops, x):
        return ops.matmul(x, constant(ops, 517, 1043))

    x = tensor("m", 517)
    cases = [
        Case("bare", layer, [x]),
        Case("negated", lambda ops, x: ops.apply(P.neg, layer(ops, x)), [x]),
    ]
    check_cases(cases, *({"m": rows} for rows in range(8)))


def test_one_block_of_rows_packs_a_large_matrix_as_it_goes():
    """On any host, these are large beside the cache, and have enough of even the widest panels."""
    target = dataclasses.replace(HOST, l2_bytes=512 * 1024)

    def shift(ops, y, bias):
        return ops.apply(P.add, y, bias)

    def cases(rows):
        return [
            product("ab", rows, 515, 525, then=shift, extra=[tensor(525)]),
            product("aB", rows, 259, 301, f64),
            Case("batched", P.Ops.matmul, [tensor(2, 1, rows, 130), tensor(3, 130, 1100)]),
        ]

    others = [product("ab", 47, 600, 512), product("aB", 2, 515, 525)]
    check_cases([*cases(19), *others], target=target)
    assert "pack" not in launches_of(module_of(cases(19)), target)
    assert launches_of(module_of(cases(250)), target).count("pack") == 3


def test_threads_pack_a_small_or_shallow_matrix_for_themselves():
    target = dataclasses.replace(HOST, l2_bytes=512 * 1024)
    cases = [
        product("ab", 333, 77, 301),
        product("aB", 500, 255, 61, f64),
        product("ab", 31, 27, 9001),
        product("aB", 96, 100, 1003),
        product("ab", 40, 70, "k"),
        Case("batched", P.Ops.matmul, [tensor("n", 1, 260, 33), tensor(3, 33, 49)]),
    ]
    check_cases(cases, {"n": 2, "k": 1999}, {"n": 1, "k": 3}, {"n": 0, "k": 0}, target=target)
    assert "pack" not in launches_of(module_of(cases), target)


def test_long_sums_over_a_transposed_operand():
    def descend(ops, gradient, w):
        return ops.apply(P.sub, w, ops.apply(P.mul, gradient, 0.01))

    def batched(ops, a, b):
        return ops.matmul(ops.swap_last_axes(a), b)

    cases = [product("Ab", 73, 640, 17), product("Ab", 5, 515, 35, f64)]
    cases += [product("Ab", "m", "k", "n", then=descend, extra=[tensor("m", "n")])]
    cases += [Case("batched", batched, [tensor(2, 1, 513, 7), tensor(3, 513, 67)])]
    sizes = [(531, 129, 259), (23, 300, 33), (2, 0, 2), (7, 1, 1), (49, 128, 16)]
    check_cases(cases, *(dict(zip("mkn", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("name", ["f64", "f16", "bf16", "i8", "u8", "i16", "i32", "i64", "u64"])
def test_dtypes(name):
    dtype = BY_SHORT_NAME[name]

    def weighted(ops, a):
        return ops.matmul(a, constant(ops, 21, 19, dtype=dtype))

    check_cases(
        [
            product("ab", 12, 21, 19, dtype),
            product("AB", 12, 21, 19, dtype),
            product("ab", 9, 21, 1, dtype),
            Case("weights", weighted, [tensor(12, 21, dtype=dtype)]),
        ]
    )


@pytest.mark.parametrize("constant_side", [0, 1])
def test_constant_operands(constant_side):
    def case(rows, depth, columns):
        shapes = [(rows, depth), (depth, columns)]

        def function(ops, x):
            w = constant(ops, *shapes[constant_side])
            return ops.matmul(x, w) if constant_side else ops.matmul(w, x)

        return Case(f"{rows}x{depth}x{columns}", function, [tensor(*shapes[1 - constant_side])])

    check_cases([case(*sizes) for sizes in SIZES])


def test_batches_broadcast():
    pairs = [
        ((3, 7, 5), (3, 5, 9)),
        ((2, 1, 7, 5), (3, 5, 9)),
        ((7, 5), (2, 3, 5, 9)),
        ((2, 3, 7, 5), (5, 9)),
        ((2, 3, 7, 5), (2, 1, 5, 1)),
        ((5,), (3, 5, 9)),
        ((3, 7, 5), (5,)),
        ((5,), (5,)),
        ((0, 7, 5), (1, 5, 9)),
        (("a", 7, 5), ("b", 5, 9)),
        (("a", 1, "b", 5), (2, 5, "b")),
    ]
    cases = [Case(f"{a} {b}", P.Ops.matmul, [tensor(*a), tensor(*b)]) for a, b in pairs]
    check_cases(cases, *({"a": a, "b": b} for a, b in [(3, 3), (1, 4), (4, 1), (0, 1)]))


def test_strided_operands():
    def every_other(ops, x):
        return ops.emit(P.slice_, x, starts=(1, 0), shape=(19, 19), steps=(2, 2))

    def repeated(axis):
        return lambda ops, x: ops.broadcast(ops.slice_axis(x, axis, 3, 1), x.shape)

    def corner(ops, x):
        return ops.emit(P.slice_, x, starts=(20, 20), shape=(19, 19), steps=(1, 1))

    def case(name, view):
        def function(ops, a, b):
            return ops.matmul(view(ops, a), view(ops, b))

        return Case(name, function, [tensor(39, 39)] * 2)

    views = {
        "every other": every_other,
        "corner": corner,
        "reversed": reversed_in_memory,
        "one row": repeated(0),
        "one column": repeated(1),
    }
    check_cases([case(*item) for item in views.items()])


def test_epilogues():
    def descend(ops, gradient, w):
        return ops.apply(P.sub, w, ops.apply(P.mul, gradient, 0.01))

    def add_transposed(ops, y, z):
        return ops.apply(P.add, y, ops.swap_last_axes(z))

    def activate(ops, y, bias):
        return ops.apply(P.tanh, ops.apply(P.add, y, bias))

    def choose(ops, y, mask):
        return ops.apply(P.where, mask, ops.cast(y, f32), 0)

    cases = []
    for rows, depth, columns in (13, 9, 21), (20, 9, 3), (20, 9, 1), (1, 9, 20), (20, 1, 20):
        sizes = rows, depth, columns
        mask = random_array((rows, 1), np.dtype(bool))
        cases += [
            product("Ab", *sizes, then=descend, extra=[tensor(rows, columns)]),
            product("aB", *sizes, then=add_transposed, extra=[tensor(columns, rows)]),
            product("ab", *sizes, then=activate, extra=[tensor(columns)]),
            product("ab", *sizes, f64, then=choose, extra=[mask]),
        ]
    check_cases(cases)


def test_a_result_may_not_overwrite_what_it_multiplies():
    def function(ops, x, w):
        h = ops.apply(P.neg, x)
        return ops.apply(P.neg, ops.matmul(ops.apply(P.add, ops.matmul(h, h), h), w))

    check_cases([Case(f"{n}", function, [tensor(n, n)] * 2) for n in (16, 50)])


def test_nan_and_infinity_reach_only_their_rows_and_columns():
    a, b = random_array((13, 11)), random_array((11, 19), seed=1)
    a[12, 10], a[3, 0], b[10, 18], b[4, 2] = np.nan, np.inf, -np.inf, np.nan
    transposed = Case("aB", product("aB", 1, 1, 1).function, [a, b.T.copy()])
    check_cases([Case("ab", P.Ops.matmul, [a, b]), transposed])
