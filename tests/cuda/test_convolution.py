"""Convolution and its gradients on the GPU."""

import numpy as np
import pytest
from support import cuda
from support.cpu import Case, constant
from support.ir import tensor
from support.windows import CONVOLUTIONS, conv_case, convolve, gradients, window_attrs

from sorus import primitives as P
from sorus.ir.dtypes import bf16, f16, f64, i8, u8


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolution(kind):
    rows = enumerate(CONVOLUTIONS[kind])
    cuda.check_cases([conv_case(*row, fixed_weights=i % 2 == 0) for i, row in rows])


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_gradients(kind):
    cuda.check_cases(gradients(CONVOLUTIONS[kind]))


def test_gradients_with_unusual_phases():
    rows = [
        ((1, 2, 30), (3, 2, 5), {"stride": 6, "dilation": 4, "low": 9, "high": 2}),
        ((2, 3, 9), (2, 3, 2), {"stride": 2**30, "low": 1}),
        ((2, 5, 4), (0, 5, 3), {}),
    ]
    cuda.check_cases(gradients(rows))


def test_filter_gradients_in_parts():
    rows = [((2, 4, 700), (10, 4, 2), {"low": 1}), ((8, 40, 130), (40, 1, 2), {"groups": 40})]
    module = cuda.check_cases(gradients(rows)[1::2])
    assert cuda.launches_of(module).count("parts") == 2


def test_symbolic_sizes():
    image = "n", 16, "h", "w"
    rows = [
        (image, (8, 16, 3, 3), {"stride": (2, 1), "low": 1}),
        (image, (16, 1, 3, 1), {"groups": 16, "stride": (1, 2), "low": (1, 0)}),
    ]
    sizes = [(1, 1, 1), (2, 7, 6), (0, 3, 3)]
    cases = [*(conv_case(*row) for row in rows), *gradients(rows)]
    cuda.check_cases(cases, *(dict(zip("nhw", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("dtype", [bf16, f16, f64], ids=str)
def test_other_dtypes(dtype):
    few = (2, 3, 9, 8), (8, 3, 3, 3), {"stride": 2, "low": 1}
    rows = [few, ((1, 64, 9), (5, 64, 3), {"low": 1}), CONVOLUTIONS["depthwise"][2]]
    cases = [conv_case(*row, dtype) for row in rows] + [conv_case(*few, dtype, False)]
    cuda.check_cases(cases + gradients(rows[1:], dtype))


def test_a_residual_block_needs_no_launch_but_its_convolutions():
    def block(ops, x):
        h = ops.apply(P.maximum, convolve(ops, x, (16, 8, 3, 3), low=1), 0)
        inner = convolve(ops, h, (16, 1, 3, 3), groups=16, low=1)
        inner = ops.apply(P.add, inner, constant(ops, 16, 1, 1))
        return ops.apply(P.add, convolve(ops, inner, (16, 16, 1, 1)), h)

    module = cuda.check_cases([Case("block", block, [tensor(2, 8, 5, 7)])])
    assert cuda.launches_of(module) == ["copy", "conv+maximum", "conv+add", "conv+add+copy"]


def test_integer_convolution_is_padded_with_its_zero_point():
    def case(x, w, **window):
        def function(ops, *inputs):
            groups = x[1] // w[1]
            return ops.emit(P.integer_conv, *inputs, groups=groups, **window_attrs(2, **window))

        draw = np.random.default_rng(0).integers
        pairs = (x, u8), (w, i8), ((), u8), (w[:1], i8)
        return Case(f"{x} {w}", function, [np.array(draw(0, 256, s)).astype(t) for s, t in pairs])

    cases = [case((2, 64, 5, 4), (7, 64, 3, 3), low=1), case((1, 6, 7, 7), (4, 3, 2, 3), stride=2)]
    cuda.check_cases([*cases, case((1, 9, 5, 5), (9, 1, 3, 3), low=2)])
