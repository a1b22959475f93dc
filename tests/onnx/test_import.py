"""The structure of an imported module, and how weights are read."""

import time
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import assert_matches, imported, model, node, normal, single

from sorus.errors import ModelError
from sorus.frontends.onnx import import_model
from sorus.frontends.source import ModelSource
from sorus.ir import core, dtypes
from sorus.ir.parser import parse
from sorus.ir.printer import to_text


def constant_of(module):
    return core.literal_of(module.main.results[0]).read()


def test_names_and_origins():
    nodes = [node("Relu", "x", "r", name="/enc/Relu"), node("Neg", "r", "n"), node("Identity", "n")]
    module = imported(model(nodes, {"x": [2]}))
    assert (module.input_names, module.output_names) == (["x"], ["y"])
    named = {item.output.name: item.origin for item in module.main if item.output.name}
    assert named == {"r": ("node '/enc/Relu' (Relu)",), "n": ("node 'n' (Neg)",)}


def test_names_are_only_data(load):
    name = 'a"\n\x1b[2J{0}%s \\é'
    built = model([node("Neg", [name], [name * 2], name=name)], {name: [name]}, [name * 2])
    module = imported(built)
    assert module.main.results[0].node.origin[0].isprintable()
    assert to_text(parse(to_text(module))) == to_text(module)
    assert_matches(load(built)({name: normal(3)})[0], -normal(3))


def test_initializer_listed_as_an_input_is_a_constant():
    built = model([node("Add", "x w")], {"w": [2], "x": [2]}, "y", {"w": normal(2)})
    assert imported(built).input_names == ["x"]


def test_declared_shapes_are_not_trusted(load):
    built = model([node("Neg", "x", "t"), node("Neg", "t")], {"x": [2]})
    built.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.INT8, [9]))
    built.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1]))
    assert_matches(load(built)({"x": normal(2)})[0], normal(2))


def backward_chain(length):
    nodes = [node("Add", f"v{i} x", f"v{i + 1}") for i in range(length)]
    return model([*nodes[::-1], node("Neg", "x", "v0")], {"x": ["n"]}, f"v{length}")


def test_unsorted_graph(load):
    assert_matches(load(backward_chain(4))({"x": normal(3)})[0], 3 * normal(3))


def test_import_time_is_linear():
    def seconds(length):
        source = ModelSource(backward_chain(length))
        start = time.process_time()
        import_model(source)
        return time.process_time() - start

    # Ten times the nodes would take a quadratic importer a hundred times as long.
    assert seconds(10_000) < 30 * seconds(1_000)


@pytest.mark.parametrize("count", [0, 5, 5000])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", dtypes.BY_SHORT_NAME.values(), ids=dtypes.BY_SHORT_NAME)
def test_every_encoding_of_a_tensor(dtype, raw, count):
    numbers = np.arange(count) - 2
    data = (numbers / 4 if dtype in dtypes.FLOATS else numbers).astype(dtype)
    data_type = helper.np_dtype_to_tensor_dtype(dtype)
    value = helper.make_tensor("w", data_type, [count], data.tobytes() if raw else data, raw)
    built = model([], {}, "w")
    built.graph.initializer.append(value)
    assert_matches(constant_of(imported(built)), data, 0, 0)
    assert_matches(constant_of(imported(single("Constant", {}, value=value))), data, 0, 0)


def test_any_nonzero_byte_is_true():
    value = helper.make_tensor("w", onnx.TensorProto.BOOL, [3], b"\x00\x01\xfe", raw=True)
    assert constant_of(imported(single("Constant", {}, value=value))).tobytes() == b"\0\1\1"


@pytest.mark.parametrize("storage", ["raw_data", "float_data", "Constant", "external"])
def test_weights_stay_on_disk(tmp_path, storage):
    weights, path = normal(1024, 1024), tmp_path / "model.onnx"
    built = model([node("Identity", "w")], {}, "y", {"w": weights})
    if storage == "float_data":
        built.graph.initializer[0].ClearField("raw_data")
        built.graph.initializer[0].float_data.extend(weights.ravel().tolist())
    if storage == "Constant":
        built = single("Constant", {}, value=numpy_helper.from_array(weights))
    onnx.save(built, path, save_as_external_data=storage == "external", location="weights")
    tracemalloc.start()
    try:
        module = import_model(ModelSource(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weights.nbytes / 10
    assert_matches(constant_of(module), weights, 0, 0)


def test_file_cut_short_after_import(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model([], {}, "w", {"w": normal(5000)}), path)
    module = imported(path)
    path.write_bytes(b"")
    with pytest.raises(ModelError, match="cut short"):
        constant_of(module)
