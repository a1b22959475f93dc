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
    """Which arguments to batch: the first alone, and all."""
    return [[True] + [False] * (count - 1), [True] * count][count == 1 :]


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
    flags = choices(len(arrays))[0]
    check_batching(grad(function), *stacked(arrays, flags), flags=flags)


@each_program
def test_gradient_of_a_batch(function, arrays):
    flags = choices(len(arrays))[-1]
    check_gradient(vmap(function, flags), *stacked(arrays, flags))


@pytest.mark.parametrize("name", ["nested_branches", "count_from_data", "scalar_recursion"])
def test_third_derivative(name):
    function, arrays = PROGRAMS[name]
    check_gradient(grad(grad(function)), *arrays)


@pytest.mark.parametrize("name", ["loop_on_data", "sizes_from_data", "vector_recursion"])
def test_batch_of_batches(name):
    function, arrays = PROGRAMS[name]
    first, every = choices(len(arrays))
    check_batching(vmap(function, first), *stacked(stacked(arrays, first), every))


@pytest.mark.parametrize(
    "name",
    [
        "recurrent_cell",
        "in_place_under_a_branch",
        "sizes_from_data",
        "loop_on_data",
        "vector_recursion",
        "checkpoints",
    ],
)
def test_native_gradient(name):
    function, arrays = PROGRAMS[name]
    cpu.check(build(grad(function), *arrays), arrays, threads=[1])
