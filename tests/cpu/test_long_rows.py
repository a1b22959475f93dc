"""Reductions whose rows are cut into parts."""

import pytest
from support.cpu import Case, check, check_cases, launches_of
from support.ir import build, summing_with_the_index, tensor
from support.windows import convolve

from sorus import primitives as P
from sorus.backends.cpu import long_rows
from sorus.ir.dtypes import f16, f32, i32


def total(axes, op=P.reduce_sum):
    return lambda ops, x: ops.emit(op, x, axes=axes)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "is_cut"),
    [
        ((1 << 20,), (0,), f32, True),
        (("n", 1 << 16, 3), (0, 1), i32, True),
        ((1, 3, 512, 512), (0, 2, 3), f32, True),
        ((1 << 20,), (0,), f16, False),
        ((1 << 16,), (0,), f32, False),
        ((100, 10_000), (1,), f32, False),
        ((4096, 256), (0,), f32, False),
        ((1_000_003,), (0,), f32, False),
    ],
)
def test_where_rows_are_cut(shape, axes, dtype, is_cut):
    found = launches_of(build(total(axes), tensor(*shape, dtype=dtype)))
    assert found == ["reduce_sum", "parts"][: 1 + is_cut]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(long_rows, "_LEAST_ELEMENTS", 8)
    monkeypatch.setattr(long_rows, "_LEAST_PART", 1)


def test_each_reduction(at_any_size):
    cases = [
        Case(f"{op} {axes}", total(axes, op), [tensor("n", 3, 24, dtype=dtype)])
        for op, dtype in [(P.reduce_sum, f32), (P.reduce_max, f32), (P.reduce_min, i32)]
        for axes in [(0, 2), (0, 1, 2), (0, 1)]
    ]
    cases.append(Case("softmax", total((1,), P.softmax), [tensor(2, 120)]))
    check_cases(cases, {"n": 1}, {"n": 0}, {"n": 11})


@pytest.mark.parametrize("channels", [32, 5])
def test_a_normalization_with_several_results(at_any_size, channels):
    def function(ops, x, scale):
        h = convolve(ops, x, (channels, 3, 1, 1))
        normal = ops.emit(P.layer_norm, h, axes=(0, 2, 3), epsilon=1e-5)
        mean = ops.apply(P.mul, ops.emit(P.reduce_mean, h, axes=(0, 2, 3)), scale)
        y = ops.emit(P.relu, ops.apply(P.mul, normal, scale))
        return [normal, mean, convolve(ops, y, (4, channels, 3, 3), low=1)]

    def module():
        return build(function, tensor("n", 3, 5, 7), tensor(channels, 1, 1))

    assert launches_of(module()).count("parts") == 3
    check(module(), {"n": 1}, {"n": 9})


def test_parts_that_read_a_loops_index_stay_in_the_loop():
    check(summing_with_the_index(1 << 19))
