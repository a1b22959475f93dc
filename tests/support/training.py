"""Comparing trees bit for bit, and looking at the kernels of a compiled function."""

import copy

import numpy as np

import sorus
from sorus import compiler
from sorus.backends.cpu import codegen
from sorus.frontends.python import containers
from support.jit import on_reference
from support.native import HOST


def assert_identical(actual, expected):
    found, wanted = containers.leaves(actual), containers.leaves(expected)
    assert list(found) == list(wanted)
    for path, x in wanted.items():
        assert type(found[path]) is type(x), path
        if isinstance(x, np.ndarray | np.generic):
            assert (found[path].dtype, found[path].shape) == (x.dtype, x.shape), path
            assert found[path].tobytes() == x.tobytes(), f"{path}: {found[path]}, not {x}"
        elif not callable(x):
            assert found[path] == x, path


def optimized(fn, *arguments):
    with on_reference() as modules:
        sorus.jit(fn)(*copy.deepcopy(arguments))
    compiler.optimize(modules[0])
    return modules[0]


def launches(fn, *arguments, of_size):
    """The kernels that write at least `of_size` elements."""
    schedule = codegen.schedule_for(optimized(fn, *arguments), HOST)
    return [s for s in schedule.launches() if any(x.distinct_size >= of_size for x in s.writes)]
