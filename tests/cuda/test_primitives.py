"""Every primitive, as Triton, against its NumPy reference. The cases come from the records."""

import os

import numpy as np
import pytest
from support import primitive_cases as cases
from support.cpu import Case
from support.cuda import check_cases, compiled
from support.random_graphs import check_seed

from sorus import primitives as P
from sorus.backends.cuda.kernels.operations import FORMS
from sorus.backends.cuda.selection import TABLE
from sorus.backends.lowering import KernelLowering
from sorus.ir.dtypes import BY_SHORT_NAME, bf16, f16
from sorus.ir.primitive import PRIMITIVES, Fusion

SEEDS = int(os.environ.get("SORUS_FUZZ_SEEDS", "10"))
_PER_TEST = 10


def test_every_primitive_has_a_form_or_a_kernel():
    built_in = {op for op in PRIMITIVES.values() if not op.is_foreign}
    fused = {op for op in built_in if op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION)}
    assert fused == {*FORMS, P.copy, P.where, P.cast}
    sampled = {op for op in cases.SAMPLED if not (op.decompose or KernelLowering.handles(op))}
    assert sampled - fused - set(TABLE.rows) == {P.stop_gradient}


@pytest.mark.parametrize("op", [op for op in cases.SAMPLED if op not in cases.ELEMENTWISE], ids=str)
def test_samples(op):
    check_cases(cases.samples(op))


def test_samples_of_elementwise_operations():
    """They share their loops, so one of each arity will do."""
    check_cases([case for op in (P.neg, P.sub, P.where) for case in cases.samples(op)])


@pytest.mark.parametrize("name", BY_SHORT_NAME)
def test_special_values(name):
    check_cases(cases.on_special_values(BY_SHORT_NAME[name]))


@pytest.mark.parametrize("name", ["f32", "i32"])
def test_the_unused_lanes_of_a_tile_stay_out_of_a_sum(name):
    check_cases(cases.summed_over_few_lanes(BY_SHORT_NAME[name], 7))


@pytest.mark.parametrize("name", ["f32", "f16", "i32", "u64"])
def test_special_values_as_constants(name):
    check_cases(cases.with_special_constants(BY_SHORT_NAME[name]))


@pytest.mark.parametrize("name", BY_SHORT_NAME)
def test_casts(name):
    check_cases(cases.casts_from(BY_SHORT_NAME[name]))


def assert_same_bits(actual, expected, label):
    assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes()), label


def test_a_cast_to_16_bits_rounds_once():
    """Each is just above a tie, and would be the tie in float32 or float64."""
    numbers = [
        (np.array([1 + 2**-8 + 2**-30, -1 - 2**-8 - 2**-30]), bf16),
        (np.array([1 + 2**-11 + 2**-30]), f16),
        (np.array([2**30 + 2**22 + 1, -(2**30) - 2**22 - 1], np.int32), bf16),
        (np.array([2**62 + 2**54 + 1, -(2**62) - 2**54 - 1], np.int64), bf16),
    ]
    apply = cases.apply
    check_cases(
        [Case("", apply(P.cast, {"dtype": to}), [x], assert_same_bits) for x, to in numbers]
    )


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_normal_numbers_have_the_bits_of_the_reference(dtype):
    words = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, 4000), dtype)
    words[:, :3] = 0, 1, np.iinfo(dtype).max
    check_cases([Case("normal", cases.apply(P.box_muller, {}), list(words), assert_same_bits)])


def test_quantizing_saturates():
    x, scale = cases.special_values(np.dtype(np.float32)), np.array(0.2, np.float32)
    codes = (np.int8, -8, 7), (np.uint8, 0, 255), (np.uint16, 0, 65535)
    check_cases(
        [
            Case("", cases.apply(P.quantize, {"low": a, "high": b}), [x, scale, np.array(3, dtype)])
            for dtype, a, b in codes
        ]
    )


@pytest.mark.parametrize("name", ["f32", "bf16", "i8", "u64", "bool"])
def test_reductions_of_special_values(name):
    check_cases(cases.reductions_of_special_values(BY_SHORT_NAME[name]))


@pytest.mark.parametrize("first", range(0, SEEDS, _PER_TEST))
def test_random_graphs(first):
    """`SORUS_FUZZ_SEEDS=1000` makes this a long run."""
    seeds = range(first, first + _PER_TEST)
    assert sum(check_seed(seed, compile_=compiled) for seed in seeds) >= _PER_TEST
