"""The kernel language's operators and casts, against NumPy."""

import operator

import ml_dtypes
import numpy as np
import pytest
from support.kernel_cases import (
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    assert_identical,
    assert_like_numpy,
    each,
    every_target,
    map_each,
    pairs,
    samples,
    scalar_and_vector,
)
from support.native import map_lanes

from sorus import kernel as kl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor, lambda a, b: ~a]
ARITHMETIC = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: -a,
    lambda a, b: (3 - a) * 5 + 2 * b,
    lambda a, b: (a + 0) * 1 - 0,
    (lambda a, b: kl.absolute(a), lambda a, b: np.abs(a)),
    (kl.lesser, lambda a, b: np.where(a < b, a, b)),
    (kl.greater, lambda a, b: np.where(a > b, a, b)),
    (lambda a, b: kl.select(a <= b, a, 9), lambda a, b: np.where(a <= b, a, 9)),
]
EXTREMES = [(kl.minimum, np.minimum), (kl.maximum, np.maximum)]


@scalar_and_vector
@each(INTEGERS)
def test_integer_operators(dtype, lanes):
    widest_shift, largest = 8 * dtype.itemsize - 1, int(np.iinfo(dtype).max)
    integer_only = [
        lambda a, b: a << (b & widest_shift),
        lambda a, b: a >> (b & widest_shift),
        lambda a, b: (a & largest) // (b & largest | 1),
        lambda a, b: (a & largest) % (b & largest | 1),
        lambda a, b: 100 // (b & 7 | 1) + 100 % (b & 7 | 1),
        (lambda a, b: kl.fma(a, b, a), lambda a, b: a * b + a),
    ]
    cases = ARITHMETIC + COMPARISONS + BITWISE + EXTREMES + integer_only
    assert_like_numpy(cases, pairs(dtype), lanes)


@scalar_and_vector
@each(FLOATS + HALVES)
def test_float_operators(dtype, lanes):
    float_only = [
        operator.truediv,
        lambda a, b: 2 / a,
        (kl.copysign, np.copysign),
        (lambda a, b: kl.sqrt(a), lambda a, b: np.sqrt(a)),
    ]
    # A half is rounded when it is stored, so only single operations match NumPy's.
    single = [operator.add, operator.sub, operator.mul, operator.truediv]
    cases = single if dtype in HALVES else ARITHMETIC + float_only
    assert_like_numpy(cases + COMPARISONS, pairs(dtype), lanes)


@scalar_and_vector
def test_boolean_operators(lanes):
    multiply_add = (lambda a, b: kl.fma(a, b, ~a), lambda a, b: a * b + ~a)
    assert_like_numpy([*BITWISE, *COMPARISONS, *EXTREMES, multiply_add], pairs(kl.boolean), lanes)


@each(FLOATS)
def test_minimum_and_maximum_pass_nan_from_either_side(dtype):
    a, b = pairs(dtype)
    for function, reference in EXTREMES:
        np.testing.assert_array_equal(map_lanes(function, a, b), reference(a, b))


@every_target
@each(FLOATS)
def test_fma_rounds_once_only_where_the_target_can(dtype, target):
    eps = np.finfo(dtype).eps
    a, b, c = np.array([[1 + eps], [1 - eps], [-1]], dtype)
    assert map_lanes(kl.fma, a, b, c, target=target) == (-eps * eps if target.has_fma else 0)


