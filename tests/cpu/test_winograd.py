"""Winograd's algorithm: where it is chosen, its edges, and its error."""

import numpy as np
import pytest
from support.cpu import Case, check_cases, compiled, constant, inputs_for, module_of
from support.ir import tensor
from support.native import HOST
from support.windows import conv_case, convolve, gradient_cases

from sorus import compiler
from sorus import primitives as P
from sorus.backends import reference
from sorus.backends.cpu import codegen, winograd
from sorus.ir.dtypes import f32, f64


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(winograd, "_is_cheaper", lambda node: True)


def all_three(x, w, attrs, dtype=f32):
    case = conv_case(x, w, attrs, dtype, fixed_weights=False)
    return [case, *gradient_cases(case)]


def winograd_launches(cases):
    module = module_of(cases)
    compiler.optimize(module)
    launches = codegen.schedule_for(module, HOST).launches()
    return sum(type(launch.kernel).__name__.startswith("Winograd") for launch in launches)


@pytest.mark.parametrize(
    ("x", "w", "attrs", "dtype", "expected"),
    [
        ((8, 32, 16, 16), (64, 32, 3, 3), {"low": 1}, f32, 3),
        (("n", 256, 4, 4), (256, 256, 3, 3), {"low": 1}, f32, 3),
        ((1, 256, 4, 4), (256, 256, 3, 3), {"low": 1}, f32, 0),
        ((64, 64, 1, 16), (64, 64, 3, 3), {"low": 1}, f32, 0),
        ((1, 16, 8, 8), (16, 16, 3, 3), {"low": 1}, f32, 0),
        ((8, 32, 16, 16), (64, 32, 3, 3), {"low": 1}, f64, 0),
        ((8, 32, 16, 16), (64, 32, 3, 3), {"stride": 2}, f32, 0),
        ((8, 32, 16, 16), (64, 32, 3, 3), {"dilation": 2}, f32, 0),
        ((8, 32, 16, 16), (64, 16, 3, 3), {"groups": 2}, f32, 0),
        ((8, 32, 16, 16), (60, 32, 3, 3), {}, f32, 0),
    ],
)
def test_where_it_is_chosen(x, w, attrs, dtype, expected):
    assert winograd_launches(all_three(x, w, attrs, dtype)) == expected


@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ((3, 16, 13, 18), (32, 16, 3, 3), {"low": 1}),
        ((2, 80, 7, 5), (48, 80, 3, 3), {"low": (0, 5), "high": (3, 0)}),
        ((5, 16, 29, 31), (16, 16, 3, 3), {}),
        ((1, 16, 1, 1), (16, 16, 3, 3), {"low": 1}),
    ],
)
def test_odd_shapes(at_any_size, x, w, attrs):
    cases = all_three(x, w, attrs)
    assert winograd_launches(cases) == 3
    fixed = conv_case(x, w, attrs)
    check_cases([*cases, fixed, *gradient_cases(fixed)])


def test_symbolic_sizes(at_any_size):
    cases = all_three(("n", 16, "h", "w"), (16, 16, 3, 3), {"low": 1})
    cases += all_three(("n", 32, 3, 4), (64, 32, 3, 3), {"low": 1})
    sizes = [(0, 4, 4), (1, 1, 1), (2, 9, 14), (67, 5, 3)]
    check_cases(cases, *(dict(zip("nhw", each, strict=True)) for each in sizes))


def test_epilogues_and_views(at_any_size):
    def residual(ops, x, w):
        h = ops.apply(P.add, convolve(ops, x, w, low=1), constant(ops, 32, 1, 1))
        h = ops.apply(P.maximum, h, 0)
        return ops.apply(P.add, convolve(ops, h, ops.transpose(w, (1, 0, 3, 2)), low=1), x)

    def update(ops, x, w):
        y = convolve(ops, ops.broadcast(ops.slice_axis(x, 3, 0, 1), x.shape), w, low=1)
        slope = ops.emit(P.conv_filters, x, y, shape=w.shape, **y.node.attrs)
        return ops.apply(P.sub, w, ops.apply(P.mul, slope, 0.5))

    inputs = [tensor(2, 16, 6, 7), tensor(32, 16, 3, 3)]
    cases = [Case(function.__name__, function, inputs) for function in (residual, update)]
    check_cases(cases)


def exactly(shapes, inputs):
    with np.errstate(invalid="ignore"):
        return reference.run(module_of(all_three(*shapes, f64)), [x.astype(f64) for x in inputs])


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize(("count", "channels", "side"), [(4, 64, 32), (4, 256, 8)])
def test_error_bound(count, channels, side, mean):
    shapes = (count, channels, side, side), (channels, channels, 3, 3), {"low": 1}
    assert winograd_launches(all_three(*shapes)) == 3
    module, random = module_of(all_three(*shapes)), np.random.default_rng(0)
    inputs = [random.normal(mean, 1, x.shape).astype(f32) for x in inputs_for(module)]
    for actual, exact in zip(compiled(module).run(inputs), exactly(shapes, inputs), strict=True):
        assert np.abs(actual - exact).max() < 1e-5 * np.abs(exact).max()


def test_what_is_finite_is_right(at_any_size):
    shapes = (2, 16, 9, 9), (16, 16, 3, 3), {"low": 1}
    module = module_of(all_three(*shapes))
    program, random = compiled(module, guarded=False), np.random.default_rng(0)
    for number in [np.inf, -np.inf, np.nan] * 12:
        inputs = inputs_for(module)
        for x in inputs:
            x.flat[random.integers(x.size)] = number
        for actual, exact in zip(program.run(inputs), exactly(shapes, inputs), strict=True):
            known = ~np.isnan(actual)
            assert known.mean() > 0.5
            np.testing.assert_allclose(actual[known], exact[known], 0, 1e-3)
