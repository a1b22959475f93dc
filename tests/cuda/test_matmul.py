"""Matrix products on the GPU, of numbers and of quantized codes."""

import numpy as np
import pytest
from support import cuda
from support.cpu import Case, constant, module_of, reversed_in_memory
from support.ir import random_array, tensor
from support.products import FORMS, SIZES, product

from sorus import primitives as P
from sorus.ir.dtypes import BY_SHORT_NAME, bf16, f16, f32, f64, i8, u8


def test_fixed_sizes_and_transposes():
    cuda.check_cases([product(FORMS[i % 4], *sizes) for i, sizes in enumerate(SIZES)])


def test_symbolic_sizes():
    cases = [product("ab", "m", "k", "n"), product("AB", "m", "k", "n", bf16)]
    cases += [product("aB", 1, "k", "n"), product("ab", "m", "k", 1)]
    sizes = [(1, 1, 1), (70, 67, 131), (0, 3, 3), (3, 0, 3), (3, 3, 0)]
    cuda.check_cases(cases, *(dict(zip("mkn", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("name", ["f16", "bf16", "f64", "i8", "u16", "i32", "u64"])
def test_dtypes(name):
    dtype = BY_SHORT_NAME[name]
    cuda.check_cases([product("aB", 33, 70, 19, dtype), product("ab", 1, 70, 19, dtype)])


def test_batches_broadcast_and_any_strides():
    def case(a, b, view=lambda ops, x: x):
        def function(ops, a, b):
            return ops.matmul(view(ops, a), view(ops, b))

        return Case(f"{a} {b}", function, [tensor(*a), tensor(*b)])

    def batch_innermost(ops, x):
        return ops.transpose(x, [2, 0, 1])

    def repeated(ops, x):
        return ops.broadcast(x, (20, 20))

    cases = [case((2, 1, 5, 4), (3, 4, 7)), case((3, 2, 9, 17), (17, 5)), case((9, 7), ("b", 7, 5))]
    cases += [case((2, 9, 17), (2, 17, 5), reversed_in_memory), case((3, 1, 9), (3, 9, 5))]
    cases += [case((3, 6, 70), (6, 2, 70), batch_innermost), case((20, 1), (1, 20), repeated)]
    cuda.check_cases(cases, {"b": 3})


def test_every_tile_of_a_banded_order_is_visited():
    cuda.check_cases([product("ab", "m", 16, "n", f16)], {"m": 1200, "n": 300})


def with_epilogue(ops, y, bias, residual, is_kept):
    y = ops.apply(P.add, ops.apply(P.maximum, ops.apply(P.add, y, bias), 0), residual)
    return ops.apply(P.where, is_kept, y, -1)


def finished(form, rows, depth, columns, dtype):
    extra = [tensor(columns, dtype=dtype), tensor(rows, columns, dtype=dtype)]
    extra += [tensor(rows, 1, dtype=np.dtype(bool))]
    return product(form, rows, depth, columns, dtype, with_epilogue, extra)


def test_an_epilogue_is_part_of_the_product():
    module = cuda.check_cases([finished("ab", 37, 40, 21, bf16), finished("aB", 1, 40, 21, f32)])
    assert cuda.launches_of(module) == ["matmul+add+maximum+add+where"] * 2


def test_deep_products_with_small_results_are_split():
    cases = [finished("Ab", 20, 5000, 9, bf16), product("Ab", 20, "k", 9)]
    cases += [product("ab", 1, 4500, 33), product("aB", 1, 20_000, 3, BY_SHORT_NAME["i16"])]
    assert cuda.launches_of(module_of(cases)).count("parts") == len(cases)
    cuda.check_cases(cases, {"k": 700})
    cuda.check_cases(cases[1:2], {"k": 0}, {"k": 5})


def test_sums_of_16_bit_floats_are_kept_in_float32():
    ones = np.ones((17, 3000), f16)
    cuda.check_cases([Case("ones", P.Ops.matmul, [ones[:rows], ones.T.copy()]) for rows in (1, 17)])


def test_operands_are_widened_by_the_product_itself():
    def case(left, right, wide=f32):
        def function(ops, a, b, bias):
            b = ops.swap_last_axes(ops.cast(b, wide))
            return ops.apply(P.add, ops.matmul(ops.cast(a, wide), b), ops.cast(bias, wide))

        shapes = (left, 20, 40), (right, 9, 40), (right, 9)
        return Case(f"{left} {right}", function, [tensor(*s, dtype=dtype) for dtype, *s in shapes])

    fused = cuda.check_cases([case(bf16, bf16), case(f16, f16)])
    assert cuda.launches_of(fused) == ["widening_matmul+cast+add"] * 2
    alike = cuda.check_cases([case(bf16, f16), case(bf16, f32), case(f16, f16, f64)])
    assert "widening_matmul" not in "".join(cuda.launches_of(alike))


def codes(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


def test_integer_products_are_exact():
    def case(*inputs):
        return Case(f"{inputs[0].shape}", lambda ops, *xs: ops.emit(P.integer_matmul, *xs), inputs)

    # These sums are far beyond the 24 bits of a float32.
    full = np.full((17, 1001), 255, u8), np.full((1001, 3), 127, i8)
    cases = [case(*full, np.array(0, u8), np.array(-128, i8))]
    for rows, left, right in (35, u8, i8), (1, i8, u8):
        a, b = codes((2, rows, 70), left), codes((70, 19), right, 1)
        cases += [case(a, b, codes((rows, 1), left, 2), codes(19, right, 3))]
    cuda.check_cases(cases)


def test_weights_are_dequantized_inside_the_product():
    def case(rows, depth, block, blocks, dtype=f32):
        def function(ops, a):
            weights = ops.constant(codes((depth, 21), u8)), constant(ops, blocks, 21, dtype=dtype)
            zeros = codes((blocks, 1), u8) if rows == 1 else random_array((1, 21), dtype)
            return ops.emit(P.weight_only_matmul, a, *weights, ops.constant(zeros), block=block)

        return Case(f"{rows} {depth} {block}", function, [tensor(rows, depth, dtype=dtype)])

    cases = [case(1, 128, 32, 4), case(1, 70, 16, 5), case("m", 128, 64, 2), case(9, 70, 16, 5)]
    module = cuda.check_cases([*cases, case(9, 70, 70, 1, f64)], {"m": 5})
    assert cuda.launches_of(module) == ["weight_only_matmul"] * 5
