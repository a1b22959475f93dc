"""The kernels for special shapes of convolution: that each is chosen, and its edges."""

import numpy as np
import pytest
from support.cpu import Case, check_cases, constant, launches_of, module_of
from support.ir import random_array, tensor
from support.native import HOST
from support.windows import conv_case, convolve, gradient_cases

from sorus import compiler
from sorus import primitives as P
from sorus.backends.cpu import codegen
from sorus.ir import dims
from sorus.ir.dtypes import BY_SHORT_NAME, f32, u8


def kernels_of(case):
    module = module_of([case])
    compiler.optimize(module)
    launches = codegen.schedule_for(module, HOST).launches()
    return [type(launch.kernel).__name__ for launch in launches if launch.name != "pad"]


ROWS = {
    "Depthwise": [
        ((1, 32, 19, 77), (32, 1, 5, 5), {"groups": 32, "low": 2}),
        ((2, 21, 150), (21, 1, 17), {"groups": 21, "stride": 3, "dilation": 2, "low": 8}),
    ],
    "FewFilters": [
        ((2, 9, 6, 47), (3, 9, 3, 3), {"low": 1}),
        ((1, 6, 5, 37), (14, 3, 2, 9), {"groups": 2, "stride": 2, "low": (0, 4)}),
        ((2, 5, 7, 35), (5, 1, 3, 3), {"groups": 5, "stride": 2, "low": 1}),
    ],
    "SlabContraction": [((1, 464, 9, 7), (40, 464, 3, 3), {"stride": 2, "low": 1})],
    "Winograd": [((1, 96, 7, 7), (96, 96, 3, 3), {"low": 1})],
}


@pytest.mark.parametrize("kernel", ROWS)
def test_kernel(kernel):
    cases = [conv_case(*row) for row in ROWS[kernel]]
    assert all(kernel in kernels_of(case) for case in cases)
    variable = conv_case(*ROWS[kernel][0], fixed_weights=False)
    check_cases([*cases, variable, gradient_cases(variable)[0]])


def test_planes_that_are_only_mixed_are_not_transposed():
    rows = [((2, 19, 5, 7), (23, 19, 1, 1), {}), ((1, 32, 9, 9), (48, 16, 1, 1), {"groups": 2})]
    cases = [conv_case(*row) for row in rows]
    assert not any("Loops" in kernels_of(case) for case in cases)
    check_cases([*cases, conv_case((2, 16, 11, 9), (24, 16, 1, 1), {"stride": 2})])


def test_planes_from_short_sums_and_planes_that_waste_lanes():
    rows = [
        ((2, 1, 333), (21, 1, 10), {"stride": 5, "low": 3}),
        (("n", 3, 16, 16), (32, 3, 3, 3), {"stride": 2, "low": 1}),
        ((1, 256, 1, 17), (256, 256, 1, 1), {}),
    ]
    check_cases([conv_case(*row) for row in rows], {"n": 0}, {"n": 2})


def test_rows_of_copied_windows_are_products_of_their_own():
    rows = [
        ((2, 3, 9, 128), (32, 3, 3, 3), {"stride": 2, "low": 1}),
        (("n", 1, 3, 4, 125), (19, 1, 2, 2, 3), {"low": 1}),
    ]
    check_cases([conv_case(*row) for row in rows], {"n": 0}, {"n": 2})


def _random_depthwise(random, shape=None):
    rank = len(shape) - 2 if shape else int(random.integers(1, 3))
    window, stride, dilation, low, high = (
        tuple(random.integers(*bounds, rank).tolist())
        for bounds in [(1, 8), (1, 4), (1, 3), (1, 6), (0, 6)]
    )
    spans = [(taps - 1) * step + 1 for taps, step in zip(window, dilation, strict=True)]
    high = tuple(max(b, span - a - 1) for a, b, span in zip(low, high, spans, strict=True))
    channels = shape[1] if shape else int(random.choice([5, 16, 21, 32]))
    shape = shape or (2, channels, *random.choice([1, 2, 9, 15, 150], rank).tolist())
    attrs = {"groups": channels, "stride": stride, "dilation": dilation, "low": low, "high": high}

    def function(ops, x, w):
        mixed = convolve(ops, x, (channels, channels, *(1,) * rank))
        return convolve(ops, mixed, w, **attrs)

    weights = random_array((channels, 1, *window))
    weights[0].flat[0] = weights[1].flat[-1] = np.inf
    return Case(f"{shape} {window} {attrs}", function, [tensor(*shape), weights])


