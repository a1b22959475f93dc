"""Folding, and the algebra that every input obeys."""

import itertools

import numpy as np
import pytest
from support.ir import body_text, build, op_names, program, run_passes, tensor

from sorus import primitives as P
from sorus.backends.reference import run
from sorus.errors import ExecutionError
from sorus.ir.dtypes import BY_SHORT_NAME, FLOATS, bf16, boolean, extremes, f32, i32
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget


def with_constant(op, constant, dtype=f32, *, constant_first=False, **options):
    def function(ops, x):
        operands = [x, ops.constant(constant, dtype)]
        return ops.apply(op, *(operands[::-1] if constant_first else operands))

    module = build(function, tensor("n", 6, dtype=dtype))
    run_passes(module, simplify, **options)
    return module


def test_constants_fold_through_a_chain():
    module = program(
        "%x: f32[2]",
        "%a: f32[2] = constant(value=f32[2]{3, 4})",
        "%b: f32[2] = mul(%a, %a)  %c: f32[2] = sub(%b, %a)  %d: f32[2] = add(%x, %c)",
        "return(%d)",
    )
    run_passes(module, simplify)
    assert body_text(module) == [
        "%1: f32[2] = constant(value=f32[2]{6.0, 12.0})",
        "%2: f32[2] = add(%0, %1)",
        "return(%2)",
    ]


def test_sizes_fold():
    module = program(
        "%x: f32[n]",
        "%s: i64[2] = sizes(values=[<n>, 4], shape=[2], dtype=i64)",
        "%p: i64[1] = reduce_prod(%s, axes=[0])",
        "return(%p)",
    )
    run_passes(module, simplify)
    assert body_text(module)[0] == "%1: i64[1] = sizes(values=[<4*n>], shape=[1], dtype=i64)"


def test_a_fault_in_a_branch_waits_until_the_branch_runs():
    module = program(
        "%c: bool[], %x: f32[]",
        "%t: f32[2] = constant(value=f32[2]{1, 2})  %i: i64[] = constant(value=i64[]{7})",
        "%r: f32[] = if(%c) then() { %g: f32[] = gather(%t, %i, axis=0)  return(%g) }",
        "otherwise() { return(%x) }",
        "return(%r)",
    )
    run_passes(module, simplify, inputs=[np.array(False), np.array(1, f32)])
    with pytest.raises(ExecutionError, match="index 7"):
        run(module, [np.array(True), np.array(1, f32)])


@pytest.mark.parametrize(
    ("op", "constant", "dtype"),
    [
        (P.mul, 1, f32),
        (P.mul, [1] * 6, bf16),
        (P.div, 1, f32),
        (P.pow_, 1, f32),
        (P.sub, 0.0, f32),
        (P.add, -0.0, f32),
        (P.add, 0, i32),
        (P.floor_div, 1, i32),
        (P.trunc_div, 1, i32),
    ],
)
def test_neutral_operand(op, constant, dtype):
    assert op_names(with_constant(op, constant, dtype)) == []
    on_the_left = with_constant(op, constant, dtype, constant_first=True)
    assert op_names(on_the_left) == ([] if op.commutative else [op.name])


@pytest.mark.parametrize(
    ("op", "constant"),
    [(P.add, 0.0), (P.sub, -0.0), (P.mul, 0), (P.mul, [1, 1, 1, 1, 1, 2]), (P.pow_, 0.5)],
)
def test_algebra_that_floats_do_not_obey(op, constant):
    assert op_names(with_constant(op, constant)) == [op.name]


def test_times_zero_keeps_nan():
    (result,) = run(with_constant(P.mul, 0), [np.array([[np.nan, np.inf, 1] * 2], f32)])
    np.testing.assert_array_equal(result[0, :3], [np.nan, np.nan, 0])


@pytest.mark.parametrize(("shape", "left"), [((2, 1, 1), "broadcast"), ((1, 1, 1), "reshape")])
def test_a_neutral_operand_still_broadcasts(shape, left):
    assert op_names(with_constant(P.mul, np.ones(shape))) == [left]


@pytest.mark.parametrize("dtype", [f32, i32], ids=str)
@pytest.mark.parametrize(
    ("power", "left"), [(2, ["mul"]), (3, ["mul", "mul"]), ([[[2]]], ["mul", "reshape"])]
)
def test_small_powers_multiply(power, left, dtype):
    assert op_names(with_constant(P.pow_, power, dtype, exact=False)) == left


def two_casts(source, middle, target):
    def function(ops, x):
        return ops.emit(P.cast, ops.emit(P.cast, x, dtype=middle), dtype=target)

    return build(function, tensor("n", dtype=source))


def test_a_cast_that_truncates_is_not_skipped():
    module = two_casts(f32, i32, boolean)
    simplify(module, Budget())
    assert run(module, [np.array([-0.2, -0.1, 0, 0.1, 0.2], f32)])[0].tolist() == [False] * 5


def hard_values(dtype):
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.array([np.nan, -np.inf, -0.0, 1e-7, 1e-30, 1 / 3, -2.5, 300, 1e20]).astype(
                dtype
            )
    low, high = extremes(dtype)
    return np.array([low, high, high // 3, high - 1, 0, 1], dtype)


@pytest.mark.parametrize("source", BY_SHORT_NAME)
def test_every_pair_of_casts_keeps_its_values(source):
    values = hard_values(BY_SHORT_NAME[source])
    for middle, target in itertools.product(BY_SHORT_NAME.values(), repeat=2):
        module = two_casts(values.dtype, middle, target)
        # A float outside the range of an integer has no defined conversion.
        is_undefined = values.dtype in FLOATS and target.kind in "iu"
        inputs = np.array([0.75, 2.5, 99], values.dtype) if is_undefined else values
        run_passes(module, simplify, inputs=[inputs])


@pytest.mark.parametrize(
    ("dtypes", "casts"),
    [
        ("f16 f32 f16", 0),
        ("bool i64 f32", 1),
        ("i32 f64 f32", 1),
        ("u8 bf16 i32", 1),
        ("i64 f64 i64", 2),
        ("f16 bf16 f32", 2),
        ("i8 u64 f32", 2),
        ("i32 f64 u8", 2),
    ],
)
def test_casts_merge_when_the_middle_loses_nothing(dtypes, casts):
    module = two_casts(*(BY_SHORT_NAME[name] for name in dtypes.split()))
    simplify(module, Budget())
    assert op_names(module) == ["cast"] * casts
