"""Building small ONNX models, and running them on each engine."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import sorus
from sorus.backends import reference
from sorus.frontends.onnx import import_model
from sorus.frontends.source import ModelSource
from sorus.ir.verifier import verify

NEWEST_OPSET = onnx.defs.onnx_opset_version()
INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


def node(op_type, inputs, outputs="y", **attributes):
    """`node("Add", "a b", "c")`. In a list of names, "" leaves out an optional one."""
    return helper.make_node(op_type, _names(inputs), _names(outputs), **attributes)


def model(nodes, inputs, outputs="y", constants=None, opset=20):
    """`inputs` maps a name to a float32 shape, to `(dtype, shape)`, or to an example array.
    A size is a number, a name or None. In `constants`, plain floats become float32."""
    graph = helper.make_graph(
        nodes,
        "test",
        [_declared(name, spec) for name, spec in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in _names(outputs)],
        [numpy_helper.from_array(tensor(data), name) for name, data in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def single(op_type, inputs, constants=None, outputs="y", opset=20, **attributes):
    """A model of one node, which reads `inputs` and then `constants`, in their order."""
    nodes = [node(op_type, [*inputs, *(constants or {})], outputs, **attributes)]
    return model(nodes, inputs, outputs, constants, opset)


def parsed(text, opset=20):
    """A model in ONNX's text form. Its functions are of the domain "own"."""
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')


def tensor(data):
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    array = np.array(data)
    if array.size == 0:
        return array.astype(np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def imported(source):
    """The verified IR of a model, a path or bytes."""
    module = import_model(ModelSource(source))
    verify(module)
    return module


def _on_reference(source):
    module = imported(source)
    return lambda feeds: reference.run(module, [feeds[name] for name in module.input_names])


def _on_session(source):
    session = sorus.InferenceSession(source)
    return lambda feeds: session.run(None, feeds)


#: Each takes a model and gives a function from a dict of inputs to a list of outputs.
ENGINES = {"reference": _on_reference, "session": _on_session}


def assert_matches(actual, expected, rtol=1e-5, atol=1e-6):
    """The same dtype and shape, and the same values up to float rounding."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def _names(names):
    return names.split() if isinstance(names, str) else list(names)


def _declared(name, spec):
    if isinstance(spec, np.ndarray | np.generic):
        dtype, shape = spec.dtype, spec.shape
    else:
        dtype, shape = spec if isinstance(spec, tuple) else (np.float32, spec)
    data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, data_type, shape)
