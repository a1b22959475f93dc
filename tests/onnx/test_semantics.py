"""Faults that other compilers have shipped, older opsets, and corners that the node cases miss."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support.onnx_models import (
    INT64_MAX,
    INT64_MIN,
    NEWEST_OPSET,
    assert_matches,
    imported,
    model,
    node,
    normal,
    single,
    tensor,
)

from sorus.errors import ExecutionError
from sorus.ir import core

nan, inf = np.nan, np.inf


def softmax(x, axes=-1):
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


@pytest.fixture
def compute(load):
    """The output of one operator."""

    def compute(op_type, *inputs, constants=None, **options):
        feeds = {f"x{i}": tensor(x) for i, x in enumerate(inputs)}
        return load(single(op_type, feeds, constants, **options))(feeds)[0]

    return compute


def test_transpose_that_does_nothing(load):
    nodes = [
        node("Transpose", "a", "t", perm=[0, 1]),
        node("MatMul", "t b", "p"),
        node("Add", "p c"),
    ]
    a, b, c = (normal(2, 2, seed=seed) for seed in range(3))
    feeds = {"a": a, "b": b, "c": c}
    assert_matches(load(model(nodes, feeds))(feeds)[0], a @ b + c)


def test_look_alike_of_attention(load):
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 2, 3, 1]),
        node("MatMul", "q kt", "scores"),
        node("Mul", "scores s", "scaled"),
        node("Softmax", "scaled", "weights"),
        node("MatMul", "weights v"),
    ]
    q, k, v = (normal(2, 4, 4, 4, seed=seed) for seed in range(3))
    feeds = {"q": q, "k": k, "v": v}
    expected = softmax(q @ k.transpose(0, 2, 3, 1) * 0.5) @ v
    assert_matches(load(model(nodes, feeds, "y", {"s": 0.5}))(feeds)[0], expected)


def test_casts_are_not_merged(load):
    nodes = [node("Cast", "x", "i", to=TensorProto.INT32), node("Cast", "i", to=TensorProto.BOOL)]
    feeds = {"x": tensor([-0.2, -0.1, 0, 0.1, 0.2])}
    assert_matches(load(model(nodes, feeds))(feeds)[0], np.zeros(5, bool))


@pytest.mark.parametrize(("end", "expected"), [(INT64_MAX, []), (INT64_MIN, [4, 3, 2, 1])])
def test_slice_clamping(compute, end, expected):
    constants = {"start": [-1], "end": [end], "axis": [0], "step": [-1]}
    assert_matches(compute("Slice", [1.0, 2, 3, 4], constants=constants), np.float32(expected))


def test_empty_contraction(compute):
    assert_matches(compute("MatMul", normal(4, 0), normal(0, 4)), np.zeros((4, 4), np.float32))


@pytest.mark.parametrize(
    "op_type", ["Relu", "LeakyRelu", "Elu", "Clip", "HardSigmoid", "HardSwish", "Softplus"]
)
def test_nan_through_activations(compute, op_type):
    assert np.isnan(compute(op_type, [nan, 1.0])).tolist() == [True, False]


@pytest.mark.parametrize("kind", ["Max", "Min"])
def test_nan_through_extremes(compute, kind):
    assert np.isnan(compute(kind, [nan, 2.0], [1.0, nan])).all()
    assert np.isnan(compute(f"Reduce{kind}", [[nan, 1], [2, nan]], constants={"axes": [1]})).all()


def test_nan_through_max_pool(compute):
    assert np.isnan(compute("MaxPool", [[[nan, 1, 2, nan]]], kernel_shape=[2], strides=[2])).all()


def test_times_zero(compute):
    assert_matches(compute("Mul", [nan, inf, 1], constants={"zero": 0.0}), tensor([nan, nan, 0]))


def test_integer_traps(compute):
    a, b = np.int32([-(2**31), 7, -7]), np.int32([-1, 0, 2])
    assert_matches(compute("Div", a, b), np.int32([-(2**31), 0, -3]))
    assert_matches(compute("Mod", a, b), np.int32([0, 0, 1]))
    assert_matches(compute("Mod", a, b, fmod=1), np.int32([0, 0, -1]))


def test_pooling_overhang(compute):
    options = {"strides": [3], "pads": [3, 3], "ceil_mode": 1, "count_include_pad": 1}
    actual = compute("AveragePool", np.ones((1, 1, 9), np.float32), kernel_shape=[7], **options)
    assert_matches(actual, tensor([[[4 / 7, 1, 6 / 7, 3 / 6]]]))


def test_results_are_fresh_arrays(load):
    nodes = [node("Add", "x zero", "a"), node("Identity", "x", "b"), node("Identity", "c", "d")]
    run = load(model(nodes, {"x": [2]}, "a b d x", {"zero": 0.0, "c": [1.0, 2.0]}))
    x = tensor([1.0, 2.0])
    arrays = [x, *run({"x": x}), *run({"x": x})]
    for array in arrays:
        array += 1
    assert [array.tolist() for array in arrays] == [[2, 3]] * 9


def test_index_out_of_range(load):
    run = load(single("Gather", {"x": [3], "i": (np.int64, [1])}, name="pick"))
    with pytest.raises(ExecutionError, match=r"node 'pick' \(Gather\): index 3 is out of range"):
        run({"x": normal(3), "i": tensor([3])})
    assert_matches(run({"x": normal(3), "i": tensor([-1])})[0], normal(3)[2:])


X = normal(2, 1, 4)


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes", "expected"),
    [
        ("Softmax", 11, {}, softmax(X, (1, 2))),
        ("Softmax", 12, {"axis": 0}, softmax(X, (0, 1, 2))),
        ("Softmax", 13, {"axis": 0}, softmax(X, 0)),
        ("LogSoftmax", 7, {}, np.log(softmax(X, (1, 2)))),
        ("Clip", 7, {"min": -0.5}, np.maximum(X, -0.5)),
        ("Clip", 10, {"min": -0.5, "max": 0.25}, X.clip(-0.5, 0.25)),
        ("Slice", 9, {"starts": [1], "ends": [-1], "axes": [2]}, X[..., 1:-1]),
        ("Slice", 7, {"starts": [1, 0], "ends": [9, 1]}, X[1:]),
        ("Squeeze", 11, {"axes": [-2]}, X[:, 0]),
        ("Unsqueeze", 12, {"axes": [4, 0]}, X[None, ..., None]),
        ("Split", 11, {"split": [4], "axis": -1}, X),
        ("Pad", 10, {"pads": [0, 0, 1, 0, 0, -4], "value": 1.5}, np.full((2, 1, 1), 1.5, "f")),
        ("ReduceSum", 12, {"axes": [0, -1], "keepdims": 0}, X.sum((0, 2))),
        ("ReduceMean", 17, {"axes": [2]}, X.mean(2, keepdims=True)),
        ("ReduceMax", 7, {"keepdims": 0}, X.max()),
        ("Dropout", 7, {"ratio": 0.9}, X),
        ("Flatten", 9, {"axis": 3}, X.reshape(8, 1)),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_older_opsets(compute, op_type, opset, attributes, expected):
    assert_matches(compute(op_type, X, opset=opset, **attributes), expected)


def test_every_opset_imports():
    nodes = [node("Gemm", "x x x", "g"), node("Relu", "g", "r"), node("ReduceMean", "r")]
    for opset in range(7, NEWEST_OPSET + 1):
        assert imported(model(nodes, {"x": [2, 2]}, opset=opset)).main.results[0].shape == (1, 1)


def test_clip_defaults_are_finite(compute):
    largest = np.finfo(np.float32).max
    assert_matches(compute("Clip", [-inf, inf]), np.float32([-largest, largest]))


def test_large_arguments_do_not_overflow(compute):
    assert_matches(compute("Softplus", [-200.0, 200.0]), tensor([0.0, 200.0]))
    assert_matches(compute("LogSoftmax", [1e4, 1e4, -inf]), tensor([-np.log(2)] * 2 + [-inf]))
    halves = np.full((1, 1, 4), 60000, np.float16)
    assert_matches(compute("AveragePool", halves, kernel_shape=[4]), halves[..., :1])


def test_power_of_mixed_dtypes(compute):
    assert_matches(compute("Pow", np.float16([-1]), [2049]), np.float16([-1]))
    assert_matches(compute("Pow", np.int32([9, 2]), [0.5, 3.0]), np.int32([3, 8]))


def test_mean_of_integers(compute):
    x = np.int32([[2**31 - 1, 2**31 - 1], [-3, -4]])
    actual = compute("ReduceMean", x, constants={"axes": [1]}, keepdims=0)
    assert_matches(actual, np.int32([2**31 - 1, -3]))


def test_gemm_ignores_c_when_beta_is_zero(compute):
    assert_matches(compute("Gemm", [[2.0]], [[3.0]], [nan], beta=0.0), tensor([[6.0]]))


def statistics(*shape):
    parameters = {name: normal(*shape, seed=seed) for seed, name in enumerate("sbm")}
    return parameters | {"v": normal(*shape) ** 2}


def test_batch_normalization_folds_to_a_scale_and_a_shift(load):
    built = single("BatchNormalization", {"x": ["n", 1500, 2]}, statistics(1500), opset=15)
    add = imported(built).main.results[0].node
    mul = add.inputs[0].node
    assert (add.op.name, mul.op.name, mul.inputs[0].name) == ("add", "mul", "x")
    assert [core.literal_of(item.inputs[1]).shape for item in (add, mul)] == [(1500, 1)] * 2
    feeds = {"x": normal(2, 1500, 2)}
    assert_matches(load(built)(feeds)[0], ReferenceEvaluator(built).run(None, feeds)[0], 1e-4, 1e-5)


def test_batch_normalization_of_each_activation(compute):
    x, p = normal(2, 3, 4), statistics(3, 4)
    expected = (x - p["m"]) / np.sqrt(p["v"] + 1e-5) * p["s"] + p["b"]
    actual = compute("BatchNormalization", x, constants=p, opset=7, spatial=0)
    assert_matches(actual, expected, atol=1e-5)