@every_target
@scalar_and_vector
@each(FLOATS)
def test_rounding(dtype, lanes, target):
    large = 2.0 ** np.finfo(dtype).nmant * np.array([[0.5], [1], [2]]) + np.arange(-3, 3, 0.5)
    sizes = np.concatenate([np.arange(0, 5, 0.25), large.ravel()]).astype(dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    cases = [(getattr(kl, n), getattr(np, n)) for n in ("floor", "ceil", "rint", "trunc")]
    assert_like_numpy(cases, [np.concatenate([samples(dtype), sizes, -sizes])], lanes, target)


@scalar_and_vector
@each(INTEGERS)
def test_division_is_total(dtype, lanes):
    def truncated_quotient(a, b):
        return (a - np.fmod(a, b)) // b

    cases = [
        (lambda a, b: kl.floored_divmod(a, b)[0], np.floor_divide),
        (lambda a, b: kl.floored_divmod(a, b)[1], np.remainder),
        (lambda a, b: kl.truncated_divmod(a, b)[0], truncated_quotient),
        (lambda a, b: kl.truncated_divmod(a, b)[1], np.fmod),
    ]
    assert_like_numpy(cases, pairs(dtype), lanes)


@pytest.mark.parametrize(
    ("checked", "exact"), [(kl.checked_add, operator.add), (kl.checked_multiply, operator.mul)]
)
def test_checked_arithmetic_reports_overflow(checked, exact):
    def overflows(a, b):
        return exact(a.astype(object), b.astype(object)) != exact(a, b)

    cases = [(lambda a, b: checked(a, b)[0], exact), (lambda a, b: checked(a, b)[1], overflows)]
    assert_like_numpy(cases, pairs(kl.i64), 1)


def casts(dtypes):
    return [lambda x, dtype=dtype: kl.cast(x, dtype) for dtype in dtypes]


@every_target
@scalar_and_vector
@each(DTYPES)
def test_casts(dtype, lanes, target):
    x = samples(dtype)
    results = map_each(casts(DTYPES), [x], DTYPES, lanes, target)
    for result, actual in zip(DTYPES, results, strict=True):
        defined = np.ones(len(x), bool)
        if dtype in FLOATS + HALVES and result in INTEGERS:
            whole, info = np.trunc(x.astype(np.float64)), np.iinfo(result)
            defined = (whole >= info.min) & (whole < info.max + 1)
        assert_identical(actual[defined], x[defined].astype(result), f"to {result}")


@every_target
@each(HALVES)
def test_every_half_widens_and_narrows_exactly(dtype, target):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide, same = map_each(casts([kl.f32, dtype]), [x], [kl.f32, dtype], 8, target)
    assert_identical(wide, x.astype(np.float32))
    assert_identical(same, x)


@every_target
@pytest.mark.parametrize("source", FLOATS, ids=str)
@each(HALVES)
def test_narrowing_rounds_once_to_nearest_even_around_every_tie(dtype, source, target):
    halves = np.arange(1 << 15, dtype=np.uint16).view(dtype).astype(np.float64)
    halves = halves[~np.isnan(halves)]
    below, above = halves[:-1], halves[1:]
    ties = ((below + np.minimum(above, 2.0 ** ml_dtypes.finfo(dtype).maxexp)) / 2).astype(source)
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    even = np.where(np.arange(len(ties)) % 2, above, below)
    nearest = np.concatenate([even, below, above]).astype(np.float32)
    (actual,) = map_each(casts([dtype]), [np.concatenate([sizes, -sizes])], [kl.f32], 8, target)
    assert_identical(actual, np.concatenate([nearest, -nearest]))


@each([kl.i32, kl.u32, kl.i64, kl.u64])
def test_wide_integers_round_once_to_bfloat16(dtype):
    base = 1 << (8 * dtype.itemsize - 2)
    step = base >> 7
    cases = [(base + step // 2 + 1, base + step), (base + 3 * step // 2 - 1, base + step)]
    cases += [(base + step // 2, base), (3, 3)]
    cases += [(-x, -nearest) for x, nearest in cases if dtype.kind == "i"]
    x, nearest = np.array(cases, dtype).T.copy()
    (actual,) = map_each(casts([HALVES[1]]), [x], [kl.f32], 8)
    assert_identical(actual, nearest.astype(np.float32))


@every_target
@each(HALVES)
def test_nan_with_only_low_bits_set_stays_nan_as_a_half(dtype, target):
    x = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    assert np.isnan(map_lanes(lambda v: v, x, dtype=dtype, target=target)).all()


def test_bitcast():
    x = samples(kl.f32)
    actual = map_lanes(lambda v: kl.bitcast(v, kl.u32), x, dtype=kl.u32)
    assert_identical(actual, x.view(np.uint32))
