"""The vector math functions against more precise ones, on every target that the host can run."""

import itertools
import re

import numpy as np
import pytest
from scipy import special
from support.native import RUNNABLE_TARGETS, map_lanes

from sorus import kernel as kl
from sorus import primitives as P
from sorus.kernel import math
from sorus.native import llvm
from sorus.native.target import NAMED_TARGETS

FLOATS = [np.float32, np.float64]
SAMPLES = 30_000

every_float = pytest.mark.parametrize("dtype", FLOATS)
every_target = pytest.mark.parametrize("target", RUNNABLE_TARGETS.values(), ids=RUNNABLE_TARGETS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def precise(x):
    if x.dtype == np.float32:
        return x.astype(np.float64)
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("long double is no more precise than float64 here")
    return x.astype(np.longdouble)


def precise_erf(x):
    if x.dtype == np.float64:
        return special.erf(x)
    # SciPy has no long double erf. This series has only positive terms, so nothing cancels.
    size = np.minimum(np.abs(x), 7)
    total = np.ones_like(x)
    for k in range(170, 0, -1):
        total = 1 + total * (2 * size * size) / (2 * k + 1)
    series = size * total * np.exp(-size * size) / np.sqrt(np.arctan(x.dtype.type(1)))
    # Past 3, float64 holds erfc far more closely than the long series can.
    return np.copysign(np.where(size > 3, 1 - precise(special.erfc(size.astype(float))), series), x)


def precise_erfc(x):
    if x.dtype == np.float64:
        return special.erfc(x)
    # Laplace's continued fraction, which converges quickly where 1 - erf(x) would cancel.
    result, in_tail = 1 - precise_erf(x), (x > 1) & (x < 30)
    size = fraction = x[in_tail]
    for k in range(250, 0, -1):
        fraction = size + (k / 2) / fraction
    high = size.astype(np.float32).astype(x.dtype)
    gaussian = np.exp(-high * high) * np.exp((high - size) * (high + size))
    result[in_tail] = gaussian / fraction / np.sqrt(4 * np.arctan(x.dtype.type(1)))
    return result


def precise_gelu_tanh(x):
    pi, cubic = 4 * np.arctan(x.dtype.type(1)), x.dtype.type("0.044715")
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / pi) * (x + cubic * x * x * x)))


ORACLES = {
    "exp": np.exp,
    "exp_nonpositive": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": precise_erf,
    "sin": np.sin,
    "exp2": np.exp2,
    "log2": np.log2,
    "log10": np.log10,
    "cbrt": np.cbrt,
    "erfc": precise_erfc,
    "cos": np.cos,
    "gelu": lambda x: 0.5 * x * (1 + precise_erf(x / np.sqrt(x.dtype.type(2)))),
    "gelu_tanh": precise_gelu_tanh,
}

# The bounds in docs/kernel-language.md, for float32 and float64.
ULP_BOUNDS = {
    "exp": (2.5, 1.5),
    "expm1": (2, 2),
    "log": (1, 1.5),
    "log1p": (1, 1.5),
    "tanh": (3, 3),
    "sigmoid": (4, 3),
    "erf": (2.5, 2),
    "sin": (2, 2.5),
    "exp2": (2.5, 2),
    "log2": (2, 2),
    "log10": (0.51, 0.51),
    "cbrt": (0.51, 0.51),
    "erfc": (6, 6),
    "cos": (2, 2.5),
}
POWER_ULP_BOUNDS = (0.51, 2)
GELU_BOUNDS = (2.4e-7, 4e-16)
SLOPE_BOUNDS = (7e-7, 4e-15)


