"""Ufuncs, operators and the other functions of each element, against plain NumPy."""

import ml_dtypes
import numpy as np
import pytest
from support.expressions import (
    FLOATS,
    INTEGERS,
    check,
    check_or_refused,
    check_raises,
    function_of,
    jitted,
    lines,
    special_values,
    words,
)

import sorus

DTYPES = [*FLOATS, *INTEGERS, np.bool_]
EXACT_UNARY = words("""
    negative positive conjugate absolute fabs sign signbit square floor ceil trunc rint modf invert
    bitwise_count logical_not isnan isinf isfinite sqrt fix isposinf isneginf real imag nan_to_num
    round
""")
EXACT_BINARY = words("""
    add subtract multiply divide floor_divide remainder fmod divmod copysign heaviside maximum
    minimum fmax fmin bitwise_and bitwise_or bitwise_xor left_shift right_shift equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor
""")
ELEMENTARY = words("""
    cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh deg2rad radians rad2deg degrees
""")
ELEMENTARY_BINARY = ["arctan2", "hypot", "float_power", "logaddexp", "logaddexp2"]
SPECIAL = ["erf", "erfc", "expit", "logit", "log_expit"]
OPERATORS = words("+ - * / // % & | ^ << >> < <= == != > >=")

X = np.array([[-2.5, -0.5, 0.0, 0.5], [1.5, 2.5, np.nan, np.inf]], np.float32)
I8 = np.array([-128, -3, 5, 127], np.int8)


def pairs(first, second):
    return special_values(first)[:, None], special_values(second)


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_functions(dtype):
    table = [f"np.{name}(y)" for name in EXACT_UNARY] + [f"np.{f}(x, y)" for f in EXACT_BINARY]
    if dtype is ml_dtypes.bfloat16:
        # NumPy's Python code doesn't take it for a float, and its own loops lose NaN or bits.
        table = [e for e in table if not any(s in e for s in ("nan_to", "floor_div", "divmod"))]
    check_or_refused("x, y", table, pairs(dtype, dtype), native=dtype in (np.float32, np.int8))


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.int32])
def test_elementary_functions_at_special_values(dtype):
    table = [f"special.{name}(y)" for name in SPECIAL] + ["special.xlogy(x, y)"]
    # SciPy has no loops for 16-bit floats, and gives wider ones.
    check("x, y", table, pairs(dtype, dtype), roundings=4)
    table = [f"np.{name}(y)" for name in ELEMENTARY] + [f"np.{f}(x, y)" for f in ELEMENTARY_BINARY]
    check_or_refused("x, y", table, pairs(dtype, dtype), roundings=1 if dtype in FLOATS[2:] else 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compositions_are_accurate_at_every_magnitude(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp, info.maxexp - 1, 2000),
        rng.uniform(0, 4, 2000),
        1 + rng.choice([-1, 1], 500) * 2 ** rng.uniform(-30, -1, 500),
        np.log(float(info.max)) + rng.uniform(-1, 0.69, 100),
        special_values(dtype),
    ]
    x = np.concatenate([*sizes, *(-size for size in sizes)]).astype(dtype)
    table = [f"np.{name}(x)" for name in ELEMENTARY]
    table += ["np.hypot(x, y)", "np.arctan2(x, y)", "np.logaddexp(abs(x), y)"]
    table += ["special.logit(x)", "special.log_expit(x)", "np.ldexp(x, n)"]
    n = rng.integers(-2 * info.maxexp, 2 * info.maxexp, x.size, np.int32)
    check("x, y, n", table, (x, rng.permutation(x), n), native=True, roundings=6)


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(first):
    seconds = [np.float32, np.float16, np.int8, np.uint8, np.int64, np.uint64, np.bool_]
    names = ", ".join(f"y{i}" for i in range(len(seconds)))
    table = [f"x {op} y{i}" for op in ("+", "/", "<", "==", "&") for i in range(len(seconds))]
    check_or_refused(f"x, {names}", table, (pairs(first, first)[0], *map(special_values, seconds)))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.uint8, np.int64, np.bool_])
