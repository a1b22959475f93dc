"""Convolution, pooling and their gradients, in each layout that they choose."""

import pytest
from support.cpu import Case, check_cases, constant
from support.ir import tensor
from support.windows import CONVOLUTIONS, conv_case, convolve, gradient_cases, gradients, pool

from sorus import primitives as P
from sorus.ir.dtypes import BY_SHORT_NAME, f16, f64


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("fixed_weights", [True, False])
def test_convolution(kind, fixed_weights):
    check_cases([conv_case(*row, fixed_weights=fixed_weights) for row in CONVOLUTIONS[kind]])


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_gradients(kind):
    check_cases(gradients(CONVOLUTIONS[kind]))


def test_gradients_with_unusual_phases():
    rows = [
        ((1, 2, 30), (3, 2, 5), {"stride": 6, "dilation": 4, "low": 9, "high": 2}),
        ((2, 3, 9), (2, 3, 2), {"stride": 2**30, "low": 1}),
        ((1, 16, 2, 1), (16, 16, 4, 4), {"stride": 4, "low": 3}),
        ((2, 5, 4), (0, 5, 3), {}),
    ]
    check_cases([*gradients(rows), *gradient_cases(conv_case(*CONVOLUTIONS["2-D"][4]))])


def test_filter_gradients_in_parts_and_blocks():
    rows = [
        ((5, 3, 31, 29), (20, 3, 3, 3), {"low": 1}),
        ((2, 48, 9, 9), (80, 48, 3, 3), {"stride": 2, "low": 1}),
        ((3, 6, 1500), (10, 3, 2), {"groups": 2}),
    ]
    check_cases(gradients(rows)[1::2])


def test_gradients_over_symbolic_sizes():
    image = "n", 16, "h", "w"
    rows = [
        (image, (32, 16, 3, 3), {"stride": 2, "low": 1}),
        (image, (16, 1, 3, 1), {"groups": 16, "stride": (1, 3), "low": (1, 0)}),
    ]
    highest = Case(
        "max", lambda ops, x: pool(ops, x, "max", (3, 3), stride=2, low=1), [tensor(*image)]
    )
    sizes = [(1, 1, 1), (2, 7, 6), (0, 3, 3)]
    cases = [*gradients(rows), *gradient_cases(highest)]
    check_cases(cases, *(dict(zip("nhw", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("dtype", [f64, f16], ids=str)
def test_other_dtypes(dtype):
    rows = [CONVOLUTIONS[kind][1] for kind in ("1-D", "groups", "depthwise")]
    check_cases([*(conv_case(*row, dtype) for row in rows), *gradients(rows[:2], dtype)])


def block(ops, x):
    """Results that are written into the next reader's padding, a residual and a pooling."""
    channels = x.shape[1]
    h = ops.apply(P.maximum, convolve(ops, x, (32, channels, 3, 3), low=1), 0)
    h = ops.apply(P.add, convolve(ops, h, (32, 1, 3, 3), groups=32, low=1), constant(ops, 32, 1, 1))
    h = ops.apply(P.add, convolve(ops, h, (32, 32, 3, 3), low=1), h)
    h = ops.emit(P.concat, h, convolve(ops, x, (16, channels, 1, 1)), axis=1)
    h = ops.apply(P.sub, convolve(ops, h, (48, 16, 1, 1), groups=3), h)
    return pool(ops, h, "max", (3, 3), stride=2, low=1)


def test_symbolic_batch_and_image():
    cases = [Case("block", block, [tensor("n", 3, "h", "w")])]
    sizes = [(1, 1, 1), (2, 7, 5), (0, 3, 3), (1, 20, 19)]
    check_cases(cases, *(dict(zip("nhw", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("name", ["f32", "f16", "i8"])
def test_pooling(name):
    def case(shape, reduction, sizes, **window):
        x = tensor(*shape, dtype=BY_SHORT_NAME[name])
        label = f"{shape} {reduction} {sizes} {window}"
        return Case(label, lambda ops, x: pool(ops, x, reduction, sizes, **window), [x])

    cases = [
        case((2, 3, 9), "sum", (7,), stride=3, low=3, high=4),
        case((1, 16, 9, 8), "max", (3, 3), stride=2, low=1),
        case((1, 5, 6, 21), "max", (2, 3), dilation=2, low=(0, 1)),
        case((2, 4, 7, 7), "sum", (7, 7)),
        case((1, 2, 4, 5, 6), "max", (2, 2, 2), stride=2),
        case((1, 3, 1), "max", (1,), low=2),
    ]
    # Small integers have ties, which go to the first.
    backward = [] if name == "f16" else [each for x in cases for each in gradient_cases(x)]
    check_cases(cases + backward)


def test_epilogues_that_meet_blocked_tensors():
    def blocked(ops, x):
        return convolve(ops, x, (32, x.shape[1], *(1,) * (x.rank - 2)))

    def matmul_into_blocks(ops, a, b):
        return convolve(ops, ops.matmul(a, b), (5, 32, *(3,) * (a.rank - 2)), low=1)

    def blocks_into_matmul(ops, a, b, x):
        residual = blocked(ops, x)
        return ops.apply(P.add, ops.matmul(a, b), residual)

    def blocks_on_another_axis(ops, x, image):
        residual = blocked(ops, x)
        return ops.apply(P.add, blocked(ops, image), residual)

    def groups_into_blocks(ops, x):
        h = convolve(ops, x, (32, 2, 1), groups=4)
        return convolve(ops, ops.apply(P.add, blocked(ops, x), h), (5, 32, 3), low=1)

    def case(function, *shapes):
        return Case(function.__name__, function, [tensor(*shape) for shape in shapes])

    check_cases(
        [
            case(matmul_into_blocks, (2, 32, 7), (7, 9)),
            case(matmul_into_blocks, (1, 32, 4, 7), (32, 7, 9)),
            case(blocks_into_matmul, (2, 32, 7), (7, 9), (2, 8, 9)),
            case(blocks_on_another_axis, (1, 8, 3), (1, 8, 32, 3)),
            case(groups_into_blocks, (2, 8, 9)),
        ]
    )


def test_one_result_read_with_two_paddings():
    def function(ops, x):
        h = convolve(ops, x, (16, 16, 1, 1))
        highest = pool(ops, h, "max", (3, 3), low=1)
        return ops.apply(P.add, convolve(ops, h, (16, 16, 3, 3), low=1), highest)

    check_cases([Case("shared", function, [tensor(1, 16, 5, 6)])])
