"""The options of RNN, GRU and LSTM that the onnx package's cases and reference leave out."""

import numpy as np
import pytest
from support.onnx_models import ENGINES, assert_matches, normal
from support.onnx_runtime import assert_like_onnx_runtime, on_onnx_runtime, one_node

import sorus

STEPS, BATCH, FEATURES, HIDDEN = 7, 3, 11, 5
FREE = {STEPS: "steps", BATCH: "batch"}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(op_type, directions):
    width, state = GATES[op_type] * HIDDEN, (directions, BATCH, HIDDEN)
    weights = [normal(directions, width, size) / 2 for size in (FEATURES, HIDDEN)]
    inputs = [normal(STEPS, BATCH, FEATURES), *weights, normal(directions, 2 * width)]
    inputs += [np.int32([4, STEPS, 1]), normal(*state)]
    return inputs + [normal(*state, seed=1), normal(directions, 3 * HIDDEN)] * (op_type == "LSTM")


def layer(op_type, inputs, **options):
    outputs = 3 if op_type == "LSTM" else 2
    return one_node(op_type, inputs, outputs, FREE, (1, 2, 3), hidden_size=HIDDEN, **options)


@pytest.mark.parametrize("op_type", GATES)
def test_both_directions_stop_at_each_length(op_type):
    inputs = operands(op_type, 2)
    assert_like_onnx_runtime(*layer(op_type, inputs, direction="bidirectional"), "session")


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("RNN", {"clip": 0.4, "opset": 7}),
        ("RNN", {"activations": ["Softsign"], "direction": "reverse"}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.3], "activation_beta": [0.1]}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"clip": 0.4, "linear_before_reset": 1, "direction": "reverse"}),
        ("GRU", {"activations": ["HardSigmoid", "Softplus"]}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.7],
                "activation_beta": [1.5],
            },
        ),
    ],
)
def test_options(op_type, options):
    assert_like_onnx_runtime(*layer(op_type, operands(op_type, 1), **options))


def test_batch_first():
    inputs = operands("LSTM", 2)
    y, *states = on_onnx_runtime(*layer("LSTM", inputs, direction="bidirectional"))
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    made, feeds = layer("LSTM", swapped, direction="bidirectional", layout=1)
    expected = [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)]
    for actual, wanted in zip(ENGINES["reference"](made)(feeds), expected, strict=True):
        assert_matches(actual, wanted, atol=1e-5)


def test_no_steps_and_bad_lengths(load):
    made, feeds = layer("GRU", operands("GRU", 1))
    run = load(made)
    y, last = run({**feeds, "x0": feeds["x0"][:0], "x4": np.zeros(BATCH, np.int32)})
    assert y.shape == (0, 1, BATCH, HIDDEN)
    assert_matches(last, feeds["x5"])
    for length in (-1, STEPS + 1):
        with pytest.raises(sorus.SorusError, match="sequence_lens must lie between 0 and 7"):
            run({**feeds, "x4": np.full(BATCH, length, np.int32)})


def test_weights_of_the_wrong_shape_are_named():
    made, _ = layer("LSTM", operands("GRU", 1))
    with pytest.raises(sorus.SorusError, match=r"W must have the shape \[1, 20, 11\]"):
        ENGINES["reference"](made)
