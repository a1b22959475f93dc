"""Every primitive, compiled, against its NumPy reference. The cases come from the records."""

import pytest
from support import primitive_cases as cases
from support.cpu import check_cases

from sorus.ir.dtypes import BY_SHORT_NAME


@pytest.mark.parametrize("op", cases.SAMPLED, ids=str)
def test_samples(op):
    check_cases(cases.samples(op))


@pytest.mark.parametrize("name", BY_SHORT_NAME)
def test_special_values(name):
    check_cases(cases.on_special_values(BY_SHORT_NAME[name]), threads=[1])


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("name", ["f32", "f64", "i32", "i64"])
def test_the_unused_lanes_of_a_vector_stay_out_of_a_sum(name, size):
    check_cases(cases.summed_over_few_lanes(BY_SHORT_NAME[name], size), threads=[1])


@pytest.mark.parametrize("name", ["f32", "f16", "i32", "u64"])
def test_special_values_as_constants(name):
    check_cases(cases.with_special_constants(BY_SHORT_NAME[name]), threads=[1])


@pytest.mark.parametrize("name", BY_SHORT_NAME)
def test_casts(name):
    check_cases(cases.casts_from(BY_SHORT_NAME[name]), threads=[1])


@pytest.mark.parametrize("name", ["f32", "bf16", "i8", "u64", "bool"])
def test_reductions_of_special_values(name):
    check_cases(cases.reductions_of_special_values(BY_SHORT_NAME[name]), threads=[1])
