"""Reductions, running totals, sorting and searching, against plain NumPy."""

import numpy as np
import pytest
from support.expressions import (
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

TOTALS = words("""
    sum prod mean var std any all count_nonzero nansum nanprod nanmean nanvar nanstd
""")
EXTREMES = ["max", "min", "ptp", "nanmax", "nanmin"]
RANKS = ["median", "nanmedian"]
ALONG_ONE_AXIS = words("argmax argmin cumsum cumprod nancumsum nancumprod sort")


def values(shape, dtype=np.float64, special=()):
    """Small whole numbers with many ties, so that totals are exact in any order."""
    rng = np.random.default_rng(sum(shape))
    x = rng.integers(-2 if np.dtype(dtype).kind in "if" else 0, 3, shape).astype(dtype)
    x.flat[rng.permutation(x.size)[: len(special)]] = special
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64, np.bool_])
def test_every_reduction_over_dtypes_and_axes(dtype):
    axes = ["", ", axis=1", ", axis=(2, 0), keepdims=True", ", axis=()"]
    table = [f"np.{name}(x{axis})" for name in TOTALS + EXTREMES for axis in axes]
    table += [f"np.{name}(x{axis})" for name in RANKS for axis in axes[:3]]
    table += [f"np.{name}(x, axis={axis})" for name in ALONG_ONE_AXIS for axis in (None, 0, -1)]
    table += [f"np.{name}(x[0, 0, 0])" for name in TOTALS + EXTREMES + ALONG_ONE_AXIS + RANKS]
    table += ["np.argsort(x, 1, stable=True)", "np.average(x, axis=1)", "np.quantile(x * 1, 0.3)"]
    check_or_refused("x", table, (values((2, 3, 4), dtype),), roundings=2)


def test_nan_and_infinities_in_native_code_with_symbolic_sizes():
    table = [f"np.{name}(x, axis=1)" for name in TOTALS + EXTREMES + RANKS + ALONG_ONE_AXIS]
    table += ["x.argmax(), x.argmin(0, keepdims=True), x.cumsum(0), np.sort(x, 0), x.max(0)"]
    table += ["x.argsort(kind='stable'), np.maximum.accumulate(x), np.minimum.accumulate(x, 1)"]
    special = [np.nan, np.nan, np.inf, -np.inf, -0.0]
    sets = [(values(shape, np.float32, special),) for shape in [(5, 3), (9, 37), (20, 1), (1, 9)]]
    check("x", table, *sets, native=True, roundings=4)


def test_empty_axes():
    table = [f"np.{name}(x, axis=1)" for name in [*TOTALS, *RANKS, "cumsum", "sort", "argsort"]]
    table += ["x.max(1, initial=-1), x.max(0), x.argmax(0), special.logsumexp(x, 1)"]
    check("x", table, (values((2, 0)),), (values((3, 1)),), (values((3, 0)),))


@pytest.mark.parametrize("expression", ["x.max()", "np.ptp(x)", "x.argmin(1)", "np.nanmax(x, 1)"])
def test_the_extreme_of_nothing_raises(expression):
    full, empty = (values((2, 3)),), (values((2, 0)),)
    check_raises("x", expression, empty)
    check_raises("x", expression, full, (values((2, 4)),), empty, native=expression == "x.max()")


