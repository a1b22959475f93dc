"""Dtypes, sample values and comparisons for the tests of the kernel language."""

import ml_dtypes
import numpy as np
import pytest

from sorus import kernel as kl
from support.native import HOST, RUNNABLE_TARGETS, run_kernel

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [kl.f32, kl.f64]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
DTYPES = [kl.boolean, *INTEGERS, *FLOATS, *HALVES]

every_target = pytest.mark.parametrize("target", RUNNABLE_TARGETS.values(), ids=RUNNABLE_TARGETS)
scalar_and_vector = pytest.mark.parametrize("lanes", [1, 8])


def each(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


def samples(dtype):
    """The edges of a dtype's range, and some ordinary values."""
    rng = np.random.default_rng(0)
    if dtype == kl.boolean:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.max - 1, info.max]
        edges = np.array([n for n in edges if n >= info.min], dtype)
        return np.concatenate([edges, rng.integers(info.min, info.max, 12, dtype)])
    info = ml_dtypes.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    ordinary = [0.5, 1, 1.5, 2.5, 127.9, 255.5, 65519, 65520, 3e9, 1e19, *rng.uniform(0, 99, 4)]
    sizes = np.array([*map(float, edges), *ordinary]).astype(dtype)
    return np.concatenate([sizes, -sizes])


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))]


def assert_identical(actual, expected, label=""):
    """The same dtype and values, the sign of zero included. Any NaN stands for any other."""
    assert actual.dtype == expected.dtype, label
    if actual.dtype in FLOATS + HALVES:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        negative = [np.signbit(x) & ~np.isnan(x) for x in (actual, expected)]
        np.testing.assert_array_equal(*negative, err_msg=label)
    np.testing.assert_array_equal(actual, expected, err_msg=label)


def map_each(functions, inputs, dtypes, lanes, target=HOST):
    """`map_lanes` for several functions, in one compilation."""
    outputs = [np.zeros(len(inputs[0]), dtype) for dtype in dtypes]

    def write(size, *arrays):
        for i, count in kl.vector_loop(0, size, lanes):
            values = [(array + i).load(lanes, count) for array in arrays[: len(inputs)]]
            for function, out in zip(functions, arrays[len(inputs) :], strict=True):
                (out + i).store(function(*values), count)

    run_kernel(write, len(inputs[0]), *inputs, *outputs, target=target)
    return outputs


def assert_like_numpy(cases, inputs, lanes, target=HOST):
    """A case is a kernel function and NumPy's, or one function that serves as both."""
    cases = [case if isinstance(case, tuple) else (case, case) for case in cases]
    expected = [reference(*inputs) for _, reference in cases]
    dtypes = [result.dtype for result in expected]
    actual = map_each([function for function, _ in cases], inputs, dtypes, lanes, target)
    for index, (function, _) in enumerate(cases):
        assert_identical(actual[index], expected[index], f"case {index}: {function.__name__}")
