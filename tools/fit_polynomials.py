"""Derive the coefficients of the vector math functions, by the Remez exchange algorithm.

    python tools/fit_polynomials.py > src/sorus/kernel/math/coefficients.py

It needs mpmath. The largest weighted error of each fit, before rounding, is written beside it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

mp.mp.dps = 60
GRID_POINTS = 400
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Problem:
    """Minimize the largest `weight(x) * |fit(x) - function(x)|` from `low` to `high`."""

    function: Function
    weight: Function
    low: float
    high: float


@dataclass(frozen=True)
class Fit:
    numerator: list[mp.mpf]
    denominator: list[mp.mpf]

    def __call__(self, x: mp.mpf) -> mp.mpf:
        return evaluate(self.numerator, x) / evaluate(self.denominator, x)


def evaluate(coefficients: list[mp.mpf], x: mp.mpf) -> mp.mpf:
    return mp.polyval(coefficients[::-1], x)


def level(problem: Problem, points: list[mp.mpf], degree: int, lower_degree: int) -> Fit:
    """The fit whose error has one size and alternating signs at `points`."""
    values = [problem.function(x) for x in points]
    swings = [(-1) ** i / problem.weight(x) for i, x in enumerate(points)]
    denominator = [mp.mpf(1)]
    # The error is multiplied by the denominator, so each round borrows the one from before.
    for _ in range(12 if lower_degree else 1):
        rows = [
            [x**k for k in range(degree + 1)]
            + [-value * x**k for k in range(1, lower_degree + 1)]
            + [swing * evaluate(denominator, x)]
            for x, value, swing in zip(points, values, swings, strict=True)
        ]
        solution = list(mp.lu_solve(rows, values))
        denominator = [mp.mpf(1), *solution[degree + 1 : -1]]
    return Fit(solution[: degree + 1], denominator)


def peaks(errors: list[mp.mpf], count: int) -> list[int]:
    """The places of `count` extremes of the error, with alternating signs."""
    runs = itertools.groupby(range(len(errors)), lambda i: errors[i] > 0)
    places = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(places) > count:
        places.pop(0 if abs(errors[places[0]]) < abs(errors[places[-1]]) else -1)
    return places


def remez(problem: Problem, degree: int, lower_degree: int = 0) -> tuple[Fit, mp.mpf]:
    """The best polynomial, or ratio of polynomials, on a Chebyshev grid, and its error."""
    angles = [mp.pi * (2 * i + 1) / (4 * GRID_POINTS) for i in range(GRID_POINTS)]
    grid = [problem.low + (problem.high - problem.low) * mp.sin(a) ** 2 for a in angles]
    samples = [(x, problem.function(x), problem.weight(x)) for x in grid]
    count = degree + lower_degree + 2
    places = [i * (GRID_POINTS - 1) // (count - 1) for i in range(count)]
    for _ in range(40):
        fit = level(problem, [grid[i] for i in places], degree, lower_degree)
        errors = [weight * (fit(x) - value) for x, value, weight in samples]
        previous, places = places, peaks(errors, count)
        if places == previous:
            return fit, max(map(abs, errors))
    raise ArithmeticError("the exchange does not converge")


def of_square(function: Function, weight: Function, high: float) -> Problem:
    """An even function, as a function of x * x."""
    return Problem(lambda s: function(mp.sqrt(s)), lambda s: weight(mp.sqrt(s)), 0, high**2)


def square_root_of(tail: Function, low: float, high: float, far: float = 0) -> Problem:
    """A fit whose square has a small absolute error, and with `far` a smaller one where the tail
    itself is small. The root decays slowly enough to fit."""

    def weight(a: mp.mpf) -> mp.mpf:
        # Rounding errs most where the tail is large, which leaves less room for the fit there.
        return 2 * mp.sqrt(tail(a)) * (1 + 3 * tail(a)) * (1 + far * a * a)

    return Problem(lambda a: mp.sqrt(tail(a)), weight, low, high)


def gelu_tanh_tail(a: mp.mpf) -> mp.mpf:
    return (1 - mp.tanh(mp.sqrt(2 / mp.pi) * (a + mp.mpf("0.044715") * a**3))) / 2


def slope_tail(tail: Function, high: float) -> tuple[mp.mpf, Problem]:
    """For the activation x F(x), whose slope at -a is (zero - a) times a positive function: that
    zero, and the fit of that function's root."""

    def slope(a: mp.mpf) -> mp.mpf:
        return tail(a) + a * mp.diff(tail, a)

    zero = mp.findroot(slope, 0.75)

    def root(a: mp.mpf) -> mp.mpf:
        return mp.sqrt(slope(a) / (zero - a))

    return zero, Problem(root, lambda a: 2 * root(a) * (abs(zero - a) + 0.1), 0, high)


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    a = 3 * (1 + t) / (1 - t)
    return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)


