"""ONNX Runtime runs what is written, and the float model is the oracle."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import model, node, normal

import sorus
from sorus.frontends.onnx import writing


def on_onnx_runtime(proto, feed, optimized_path=None):
    """Unless it is optimized, it computes QDQ in float, and so can't saturate."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if optimized_path:
        options.optimized_model_filepath = str(optimized_path)
    else:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feed)


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def operators(proto):
    return Counter(x.op_type for x in proto.graph.node)


def constants(proto):
    return {x.name: numpy_helper.to_array(x) for x in proto.graph.initializer}


def residual_network():
    nodes = [
        node("Conv", "x w1", "c1", name="stem", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "c1 gain shift mean variance", "n1"),
        node("Relu", "n1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1 w2 b2", "c2", name="depthwise", pads=[1, 1, 1, 1], group=8),
        node("Clip", "c2 zero six", "r2"),
        node("Conv", "r2 w3", "c3", name="pointwise"),
        node("Add", "c3 p1", "sum"),
        node("Relu", "sum", "r3"),
        node("ReduceMean", "r3", "pooled", axes=[2, 3], keepdims=0),
        node("Gemm", "pooled w4 b4", "y", name="head", transB=1, alpha=0.5, beta=2.0),
    ]
    weights = {
        "w1": normal(8, 3, 3, 3) / 5,
        **{name: normal(8, seed=i) for i, name in enumerate(["gain", "shift", "mean", "b2"])},
        "variance": np.linspace(0.5, 2, 8, dtype=np.float32),
        "w2": normal(8, 1, 3, 3),
        "w3": normal(8, 8, 1, 1) / 3,
        "w4": normal(5, 8),
        "b4": normal(5),
        "zero": 0.0,
        "six": 6.0,
    }
    return model(nodes, {"x": ["n", 3, 8, 8]}, "y", weights, opset=11)


def language_model():
    """Its table is tied to its head, and two layers share `w`."""
    nodes = [
        node("Gather", "table ids", "rows", name="embed"),
        node("MatMul", "rows w", "q", name="query"),
        node("Constant", [], "v", value=numpy_helper.from_array(normal(40, 40, seed=1) / 6)),
        node("MatMul", "rows v", "k", name="key"),
        node("Transpose", "k", "kt", perm=[0, 2, 1]),
        node("MatMul", "q kt", "scores"),
        node("Softmax", "scores", "p", axis=2),
        node("MatMul", "p rows", "mixed"),
        node("Identity", "w", "w_again"),
        node("MatMul", "mixed w_again", "hidden", name="again"),
        node("Transpose", "table", "tied"),
        node("MatMul", "hidden tied", "y", name="head"),
    ]
    weights = {"table": normal(110, 40) / 4, "w": normal(40, 40) / 6}
    return model(nodes, {"ids": (np.int64, ["n", "length"])}, "y", weights, opset=11)


IMAGES = {"x": normal(20, 3, 8, 8)}
TOKENS = {"ids": np.random.default_rng(0).integers(-110, 110, (6, 7))}


@pytest.mark.parametrize(("make", "feed"), [(residual_network, IMAGES), (language_model, TOKENS)])
@pytest.mark.parametrize(
    ("options", "opset", "bound"),
    [
        ({"mode": "dynamic", "bits": 7}, 11, 0.05),
        ({"mode": "dynamic", "bits": 7, "per_channel": False}, 11, 0.07),
        ({"mode": "weights"}, 13, 0.02),
        ({"mode": "weights", "per_channel": False}, 13, 0.03),
        ({"bits": 4, "block_size": 16}, 21, 0.15),
    ],
)
def test_each_mode_stays_close_without_data(quantized, tmp_path, make, feed, options, opset, bound):
    result, report = quantized(make(), **options)
    (expected,) = on_onnx_runtime(make(), feed)
    assert 0 < error(on_onnx_runtime(result, feed, tmp_path / "o.onnx")[0], expected) < bound
    assert result.opset_import[0].version == opset and not report.outputs
    assert all(0 < layer.error < bound and not layer.kept for layer in report.layers)
    assert all(x.size < 400 for x in constants(result).values() if x.dtype == np.float32)
    # Raising the opset must not have wrapped Softmax in reshapes.
    assert not {"BatchNormalization", "Flatten"} & set(operators(result))


def test_a_static_network_stays_in_integers(quantized, tmp_path):
    result, report = quantized(residual_network(), IMAGES)
    (expected,), (actual,) = (on_onnx_runtime(x, IMAGES) for x in (residual_network(), result))
    assert error(actual, expected) < 0.02
    assert report.outputs == {"y": pytest.approx(error(actual, expected), rel=0.05)}
    assert [x.name for x in report.layers] == ["stem", "depthwise", "pointwise", "head"]
    assert not {"Relu", "Clip", "BatchNormalization"} & set(operators(result))

    on_onnx_runtime(result, IMAGES, tmp_path / "optimized.onnx")
    fused = operators(onnx.load(tmp_path / "optimized.onnx"))
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (3, 1, 1)
    assert (fused["QuantizeLinear"], fused["DequantizeLinear"]) == (1, 0)


