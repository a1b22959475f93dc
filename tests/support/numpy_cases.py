"""Tables of NumPy expressions, each of which is compared with plain NumPy."""

import math
import os

import numpy as np
import pytest

import sorus
from support.jit import assert_same_calls, compiling, on_reference

#: Compiling every case natively takes a minute, so by default one in eight stands in.
NATIVE_SHARE = 1 if os.environ.get("SORUS_TEST_ALL_NATIVE") else 8


def numbered(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def _then_change_source(case, arguments):
    """The result changes with the first argument only if it is a view of it."""
    result = case(*arguments)
    arguments[0][...] = arguments[0] + 100
    return result


def _then_change_both(case, arguments):
    result = case(*arguments)
    result[...] = -result - 1
    arguments[0][...] = arguments[0] + 100
    return result


def _alone(case, arguments):
    return case(*arguments)


def _together(probe, cases):
    """One function that runs each case on its own copy of the arguments."""

    def run(case, given):
        arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
        return probe(case, arguments), arguments

    return lambda *given: [run(case, given) for case in cases]


class Table:
    """The methods take a tuple of arguments for each call. Sizes that vary become symbolic."""

    def __init__(self, *cases):
        self.cases = cases

    def check(self, *calls, natively=True):
        self._check(_then_change_source, calls, natively)

    def check_views(self, *calls):
        self._check(_then_change_both, calls, True)

    def check_values(self, *calls):
        self._check(_alone, calls, True)

    def _check(self, probe, calls, natively):
        for case in self.cases:
            try:
                assert_same_calls(_together(probe, [case]), calls, native=False)
            except Exception as error:
                error.add_note(f"in the case at line {case.__code__.co_firstlineno}")
                raise
        if natively:
            assert_same_calls(_together(probe, self.cases[::NATIVE_SHARE]), calls)


def assert_raises_like_numpy(kind, fn, good, bad, *, native=False):
    """`fn` fails on the `bad` arguments, whether it is compiled for them or for `good` ones."""
    with pytest.raises(kind):
        fn(*bad)
    for earlier in ([], good):
        compiled = sorus.jit(fn)
        with compiling(native):
            for arguments in earlier:
                compiled(*arguments)
            with pytest.raises(kind) as caught:
                compiled(*bad)
        assert isinstance(caught.value, sorus.SorusError)


def traced(fn, *arguments):
    """The module that `fn` becomes."""
    with on_reference() as modules:
        sorus.jit(fn)(*arguments)
    return modules[-1]
