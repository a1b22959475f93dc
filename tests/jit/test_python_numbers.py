"""Python's own arithmetic, built-ins and `math`, on numbers that are only known at run time."""

import collections
import itertools
import math
import re

import numpy as np
import pytest
from support.expressions import check, check_raises, error_of, function_of, jitted, lines, words
from support.jit import assert_same_calls

import sorus
from sorus.ir.printer import to_text

LARGEST = 2**63 - 1
INTS = [-7, -1, 1, 2, 12]
FLOATS = [-2.5, -1.0, 0.1, 3.0]
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e300, math.inf, -math.inf, math.nan]
COMPARISONS = [f"a {op} b" for op in ("<", "<=", "==", "!=", ">", ">=")]
ARITHMETIC = [f"a {op} b" for op in ("+", "-", "*", "/", "//", "%")] + lines("""
    -a, +a, abs(a), divmod(a, b), 2 - a, 1.5 * a, 7 // b, 7 % b, True + a
    a ** 2, pow(a, 3), a ** -1, 2.0 ** a
    int(a), float(a), bool(a), round(a), math.floor(a), math.ceil(a), math.trunc(a)
""")


@pytest.mark.parametrize("firsts", [INTS, FLOATS, [True]])
@pytest.mark.parametrize("seconds", [INTS, FLOATS, [True]])
def test_operators(firsts, seconds):
    check("a, b", ARITHMETIC + COMPARISONS, *itertools.product(firsts, seconds), roundings=1)


def test_integer_operators():
    table = ["a & b", "a | b", "a ^ b", "~a", "a << b", "a >> b", "a << 3", "a >> 1", "a ** b"]
    check("a, b", table, *itertools.product(INTS, [0, 1, 5]), (1, 62), (-1, 63), native=True)
    check("a, b", table[:3], (True, False), (True, True))


def test_whole_powers_are_exact():
    sets = [(float(a), float(b)) for a in (2, 3, 10, -7) for b in range(16)]
    sets += [(2.0, -20.0), (9.0, 0.5), (10.0, 22.0), (10.0, -3.0)]
    check("a, b", ["a ** b"], *sets, native=True)


def test_ints_and_floats_compare_exactly():
    sets = itertools.product(
        [2**53, 2**53 + 1, LARGEST, -LARGEST - 1], [2.0**53, 2.0**63, math.nan]
    )
    check("a, b", [*COMPARISONS, "b < a", "a < 2**64", "b == 2**53 + 1"], *sets)


@pytest.mark.parametrize(
    ("expression", "harmless", "harmful"),
    [
        ("a / b", (1, 2), (1, 0)),
        ("a // b", (1, 2), (1, 0)),
        ("a % b", (1.0, 2.0), (1.0, 0.0)),
        ("a ** b", (0.0, 1.0), (0.0, -1.0)),
        ("a ** b", (math.inf, 2.0), (1e200, 2.0)),
        ("a << b", (1, 2), (1, -1)),
        ("int(a)", (1.5, 0), (math.nan, 0)),
        ("round(a)", (1.5, 0), (math.inf, 0)),
        ("math.log(a, b)", (2.0, 2.0), (2.0, 1.0)),
    ],
)
def test_errors_are_pythons(expression, harmless, harmful):
    check_raises("a, b", expression, harmless, harmful, native=expression == "a / b")


@pytest.mark.parametrize(
    ("expression", "fits", "overflows"),
    [
        ("a + b", (LARGEST - 1, 1), (LARGEST, 1)),
        ("a - b", (-LARGEST, 1), (-LARGEST, 2)),
        ("a * b", (3037000499, 3037000499), (3037000500, 3037000500)),
        ("a * b", (-(2**32), 2**31), (2**32, 2**32)),
        ("a // b", (-LARGEST, -1), (-LARGEST - 1, -1)),
        ("a ** b", (3, 39), (3, 40)),
        ("a << b", (1, 62), (1, 63)),
        ("-a", (-LARGEST, 0), (-LARGEST - 1, 0)),
        ("abs(a)", (-LARGEST, 0), (-LARGEST - 1, 0)),
        ("int(a)", (-(2.0**63), 0), (2.0**63, 0)),
    ],
)
def test_ints_never_wrap(expression, fits, overflows):
    check("a, b", [expression], fits)
    with pytest.raises(OverflowError, match="64 bits"):
        jitted(function_of("a, b", [expression]))(*overflows)


def test_a_remainder_of_sizes_is_not_taken_for_an_overflow():
    def fn(x):
        total = 0.0
        for i in range(len(x)):
            total += x[-1 - i % len(x)] * i
        return total

    assert_same_calls(fn, [(np.arange(n * 1.0),) for n in (2, 3, 19)])


def test_a_product_of_sizes_never_wraps():
    compiled = jitted(function_of("x", ["len(x) * len(x) * len(x)"]), native=True)
    assert [compiled(np.empty((n, 0))) for n in (2, 3)] == [[8], [27]]
    with pytest.raises(OverflowError):
        compiled(np.empty((2**22, 0)))


