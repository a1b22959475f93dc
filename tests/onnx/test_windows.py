"""Convolution and pooling, against windows that are spelled out one at a time."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import ENGINES, assert_matches, imported, normal, single

from sorus import SorusError
from sorus.ir import dims

GEOMETRIES = [
    {"kernel_shape": [3], "strides": [2], "pads": [1, 1]},
    {"kernel_shape": [2], "strides": [3], "pads": [0, 1], "ceil_mode": 1},
    {"kernel_shape": [3], "strides": [2], "pads": [2, 1], "dilations": [2], "ceil_mode": 1},
    {"kernel_shape": [4], "strides": [3], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [2], "strides": [3], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1},
]
POOLS = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]


def pooled(op_type, x, kernel_shape, strides, pads=(0, 0), dilations=(1,), **options):
    """The specification's formulas, or None if no window fits."""
    size, (stride,), (dilation,), (low, high) = x.shape[-1], strides, dilations, pads
    span, auto_pad = (kernel_shape[0] - 1) * dilation + 1, options.get("auto_pad", "")
    if auto_pad.startswith("SAME"):
        total = max((-(-size // stride) - 1) * stride + span - size, 0) if size else 0
        low = (total + (auto_pad == "SAME_LOWER")) // 2
        high = total - low
    if options.get("ceil_mode") and not auto_pad:
        count = -(-(size + low + high - span) // stride) + 1
        count -= (count - 1) * stride >= size + low
    else:
        count = (size + low + high - span) // stride + 1
    columns = []
    for start in range(-low, count * stride - low, stride):
        places = range(start, start + span, dilation)
        inside = x[..., [place for place in places if 0 <= place < size]]
        if op_type == "MaxPool":
            columns.append(inside.max(-1, initial=-np.inf))
            continue
        padded = sum(place < size + high for place in places)
        with np.errstate(invalid="ignore"):
            columns.append(
                inside.sum(-1) / (padded if "count_include_pad" in options else inside.shape[-1])
            )
    return np.stack(columns, -1) if columns else None


def check_pool(run, op_type, x, attributes):
    expected = pooled(op_type, x, **attributes)
    if expected is None:
        with pytest.raises(SorusError, match="doesn't fit"):
            run(x)
    else:
        assert_matches(run(x), expected)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize(("op_type", "options"), POOLS, ids=["max", "average", "padded average"])
def test_pool_of_a_symbolic_size(load, op_type, options, geometry):
    attributes = geometry | options
    run = load(single(op_type, {"x": ["batch", 2, "n"]}, **attributes))
    for batch, size in [(0, 5), *((1 + size % 2, size) for size in range(12))]:
        check_pool(lambda x: run({"x": x})[0], op_type, normal(batch, 2, size), attributes)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize(("op_type", "options"), POOLS, ids=["max", "average", "padded average"])
def test_pool_of_fixed_sizes(op_type, options, geometry):
    attributes = geometry | options

    def run(x):
        return ENGINES["reference"](single(op_type, {"x": x}, **attributes))({"x": x})[0]

    for size in range(12):
        check_pool(run, op_type, normal(1, 2, size), attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"pads": [2, 1, 2, 0], "dilations": [2, 1], "group": 2},
    ],
    ids=str,
)
def test_conv_of_symbolic_sizes(load, attributes):
    weights = {"w": normal(6, 4 // attributes.get("group", 1), 3, 2), "b": normal(6)}
    built = single("Conv", {"x": ["n", 4, "h", "w"]}, weights, **attributes)
    run, oracle = load(built), ReferenceEvaluator(built)
    for shape in [(1, 4, 1, 1), (2, 4, 4, 5), (1, 4, 7, 6)]:
        feeds = {"x": normal(*shape)}
        assert_matches(run(feeds)[0], oracle.run(None, feeds)[0], atol=1e-5)


def test_same_padding_keeps_the_size_simple():
    built = single(
        "Conv", {"x": [1, 1, "n"]}, {"w": normal(1, 1, 3)}, auto_pad="SAME_UPPER", strides=[2]
    )
    assert imported(built).main.results[0].shape == (1, 1, dims.ceildiv(dims.symbol("n"), 2))
