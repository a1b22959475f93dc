"""First and second derivatives of composed functions, against finite differences of NumPy's."""

import numpy as np
import pytest
from support.expressions import function_of, lines, plainly, words
from support.jit import on_reference

import sorus

STEP = 1e-4
#: Zeros and ties are where a composition is most likely to have a kink that the function lacks.
SMOOTH = np.array([0.0, 0.5, -0.7, 0.0, 0.2, 0.5])
DISTINCT = np.array([0.3, -0.8, 0.55, 0.15, -0.35, 0.9])

AT_ZEROS_AND_TIES = [
    *(f"np.{name}(x)" for name in words("tan arcsin arccos arctan sinh cosh arcsinh arctanh")),
    *(
        f"special.{name}(x)"
        for name in ["erfc", "ndtr", "log_expit", "softmax", "log_softmax", "logsumexp"]
    ),
    *lines("""
        np.arccosh(x + 2) + np.arcsinh(x * 1e9 + 1e10) + np.cbrt(x - 2) + np.exp2(x)
        np.log2(x + 1) + np.log10(x + 1) + np.sinc(x) + np.modf(x + 0.1)[0] + np.ldexp(x, 3)
        np.logaddexp(0, x) + np.logaddexp2(x, x[::-1])
        np.hypot(x, 1) + np.arctan2(x, x[::-1] + 2)
        special.logit(x / 2 + 0.5) + special.xlogy(x, x + 1)
        special.logsumexp(x, b=x + 1)
        np.divide(1, x + 1, out=np.zeros(6), where=np.arange(6) > 1) + (x + 0.1) // 0.27
        x.cumprod() + x[::-1].cumprod() + x.reshape(2, 3).cumsum(0).ravel() ** 2
        x.var() + x.std(ddof=1) + np.average(x, weights=x + 1) + np.nanmean(x + [np.nan, *[0] * 5])
        math.sqrt(x[0] + 1) * math.asinh(x[3]) + float(x[1]) ** 2.5 + sum(x * x)
    """),
]
AWAY_FROM_KINKS = lines("""
    np.sort(x) ** 2 + np.sort(x.reshape(2, 3), 0).ravel()
    np.median(x) * np.quantile(x, 0.3) + np.ptp(x) + np.nanmax(x)
    np.maximum.accumulate(x) * np.minimum.accumulate(x.reshape(3, 2)).ravel()
    np.clip(x, -0.5, 0.5) ** 2 + np.fmax(x, np.nan) + np.copysign(x, x[::-1]) + np.round(x, 0)
    np.interp(x, [-0.5, 0.2, 0.8], x[:3]) + np.select([x < 0], [x * x], x)
    max(x) * min(x[0], x[2]) + np.nan_to_num(x)
""")


@pytest.mark.parametrize(
    ("expression", "x"),
    [(e, SMOOTH) for e in AT_ZEROS_AND_TIES] + [(e, DISTINCT) for e in AWAY_FROM_KINKS],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_derivatives(expression, x):
    table = function_of("x", [f"np.sum(({expression}) * np.arange(1.0, 7))"])
    direction, steps = np.linspace(1, -0.5, 6), STEP * np.eye(6)

    def loss(x):
        return table(x)[0]

    def slope(x):
        return np.sum(sorus.grad(loss)(x) * direction)

    def differences(x):
        return np.array([plainly(loss, [x + h]) - plainly(loss, [x - h]) for h in steps]) / (
            2 * STEP
        )

    with on_reference():
        first, second = sorus.jit(lambda x: (sorus.grad(loss)(x), sorus.grad(slope)(x)))(x)
    np.testing.assert_allclose(first, differences(x), rtol=1e-5, atol=1e-6)
    change = differences(x + STEP * direction) - differences(x - STEP * direction)
    np.testing.assert_allclose(second, change / (2 * STEP), rtol=1e-4, atol=1e-4)
