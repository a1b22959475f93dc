"""Every primitive's gradient and batching, generated from its record, and the kinks."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.ir import op_counts, random_array, tensor
from support.transforms import build, check_batching, check_gradient, grad, normal, run, vjp, vmap

from sorus import primitives as P
from sorus.errors import ExecutionError, UnsupportedError
from sorus.ir.dtypes import FLOATS, bf16, f16, f32, f64, i64
from sorus.ir.primitive import PRIMITIVES, Primitive
from sorus.primitives.attention import scoring
from sorus.primitives.rules import zero_gradient

SAMPLES = [
    pytest.param(op, sample, id=f"{op.name}-{number}")
    for op in PRIMITIVES.values()
    for number, sample in enumerate(op.samples)
    if op.inputs
]


def use(op, sample):
    return lambda ops, *inputs: ops.emit_all(op, inputs, sample.attrs)


def inputs_of(op, sample, seed=0):
    """Inputs at which every result is finite, if there are any among a few ranges."""
    dtype = next(dtype for dtype in (f64, i64, *op.dtypes) if dtype in op.dtypes)
    shapes = list(enumerate(sample.shapes))
    # Near zero lie poles and dense steps, across which differences mean nothing.
    for fit in (
        lambda x: x + np.copysign(0.2, x),
        lambda x: abs(x) + 1.1,
        lambda x: np.tanh(x) * 0.9,
    ):
        arrays = [
            np.asarray(
                sample.given.get(
                    i, np.asarray(fit(random_array(s, dtype, 9 * seed + i) * 1.0), dtype)
                )
            )
            for i, s in shapes
        ]
        results = run(use(op, sample), *arrays)
        if all(np.isfinite(y.astype(f64)).all() for y in results):
            break
    return arrays, results


def is_smooth(arrays, results):
    # Half precision rounds in steps, which differences would see.
    doubles = any(x.dtype == f64 for x in arrays) and any(y.dtype == f64 for y in results)
    return doubles and all(np.isfinite(y).all() for y in results)


@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_gradient(op, sample):
    arrays, results = inputs_of(op, sample)
    if any(x.dtype in FLOATS for x in arrays) and any(y.dtype in FLOATS for y in results):
        assert op.gradient or op.decompose, "needs a gradient rule, or zero_gradient"
    if is_smooth(arrays, results) and op is not P.stop_gradient:
        check_gradient(use(op, sample), *arrays)
        if op.gradient is not zero_gradient:
            check_gradient(grad(use(op, sample)), *arrays)


@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_batching(op, sample):
    first, second = (inputs_of(op, sample, seed)[0] for seed in range(2))
    for i in sample.given:
        second[i] = np.flip(second[i])
    for flags in itertools.product((False, True), repeat=len(first)):
        if any(flags):
            arrays = [
                np.stack([a, b]) if flag else a
                for a, b, flag in zip(first, second, flags, strict=True)
            ]
            module = check_batching(use(op, sample), *arrays, flags=flags)
            assert not (op.batching and op_counts(module)["for"])


def test_each_primitive_on_floats_has_samples_to_test_its_rules():
    for op in (op for op in PRIMITIVES.values() if not op.is_foreign):
        if op.inputs and op.dtypes & FLOATS and not op.regions and not op.effect:
            assert op.samples, op


def slopes(function, *arrays):
    """The gradient of the plain sum of a function's result."""

    def gradient(ops, *values):
        (y,), pullback = vjp(ops, function, values)
        return [g for g in pullback(ops, [ops.broadcast(ops.scalar(1, y.dtype), y.shape)]) if g]

    return [g.tolist() for g in run(gradient, *(np.array(x, f64) for x in arrays))]


def reduce(op):
    return lambda ops, x: ops.emit(op, x, axes=(x.rank - 1,))


def test_abs_is_flat_at_zero():
    assert slopes(lambda ops, x: ops.abs_(x), [-2, 0, 3]) == [[-1, 0, 1]]


def test_ties_share_evenly():
    x, y = [1, 2, 3], [2, 2, 2]
    assert slopes(lambda ops, x, y: ops.maximum(x, y), x, y) == [[0, 0.5, 1], [1, 0.5, 0]]
    assert slopes(lambda ops, x, y: ops.minimum(x, y), x, y) == [[1, 0.5, 0], [0, 0.5, 1]]
    assert slopes(reduce(P.reduce_max), [3, 1, 3]) == [[0.5, 0, 0.5]]
    assert slopes(reduce(P.reduce_min), [np.inf, np.inf]) == [[0.5, 0.5]]


def test_max_pooling_picks_the_first_of_a_tie():
    window = {"window": (2,), "strides": (2,), "dilations": (1,), "low": (0,), "high": (0,)}
    found = slopes(lambda ops, x: ops.emit(P.pool, x, reduction="max", **window), [[[1, 1, 0, 2]]])
    assert found == [[[[1, 0, 0, 1]]]]


