"""Quantized ONNX, against onnx.reference, and ONNX Runtime for its own operators."""

import numpy as np
import onnxruntime
import pytest
from ml_dtypes import int4, uint2, uint4
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support.cpu import launches_of
from support.onnx_models import ENGINES, assert_matches, imported, model, node, normal, single
from support.quantized import codes

from sorus import compiler
from sorus.backends import reference
from sorus.errors import ModelError, TypingError, UnsupportedError

f32, u8, i8 = np.float32, np.uint8, np.int8


def optimized(source, feeds):
    """The results after every pass, on the reference backend."""
    module = imported(source)
    compiler.optimize(module)
    return reference.run(module, [feeds[name] for name in module.input_names])


def one(op_type, operands, given, opset=21, domain="", **attributes):
    """A model of one node, and its feeds: the first `given` operands. None is left out."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operands)]
    arrays = [(name, x) for name, x in zip(names, operands, strict=True) if name]
    feeds = {name: np.asarray(x) for name, x in arrays[:given]}
    nodes = [node(op_type, names, domain=domain, **attributes)]
    source = model(nodes, feeds, constants=dict(arrays[given:]), opset=opset)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return source, feeds


def positive(*shape):
    return np.abs(normal(*shape)) / 50 + f32(0.01)


def test_products_of_bytes_never_saturate():
    operands = u8([[238, 115, 94]]), i8([[125], [76], [35]]), u8(42), i8(-26)
    source, feeds = one("MatMulInteger", operands, 1)
    assert ENGINES["session"](source)(feeds)[0].tolist() == [[40214]]


X, W = codes((2, 4, 6, 5), u8), codes((6, 2, 3, 2), i8)
WINDOW = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
A, B = codes((2, 3, 20), u8), codes((20, 5), i8)
RESULT = f32(2), u8(100)
STANDARD = [
    ("DequantizeLinear", [codes((5, 3), i8, limits=(-8, 7)).astype(int4), positive(3)], 0, {}),
    ("DequantizeLinear", [codes((3, 7), u8, limits=(0, 3)).astype(uint2), f32(2)], 0, {}),
    (
        "DequantizeLinear",
        [A, positive(2, 3, 3), codes((2, 3, 3), u8)],
        3,
        {"axis": -1, "block_size": 8},
    ),
    (
        "QuantizeLinear",
        [normal(5, 4), positive(2, 4), codes((2, 4), i8)],
        1,
        {"axis": 0, "block_size": 3},
    ),
    ("MatMulInteger", [A, B, codes((2, 3, 1), u8), codes((5,), i8)], 4, {}),
    ("MatMulInteger", [A[0, 0], B], 1, {}),
    ("ConvInteger", [X, W, u8(9), codes((6,), i8)], 1, WINDOW),
    ("QLinearMatMul", [A, f32(0.1), u8(7), B, positive(5), codes((5,), i8), *RESULT], 1, {}),
    (
        "QLinearConv",
        [X, f32(0.1), u8(7), W, positive(6), i8([0] * 6), *RESULT, np.arange(6, dtype="i4") * 999],
        1,
        WINDOW,
    ),
    *(
        (
            "DequantizePacked",
            [codes((4 * size,), u8) // 3],
            given,
            {"format": f"gguf:{name}", "shape": [2, 64]},
        )
        for name, size in {
            "q4_0": 18,
            "q4_1": 20,
            "q5_0": 22,
            "q5_1": 24,
            "q8_0": 34,
            "q8_1": 36,
        }.items()
        for given in (0, 1)
    ),
]


@pytest.mark.parametrize(("op_type", "operands", "given", "attributes"), STANDARD)
def test_standard_operators(op_type, operands, given, attributes):
    source, feeds = one(op_type, operands, given, 29, **attributes)
    assert_matches(optimized(source, feeds)[0], ReferenceEvaluator(source).run(None, feeds)[0])


def test_a_vector_of_zero_points_is_for_the_rows():
    source, feeds = one("MatMulInteger", [A[0], B, u8([1, 2, 250])], 3)
    assert_matches(optimized(source, feeds)[0], (A[0] - np.int32([[1], [2], [250]])) @ B)


def nibbles(*shape):
    return codes(shape, u8, 1)


QX, QY = (X, f32(0.02), u8(120)), (X[:1, :, :1], f32(0.03), u8(0))
FINE, BITS = (f32(0.021), u8(90)), {"K": 40, "N": 5, "block_size": 16}
BLOCKS = {"block_size": 16, "quantize_axis": 1}
MICROSOFT = [
    ("QuantizeLinear", [normal(3, 4), positive(4), np.arange(4, dtype="u2")], {}),
    ("DequantizeLinear", [codes((3, 4), np.int16), positive(3), np.int16([1, 2, 3])], {"axis": 0}),
    ("DynamicQuantizeMatMul", [normal(2, 3, 20), B // 2, positive(5), None, normal(5)], {}),
    ("MatMulIntegerToFloat", [A, B.view(u8), f32(0.1), positive(5), u8(3), u8(9), normal(5)], {}),
    (
        "QGemm",
        [A[0], f32(0.1), u8(7), B.T // 2, positive(5), i8([0] * 5), np.int32([900] * 5)],
        {"transB": 1, "alpha": 0.5},
    ),
    ("QGemm", [A[0].T, f32(0.1), u8(7), B // 2, f32(0.1), i8(2), None, *RESULT], {"transA": 1}),
    ("QLinearAdd", [*QX, *QY, *FINE], {}),
    ("QLinearMul", [*QX, *QY, *FINE], {}),
    ("QLinearWhere", [X > 99, *QX, X[::-1], *FINE, *FINE], {}),
    ("QLinearSigmoid", [*QX, f32(1 / 256), u8(0)], {}),
    ("QLinearLeakyRelu", [*QX, *FINE], {"alpha": 0.2}),
    ("QLinearSoftmax", [*QX, f32(1 / 256), u8(0)], {"axis": 2, "opset": 13}),
    ("QLinearConcat", [*FINE, *QX, X, *FINE], {"axis": -1}),
    ("QLinearGlobalAveragePool", [*QX, *FINE], {"channels_last": 1}),
    ("QLinearAveragePool", [*QX, *FINE], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("MatMulNBits", [normal(2, 40), nibbles(5, 3, 8), positive(5, 3)], BITS),
    (
        "MatMulNBits",
        [normal(40), nibbles(5, 3, 8), positive(15), nibbles(5, 2), None, normal(5)],
        BITS,
    ),
    ("MatMulNBits", [normal(2, 40), nibbles(5, 3, 8), positive(5, 3), normal(5, 3) + 8], BITS),
    ("MatMulNBits", [normal(2, 40), nibbles(5, 3, 16), positive(5, 3)], BITS | {"bits": 8}),
    ("MatMulNBits", [normal(2, 40), nibbles(5, 3, 4), positive(5, 3)], BITS | {"bits": 2}),
    ("GatherBlockQuantized", [nibbles(5, 24), [[4, -1]], positive(5, 3), nibbles(5, 2)], BLOCKS),
    (
        "GatherBlockQuantized",
        [(nibbles(5, 32) // 16).astype(uint4), [1, 7, -9], positive(5, 2)],
        BLOCKS,
    ),
]


@pytest.mark.parametrize(("op_type", "operands", "attributes"), MICROSOFT)
def test_onnx_runtimes_operators(op_type, operands, attributes):
    given = int("Gather" not in op_type)
    opset = attributes.pop("opset", None)
    source, feeds = one(op_type, operands, given, 21, "com.microsoft", **attributes)
    if opset:
        source.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    (actual,), (expected,) = (
        optimized(source, feeds),
        onnxruntime.InferenceSession(source.SerializeToString()).run(None, feeds),
    )
    if expected.dtype == f32:
        assert_matches(actual, expected, atol=1e-4)
    else:
        # Its float arithmetic is in another order, and may round the other way.
        assert actual.dtype == expected.dtype
        assert_matches(actual.astype(f32), expected.astype(f32), atol=1)
        assert (actual != expected).mean() < 0.05


@pytest.mark.parametrize("constant", [False, True])
def test_four_bits_between_quantize_and_dequantize(constant):
    x, constants = normal(30) * 9, {"s": f32(0.5), "z": np.array(-2, int4)}
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z")]
    feeds = {} if constant else {"x": x}
    source = model(nodes, feeds, constants=constants | ({"x": x} if constant else {}), opset=21)
    assert_matches(optimized(source, feeds)[0], np.clip(np.rint(x * 2), -6, 9) / 2)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            single(
                "QuantizeLinear", {"x": [3]}, {"s": 1.0}, opset=21, output_dtype=TensorProto.INT4
            ),
            UnsupportedError,
            "int4",
        ),
        (
            single("Transpose", {}, {"w": np.ones((2, 2), uint4)}, opset=21),
            UnsupportedError,
            "uint4",
        ),
        (
            single(
                "QuantizeLinear",
                {"x": [3]},
                {"s": 1.0, "z": u8(0)},
                opset=21,
                output_dtype=TensorProto.UINT4,
            ),
            TypingError,
            "is not uint4",
        ),
        (
            single("QuantizeLinear", {"x": [2, 3]}, {"s": [1.0, 2.0]}),
            TypingError,
            "the scale has shape",
        ),
        (single("DequantizeLinear", {"x": A}, {"s": positive(3, 2)}), TypingError, "or a vector"),
        (single("MatMulInteger", {"a": A, "b": B, "z": A[0, 0]}), TypingError, "broadcast"),
        (
            one(
                "MatMulNBits",
                [normal(40), nibbles(9), positive(15)],
                1,
                21,
                "com.microsoft",
                **BITS,
            )[0],
            TypingError,
            "B has 9 elements, and needs 120",
        ),
        (
            one("DequantizePacked", [nibbles(18)], 1, 29, format="gguf:q4_0", shape=[31])[0],
            ModelError,
            "whole blocks",
        ),
        (
            one("DequantizePacked", [nibbles(84)], 1, 29, format="gguf:q2_k", shape=[256])[0],
            UnsupportedError,
            "q2_k",
        ),
    ],
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        imported(source)


def dynamic_layer():
    nodes = [
        node("LayerNormalization", "x gain", "h"),
        node("DynamicQuantizeLinear", "h", "q s z"),
        node("MatMulInteger", "q w z", "sums"),
        node("Cast", "sums", "wide", to=TensorProto.FLOAT),
        node("Mul", "wide s"),
    ]
    return model(nodes, {"x": ["n", 20]}, constants={"gain": normal(20), "w": B})


def test_a_dynamic_layer_at_any_size():
    source = dynamic_layer()
    run, oracle = ENGINES["session"](source), ReferenceEvaluator(source)
    for x in normal(9, 20), np.zeros((1, 20), f32):
        assert_matches(run({"x": x})[0], oracle.run(None, {"x": x})[0], atol=1e-4)
    assert run({"x": normal(0, 20)})[0].shape == (0, 5)


def test_a_normalization_finds_the_range_of_its_own_result():
    first, *_ = launches_of(imported(dynamic_layer()))
    assert {"sqrt", "reduce_min", "reduce_max"} <= set(first.split("+"))