def test_depthwise_windows_overhang_an_input_that_has_no_padding():
    random = np.random.default_rng(0)
    cases = [_random_depthwise(random) for _ in range(10)]
    cases += [_random_depthwise(random, ("n", channels, "h", "w")) for channels in (16, 19)]
    check_cases(cases, {"n": 2, "h": 1, "w": 1}, {"n": 1, "h": 6, "w": 77})
    assert "pad" not in launches_of(module_of([_random_depthwise(random, (1, 32, 9, 12))]))


def test_arguments_that_go_on_in_blocks():
    def function(ops, x):
        spread = convolve(ops, x, (16, 1, 3, 3), groups=16, stride=2, low=1)
        h = ops.apply(P.add, convolve(ops, x, (16, 16, 1, 1), stride=2), spread)
        return convolve(ops, h, (128, 16, 1, 1), stride=2)

    check_cases([Case("mixed", function, [tensor(2, 16, 9, 35)])])


def test_rows_are_padded_in_one_launch():
    def case(dtype, shape, low, high):
        def function(ops, x, filler):
            return ops.emit(P.pad, x, filler, low=low, high=high)

        inputs = [tensor(*shape, dtype=dtype), tensor(dtype=dtype)]
        return Case(f"{dtype} {shape}", function, inputs)

    n = dims.symbol("n")
    cases = [case(dtype, (3, 5, 19), (0, 2, 1), (0, 0, 11)) for dtype in BY_SHORT_NAME.values()]
    cases += [case(f32, (9, 1, 2), (0, 0, 0), (0, 0, 1)), case(f32, ("n", "n"), (n, 3), (1, n))]
    check_cases(cases, {"n": 0}, {"n": 1}, {"n": 301})
    assert launches_of(module_of(cases[:1])) == ["pad"]


def test_transposes_in_squares():
    def residual(ops, x, skipped):
        return ops.apply(P.add, convolve(ops, x, (24, 19, 2, 1)), skipped)

    def turned(ops, a, b):
        return ops.apply(P.mul, ops.apply(P.add, b, ops.transpose(a, (0, 2, 1))), constant(ops, 70))

    check_cases(
        [
            Case("residual", residual, [tensor(1, 19, 24, 31), tensor(1, 24, 23, 31)]),
            Case("turned", turned, [tensor(2, 70, 37), tensor(2, 37, 70)]),
        ]
    )


def test_symbolic_sizes():
    image = "n", 16, "h", "w"
    rows = [
        (image, (2, 16, 1, 3), {"low": (0, 1)}),
        (image, (16, 1, 1, 3), {"groups": 16, "low": (0, 1)}),
        (image, (24, 16, 1, 1), {}),
    ]
    sizes = [(0, 2, 2), (1, 1, 1), (2, 3, 71)]
    cases = [conv_case(*row) for row in rows]
    check_cases(cases, *(dict(zip("nhw", each, strict=True)) for each in sizes))


def test_a_lookup_along_the_last_axis_of_many_rows():
    places = np.arange(1500) % 13 - 6
    # Near one another for whole vectors, and then far apart.
    runs = np.concatenate([np.arange(150) // 2 - 75, np.arange(45) * 29 % 75])
    inputs = [tensor(19, 7), places], [tensor(70, 75), runs], [tensor(17, "n", dtype=u8), runs]
    cases = [Case("take", lambda ops, *x: ops.emit(P.gather, *x, axis=1), each) for each in inputs]
    check_cases(cases, {"n": 75})
