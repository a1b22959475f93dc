"""Each function against PyTorch's."""

import inspect

import ml_dtypes
import numpy as np
import pytest
import torch
from support.jit import assert_same, on_reference
from support.torch_oracle import Fixed, assert_same_as_torch, indices, mapped, normal, uniform

import sorus
from sorus import nn

F = torch.nn.functional


def case(name, *args, native=False, **kwargs):
    """`native` cases also run compiled, in float32."""
    return name, args, kwargs, native


#: Every kink of an activation, and what would overflow a naive formula.
POINTS = np.array([-800, -30, -6, -3, -1, -0.3, 0, 0.4, 1, 3, 6, 19, 21, 800.0])
IMAGES, SIGNALS = normal(2, 4, 7, 6), normal(2, 4, 11)
TIES = np.round(IMAGES)
Q, K, V = normal(2, 4, 5, 3), normal(2, 4, 6, 3), normal(2, 4, 6, 2)
SEEN = (uniform(2, 1, 5, 6) < 0.6) & (np.arange(5) != 3)[:, None]
SCORES, LABELS, WEIGHTS = normal(6, 4), np.array([0, 3, 1, 1, 2, 3]), Fixed(uniform(4))
WITH_IGNORED = np.array([0, -100, 1, 1, -100, 3])


def statistics():
    return Fixed(normal(4)), Fixed(uniform(4))


