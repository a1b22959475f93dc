"""The integer and weight-only kernels on this machine, against NumPy in int64 and float64."""

import numpy as np
import pytest
from support.cpu import assert_identical, compiled, image_of, launches_of
from support.ir import build, tensor
from support.native import HOST, can_run
from support.quantized import (
    assert_right,
    codes,
    conv,
    matmul,
    program_of,
    weight_only,
    winograd_at_its_limit,
)

from sorus import kernel as kl
from sorus import primitives as P
from sorus.ir.dtypes import f32, i8, i16, u8
from sorus.native.target import target_for

#: Where bytes multiply directly, Winograd's algorithm is not used.
WITHOUT_VNNI = HOST if kl.dot_form(HOST).left == i16 else target_for(cpu="avx2")


def check(*products, target=HOST):
    module, inputs = program_of(products)
    assert_right(compiled(module, threads=3, target=target).run(inputs), products)


def test_matmul():
    check(
        matmul(codes((131, 77), u8), codes((77, 50), i8), 3, 0, symbolic=[0, 1]),
        matmul(codes((2, 3, 9), i8), codes((9, 1), u8), -5, codes((1,), u8), known=(1, 3)),
        matmul(codes((2, 1, 5, 40), i8), codes((3, 40, 19), i8), 7, codes((3, 1, 19), i8), ()),
        matmul(codes((1, 300), u8), codes((300, 64), u8), 255, 128),
        matmul(codes((4, 0), u8), codes((0, 4), i8), 9, 9),
        matmul(codes((0, 4), u8), codes((4, 4), i8), 9, 9, symbolic=[0]),
    )


def test_a_sum_that_is_too_large_wraps_around():
    product = matmul(np.full((1, 40_000), 255, u8), np.full((40_000, 2), -128, i8), 0, 127)
    assert (product.expected > 0).all()
    check(product)


def test_direct_convolution():
    each = codes((6,), u8)
    check(
        conv(codes((2, 16, 9, 8), u8), codes((32, 16, 3, 3), i8), 201, 0, (2, 1, 1, 1)),
        conv(codes((2, 10, 7, 9), u8), codes((6, 5, 2, 3), u8), 9, each, (1, 2, 2, 1), 2, (), [2]),
        conv(codes((1, 6, 11), i8), codes((6, 1, 3), u8), -7, each, (2, 1, 1, 1), 6),
        conv(codes((1, 16, 6, 5), u8), codes((16, 1, 3, 3), i8), 99, 0, (1, 1, 1, 1), 16, (1, 3)),
        conv(codes((1, 9, 3, 4, 3), i8), codes((4, 9, 2, 1, 2), i8), 0, -128, (1, 1, 0, 1)),
    )


def is_winograd(product):
    launches = launches_of(program_of([product])[0], WITHOUT_VNNI)
    return any(name.startswith("winograd") for name in launches)


@pytest.mark.skipif(not can_run(WITHOUT_VNNI), reason="bytes multiply directly here")
def test_winograd_is_exact():
    products = [
        conv(codes((2, 16, 25, 22), i8), codes((16, 16, 3, 3), u8), -128, 255, (1, 1, 2, 0)),
        conv(codes((1, 144, 7, 7), u8), codes((48, 144, 3, 3), i8) // 2, 77, 0, (1, 1, 1, 1)),
        winograd_at_its_limit(0),
    ]
    assert all(map(is_winograd, products))
    assert not is_winograd(winograd_at_its_limit(1))
    check(*products, winograd_at_its_limit(1), target=WITHOUT_VNNI)


def test_weight_only():
    check(
        weight_only(3, codes((96, 40), i8, limits=(-8, 7)), 32, 0, symbolic=[0]),
        weight_only(20, codes((96, 40), i8, limits=(-8, 7)), 32, 0, symbolic=[0]),
        weight_only(1, codes((45, 7), u8), 10, f32),
        weight_only(1, codes((45, 7), u8, limits=(0, 15)), 45, 8),
        weight_only(6, codes((64, 16), u8), 16, u8),
    )


def weights_times(b, zero_point):
    def function(ops, a):
        scale, zero = ops.constant([[0.5]], f32), ops.constant([[zero_point]], b.dtype)
        return ops.emit(P.weight_only_matmul, a, ops.constant(b), scale, zero, block=1)

    return build(function, tensor(1, len(b)))


@pytest.mark.parametrize(("most", "bits"), [(15, 4), (16, 8)])
def test_weights_take_the_bits_that_their_range_needs(most, bits):
    b = codes((512, 64), u8, limits=(0, most))
    assert image_of(weights_times(b, 8)).interface.weight_bytes // (b.size // 8) == bits


def test_weight_only_keeps_infinities_and_exact_zeros():
    program = compiled(weights_times(np.array([[9, 7, 8], [3, 3, 8]], u8), 8))
    (infinite,), (finite,) = (program.run([f32.type([[x, 0.1]])]) for x in (np.inf, 0.3))
    np.testing.assert_array_equal(infinite, [[np.inf, -np.inf, np.nan]])
    assert finite[0, 2] == 0


@pytest.mark.parametrize("dtype", [u8, i8])
def test_quantize_rounds_to_even_and_saturates(dtype):
    x = f32.type([np.nan, -np.inf, np.inf, -1e30, 1e30, -0.0, 0.25, 0.75, 1.25, -0.25, -0.75])
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def function(ops, x):
        return ops.emit(
            P.quantize, x, ops.scalar(0.5, f32), ops.scalar(3, dtype), low=low, high=high
        )

    expected = np.array([low, low, high, low, high, 3, 3, 5, 5, 3, 1], dtype)
    assert_identical(compiled(build(function, tensor(len(x)))).run([x]), [expected])