def test_shared_weights_and_inputs_are_rounded_once(quantized):
    nodes = [
        node("MatMul", "x w", "a"),
        node("Identity", "w", "w_again"),
        node("Gemm", "x w_again", "b"),
        node("Sub", "a b", "nothing"),
        node("MatMul", "nothing w", "y"),
    ]
    feed = {"x": normal(3, 6)}
    float_model = model(nodes, feed, "a y", {"w": normal(6, 6)})
    result, _ = quantized(float_model, iter([feed]), per_channel=False)
    (expected, _), (actual, zeros) = (on_onnx_runtime(x, feed) for x in (float_model, result))
    assert error(actual, expected) < 0.02 and not zeros.any()
    assert sum(x.shape == (6, 6) for x in constants(result).values()) == 1
    assert operators(result)["QuantizeLinear"] == 2


def test_sorus_runs_the_4_bit_model(quantized):
    result, _ = quantized(language_model(), bits=4, block_size=16)
    (actual,) = sorus.InferenceSession(result).run(None, TOKENS)
    assert error(actual, on_onnx_runtime(result, TOKENS)[0]) < 1e-5


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
def test_zero_constant_and_tiny_channels(quantized, mode):
    w = normal(5, 16)
    w[0], w[1], w[2], w[3] = 0, -0.7, w[2] * 1e-9, 0
    bias = np.array([0.001234, 1, 5000, 0, -2], np.float32)
    nodes = [node("Gemm", "x w b", transA=1, transB=1)]
    x = np.random.default_rng(0).uniform(0, 1, (16, 16)).astype(np.float32)
    float_model = model(nodes, {"x": [16, 16]}, "y", {"w": w, "b": bias})
    result, _ = quantized(float_model, x if mode == "static" else None, mode=mode)
    (y,), expected = sorus.InferenceSession(result).run(None, {"x": x}), x.T @ w.T + bias
    np.testing.assert_allclose(y[:, [0, 2, 3]], expected[:, [0, 2, 3]], rtol=1e-6)
    np.testing.assert_allclose(y, expected, atol=0.05)


def test_a_clip_that_the_range_does_not_imply_stays(quantized):
    nodes = [node("Conv", "x w", "c"), node("Clip", "c low high", "r"), node("Conv", "r w", "y")]
    weights = {"w": np.ones((1, 1, 1), np.float32), "low": 1.0, "high": 2.0}
    x = np.linspace(-3, 3, 40, dtype=np.float32).reshape(1, 1, 40)
    result, _ = quantized(model(nodes, {"x": x}, "y", weights), x)
    np.testing.assert_allclose(on_onnx_runtime(result, {"x": x})[0], x.clip(1, 2), atol=0.02)


def test_a_layer_s_error_is_its_own_and_the_worst_can_stay_in_float(quantized):
    w, v, x = normal(8, 8), normal(8, 8, seed=1), normal(40, 8)
    w[0], x[:, 0] = 300, 0  # Large weights that the data never uses make the steps coarse.
    nodes = [node("MatMul", "x w", "h", name="coarse"), node("MatMul", "h v", name="fine")]
    float_model = model(nodes, {"x": ["n", 8]}, "y", {"w": w, "v": v})
    result, report = quantized(float_model, x, mode="weights", keep_worst=1)
    for layer, weights, given in zip(report.layers, (w, v), (x, x @ w), strict=True):
        step = np.abs(weights).max(0) / 127
        expected = error(given @ (np.rint(weights / step) * step), given @ weights)
        assert layer.error == pytest.approx(expected, rel=1e-3)
    assert [layer.kept for layer in report.layers] == ["among the worst", None]
    assert np.array_equal(constants(result)["w"], w) and "v" not in constants(result)

    for options, kept in [
        ({"max_error": 0.002}, [None, "over the limit"]),
        ({"keep": ["c*"]}, ["named", None]),
        ({"keep_worst": 5}, ["among the worst"] * 2),
    ]:
        flat = model(nodes, {"x": ["n", 8]}, "y", {"w": np.sign(w), "v": v})
        assert [layer.kept for layer in quantized(flat, **options)[1].layers] == kept


def test_functions_are_inlined_and_the_rest_is_left_with_a_reason(quantized):
    def branch(name):
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 4])
        return helper.make_graph([node("MatMul", "h w", name, name=name)], name, [], [result])

    nodes = [
        node("Dense", "x w", "h", domain="local"),
        node("If", "flag", "chosen", then_branch=branch("yes"), else_branch=branch("no")),
        node("MatMul", "left chosen", "y", name="left"),
        node("MatMul", "x infinite", "z", name="infinite"),
    ]
    weights = {"w": normal(4, 4), "left": normal(3, 2), "infinite": normal(4, 1) * np.inf}
    feed = {"x": normal(2, 4), "flag": np.array(True)}
    float_model = model(nodes, feed, "y z", weights)
    body, opsets = [node("MatMul", "a b", "c")], list(float_model.opset_import)
    float_model.functions.append(helper.make_function("local", "Dense", "ab", "c", body, opsets))
    float_model.opset_import.append(helper.make_opsetid("local", 1))
    result, report = quantized(float_model, mode="weights")
    assert [layer.kept for layer in report.layers] == [
        *(None, "inside If", "inside If"),
        *("its weights are on the left", "NaN or infinity in its weights"),
    ]
    assert error(on_onnx_runtime(result, feed)[0], on_onnx_runtime(float_model, feed)[0]) < 0.02


def test_a_large_model_gets_external_data(quantized, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_INLINE_BYTES", 1000)
    result, _ = quantized(language_model(), mode="weights")
    assert len(list(tmp_path.glob("out.onnx.*.data"))) == 1
    (expected,) = on_onnx_runtime(language_model(), TOKENS)
    assert error(on_onnx_runtime(result, TOKENS)[0], expected) < 0.02