# A little over ln(2) / 2 and pi / 4, since the argument reductions round.
EXP_REACH, TRIG_REACH = 0.3467, 0.7855
ATANH_REACH = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)

EXP = Problem(lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r), -EXP_REACH, EXP_REACH)
EXPM1 = Problem(
    lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)), -EXP_REACH, EXP_REACH
)
LOG = of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3, lambda s: s**2 / 2, ATANH_REACH)
WIDE_LOG = of_square(
    lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5, lambda s: s**4 / 2, ATANH_REACH
)
SIN = of_square(lambda r: (mp.sin(r) - r) / r**3, lambda r: r**3 / mp.sin(r), TRIG_REACH)
COS = of_square(lambda r: (mp.cos(r) - 1) / r**2, lambda r: r**2 / mp.cos(r), TRIG_REACH)
ERF = of_square(lambda x: mp.erf(x) / x - 1, lambda x: x / mp.erf(x), 1)
LOG_ERFC = Problem(lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), 0, 5)
ERFC_TAIL = Problem(scaled_erfc, lambda t: 1 / scaled_erfc(t), -0.715, 0.807)
ATAN = of_square(lambda q: (mp.atan(q) - q) / q**3, lambda q: q**3 / mp.atan(q), 1)

# Name: (what the polynomial P is for, the problem, its degree for each width of float).
POLYNOMIALS = {
    "EXP": ("exp(r) = 1 + r P(r), |r| <= ln(2) / 2", EXP, {32: 4, 64: 10}),
    "EXPM1": ("expm1(r) = r + r^2 P(r), |r| <= ln(2) / 2", EXPM1, {32: 4, 64: 10}),
    "LOG": ("2 atanh(s) = 2 s + s^3 P(s^2), |s| <= 0.1716", LOG, {32: 2, 64: 6}),
    "WIDE_LOG": ("2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), |s| <= 0.1716", WIDE_LOG, {64: 6}),
    "SIN": ("sin(r) = r + r^3 P(r^2), |r| <= pi / 4", SIN, {32: 2, 64: 5}),
    "COS": ("cos(r) = 1 + r^2 P(r^2), |r| <= pi / 4", COS, {32: 3, 64: 6}),
    "ERF": ("erf(x) = x + x P(x^2), |x| <= 1", ERF, {32: 5, 64: 11}),
    "LOG_ERFC": ("erfc(1 + t) = exp(P(t)), 0 <= t <= 5", LOG_ERFC, {64: 17}),
    "ERFC_TAIL": (
        "erfc(a) = exp(-a^2) P((a - 3) / (a + 3)) / (1 + 2 a), 0.5 <= a <= 28",
        ERFC_TAIL,
        {32: 9, 64: 20},
    ),
    "ATAN": ("atan(q) = q + q^3 P(q^2), |q| <= 1", ATAN, {32: 7, 64: 18}),
}

GELU_SLOPE_ZERO, GELU_SLOPE = slope_tail(lambda a: mp.ncdf(-a), 5.4)
GELU_TANH_SLOPE_ZERO, GELU_TANH_SLOPE = slope_tail(gelu_tanh_tail, 5.2)
SLOPE_ZEROS = {"GELU_SLOPE_ZERO": GELU_SLOPE_ZERO, "GELU_TANH_SLOPE_ZERO": GELU_TANH_SLOPE_ZERO}

