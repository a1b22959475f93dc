"""Composed operators on bad input, and on values where runtimes are no oracle."""

import numpy as np
import pytest
from onnx import TensorProto
from support.onnx_models import ENGINES, assert_matches, imported, model, node, normal, single

from sorus import SorusError
from sorus.errors import InternalError

X, IMAGE = normal(3, 4), normal(1, 2, 3, 4)
BOX = np.float32([[0, 0, 2, 2]])


def applied(op_type, *inputs, engine="reference", opset=29, outputs="y", **attributes):
    """Every input is run-time data."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    proto = model([node(op_type, names, outputs, **attributes)], feeds, outputs, opset=opset)
    return ENGINES[engine](proto)(feeds)


BAD = [
    # Each of these would land inside the flattened tensor.
    ("index 4 is out of range for axis 1", "GatherElements", [X, [[4]]], {"axis": 1}),
    ("index -5 is out of range for axis 1", "GatherND", [X, [[1, -5]]], {}),
    ("index 4 is out of range", "ScatterND", [X, [[0, 4]], X[0, :1]], {"reduction": "max"}),
    ("don't fit", "ScatterElements", [X, [[0] * 5], normal(1, 5)], {}),
    ("write_indices", "TensorScatter", [IMAGE, IMAGE[:, :, :2], [2]], {}),
    ("write_indices", "TensorScatter", [IMAGE, IMAGE[:, :, :2], [-1]], {}),
    ("sequence_lens", "ReverseSequence", [X, [1, 1, 1, -1]], {}),
    ("negative", "MaxUnpool", [normal(1, 1, 1), [[[-1]]]], {"kernel_shape": [2]}),
    ("batch index", "RoiAlign", [IMAGE, BOX, [-1]], {}),
    ("four times", "RoiAlign", [IMAGE, BOX * 1e30, [0]], {}),
    ("out of range", "Compress", [X, [False] * 3 + [True]], {"axis": 0}),
    ("must have the shape", "ScatterND", [X, [[0]], normal(4, 1)], {}),
    ("reduction='max'", "ScatterND", [X, [[0]], X[:1]], {"reduction": "max", "opset": 16}),
    ("k is 5", "TopK", [X, [5]], {"outputs": "y i"}),
    ("is empty", "ArgMax", [X[:0]], {}),
    ("axis 2 is out of range", "CumSum", [X, 2], {}),
    ("empty axis", "Pad", [X[:0], [1, 0, 0, 0]], {"mode": "edge"}),
    ("empty axis", "Resize", [X[:0], None, None, [2, 4]], {}),
    ("positive and finite", "Resize", [X, None, np.float32([1, np.nan])], {}),
    ("not a size", "Resize", [X, None, np.float32([1, 1e30])], {}),
    ("scales or sizes", "Resize", [X], {}),
    ("not a size", "Tile", [X, [1, -1]], {}),
    ("no multiple of 2", "SpaceToDepth", [IMAGE], {"blocksize": 2}),
    ("less than nothing", "ConvTranspose", [IMAGE, normal(2, 1, 1, 1)], {"pads": [2] * 4}),
    ("doesn't fit", "Col2Im", [normal(1, 4, 1), [1, 1], [2, 2]], {}),
    ("differ in width", "BitCast", [X], {"to": TensorProto.INT64}),
]


@pytest.mark.parametrize(("words", "op_type", "inputs", "attributes"), BAD, ids=[b[1] for b in BAD])
def test_bad_input(words, op_type, inputs, attributes):
    with pytest.raises(SorusError, match=words) as caught:
        applied(op_type, *inputs, **attributes)
    assert not isinstance(caught.value, InternalError)


def test_bit_cast_keeps_every_bit_pattern(load):
    nodes = [
        node("BitCast", "x", "half", to=TensorProto.FLOAT16),
        node("BitCast", "half", "back", to=TensorProto.INT16),
    ]
    x = np.arange(1 << 16, dtype=np.uint16)
    half, back = load(model(nodes, {"x": x}, "half back", opset=26))({"x": x})
    assert half.tobytes() == back.tobytes() == x.tobytes()


def test_a_scale_of_one_keeps_nan_in_its_place(load):
    feeds = {"x": np.float32([[1, 3], [np.nan, np.inf]]), "scales": np.float32([1, 2])}
    (y,) = load(model([node("Resize", ["x", "", "scales"], mode="linear")], feeds))(feeds)
    assert_matches(y, np.float32([[1, 1.5, 2.5, 3], [np.nan] * 3 + [np.inf]]))


def test_sizes_that_are_joined_with_data_stay_known():
    nodes = [
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading size", "sizes", axis=0),
        node("Resize", ["x", "", "", "sizes"]),
    ]
    graph = imported(model(nodes, {"x": ["n", 3, 4, 4], "size": np.array([2, 2])})).main
    assert graph.results[0].shape[:2] == graph.params[0].shape[:2]


def test_resized_integers_are_rounded_and_saturate():
    x = np.uint8([0, 0, 255, 255])
    (real,), (y,) = (applied("Resize", v, None, None, [9], mode="cubic") for v in (x * 1.0, x))
    assert real.min() < -1
    assert_matches(y, real.round().clip(0, 255).astype(np.uint8))


def test_a_grid_that_is_not_finite():
    grid = np.float32([[[[np.inf, 0], [-1e30, 0], [np.nan, 0]]]])
    (y,) = applied("GridSample", IMAGE, grid)
    assert_matches(y, np.float32([[[[0, 0, np.nan]]] * 2]))


def test_a_few_of_many_are_found_in_the_order_of_a_stable_sort(load):
    x = normal(2, 1003, 3).round()
    x[0, 700], x[1, :1001, 0] = np.nan, -np.inf
    order = np.argsort(-np.where(np.isnan(x), np.inf, x), 1, kind="stable")[:, :7]
    values, indices = load(single("TopK", {"x": x}, {"k": [7]}, "y i", axis=1))({"x": x})
    assert_matches(indices, order)
    assert_matches(values, np.take_along_axis(x, order, 1))


def test_a_mean_of_integers_does_not_overflow():
    x = np.array([2**63 - 1, -(2**63)])
    (y,) = applied("ScatterElements", x, [0, 0, 1], x[[0, 0, 1]] + [-1, -3, 1], reduction="mean")
    assert_matches(y, np.array([2**63 - 3, -(2**63)]))


def test_running_log_sums_span_any_range():
    x = np.float32([-np.inf, -np.inf, -1000, -1000, 1000, np.inf, np.inf, np.nan, 0])
    with np.errstate(invalid="ignore"):
        assert_matches(applied("LogCumSumExp", x)[0], np.logaddexp.accumulate(x))


def test_pooled_indices_never_point_at_padding():
    x = np.zeros((1, 1, 3), np.uint8)
    _, indices = applied("MaxPool", x, outputs="y i", kernel_shape=[2], pads=[1, 1])
    assert_matches(indices, np.array([[[0, 0, 1, 2]]]))


@pytest.mark.parametrize("x", [X[0, :0], np.float32([np.nan, 1, np.nan, -0.0, 0])])
def test_unique_of_nothing_and_of_nan(x):
    results = applied("Unique", x, outputs="y first inverse counts")
    for actual, expected in zip(results, np.unique(x, True, True, True), strict=True):
        assert_matches(actual, expected)