CASES = [
    *(
        case(name, POINTS)
        for name in (
            *("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish", "sigmoid", "tanh"),
            *("logsigmoid", "softplus", "hardtanh", "hardswish"),
        )
    ),
    case("relu", np.array(-2.0)),
    case("silu", np.array(2.0)),
    case("gelu", POINTS, approximate="tanh", native=True),
    case("leaky_relu", POINTS, 0.3),
    case("elu", POINTS, 0.5),
    case("softplus", POINTS, 2.0, 5.0),
    case("hardtanh", POINTS, -3.0, 0.4),
    case("glu", IMAGES),
    case("glu", IMAGES, 1),
    case("softmax", IMAGES * 100, 1),
    case("log_softmax", IMAGES * 1000, -1),
    case("linear", SIGNALS, normal(3, 11), normal(3)),
    case("linear", normal(5), normal(3, 5)),
    case("linear", normal(0, 5), normal(3, 5), normal(3)),
    case("conv1d", SIGNALS, normal(6, 2, 3), normal(6), 2, 1, 2, 2),
    case("conv1d", SIGNALS[0], normal(3, 4, 4), padding="same"),
    case("conv2d", IMAGES, normal(5, 4, 3, 3), normal(5), padding=1, native=True),
    case("conv2d", IMAGES, normal(4, 1, 3, 2), None, (2, 1), (0, 3), (1, 2), 4),
    case("conv2d", IMAGES, normal(2, 4, 2, 3), padding="same", dilation=(3, 2)),
    case("conv2d", IMAGES[0], normal(2, 4, 7, 1), normal(2), 3, "valid"),
    case("conv2d", IMAGES[:0], normal(2, 4, 3, 3), normal(2)),
    case("conv_transpose1d", SIGNALS, normal(4, 3, 3), normal(6), 3, 2, 1, 2),
    case("conv_transpose1d", SIGNALS[0], normal(4, 2, 2), output_padding=2, dilation=3),
    case("conv_transpose2d", IMAGES, normal(4, 3, 4, 4), normal(3), 2, 1, native=True),
    case("conv_transpose2d", IMAGES, normal(4, 1, 2, 3), None, (3, 2), (2, 0), (2, 1), 2, (1, 2)),
    case("max_pool1d", SIGNALS, 3, 2, 1, 2, ceil_mode=True),
    case("max_pool2d", TIES, 3, 2, 1, native=True),
    case("max_pool2d", TIES[0], (2, 4), ceil_mode=True),
    case("max_pool2d", IMAGES, 2, 2, 1, (2, 1), ceil_mode=True),
    case("avg_pool1d", SIGNALS, 4, 3, 2, True, False),
    case("avg_pool2d", IMAGES, 2),
    case("avg_pool2d", IMAGES, (4, 3), 2, 1, True),
    case("avg_pool2d", IMAGES[0], 3, (3, 2), 1, True, False),
    case("avg_pool2d", IMAGES, 8, 3, ceil_mode=True),
    case("adaptive_avg_pool1d", SIGNALS, 4),
    case("adaptive_avg_pool2d", IMAGES, 1),
    case("adaptive_avg_pool2d", IMAGES, (None, 3)),
    case("adaptive_avg_pool2d", IMAGES[0], (3, 10), native=True),
    case("adaptive_max_pool1d", SIGNALS, 3),
    case("adaptive_max_pool2d", TIES, 1),
    case("adaptive_max_pool2d", TIES, (3, 4)),
    case("batch_norm", IMAGES, *statistics(), normal(4), normal(4), True, native=True),
    case("batch_norm", IMAGES, *statistics(), normal(4), normal(4)),
    case("batch_norm", SCORES + 1e3, *statistics(), training=True, momentum=0.3, eps=0.1),
    case("batch_norm", SIGNALS, None, None, normal(4), None, True),
    case("batch_norm", SIGNALS, *statistics()),
    case("layer_norm", IMAGES, (7, 6), normal(7, 6), normal(7, 6), 0.01),
    case("layer_norm", SIGNALS, [11]),
    case("rms_norm", IMAGES, [6], normal(6)),
    case("rms_norm", IMAGES * 1e-8, [7, 6]),
    case("group_norm", IMAGES, 2, normal(4), normal(4), native=True),
    case("group_norm", SCORES, 1, eps=0.1),
    case("normalize", np.array([[3.0, 4], [0, 0]]), eps=1e-3),
    case("normalize", IMAGES, 1, -1),
    case("normalize", IMAGES, 3.5, (0, 2)),
    case("normalize", IMAGES, np.inf),
    case("embedding", indices(5, 3, 4), normal(5, 2)),
    case("embedding", np.array([4, 0, 4, 1], np.int32), normal(5, 2), -1),
    case("dropout", SCORES, 0.5, False),
    case("dropout", SCORES, 0.0),
    case("scaled_dot_product_attention", Q, K, V),
    case("scaled_dot_product_attention", Q, K, V, is_causal=True, scale=0.7, native=True),
    case("scaled_dot_product_attention", K, Q, normal(2, 4, 5, 2), is_causal=True),
    case("scaled_dot_product_attention", Q, K, V, SEEN, native=True),
    case("scaled_dot_product_attention", Q, K, V, np.where(SEEN, normal(4, 5, 6), -np.inf)),
    case("scaled_dot_product_attention", Q, K[0, :1], V[:1], normal(1, 6)),
    case("scaled_dot_product_attention", Q[0, 0], K[0, 0], V[0, 0]),
    case("scaled_dot_product_attention", Q, K[:, :2], V[:, :2], enable_gqa=True),
    case("cross_entropy", SCORES, LABELS, native=True),
    case("cross_entropy", SCORES * 1e4, LABELS, reduction="sum"),
    case("cross_entropy", SCORES, WITH_IGNORED, WEIGHTS, label_smoothing=0.2),
    case("cross_entropy", SCORES, LABELS, ignore_index=1, reduction="none"),
    case("cross_entropy", SCORES, np.full(6, -100)),
    case("cross_entropy", np.array([[0, -np.inf, 1]]), np.array([2])),
    case("cross_entropy", IMAGES, indices(4, 2, 7, 6), WEIGHTS, reduction="none"),
    case("cross_entropy", SCORES[0], np.array(2), label_smoothing=0.1),
    case("cross_entropy", SCORES, uniform(6, 4)),
    case("cross_entropy", SIGNALS, uniform(2, 4, 11), WEIGHTS, label_smoothing=0.3),
    case("nll_loss", SCORES, WITH_IGNORED, WEIGHTS),
    case("nll_loss", SIGNALS, indices(4, 2, 11), reduction="sum"),
    case("mse_loss", SCORES, normal(6, 4)),
    case("mse_loss", SCORES, normal(6, 4), reduction="none"),
    case("l1_loss", POINTS, np.zeros(14), reduction="sum"),
    case("huber_loss", POINTS, np.zeros(14), "none", 3.0),
    case("smooth_l1_loss", POINTS, np.zeros(14), beta=0.4),
    case("smooth_l1_loss", SCORES, normal(6, 4), beta=0.0),
    case("binary_cross_entropy", uniform(6, 4), uniform(6, 4), WEIGHTS),
    case("binary_cross_entropy", Fixed(np.array([0.0, 1, 0, 1])), Fixed(np.array([0.0, 0, 1, 1]))),
    case("binary_cross_entropy_with_logits", POINTS, uniform(14), reduction="none"),
    case("binary_cross_entropy_with_logits", SCORES, uniform(6, 4), WEIGHTS, pos_weight=WEIGHTS),
    case("kl_div", SCORES, uniform(6, 4), reduction="batchmean"),
    case("kl_div", normal(3), Fixed(np.array([0, 0.5, 0.5])), reduction="sum"),
    case("kl_div", SCORES, normal(6, 4), reduction="none", log_target=True),
]


