"""Tables of expressions, each compiled as one function and compared with plain Python."""

import copy
import itertools
import linecache
import math
import warnings

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import sorus
from support.jit import compiling

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.uint8, np.int32, np.int64, np.uint64]
_numbers = itertools.count()


def words(text):
    return text.split()


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def function_of(parameters, expressions):
    """A function that returns a list of the expressions. Its source is kept as a notebook's is."""
    source = f"def table({parameters}):\n    return [\n"
    source += "".join(f"        ({expression}),\n" for expression in expressions) + "    ]\n"
    name = f"<table {next(_numbers)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {"np": np, "math": math, "special": special, "sorus": sorus, "__name__": "table"}
    exec(compile(source, name, "exec"), scope)
    return scope["table"]


def jitted(function, native=False):
    compiled = sorus.jit(function)

    def call(*arguments):
        with compiling(native):
            return compiled(*arguments)

    return call


def plainly(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*copy.deepcopy(arguments))


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array(sorted({n for n in (low, -7, -1, 0, 1, 2, 3, 64, high) if n >= low}), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, info.tiny, 1e-3, 0.1, 0.5, 1, 1.5, 2, 3, 10, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def _difference(actual, expected, roundings):
    """Why two results differ, or None. Each float may be off by `roundings` of its own size."""
    if type(actual) is not type(expected):
        return f"a {type(actual).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, tuple | list):
        found = (_difference(*pair, roundings) for pair in zip(actual, expected, strict=True))
        return next(filter(None, found), None)
    a, b = np.asarray(actual), np.asarray(expected)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"{a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
    right = a == b
    if b.dtype.kind in "fV":
        info = ml_dtypes.finfo(b.dtype)
        a, b = a.astype(float), b.astype(float)
        allowed = roundings * (float(info.eps) * np.abs(b) + float(info.smallest_subnormal))
        right = right | (np.isfinite(b) & (np.abs(a - b) <= allowed)) | (np.isnan(a) & np.isnan(b))
    wrong = np.argwhere(~right)[:3].tolist()
    return None if right.all() else f"{a[~right][:3]}, not {b[~right][:3]}, at {wrong}"


def check(parameters, expressions, *argument_sets, native=False, roundings=0):
    """A size that differs between argument sets becomes symbolic."""
    function = function_of(parameters, expressions)
    compiled = jitted(function, native)
    problems = []
    for number, arguments in enumerate(argument_sets):
        expected, actual = plainly(function, arguments), compiled(*copy.deepcopy(arguments))
        for expression, *pair in zip(expressions, actual, expected, strict=True):
            with np.errstate(all="ignore"):
                if difference := _difference(*pair, roundings):
                    problems.append(f"{expression}, set {number}: {difference}")
    assert not problems, "\n".join(problems)


def error_of(parameters, expression, arguments):
    try:
        plainly(function_of(parameters, [expression]), arguments)
    except (TypeError, ValueError, ArithmeticError) as error:
        return error
    return None


def check_or_refused(parameters, expressions, arguments, **options):
    """As `check`, but what NumPy rejects must be rejected."""
    rejected = [e for e in expressions if error_of(parameters, e, arguments)]
    for expression in rejected:
        with pytest.raises(sorus.SorusError):
            jitted(function_of(parameters, [expression]))(*copy.deepcopy(arguments))
            pytest.fail(f"{expression} was accepted")
    check(parameters, [e for e in expressions if e not in rejected], arguments, **options)


def check_raises(parameters, expression, *argument_sets, native=False):
    """The last argument set raises what it raises in plain Python. Any before it don't."""
    *harmless, arguments = argument_sets
    expected = error_of(parameters, expression, arguments)
    assert expected, f"{expression} raises nothing in plain Python"
    compiled = jitted(function_of(parameters, [expression]), native)
    for others in harmless:
        compiled(*others)
    with pytest.raises(type(expected)) as caught:
        compiled(*arguments)
    assert isinstance(caught.value, sorus.SorusError)
