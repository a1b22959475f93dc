"""Comparing compiled functions with plain NumPy."""

import contextlib
import copy
import dataclasses
from unittest import mock

import numpy as np

import sorus
from sorus.compiled import dispatch, eager, variants
from sorus.ir.verifier import verify

TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def _reference_entry(module, *rest):
    verify(module)
    return eager.interpreted(module, *rest)


@contextlib.contextmanager
def compiling(native=True):
    """Gives the list of modules that get compiled. Unless `native`, they run on the reference
    backend, which takes no time to compile."""
    modules, load = [], variants.load if native else _reference_entry

    def recording(module, *rest):
        modules.append(module)
        return load(module, *rest)

    dispatch.shared_dispatcher.cache_clear()
    with mock.patch.object(variants, "load", recording):
        yield modules
    dispatch.shared_dispatcher.cache_clear()


def on_reference():
    return compiling(native=False)


def assert_same(actual, expected, tolerance=None, path="result"):
    """The same structure, types, dtypes and shapes, and the same values up to rounding."""
    assert type(actual) is type(expected), f"{path}: {actual!r}, not {expected!r}"
    if dataclasses.is_dataclass(expected):
        actual, expected = dataclasses.asdict(actual), dataclasses.asdict(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_same(actual[key], expected[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), path
        for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
            assert_same(a, b, tolerance, f"{path}[{i}]")
    elif isinstance(expected, np.ndarray | np.generic | float):
        a, b = np.asarray(actual), np.asarray(expected)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{path}: {a!r}, not {b!r}"
        if b.dtype.name in TOLERANCES:
            bound = tolerance or TOLERANCES[b.dtype.name]
            a, b = a.astype(np.float64), b.astype(np.float64)
            np.testing.assert_allclose(a, b, rtol=bound, atol=bound, err_msg=path)
        else:
            np.testing.assert_array_equal(a, b, err_msg=path)
    else:
        assert actual == expected, f"{path}: {actual!r}, not {expected!r}"


def assert_same_calls(fn, calls, *, native=True, tolerance=None):
    """Run one compiled `fn` on each tuple of arguments. The results must be NumPy's, and so must
    the arguments afterwards. Returns the compiled modules."""
    compiled = sorus.jit(fn)
    with compiling(native) as modules:
        for arguments in calls:
            ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
            with np.errstate(all="ignore"):
                expected = fn(*theirs)
            assert_same(compiled(*ours), expected, tolerance)
            assert_same(ours, theirs, tolerance, "arguments")
    return modules


def assert_same_as_numpy(fn, *arguments, native=True, tolerance=None):
    return assert_same_calls(fn, [arguments], native=native, tolerance=tolerance)