def table(cases):
    return pytest.mark.parametrize(
        ("name", "args", "kwargs"), [pytest.param(*row[:3], id=row[0]) for row in cases]
    )


@table(CASES)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_values_and_gradients(name, args, kwargs):
    assert_same_as_torch(getattr(nn, name), getattr(F, name), *args, **kwargs)


@table([row for row in CASES if row[3]])
def test_native_values_and_gradients(name, args, kwargs):
    ours, theirs = getattr(nn, name), getattr(F, name)
    assert_same_as_torch(ours, theirs, *args, dtype=np.float32, native=True, **kwargs)


def test_hardsigmoid():
    # PyTorch's slope is 1/6 in float32, whatever the dtype.
    assert_same_as_torch(nn.hardsigmoid, F.hardsigmoid, POINTS, dtype=np.float32)


@table({row[0]: row for row in reversed(CASES)}.values())
def test_half_precision_keeps_its_dtype_and_is_close(name, args, kwargs):
    def converted(dtype, through):
        def convert(x):
            x = x.array if isinstance(x, Fixed) else x
            return x.astype(through).astype(dtype) if x.dtype.kind == "f" else x

        return mapped(convert, args)

    function = getattr(nn, name)
    for half in (np.float16, ml_dtypes.bfloat16):
        expected = function(*converted(np.float32, half), **kwargs).astype(half)
        assert_same(function(*converted(half, half), **kwargs), expected)
    with on_reference():
        assert_same(sorus.jit(function)(*converted(half, half), **kwargs), expected)


@pytest.mark.parametrize("name", sorted({row[0] for row in CASES if row[1][0] is POINTS}))
def test_nan_is_passed_on(name):
    function = getattr(nn, name)
    others = [np.zeros(1)] * ("target" in inspect.signature(function).parameters)
    assert np.isnan(function(np.array([np.nan]), *others))


@pytest.mark.parametrize("classes", [-1, 7])
def test_one_hot(classes):
    labels = indices(5, 3, 4)
    expected = F.one_hot(torch.tensor(labels), classes).numpy()
    assert_same(nn.one_hot(labels, classes), expected)
    with on_reference():
        assert_same(sorus.jit(nn.one_hot)(labels, classes), expected)


def test_narrow_indices_may_address_more_rows_than_they_can_count():
    labels, table = np.array([0, 200], np.uint8), normal(300, 300)

    def both(labels, table):
        rows = nn.embedding(labels, table, -1)
        return rows, nn.cross_entropy(rows, labels)

    with on_reference():
        assert_same(sorus.jit(both)(labels, table), both(labels.astype(int), table))


def test_every_function_has_a_case():
    functions = {name for name in nn.__all__ if name.islower()}
    tested_apart = {"box_decode", "box_encode", "hardsigmoid", "manual_seed", "one_hot"}
    assert functions == {row[0] for row in CASES} | tested_apart
