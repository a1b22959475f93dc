"""Cases for every primitive, which come from the records, for any backend to run."""

import functools
import itertools

import ml_dtypes
import numpy as np

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.ir import dims
from sorus.ir.dtypes import (
    ALL,
    BY_SHORT_NAME,
    FLOATS,
    INTEGERS,
    bf16,
    boolean,
    extremes,
    f32,
    f64,
    short_name,
)
from sorus.ir.primitive import PRIMITIVES, Fusion
from sorus.ir.types import TensorType
from support.cpu import TOLERANCES, Case, module_of
from support.ir import random_array

SAMPLED = [op for op in PRIMITIVES.values() if op.samples]
REPRESENTATIVE = [BY_SHORT_NAME[name] for name in ("f32", "i64", "f16", "u8", "f64", "bool", "u32")]
ELEMENTWISE = [op for op in SAMPLED if op.fusion is Fusion.ELEMENTWISE and not op.attrs]
REDUCTIONS = [op for op in SAMPLED if op.fusion is Fusion.REDUCTION]


def apply(op, attrs):
    def function(ops, *inputs):
        results = ops.emit_all(op, inputs, attrs)
        if len(results) == 1:
            return results[0]
        return ops.emit(P.concat, *(ops.reshape(x, [x.type.size]) for x in results), axis=0)

    return function


def sample_case(op, sample, dtype, symbolic):
    arrays = [
        np.asarray(sample.given[i]) if i in sample.given else random_array(shape, dtype, i)
        for i, shape in enumerate(sample.shapes)
    ]

    def case(symbolic_inputs):
        inputs = [with_symbols(x) for x in arrays[:symbolic_inputs]] + arrays[symbolic_inputs:]
        label = f"{op} of {dtype} {sample.shapes} {sample.attrs}"
        return Case(label, apply(op, sample.attrs), inputs)

    # Some inputs, such as a convolution's weights, must have a fixed shape.
    for count in range(len(arrays) * symbolic, 0, -1):
        try:
            module_of([case(count)])
        except TypingError:
            continue
        return case(count)
    return case(0)


def with_symbols(array):
    shape = tuple(1 if size == 1 else dims.symbol(f"size{size}") for size in array.shape)
    return TensorType(array.dtype, shape), array


def samples(op):
    dtypes = [dtype for dtype in REPRESENTATIVE if dtype in op.dtypes]
    # Elementwise operations share their loops, and meet every dtype in `on_special_values`.
    dtypes = dtypes[: 1 if op in ELEMENTWISE else 3]
    choices = [*itertools.product(dtypes, [False]), (dtypes[0], True)]
    return [sample_case(op, sample, *choice) for sample in op.samples for choice in choices]


def special_values(dtype):
    if dtype == boolean:
        return np.array([False, True])
    low, high = extremes(dtype)
    if dtype in INTEGERS:
        numbers = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 64, high // 2 + 1, high - 1, high}
        return np.array(sorted(n for n in numbers if n >= low), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.3, 0.5, 1, 1.5, 2, 3, 100, info.max, np.inf]
    positive = np.array(sizes, dtype)
    return np.concatenate([positive, -positive, np.array([np.nan], dtype)])


def assert_each_close(actual, expected, label, *, roundings, slack=0.0):
    """Each element on its own, and the sign of each zero."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(actual, expected, label)
        return
    info = ml_dtypes.finfo(expected.dtype)
    actual, expected = actual.astype(f64), expected.astype(f64)
    relative, absolute = (roundings * float(x) for x in (info.eps, info.smallest_subnormal))
    np.testing.assert_allclose(actual, expected, relative, absolute + slack, err_msg=label)
    zeros = (expected == 0) & (actual == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)


def assert_equal_numbers(actual, expected, label):
    assert actual.dtype == expected.dtype, label
    wide = f64 if expected.dtype in FLOATS else expected.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide), label)


def comparison_for(op, dtype):
    if op in (P.maximum, P.minimum):
        return assert_equal_numbers  # NumPy's choice between 0 and -0 depends on the machine.
    if op is P.sign and dtype == bf16:
        return assert_equal_numbers  # Unlike NumPy, ml_dtypes keeps the sign of -0.
    # GELU's error is small beside its argument, not beside a result in the negative tail.
    slack = TOLERANCES[f64 if dtype == f64 else f32] if op.name.startswith("gelu") else 0.0
    return functools.partial(assert_each_close, roundings=4 * op.costly, slack=slack)


def all_combinations(op, dtype):
    dtypes = [boolean if name in op.free_inputs else dtype for name in op.inputs]
    return [grid.ravel() for grid in np.meshgrid(*map(special_values, dtypes))]


def on_special_values(dtype):
    return [
        Case(f"{op}", apply(op, {}), all_combinations(op, dtype), comparison_for(op, dtype))
        for op in ELEMENTWISE
        if dtype in op.dtypes
    ]


def summed_over_few_lanes(dtype, size):
    """The unused lanes hold zeros, and some operations make something else of those."""

    def summed(op):
        def function(ops, *inputs):
            return ops.emit(P.reduce_sum, ops.cast(ops.emit(op, *inputs), dtype), axes=(0,))

        return function

    pair = [np.arange(2, 2 + size, dtype=dtype), np.arange(size, 0, -1, dtype=dtype)]
    binary = [op for op in ELEMENTWISE if len(op.inputs) == 2 and dtype in op.dtypes]
    return [Case(f"{op}", summed(op), pair) for op in binary]


def with_special_constants(dtype):
    """A constant operand becomes an immediate, and rewrite rules look at it."""
    numbers = special_values(dtype)
    picked = numbers[[0, 12, 11, -1]] if dtype in FLOATS else numbers[[0, 4, 5, -1]]

    def with_constant(op, number):
        return lambda ops, x: ops.emit(op, x, ops.constant(number))

    return [
        Case(f"{op} {number}", with_constant(op, number), [numbers], comparison_for(op, dtype))
        for op in (P.add, P.mul, P.div, P.maximum, P.floor_div, P.remainder, P.less)
        if dtype in op.dtypes
        for number in picked
    ]


def casts_from(source):
    cases = []
    for dtype in sorted(ALL - {source}, key=short_name):
        x = special_values(source)
        if source in FLOATS and dtype in INTEGERS:
            low, high = extremes(dtype)
            x = x[(x.astype(f64) > low - 1) & (x.astype(f64) < high)]  # The rest is undefined.
        exactly = functools.partial(assert_each_close, roundings=0)
        cases.append(Case(f"to {dtype}", apply(P.cast, {"dtype": dtype}), [x], exactly))
    return cases


def reductions_of_special_values(dtype):
    numbers = special_values(dtype)
    if dtype in FLOATS:
        numbers = np.array([np.nan, np.inf, -np.inf, 0, -2, 3], dtype)
    # Each pair, in a whole vector and in the remainder of a row of ones.
    rows = np.ones((len(numbers) ** 2, 19), dtype)
    rows[:, [2, 18]] = list(itertools.product(numbers, repeat=2))
    return [
        Case(f"{op} {axis}", apply(op, {"axes": (axis,)}), [x], assert_equal_numbers)
        for op in REDUCTIONS
        if dtype in op.dtypes
        for axis, x in [(0, rows.T.copy()), (1, rows)]
    ]
