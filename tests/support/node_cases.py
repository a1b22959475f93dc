"""The onnx package's node tests, and what Sorus makes of each."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from sorus.errors import UnsupportedError
from sorus.frontends.onnx.tensors import TYPE_NAMES
from sorus.frontends.onnx.traversal import all_nodes
from support.onnx_models import assert_matches

PASSING = Path(__file__).parents[1] / "onnx" / "passing_node_cases.txt"

_PLAIN_TYPES = {onnx.TensorProto.DataType.Value(name.upper()) for name in TYPE_NAMES.values()}
#: Their expected values are NumPy's draws, so only dtypes and shapes are compared.
_DRAWN = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases()}


def is_plain(case):
    """Whether it has only operators of the default domain, and only tensors of Sorus's dtypes."""
    graph = case.model.graph
    ports = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
    return _PLAIN_TYPES.issuperset(ports) and not any(x.domain for x in all_nodes(graph.node))


def on_backend(model):
    from sorus import onnx_backend

    return onnx_backend.prepare(model).run


def outcome(case, load=on_backend):
    """ "passed", "drawn" or "refused". Anything else raises."""
    try:
        run = load(case.model)
    except UnsupportedError:
        return "refused"
    is_drawn = _DRAWN.fullmatch(case.name)
    for inputs, outputs in case.data_sets:
        names = [info.name for info in case.model.graph.input]
        results = run(dict(zip(names, map(_array, inputs), strict=True)))
        for actual, expected in zip(results, map(_array, outputs), strict=True):
            if is_drawn:
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            else:
                assert_matches(actual, expected, _rtol(case, expected), case.atol)
    return "drawn" if is_drawn else "passed"


def _rtol(case, expected):
    """As in onnx's own runner, which allows bfloat16 two units in its last place."""
    return max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol


def _array(data):
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)