def test_python_numbers_are_weak(dtype):
    x = np.array([1, 2, 5], dtype)
    others = "n", "z", "flag", "3", "0.5"
    table = [f"x {op} {other}" for op in OPERATORS for other in others]
    table += [f"{other} {op} s" for op in ("-", "/", "<", "**") for other in others]
    table += ["x ** 2", "x ** n", "x ** 0.5", "x ** -1.0", "np.add(n, z)", "np.sqrt(n)", "-s"]
    table += ["np.less(n, 4)", "x + [1, 2, 3]", "(n, n, z) * x", "np.ones(3) - x", "x == None"]
    check_or_refused("x, s, n, z, flag", table, (x, x[1], 3, 0.5, True), roundings=1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_python_ints_compare_exactly_but_must_fit_to_be_added(dtype):
    x = special_values(dtype)
    numbers = "n", "-1", "300", "2**63", "2**64", "-(2**70)"
    table = [f"x {op} {n}" for op in ("<", "==", ">=") for n in numbers]
    table += [f"np.less({n}, x)" for n in numbers]
    check("x, n", table, *[(x, n) for n in (-1, 3, 300, 2**63 - 1, -(2**63))])
    check_raises("x", "x + 2**64", (x,))
    if dtype is not np.int64:
        check_raises("x, n", "x + n", (x, 1), (x, -(2**40)))


def test_a_negative_power_of_integers_raises():
    check_raises("x, y", "x ** y", (I8, abs(I8[1:2])), (I8, I8[1:2]), native=True)
    check_raises("x", "x ** -1", (I8,))


def test_options():
    table = lines("""
        np.add(x, i, dtype=np.float64)
        np.add(x[:1, :3], 1, dtype=np.int16, casting="unsafe")
        np.add(i, i, out=np.zeros((2, 4)))
        np.multiply(x, 2, x.copy())
        np.divide(1, x, out=np.ones_like(x), where=x != 0)
        np.power(i, i, out=i.copy(), where=i > 0)
        np.divmod(i, 3, out=(i.copy(), None))
        np.add(i[0], 1, out=np.zeros((), np.int8))
        np.subtract.outer(i, x)
        np.less.outer(2, i)
        np.add(x, 1, out=i.copy())
        np.add(x, 1, out=x[0].copy())
        np.add(x, i, casting="no")
        np.add(x, 1, where=i)
        x.copy().__iadd__(i)
        x.copy().__imul__(np.float64(0.1))
        x.copy().__ipow__(2)
        i.copy().__ifloordiv__(2)
        i.copy().__itruediv__(2)
        i.copy().__iadd__(0.5)
        i.copy().__iadd__(np.ones((2, 4), np.int8))
    """)
    check_or_refused("x, i", table, (X, I8))
    with pytest.raises(sorus.SorusError, match="order"):
        jitted(function_of("x", ["np.add(x, 1, order='F')"]))(X)


def test_clip_widens_bfloat16():
    x = np.array([-2, 0.5, 3], ml_dtypes.bfloat16)
    assert sorus.jit(lambda x: np.clip(x, 0, 1))(x).dtype == np.clip(x, 0, 1).dtype


def test_choosing_and_clipping():
    table = lines("""
        np.where(x > 0, x, 0)
        np.where(x, i, 0.5)
        np.where(x > 0, 1, 0)
        np.where(i > 0, i, n)
        np.where(n > 0, n, 2.0)
        np.select([x < 0, x > 1], [i, x], 7)
        np.select([i < 0], [1.5])
        np.clip(x, -1, 1)
        np.clip(x, 1, -1)
        np.clip(x, None, i)
        np.clip(x, min=0)
        np.clip(x, 0, 1, out=np.zeros(x.shape))
        np.clip(n, 0, 5)
        np.clip(i, -n, n)
        np.clip(i, -1000, 2.5)
        np.clip(i, i, x)
        i.clip(max=1000)
        x.clip()
        np.round(x / 3, 2)
        np.round(x * 77, -1)
        np.round(i, -1)
        i.round(1)
        np.nan_to_num(x, nan=-1, posinf=9)
        np.nan_to_num(x.copy(), copy=False)
        np.isclose(x, x + 1e-6)
        np.isclose(x, x, equal_nan=True)
        np.isclose(i, 5.4, atol=0.5)
        np.isclose(n, 300.001)
        np.allclose(x, x)
        np.allclose(i, i)
        np.array_equal(x, x)
        np.array_equal(x, x, equal_nan=True)
        np.array_equal(i, i[:3])
        np.array_equal(i, i * 1.0)
        np.array_equal(i, x)
        x.real, x.imag, x.conj(), n.real, n.imag
        x.astype(bool), i.astype("float16"), i[0].astype(np.uint8), x.astype(x.dtype, copy=False)
        np.float32(n), np.float64(x), np.int8(n / 7), np.uint8(i[0]), np.bool_(n), np.int32([n, 1])
        i[1].item(), x[:1, :1].item(), x.item(1), x.item(1, 1), i.item((2,))
    """)
    check("x, i, n", table, (X, I8, 300), (X[:, :3], I8[:3], 300))
    check("x, i", ["x.tolist()", "i.tolist()", "i[0].tolist()"], (X, I8))
    check("x", ["np.sinc(x)"], (np.array([0, 1e-9, 0.3, -2.5]),), roundings=2)
    check_raises("n", "np.int8(n)", (1,), (300,))
    check_raises("x", "x.item()", (I8[:1],), (I8,))


def test_signs_of_zeros():
    x = np.array([-0.0, 0.0, -0.25, -3.0, 3.0])
    functions = words("sinh arcsinh arctanh arcsin arctan tan cbrt trunc round")
    table = [f"np.{name}(x)" for name in functions] + ["x // 5", "x % -3", "np.modf(x)[0]"]
    table = [f"np.signbit({e}) & ({e} == 0)" for e in table]
    check("x", table, (x,))
