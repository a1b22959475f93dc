"""Gradients and batches through branches, loops and calls, and their compositions."""

import numpy as np
import pytest
from support import cpu
from support.control_programs import PROGRAMS
from support.transforms import build, check_batching, check_gradient, grad, vmap

each_program = pytest.mark.parametrize(("function", "arrays"), PROGRAMS.values(), ids=PROGRAMS)


def stacked(arrays, flags):
    """Batches whose elements differ enough to take other branches and numbers of steps."""

    def other(x):
        return x * 0.4 if x.dtype.kind == "f" else np.maximum(x - 1, 0)

    return [np.stack([x, other(x)]) if flag else x for x, flag in zip(arrays, flags, strict=True)]


def choices(count):
    alone = [[i == j for i in range(count)] for j in (0, count - 1)]
    return dict.fromkeys(map(tuple, [[True] * count, *alone]))


@each_program
def test_gradient(function, arrays):
    check_gradient(function, *arrays)


@each_program
def test_second_derivative(function, arrays):
    check_gradient(grad(function), *arrays)


@each_program
def test_batching(function, arrays):
    for flags in choices(len(arrays)):
        check_batching(function, *stacked(arrays, flags), flags=flags)


@each_program
def test_batch_of_gradients(function, arrays):
    for flags in list(choices(len(arrays)))[:2]:
        check_batching(grad(function), *stacked(arrays, flags), flags=flags)


@each_program
def test_gradient_of_a_batch(function, arrays):
    for flags in list(choices(len(arrays)))[:2]:
        check_gradient(vmap(function, flags), *stacked(arrays, flags))


@pytest.mark.parametrize("name", ["nested_branches", "running_in_place", "scalar_recursion"])
def test_third_derivative(name):
    function, arrays = PROGRAMS[name]
    check_gradient(grad(grad(function)), *arrays)


@pytest.mark.parametrize("name", ["loop_on_data", "sizes_from_data", "vector_recursion"])
def test_batch_of_batches(name):
    function, arrays = PROGRAMS[name]
    first, every = [True] + [False] * (len(arrays) - 1), [True] * len(arrays)
    check_batching(vmap(function, first), *stacked(stacked(arrays, first), every))


@each_program
def test_native_gradient(function, arrays):
    cpu.check(build(grad(function), *arrays), arrays, threads=[1])
