"""The onnx package's own test cases, for every supported operator."""

import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases
from support.onnx_models import ENGINES, assert_matches

from sorus.errors import UnsupportedError
from sorus.frontends.onnx.operators import CONVERTERS

REFUSED = re.compile(
    r"""
    test_cast(like)?_.*(FLOAT8|FLOAT4|INT4|INT2).*
    | test_equal_string.* | test_identity_(sequence|opt)
    | test_batchnorm_.*_training_mode | test_training_dropout.*
    | test_maxpool_with_argmax_.*
    | test_(edge|reflect|wrap)_pad | test_negative_pad_(axes|reflect|wrap)
    | test_not_[234]d  # These declare opset 1.
    """,
    re.VERBOSE,
)
# Its expected values count the overhang of ceil_mode as padding. PyTorch and ONNX Runtime don't.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# These expect the whole operator's values, which its expansion can't give within the tolerance.
INEXACT_EXPANSIONS = re.compile(r"test_attention_.*(bf16|fp16).*|test_logsoftmax_small_log_.*")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    return [
        case
        for case in found
        if all((node.domain, node.op_type) in CONVERTERS for node in case.model.graph.node)
    ]


def as_array(data):
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)


def check(load, case):
    if REFUSED.fullmatch(case.name):
        with pytest.raises(UnsupportedError):
            load(case.model)
        return
    run = load(case.model)
    for inputs, outputs in case.data_sets:
        feeds = {i.name: as_array(x) for i, x in zip(case.model.graph.input, inputs, strict=True)}
        if case.name == OVERHANG:
            outputs = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feeds)
        for actual, expected in zip(run(feeds), outputs, strict=True):
            assert_matches(actual, as_array(expected), case.rtol, case.atol)


def check_all(load, cases):
    assert cases
    for case in cases:
        try:
            check(load, case)
        except BaseException as error:
            error.add_note(f"in {case.name}")
            raise


@pytest.mark.parametrize("op_type", sorted(op_type for _, op_type in CONVERTERS))
def test_operator(load, cases, op_type):
    own = [
        case
        for case in cases
        if "_expanded" not in case.name and case.model.graph.node[0].op_type == op_type
    ]
    check_all(load, own)


def test_expanded_functions(cases):
    """These are large graphs full of shape arithmetic, too many to compile in a quick suite."""
    expanded = [c for c in cases if "_expanded" in c.name]
    check_all(ENGINES["reference"], [c for c in expanded if not INEXACT_EXPANSIONS.match(c.name)])