# Name: (what N / D is for, the problem, the degrees of N and D, the value of D at zero). That
# value puts N just under 1 where the tail is largest, since rounding costs least there.
TAILS = {
    "ERFC": ("erfc(a), a >= 1", square_root_of(mp.erfc, 1, 3.8), (3, 5), 1),
    "GELU_TAIL": (
        "(1 - erf(a / sqrt(2))) / 2, a >= 0",
        square_root_of(lambda a: mp.ncdf(-a), 0, 5.6, far=0.7),
        (3, 7),
        1.35,
    ),
    "GELU_TANH_TAIL": (
        "(1 - tanh(sqrt(2 / pi) (a + 0.044715 a^3))) / 2, a >= 0",
        square_root_of(gelu_tanh_tail, 0, 5.25, far=0.7),
        (3, 7),
        1.40625,
    ),
    "GELU_SLOPE": ("gelu'(-a) / (zero - a), a >= 0", GELU_SLOPE, (3, 6), 1),
    "GELU_TANH_SLOPE": ("gelu_tanh'(-a) / (zero - a), a >= 0", GELU_TANH_SLOPE, (3, 6), 1),
}


def positive_roots(coefficients: list[mp.mpf]) -> list[mp.mpf]:
    roots = mp.polyroots(coefficients[::-1], maxsteps=500, extraprec=200)
    return [root.real for root in roots if abs(root.imag) < 1e-20 and root.real > 0]


def pieces(number: mp.mpf, widths: list[int]) -> list[mp.mpf]:
    """Positive parts that sum to `number`, with `widths` significant bits and then the rest."""
    parts = []
    for width in widths:
        fraction, exponent = mp.frexp(number - sum(parts))
        parts.append(mp.ldexp(mp.floor(mp.ldexp(fraction, width)), exponent - width))
    return [*parts, number - sum(parts)]


def print_row(key: str, numbers: list[mp.mpf], bits: int) -> None:
    print(f"    {key}(")
    for number in numbers:
        print(f"        {np.dtype(f'float{bits}').type(float(number))!s},")
    print("    ),")


def print_table(name: str, meaning: str, rows: dict[int, list[mp.mpf]]) -> None:
    print(f"\n# {meaning}\n{name} = {{")
    for bits, numbers in rows.items():
        print_row(f"f{bits}: ", numbers, bits)
    print("}")


def main() -> None:
    print('"""Written by tools/fit_polynomials.py. Coefficients start with the constant term."""')
    print("\nfrom sorus.kernel.values import f32, f64")
    ln2 = {32: pieces(mp.ln2, [15]), 64: pieces(mp.ln2, [42])}
    print_table("LN2", "ln(2) as a sum. The first part times any exponent is exact.", ln2)
    half_pi = {32: pieces(mp.pi / 2, [33]), 64: pieces(mp.pi / 2, [33] * 3)}
    print("\n# pi / 2 as a sum of float64. All parts but the last, times n < 2^20, are exact.")
    print("HALF_PI = {")
    for bits, parts in half_pi.items():
        print_row(f"f{bits}: ", parts, 64)
    print("}")
    for name, (meaning, problem, degrees) in POLYNOMIALS.items():
        fits = {bits: remez(problem, degree) for bits, degree in degrees.items()}
        errors = " and ".join(f"{float(error):.1e}" for _, error in fits.values())
        rows = {bits: fit.numerator for bits, (fit, _) in fits.items()}
        print_table(name, f"{meaning}. Error: {errors}.", rows)
    for name, (meaning, problem, degrees, scale) in TAILS.items():
        fit, error = remez(problem, *degrees)
        # Past its one root, N must stay negative, and D must stay positive.
        (root,) = positive_roots(fit.numerator)
        if root < problem.high or positive_roots(fit.denominator):
            raise ArithmeticError(f"{name} misbehaves outside its interval")
        print(f"\n# {meaning}: (max(N(a), 0) / D(a))^2 in float32.")
        print(f"# Error: {float(error):.1e}. Zero from {float(root):.2f} on.\n{name} = (")
        for polynomial in (fit.numerator, fit.denominator):
            print_row("", [scale * c for c in polynomial], 32)
        print(")")
    print("\n# Each form of GELU is flat at minus this.")
    for name, zero in SLOPE_ZEROS.items():
        print(f"{name} = {np.float32(float(zero))!s}")


if __name__ == "__main__":
    main()