def test_powers_of_zero_and_to_zero():
    found = slopes(lambda ops, x, y: ops.pow_(x, y), [0, 0, 0, 1], [0, 1, 2, 0])
    assert found == [[0, 1, 0, 0], [0, 0, 0, 0]]
    assert slopes(lambda ops, x: ops.pow_(x, 0), [0]) == []
    assert slopes(lambda ops, x: ops.pow_(x, 3), [0, -2]) == [[0, 12]]
    check_gradient(grad(lambda ops, x: ops.pow_(x, 2)), [0.0, -1.0])


def test_products_with_zeros():
    x = [[2, 3, 4], [2, 0, 4], [0, 3, 0], [0, 0, 0]]
    assert slopes(reduce(P.reduce_prod), x) == [[[12, 8, 6], [0, 8, 0], [0, 0, 0], [0, 0, 0]]]
    check_gradient(grad(reduce(P.reduce_prod)), np.array(x, f64))


def test_where_passes_exact_zeros():
    def function(ops, x):
        return ops.mul(ops.where(ops.less(x, 0), x, 1), np.inf)

    assert slopes(function, [-1, 1]) == [[np.inf, 0]]


@pytest.mark.parametrize("add", [False, True])
def test_scatter_with_repeated_indices(add):
    def function(ops, x, indices, updates):
        return ops.emit(P.scatter, x, indices, updates, axis=1, add=add)

    indices = np.array([1, -3, 0, 1])
    check_gradient(function, normal(2, 4, 3), indices, normal(2, 4, 3, seed=1))
    both = np.stack([indices, indices[::-1]])
    check_batching(function, normal(2, 2, 4, 3), both, normal(2, 2, 4, 3, seed=1))


def test_a_batched_index_stays_within_its_own_element():
    with pytest.raises(
        ExecutionError, match="index 3 is out of range for axis 0, which has size 3"
    ):
        run(vmap(lambda ops, x, i: ops.emit(P.gather, x, i, axis=0)), normal(2, 3), [3, 0])


@pytest.mark.parametrize("dtype", [f16, bf16, f32])
def test_a_gradient_has_the_dtype_of_its_argument(dtype):
    def function(ops, x):
        return ops.emit(
            P.layer_norm, ops.emit(P.attention, x, x, x, **scoring(0.5)), axes=(1,), epsilon=0.1
        )

    x = normal(3, 4).astype(dtype)
    (narrow,), (wide,) = run(grad(function), x), run(grad(function), x.astype(f64))
    assert narrow.dtype == dtype
    np.testing.assert_allclose(narrow.astype(f64), wide, atol=8 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize(("n", "m"), [(1, 4), (4, 1), (4, 4), (1, 1), (1, 0)])
def test_sizes_that_broadcast_only_at_run_time(n, m):
    types = [tensor("n", 3, dtype=f64), tensor(2, "m", 1, dtype=f64)]
    check_gradient(lambda ops, x, y: ops.mul(x, y), normal(n, 3), normal(2, m, 1), types=types)


def test_sizes_that_are_equal_only_at_run_time():
    def function(ops, a, b):
        return ops.matmul(a, b), ops.emit(P.concat, a, ops.swap_last_axes(b), axis=0)

    types = [tensor("m", "k", dtype=f64), tensor("l", "n", dtype=f64)]
    for depth in 1, 3:
        check_gradient(function, normal(2, depth), normal(depth, 4), types=types)


@pytest.mark.parametrize("op", [P.conv, P.pool])
def test_windows_over_symbolic_sizes(op):
    sample = op.samples[0]
    arrays, _ = inputs_of(op, sample)
    types = [tensor("n", arrays[0].shape[1], "h", "w", dtype=f64), *arrays[1:]]
    check_gradient(use(op, sample), *arrays, types=types)
    stacks = [np.stack([x, -x]) for x in arrays]
    check_batching(
        use(op, sample), *stacks, types=[tensor("b", *x.shape, dtype=f64) for x in arrays]
    )


@pytest.fixture
def bare():
    """A primitive with no rules at all."""
    yield Primitive("bare", ("x",), lambda checks, x: x, np.sinh)
    del PRIMITIVES["bare"]


def test_a_missing_gradient_names_the_origin(bare):
    with pytest.raises(UnsupportedError, match=r"^test: bare has no gradient"):
        build(grad(lambda ops, x: ops.emit(bare, x)), normal(2))
    # Off the path of the derivative, it needs none.
    check_gradient(lambda ops, x: ops.mul(x, ops.emit(bare, ops.floor(x))), normal(2))


def test_without_a_batching_rule_there_is_a_loop(bare):
    module = check_batching(lambda ops, x: ops.emit(bare, x), normal(3, 2))
    assert op_counts(module)["for"] == 1


def test_a_decomposition_serves_as_both_rules(bare):
    object.__setattr__(
        bare,
        "decompose",
        lambda ops, x: ops.apply(
            P.mul, ops.apply(P.sub, ops.emit(P.exp, x), ops.emit(P.exp, ops.emit(P.neg, x))), 0.5
        ),
    )
    check_gradient(lambda ops, x: ops.emit(bare, x), normal(2))
    module = check_batching(lambda ops, x: ops.emit(bare, x), normal(3, 2))
    assert not op_counts(module)["for"]
