"""The onnx package's node tests, and what Sorus makes of each."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

from sorus.errors import UnsupportedError
from sorus.frontends.onnx.tensors import TYPE_NAMES
from sorus.frontends.onnx.traversal import all_nodes
from support.onnx_models import assert_matches

PASSING = Path(__file__).parents[1] / "onnx" / "passing_node_cases.txt"

_PLAIN_TYPES = {onnx.TensorProto.DataType.Value(name.upper()) for name in TYPE_NAMES.values()}
#: Their expected values are NumPy's draws, so only dtypes and shapes are compared.
_DRAWN = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")
#: The expected values count the overhang of ceil_mode as padding. PyTorch and ONNX Runtime don't.
_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def _causal_attention(q, k, v):
    weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    return weights / weights.sum(-1, keepdims=True) @ v


def _inverse_transform(x, axis=1):
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=int(axis))
    return np.stack([y.real, y.imag], -1)


#: The expected values hold more rounding than the tolerance allows, so these give the exact ones.
_ROUNDED = {
    "test_attention_4d_causal_fp16": _causal_attention,
    "test_attention_4d_causal_fp16_expanded": _causal_attention,
    "test_dft_inverse": _inverse_transform,
    "test_dft_inverse_opset19": _inverse_transform,
}


@functools.cache
def passing():
    return frozenset(PASSING.read_text().split())


def expected_outcome(name):
    if name in passing():
        return "passed"
    if name in (_OVERHANG, *_ROUNDED):
        return "differing"
    return "drawn" if _DRAWN.fullmatch(name) else "refused"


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
    """Raises unless the case is "passed", "refused", "drawn", or "differing" and yet right."""
    try:
        run = load(case.model)
    except UnsupportedError:
        return "refused"
    result = "drawn" if _DRAWN.fullmatch(case.name) else "passed"
    for inputs, outputs in case.data_sets:
        feeds = {x.name: _array(y) for x, y in zip(case.model.graph.input, inputs, strict=True)}
        actual, expected = run(feeds), list(map(_array, outputs))
        if result == "drawn":
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
        elif case.name == _OVERHANG:
            peer = onnxruntime.InferenceSession(case.model.SerializeToString())
            assert_matches(actual[0], peer.run(None, feeds)[0], case.rtol, case.atol)
            result = "differing"
        elif case.name in _ROUNDED:
            exact = _ROUNDED[case.name](*(x.astype(float) for x in feeds.values()))
            assert_matches(actual[0], exact.astype(expected[0].dtype), case.rtol, case.atol)
            result = "differing"
        else:
            for pair in zip(actual, expected, strict=True):
                assert_matches(*pair, _rtol(case, pair[1]), case.atol)
    return result


def _rtol(case, expected):
    """As in onnx's own runner, which allows bfloat16 two units in its last place."""
    return max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol


def _array(data):
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)