def test_options():
    table = lines("""
        x.sum(0, np.float64), i.sum(dtype=np.int8), i.prod(dtype=float), i.mean(dtype=np.float32)
        i.sum(0, out=np.zeros(4, np.float32)), x.mean(1, out=np.zeros(3)), i.any(1, out=np.ones(3))
        x.sum(initial=5), x.max(1, initial=0), i.min(initial=n), x.prod(where=x != 0)
        x.sum(1, where=x[0] > 0), x.max(where=x < 0, initial=-9), i.all(0, where=i > 0)
        x.mean(0, where=i > 0), x.std(1, where=i >= 0), np.nanmax(x, 0, where=i > 0, initial=-5)
        x.var(ddof=1), x.std(0, ddof=n), np.var(x, 1, correction=1), np.nanvar(x, 0, ddof=3)
        np.var(x, 1, mean=x.mean(1, keepdims=True))
        np.add.reduce(i), np.multiply.reduce(x, 1), np.maximum.reduce(x, None), np.fmin.reduce(x)
        np.logical_or.reduce(x), np.logical_xor.reduce(i > 0), np.logaddexp.reduce(x, 1)
        np.add.accumulate(i), np.logical_and.accumulate(i > 0, 1), i.cumsum(1, np.int8)
        np.cumulative_sum(x, axis=1, include_initial=True), x.cumprod(0, out=np.zeros((3, 4)))
        np.average(x, 1, [1, 2, 3, 4]), np.average(i, weights=i + 3, returned=True)
        np.average(x, (1, 0), i.T + 3.0, keepdims=True), np.average(x, 0, returned=True)
        x.argmax(keepdims=True), np.nanargmin(x, 1), x.argmax(0, out=np.zeros(4, int))
        np.quantile(x, [0, 0.4, 1], axis=1), np.percentile(i, 30, axis=0, keepdims=True)
        np.nanpercentile(x, n), np.nanquantile(x, np.array([[0.5]]), axis=0)
        np.sum([x, x]), np.mean([n, 1]), np.max(n), np.sum(n, axis=0)
        np.partition(x, 1)[:, 1], np.take_along_axis(x, np.argpartition(x, -2), 1)[:, -2]
        x.max(where=x > 0)
        x.sum(2)
        x.sum((0, 0))
        x.sum(0, out=np.zeros(3))
        np.average(x, 1, [1, 2])
        np.partition(x, 4)
        np.quantile(x, 1.5)
        np.sort(x, kind="bogus")
    """)
    x, i = values((3, 4), np.float32), values((3, 4), np.int8)[::-1].copy()
    check_or_refused("x, i, n", table, (x, i, 2), roundings=2)
    check_raises("x", "np.average(x, weights=x - x)", (x,))
    check_raises("x", "np.nanargmax(x, 0)", (x,), (x * [1, 1, np.nan, 1],))
    with pytest.raises(sorus.SorusError, match="method='linear'"):
        jitted(function_of("x", ["np.quantile(x, 0.5, method='nearest')"]))(x)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int64, np.uint8])
def test_sorting_is_stable_at_every_length(dtype):
    rng = np.random.default_rng(0)
    sets = [
        (rng.integers(-99, 99, n).astype(dtype),)
        for n in [*range(20), 63, 64, 65, 191, 192, 30_011]
    ]
    sets += [(np.tile(special_values(dtype)[::-1], count),) for count in (1, 40)]
    table = ["np.argsort(x, stable=True)", "np.sort(x[::-1])", "np.searchsorted(np.sort(x), x)"]
    check("x", table, *sets, native=True)


def test_sort_in_place_writes_through_views():
    table = ["(x[:, ::2].sort(0), x[1].partition(2), x[1].sort(), x.copy())[-1]"]
    check("x", table, (values((3, 4)),))


def test_searching():
    table = lines("""
        np.searchsorted(t, x), t.searchsorted(x, "right"), np.searchsorted(t, 1)
        np.searchsorted(t[::-1], x, sorter=np.arange(len(t))[::-1]), np.searchsorted([0, 1], x)
        np.interp(x / 3, [-0.5, 0, 0.25], t[1:4]), np.interp(x, t[1:3], t[2:4], left=7, right=8)
        np.interp(0.1, t[1:2], t[2:3])
    """)
    t = np.array([-np.inf, -1, 0, 0, 2, np.nan])
    x = values((3, 5), np.float32, [np.nan, np.inf, -np.inf, -0.0])
    check("t, x", table, (t, x), (t[:5], x[:2]), native=True, roundings=2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_softmax_and_logsumexp(dtype):
    x = values((4, 5), dtype) * 20
    if dtype is not np.int32:
        x[0, 0], x[1], x[2, 0] = -np.inf, -np.inf, np.inf
    table = lines("""
        special.softmax(x, 1), special.softmax(x[3]), special.log_softmax(x[::3] + 1000, axis=-1)
        special.logsumexp(x, 1), special.logsumexp(x[3]), special.logsumexp(x, 0, keepdims=True)
        special.logsumexp(x[3] - x[3].max()), special.logsumexp(x[3, 0])
        special.logsumexp(x[::3], 1, b=np.float32([1, 0, 2, 0.5, 1]))
        special.logsumexp(x[3], b=-1, return_sign=True)
        special.ndtr(x[3] / 40)
    """)
    check("x", table, (x,), roundings=4)
