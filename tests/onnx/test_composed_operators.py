"""Composed operators beside ONNX Runtime, in old opsets and with symbolic sizes."""

from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from support.onnx_models import ENGINES, assert_matches, model, node, normal, tensor


class Case(NamedTuple):
    op_type: str
    opset: int
    #: Arrays are fed, with symbolic sizes. Lists and numbers are constants.
    inputs: list
    attributes: dict = {}  # noqa: RUF012
    outputs: int = 1


def integers(high, *shape):
    return np.random.default_rng(shape).integers(-high, high, shape)


IMAGE, DEEP, EMPTY = normal(2, 3, 5, 6), normal(1, 16, 4, 5), normal(2, 0, 3)
TIES = normal(3, 4, 5).round()
NO_FLOATS = np.zeros(0, np.float32)
BOXES = np.sort(normal(4, 2, 2) * 3 + 3, 1).reshape(4, 4)
GRID = normal(2, 3, 2, 2) * 1.5
CORNERS = {"coordinate_transformation_mode": "align_corners"}

OLD = [
    Case("Upsample", 7, [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    Case("Upsample", 9, [IMAGE, [1, 1, 2.5, 2]], {"mode": "linear"}),
    Case("Resize", 10, [IMAGE, [1, 1, 0.6, 1.75]]),
    Case(
        "Resize",
        11,
        [IMAGE, NO_FLOATS, NO_FLOATS, [2, 3, 7, 4]],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil"},
    ),
    Case("GridSample", 16, [IMAGE, GRID], {"mode": "bicubic", "padding_mode": "border"}),
    Case("RoiAlign", 10, [IMAGE, BOXES, [1, 0, 0, 1]], {"output_width": 2, "mode": "max"}),
    Case("MaxRoiPool", 7, [IMAGE, np.insert(BOXES, 0, 1, 1)], {"pooled_shape": [2, 3]}),
    Case("Pad", 7, [IMAGE], {"mode": "reflect", "pads": [0, 0, 2, -1, 0, 0, -1, 3]}),
    Case("TopK", 7, [TIES], {"k": 2, "axis": 1}, 2),
    Case("Hardmax", 11, [TIES]),
    Case("Scatter", 9, [IMAGE, integers(3, 1, 1, 4, 2), normal(1, 1, 4, 2)], {"axis": 1}),
    Case("OneHot", 9, [integers(9, 2, 3) % 6, 4, [2.0, 5.0]], {"axis": 1}),
    Case("DepthToSpace", 7, [DEEP], {"blocksize": 2}),
    Case("ReduceL2", 11, [integers(9, 3, 4)], {"axes": [-1]}),
    Case("ReduceLogSumExp", 7, [IMAGE * 100], {"axes": [0, 2], "keepdims": 0}),
    Case("LpPool", 7, [IMAGE], {"kernel_shape": [2, 3], "p": 3, "pads": [1, 0, 0, 1]}),
    Case("GlobalLpPool", 7, [IMAGE], {"p": 1}),
    Case("LRN", 7, [IMAGE], {"size": 9, "alpha": 0.5}),
    Case("ConvTranspose", 7, [IMAGE, normal(3, 2, 3, 2).tolist()], {"auto_pad": "SAME_LOWER"}),
]
#: These also run natively, as one model.
NEW = [
    Case("Resize", 20, [IMAGE, None, [1, 1, 1.3, 3]], {"mode": "linear", **CORNERS}),
    Case("Resize", 20, [IMAGE, None, None, [2, 4]], {"mode": "cubic", "axes": [3, 2]}),
    Case("Resize", 20, [IMAGE, None, [1, 1, 0.5, 1]], {"mode": "linear", "antialias": 1}),
    Case("GridSample", 20, [IMAGE, GRID], {"padding_mode": "reflection"}),
    Case("RoiAlign", 20, [DEEP, BOXES, [0] * 4], {"output_height": 2}),
    Case(
        "ScatterND", 20, [IMAGE, integers(2, 9, 2).tolist(), normal(9, 5, 6)], {"reduction": "mul"}
    ),
    Case("Unique", 20, [integers(1, 9, 3)], {"axis": 0, "sorted": 0}, 4),
    Case("NonMaxSuppression", 20, [abs(normal(2, 30, 4)), normal(2, 3, 30).round(1), 5, 0.1, -0.5]),
    Case("CumSum", 20, [EMPTY, np.array(1)], {"exclusive": 1, "reverse": 1}),
    Case("NonZero", 20, [EMPTY]),
]
OTHERS = [
    Case("Conv", 20, [IMAGE, normal(6, 1, 2, 3), normal(6)], {"group": 3, "strides": [2, 1]}),
    Case(
        "ConvTranspose",
        20,
        [IMAGE, normal(3, 2, 3, 2)],
        {"group": 3, "strides": [2, 3], "pads": [1, 0, 2, 0], "output_padding": [1, 2]},
    ),
    Case("ConvTranspose", 20, [IMAGE, normal(3, 1, 17, 17).tolist()], {"strides": [17, 18]}),
    Case(
        "DeformConv",
        20,
        [DEEP, normal(2, 8, 2, 2), normal(1, 16, 3, 4), normal(2), normal(1, 8, 3, 4)],
        {"group": 2, "offset_group": 2},
    ),
    Case(
        "MaxPool",
        20,
        [(IMAGE > 1).astype(np.uint8) + 1],
        {"kernel_shape": [2, 3], "pads": [1, 1, 1, 1], "dilations": [2, 1], "storage_order": 1},
        2,
    ),
    Case("GatherND", 20, [IMAGE, integers(3, 2, 4, 2).tolist()], {"batch_dims": 1}),
    Case("GatherElements", 20, [IMAGE, integers(5, 1, 2, 7, 6)], {"axis": -2}),
    Case(
        "ScatterElements", 20, [TIES, integers(3, 9, 2, 5), normal(9, 2, 5)], {"reduction": "min"}
    ),
    Case(
        "ScatterElements", 20, [TIES, integers(3, 0, 2, 5), normal(0, 2, 5)], {"reduction": "max"}
    ),
    Case("ReverseSequence", 20, [TIES, np.array([3, 1, 2, 3])]),
    Case("SpaceToDepth", 20, [normal(2, 3, 4, 6)], {"blocksize": 2}),
    Case("Tile", 20, [EMPTY, [2, 3, 1]]),
    Case("Pad", 20, [IMAGE, [0, 1, 2, 0, 0, 0, 1, 3]], {"mode": "wrap"}),
    Case("RoiAlign", 20, [DEEP, BOXES[:0], np.zeros(0, np.int64)]),
    Case("NonMaxSuppression", 20, [normal(1, 0, 4), normal(1, 2, 0), 5]),
]


def built(*cases):
    nodes, declared, feeds, constants, outputs = [], {}, {}, {}, []
    for number, case in enumerate(cases):
        names = ["" if x is None else f"x{number}_{i}" for i, x in enumerate(case.inputs)]
        for name, x in zip(names, case.inputs, strict=True):
            if isinstance(x, np.ndarray) and x is not NO_FLOATS:
                feeds[name], declared[name] = x, (x.dtype, [None] * x.ndim)
            elif x is not None:
                constants[name] = tensor(x)
        own = [f"y{number}_{i}" for i in range(case.outputs)]
        nodes.append(node(case.op_type, names, own, **case.attributes))
        outputs += own
    return model(nodes, declared, outputs, constants, cases[0].opset), feeds


def check(engine, proto, feeds):
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    for actual, wanted in zip(ENGINES[engine](proto)(feeds), expected, strict=True):
        assert_matches(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("case", OLD + NEW + OTHERS, ids=lambda c: f"{c.op_type}-{c.opset}")
def test_on_the_reference(case):
    check("reference", *built(case))


def test_natively():
    check("session", *built(*NEW))


@pytest.mark.parametrize("channels", [32, 5])
def test_lookups_between_convolutions_keep_their_layout(channels):
    nodes = [
        node("Conv", "x w", "a"),
        node("Resize", ["a", "", "scales"], "b", mode="linear"),
        node("Resize", ["b", "", "scales"], "c"),
        node("Pad", "c pads", "d", mode="reflect"),
        node("Conv", "d w"),
    ]
    weights = normal(channels, channels, 1, 1) / channels
    constants = {"w": weights, "scales": [1, 1, 2, 1.5], "pads": [0, 0, 1, 2, 0, 0, 2, 0]}
    proto = model(nodes, {"x": [2, channels, 3, "w"]}, constants=constants)
    check("session", proto, {"x": normal(2, channels, 3, 6)})