@pytest.mark.parametrize(
    ("a", "b", "text"), [(-8.0, 0.5, "complex"), (2, -1, "Make either a float")]
)
def test_a_power_whose_type_would_change_is_an_error(a, b, text):
    with pytest.raises(sorus.SorusError, match=text):
        jitted(function_of("a, b", ["a ** b"]))(a, b)


def test_round_decides_ties_on_the_exact_value():
    rng = np.random.default_rng(0)
    floats = [2.675, 0.125, 2.5, -0.5, 1e22, 250.0, 5e-324, math.inf, math.nan]
    floats += (rng.integers(-(10**5), 10**5, 100) / 1000 + 0.0005).tolist()
    table = [f"round(a, {digits})" for digits in (-2, 0, 2, 3, 15)]
    check("a", table, *[(a,) for a in floats], native=True)
    check("a", table, *[(a,) for a in (250, 350, -250, -251, 7)], (np.float64(2.675),))


@pytest.mark.parametrize(
    "name",
    words("""
        sqrt log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp
        exp2 expm1 cbrt erf erfc fabs degrees radians isnan isinf isfinite modf pow fmod atan2
        copysign hypot isclose
    """),
)
def test_math(name):
    count = 2 if name in ("pow", "fmod", "atan2", "copysign", "hypot", "isclose") else 1
    parameters = ", ".join("ab"[:count])
    expression = f"math.{name}({parameters})"
    errors = {
        a: error_of(parameters, expression, a) for a in itertools.product(*[EXTREMES] * count)
    }
    check(parameters, [expression], *[a for a, error in errors.items() if not error], roundings=2)
    compiled = jitted(function_of(parameters, [expression]))
    for arguments, error in errors.items():
        if error:
            with pytest.raises(type(error), match=str(error)):
                compiled(*arguments)


def test_min_and_max_keep_the_first_of_what_does_not_compare():
    table = lines("""
        max(a, b), min(a, b), max([a, b, 0.5]), min(z for z in (a, b))
        math.copysign(1, min(0.0, a, b))
        max(a, b, key=lambda z: abs(z))
        max(np.array([a, b, 0.5])), min(np.array([a, b]))
    """)
    check("a, b", table, *itertools.product([0.0, -0.0, 1.0, -2.0, math.nan], repeat=2))


def test_builtins_over_arrays_and_lists():
    table = lines("""
        sum(x), sum(i), sum(i, 0.5), sum(i > 0), sum(x[:, 0]), sum([x, x], 1), sum((n, n, 0.5))
        sum(z * 2 for z in (n, 1)), math.prod(i), math.prod((n, 2), start=3)
        max(i), min(x[:, 1]), max(n, 2), min(n, len(i)), max(i[0], n), min(i[1], 1000)
        any(i > 100), all(i), any([n > 5, False]), all(z > 0 for z in (n, 1)), any(()), all([n, 0])
        int(x[0, 1]), float(i[0]), bool(i[:1]), abs(i), round(x[0, 1]), divmod(i, 7)
        max("a", "b"), min([], default=None), max([(1, "a"), (2, "b")]), math.sqrt(x[0, 1])
    """)
    x, i = np.float32([[1, 2.5], [3, 4], [5, -6]]), np.int8([100, 100, -3])
    check("x, i, n", table, (x, i, 3), (x[:2], i[:2], 3), roundings=1)
    check("i", ["sum(i.tolist())", "max(i.tolist())", "all(i.tolist())", "sum(list(i))"], (i,))
    check("i", ["max(i, default=np.int8(-9))"], (i,), (i[2:],), (i[:0],))
    check_raises("i", "max(i)", (i,), (i[:0],))


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("[1, 2][x.argmax()]", "index"),
        ("{x.argmax(): 1}", "key of a dict"),
        ("sorted([x[0], x[1]])", "source"),
        ("x * 1j", "complex"),
    ],
)
def test_what_needs_a_value_at_compile_time_says_so(expression, text):
    with pytest.raises(sorus.SorusError, match=text):
        jitted(function_of("x", [expression]))(np.ones(2))


def operations_of(function, *argument_sets):
    """The names of the primitives in the last module that the calls compile."""
    text = to_text(assert_same_calls(function, argument_sets, native=False)[-1])
    return collections.Counter(re.findall(r"(?m)^ *(?:%.*? = )?(\w+)\(", text))


def test_arithmetic_on_sizes_needs_no_kernels_or_checks():
    def halves(x):
        n = len(x)
        start = max(n // 2 - 1, 0) + abs(n % 2) * (n > 3)
        return x[min(start, n) : (2 * n + 1) >> 1] * 2

    found = operations_of(halves, (np.arange(6.0),), (np.arange(9.0),), (np.arange(1.0),))
    assert not found.keys() & {"assert", "bind_size", "add", "sub", "floor_div", "where"}


def test_a_long_list_is_reduced_as_an_array():
    def totals(x):
        rows = []
        for i in range(len(x)):
            rows.append(x[i] * i)
        numbers = x.tolist()
        return sum(rows), max(rows), any(rows), sum(numbers), min(numbers, default=0.0), sum(x)

    assert operations_of(totals, (np.linspace(-1, 2, 500),)).total() < 100