def special_values(dtype):
    info = np.finfo(dtype)
    tiny = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal]
    sizes = np.array([*tiny, 0.5, 1, 2, 3, 1e4, 1e30, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def any_bits(dtype, rng):
    values = np.frombuffer(rng.bytes(SAMPLES * np.dtype(dtype).itemsize), dtype)
    return values[~np.isnan(values)]


def neighbours(values, dtype, reach):
    bits = np.array(values, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)


def arguments(dtype):
    """Every magnitude, the ranges where the functions bend, and the edges of their methods."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = np.log([info.max, info.smallest_normal, info.smallest_subnormal])
    edges = [*limits, 1, 2**0.5, 0.5**0.5, np.log(2) / 2, np.log(2) / 4, 2**20]
    turns = np.concatenate([np.arange(1, 2000), rng.integers(2000, 2**20, 2000)])
    sizes = [
        *[rng.uniform(0, reach, SAMPLES) for reach in (1, 7, 1.1 * limits[0])],
        2 ** rng.uniform(-64, 24, SAMPLES),
        neighbours(edges, dtype, 200),
        neighbours(turns * (np.pi / 2), dtype, 1),
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([special_values(dtype), any_bits(dtype, rng), sizes, -sizes])


@pytest.fixture(scope="module")
def cases():
    """The arguments of a function and its precise results, shared between targets."""
    known = {}

    def case(name, dtype):
        if (name, dtype) not in known:
            x = arguments(dtype)
            x = x[~(x > 0)] if name == "exp_nonpositive" else x
            known[name, dtype] = x, ORACLES[name](precise(x))
        return known[name, dtype]

    return case


def ulp(expected, dtype):
    info = np.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(expected), info.smallest_normal))[1]
    return np.ldexp(np.ones_like(expected), exponent - 1 - info.nmant)


def assert_close(actual, expected, allowed, *inputs):
    """Finite results are within `allowed`. NaN, infinities and all signs are exact."""
    rounded = expected.astype(actual.dtype)
    near = (np.abs(actual - expected) <= allowed) | (actual == rounded)
    right = np.where(np.isfinite(rounded), near, actual == rounded)
    right &= np.signbit(actual) == np.signbit(rounded)
    wrong = np.flatnonzero(~np.where(np.isnan(rounded), np.isnan(actual), right))[:5]
    assert not wrong.size, f"{[x[wrong] for x in inputs]}: {actual[wrong]}, not {rounded[wrong]}"


def assert_identical(actual, expected, *inputs):
    assert_close(actual, expected, 0, *inputs)


@every_target
@every_float
@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_error_in_ulp(name, dtype, target, cases):
    x, expected = cases(name, dtype)
    bound = ULP_BOUNDS[name][FLOATS.index(dtype)]
    actual = map_lanes(getattr(math, name), x, target=target)
    assert_close(actual, expected, bound * ulp(expected, dtype), x)


@every_target
@every_float
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_gelu_error_beside_its_argument(name, dtype, target, cases):
    x, expected = cases(name, dtype)
    allowed = GELU_BOUNDS[FLOATS.index(dtype)] * np.abs(precise(x))
    actual = map_lanes(getattr(math, name), x, target=target)
    assert_close(actual, expected, allowed + np.finfo(dtype).smallest_subnormal, x)
    far = np.isfinite(x) & (np.abs(x) > 30)
    assert_identical(actual[far], np.where(x > 0, x, -0.0)[far], x[far])


@every_target
@every_float
@pytest.mark.parametrize("name", ["gelu_slope", "gelu_tanh_slope"])
def test_gelu_slope(name, dtype, target):
    x = np.concatenate([np.linspace(-9, 9, 20_001, dtype=dtype), special_values(dtype)])
    actual = map_lanes(getattr(math, name), x, target=target)
    expected = getattr(P, name).reference(x.astype(np.float64))
    np.testing.assert_allclose(actual, expected, 0, SLOPE_BOUNDS[FLOATS.index(dtype)])


@every_target
@every_float
def test_precise_exp_nonpositive_is_exp(dtype, target):
    x = -np.abs(arguments(dtype))
    actual = map_lanes(math.precise_exp_nonpositive, x, target=target)
    assert_identical(actual, map_lanes(math.exp, x, target=target), x)


@every_target
@every_float
def test_exp_nonpositive(dtype, target, cases):
    x, expected = cases("exp_nonpositive", dtype)
    actual = map_lanes(math.exp_nonpositive, x, target=target)
    flushed = (actual == 0) & (expected < np.finfo(dtype).smallest_normal)
    bound = 2.5 + np.abs(x) / 20 if dtype == np.float32 else 1.5
    assert_close(actual, np.where(flushed, 0, expected), bound * ulp(expected, dtype), x)
    assert (actual[x < np.log(np.finfo(dtype).smallest_normal) - 1] == 0).all()


@every_target
@every_float
@pytest.mark.parametrize("name", ORACLES)
def test_zeros_infinities_and_nan_are_exact(name, dtype, target):
    x = np.array([0.0, -0.0, -np.inf, np.nan, -np.nan, np.inf], dtype)
    x = x[:-1] if name == "exp_nonpositive" else x
    actual = map_lanes(getattr(math, name), x, target=target)
    assert_identical(actual, ORACLES[name](x.astype(np.float64)), x)


@every_target
@every_float
@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_never_pass_one(name, dtype, target):
    actual = map_lanes(getattr(math, name), arguments(dtype), target=target)
    assert np.nanmax(np.abs(actual)) == 1


@every_float
@pytest.mark.parametrize("name", math.__all__)
def test_lane_count_does_not_change_results(name, dtype):
    function, x = getattr(math, name), arguments(dtype)[::101]
    x = -np.abs(x) if name.endswith("nonpositive") else x
    inputs = [x, x[::-1]] if name in ("atan2", "power", "fmod") else [x]
    expected = map_lanes(function, *inputs)
    for lanes in (1, 3, 16):
        assert_identical(map_lanes(function, *inputs, lanes=lanes), expected, *inputs)


def special_pairs(dtype):
    largest_odd = 2.0 ** (np.finfo(dtype).nmant + 1) - 1
    more = np.array([1.5, largest_odd, largest_odd + 1, *neighbours([1], dtype, 1)], dtype)
    values = np.concatenate([special_values(dtype), more, -more])
    return np.array(list(itertools.product(values, values))).T


@every_target
@every_float
def test_float_power(dtype, target):
    rng = np.random.default_rng(1)
    near_one = 1 + rng.uniform(-1, 1, SAMPLES) * 2 ** rng.uniform(-50, 0, SAMPLES)
    bases = [np.abs(any_bits(dtype, rng)), rng.uniform(0.5, 2, 3 * SAMPLES), near_one]
    x = np.concatenate(bases).astype(dtype)
    # Results of every size, since the error of the logarithm grows with the result's exponent.
    y = (rng.uniform(-1.2, 1.1, len(x)) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    x, y = np.concatenate([special_pairs(dtype), [x, y], [-x, np.rint(y)]], axis=1)
    expected = np.power(precise(x), precise(y))
    bound = POWER_ULP_BOUNDS[FLOATS.index(dtype)]
    actual = map_lanes(math.power, x, y, target=target)
    assert_close(actual, expected, bound * ulp(expected, dtype), x, y)


@every_target
@every_float
def test_float_power_is_exact_when_the_result_is_a_small_whole_number(dtype, target):
    pairs = [(x, y) for x in range(-100, 101) for y in range(24) if abs(x**y) < 2**24]
    x, y = np.array(pairs, dtype).T
    expected = np.array([x**y for x, y in pairs], dtype)
    assert_identical(map_lanes(math.power, x, y, target=target), expected, x, y)


@every_target
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integer_power(dtype, target):
    info = np.iinfo(dtype)
    values = [v for v in [info.min, *range(-4, 12), 63, 64, info.max] if v >= info.min]
    pairs = list(itertools.product(values, values))
    exact = [pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0 for x, y in pairs]
    actual = map_lanes(math.power, *np.array(pairs, dtype).T, target=target)
    np.testing.assert_array_equal(actual, np.array(exact, np.uint64).astype(dtype))


@every_target
@every_float
def test_fmod_is_exact(dtype, target):
    x = arguments(dtype)[::20]
    x, y = np.concatenate([special_pairs(dtype), [x, np.roll(x, 1234)]], axis=1)
    assert_identical(map_lanes(math.fmod, x, y, target=target), np.fmod(x, y), x, y)


@every_float
@pytest.mark.parametrize("target_name", NAMED_TARGETS)
def test_compiles_for_every_target_and_calls_libm_only_where_documented(target_name, dtype):
    target = NAMED_TARGETS[target_name]
    lanes = target.lanes(dtype)

    def write(data):
        for row, name in enumerate(math.__all__):
            place = data + row * lanes
            count = 2 if name in ("atan2", "power", "fmod") else 1
            place.store(getattr(math, name)(*[(place + i).load(lanes) for i in range(count)]))

    module = kl.Module(target)
    signature = kl.Signature([kl.PointerTo(np.dtype(dtype))])
    kl.Function("every", signature).define(module, write, export=True)
    assert llvm.object_code(module.text(), target).startswith(b"\x7fELF")
    calls = re.findall(r"^\s+(?:callq?|bl)\s+(\w+)", llvm.assembly(module.text(), target), re.M)
    assert {name.removesuffix("f") for name in calls} == {"sin", "cos", "fmod"}


@every_target
@every_float
def test_atan2(dtype, target):
    rng, specials = np.random.default_rng(0), special_values(dtype)
    y = np.concatenate([np.repeat(specials, specials.size), arguments(dtype)])
    x = np.concatenate([np.tile(specials, specials.size), rng.permutation(arguments(dtype))])
    expected = np.arctan2(precise(y), precise(x))
    actual = map_lanes(math.atan2, y, x, target=target)
    assert_close(actual, expected, 3 * ulp(expected, dtype), y, x)


@every_target
@every_float
def test_whole_results_are_exact(dtype, target):
    n = np.arange(-30, 31, dtype=dtype)
    twos, tens = np.ldexp(dtype(1), n.astype(int)), np.array([f"1e{k:.0f}" for k in n], dtype)
    assert_identical(map_lanes(math.exp2, n, target=target), twos, n)
    assert_identical(map_lanes(math.log2, twos, target=target), n, n)
    assert_identical(map_lanes(math.log10, tens, target=target), n, n)
    assert_identical(map_lanes(math.cbrt, n * n * n, target=target), n, n)
