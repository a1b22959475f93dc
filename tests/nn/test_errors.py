"""A bad argument is a `SorusError` that names the user's line, inside and outside `jit`."""

import inspect

import numpy as np
import pytest
from support.jit import on_reference

import sorus
from sorus import nn


def ones(*shape):
    return np.ones(shape, np.float32)


X, W, ROWS, STEPS = ones(2, 3, 5, 5), ones(4, 3, 3, 3), ones(2, 3), ones(4, 2, 3)
LINEAR, LSTM, HEADS = nn.Linear(4, 2), nn.LSTM(3, 2), nn.MultiheadAttention(3, 1)
attend = nn.scaled_dot_product_attention

CASES = [
    (lambda: LINEAR(ROWS), "input has the shape [2, 3], but needs [..., 4] to suit weight [2, 4]"),
    (lambda: LINEAR(np.ones(4)), "input is float64, but needs to be float32: use .astype"),
    (lambda: nn.linear(ROWS, ROWS, ones(3)), "bias has the shape [3], but needs [2]"),
    (lambda: nn.conv2d(X[:, :2], W), "[2, 2, 5, 5], but needs [N, 3, H, W] to suit weight [4, 3,"),
    (lambda: nn.conv2d(ROWS, W), "[2, 3], but needs [N, 3, H, W] or [3, H, W]"),
    (lambda: nn.conv2d(X, W, dilation=3), "[2, 3, 5, 5] is too small for a window that spans [7,"),
    (lambda: nn.conv2d(X, W, groups=3), "doesn't split into 3 group(s)"),
    (lambda: nn.conv2d(X, W, stride=(1, 1, 1)), "stride must be an integer of at least 1, or 2 of"),
    (lambda: nn.conv2d(X, W, padding=-1), "padding must be an integer of at least 0"),
    (lambda: nn.conv2d(X, W, padding="full"), "padding must be 'same' or 'valid', not 'full'"),
    (lambda: nn.conv2d(X, W, None, 2, "same"), "needs a stride of 1"),
    (lambda: nn.conv_transpose2d(X, W[:3], output_padding=1), "less than the stride or the"),
    (lambda: nn.conv_transpose2d(X, W[:3], padding=4), "leaves nothing of the input [2, 3, 5, 5]"),
    (lambda: nn.max_pool2d(X, 2.0), "kernel_size must be an integer"),
    (lambda: nn.avg_pool2d(X, 3, padding=2), "more than half of the kernel_size"),
    (lambda: nn.adaptive_avg_pool2d(X[:, :, :0], 2), "[2, 3, 0, 5] is too small"),
    (lambda: nn.batch_norm(X, None, None), "running_mean must be an array, not None"),
    (lambda: nn.batch_norm(X, ones(2), ones(2)), "[2], but needs [3] to suit input [2, 3, 5, 5]"),
    (lambda: nn.batch_norm(ROWS[:1], None, None, training=True), "more than one value for each"),
    (lambda: nn.BatchNorm1d(3)(X), "[2, 3, 5, 5], but needs [N, 3] or [N, 3, L]"),
    (lambda: nn.layer_norm(X, (4, 5)), "[2, 3, 5, 5], but needs [..., 4, 5]"),
    (lambda: nn.group_norm(X, 2), "the channels of [2, 3, 5, 5] don't split into 2 groups"),
    (lambda: nn.softmax(ROWS, 2), "dim=2 is not an axis of [2, 3]"),
    (lambda: nn.gelu(np.arange(3)), "gelu's input is int64, but needs to hold floats"),
    (lambda: nn.glu(ROWS), "glu halves axis -1, but its size is 3"),
    (lambda: nn.dropout(X), "dropout needs rng="),
    (lambda: nn.dropout(X, 1.5), "probability must lie from 0 to 1"),
    (lambda: nn.embedding(ROWS, ROWS), "input is float32, but needs to hold integers"),
    (lambda: nn.embedding([0, -1], ROWS), "it must be at least 0 and less than 2"),
    (lambda: nn.embedding([0], ROWS, 2), "padding_idx is out of range for 2 embeddings"),
    (lambda: nn.one_hot([3], 3), "it must be at least 0 and less than 3"),
    (lambda: attend(X, W, W), "key has the shape [4, 3, 3, 3], but needs [..., S, 5] to suit"),
    (lambda: attend(X[..., :3], W, W), "the shapes [2, 3] and [4, 3] don't broadcast"),
    (lambda: attend(X, X, X, ROWS), "[2, 3], which doesn't broadcast to [2, 3, 5, 5]"),
    (lambda: attend(X, X[:, :2], X[:, :2], enable_gqa=True), "2 heads don't divide the query's 3"),
    (lambda: HEADS(STEPS, STEPS, STEPS, ROWS), "mask has the shape [2, 3], but needs [2, 4]"),
    (lambda: LSTM(STEPS, ones(1, 2, 2)), "hx must be the pair (h_0, c_0)"),
    (lambda: LSTM(STEPS, (ROWS, ROWS)), "h_0 has the shape [2, 3], but needs [1, 2, 2]"),
    (lambda: LSTM(STEPS[:0]), "LSTM's input has no steps"),
    (lambda: nn.cross_entropy(ROWS, [0, 3]), "a target is out of range"),
    (lambda: nn.nll_loss(ROWS, [0, -1]), "a target is out of range"),
    (lambda: nn.cross_entropy(ROWS, [0]), "target has the shape [1], but needs [2] to suit input"),
    (lambda: nn.cross_entropy(ROWS, [0.0, 1.0]), "target of probabilities has the shape [2]"),
    (lambda: nn.cross_entropy(ROWS, [0, 1], label_smoothing=2), "must be from 0 to 1, not 2"),
    (lambda: nn.mse_loss(ROWS[:, :1], ones(2)), "target has the shape [2], but needs [2, 1]"),
    (lambda: nn.mse_loss(ROWS, ROWS, reduction="max"), "'mean' or 'sum' or 'none', not 'max'"),
    (lambda: nn.binary_cross_entropy(2 * ROWS, ROWS), "must lie from 0 to 1"),
    (lambda: nn.box_encode(ROWS, ROWS), "anchors has the shape [2, 3], but needs [..., 4]"),
    (lambda: nn.box_decode(ones(2, 4), ones(3, 4)), "deltas has the shape [3, 4], but needs"),
    (lambda: nn.box_decode(ones(4), ones(4), (0, 0)), "means has the shape [2], but needs [4]"),
    (lambda: nn.Linear(3, 0), "out_features must be an integer of at least 1, not 0"),
    (lambda: nn.Linear(3, 2, dtype=int), "dtype must be a float, not int64"),
    (lambda: nn.Conv1d(3, 4, 1, groups=2), "3 and 4 channels don't both split into 2 groups"),
    (lambda: nn.MultiheadAttention(5, 2), "embed_dim=5 doesn't split into 2 heads"),
    (lambda: nn.Sequential([LINEAR]), "Sequential takes modules, not a list"),
]


@pytest.mark.parametrize("wrap", [lambda call: call, sorus.jit], ids=["outside", "inside"])
@pytest.mark.parametrize(("call", "words"), CASES, ids=range(len(CASES)))
def test_the_error_names_the_line_and_the_problem(wrap, call, words):
    with on_reference(), pytest.raises(sorus.SorusError) as error:
        wrap(call)()
    place, _, problem = str(error.value).rpartition("`: ")
    assert (
        place
        == f"{__file__}, line {call.__code__.co_firstlineno}, in `{inspect.getsource(call).strip()}"
    )
    assert words in problem


def test_a_generator_of_numpys_is_refused():
    with pytest.raises(sorus.SorusError, match=r"must be a sorus\.random\.Generator, not a numpy"):
        nn.Linear(2, 2, rng=np.random.default_rng(0))


def test_a_compiled_program_checks_its_data_and_sizes_even_if_the_loss_is_unused():
    gradient = sorus.grad(lambda x, y: nn.cross_entropy(x, y))
    for n in (2, 3):
        gradient(ones(n, n + 1), np.arange(n))
    with pytest.raises(IndexError, match=r"test_errors\.py.*at least 0 and less than 5"):
        gradient(ones(2, 5), np.array([1, 5]))
    with pytest.raises(ValueError, match=r"test_errors\.py.*the shape \[3\], but needs \[2\]"):
        gradient(ones(2, 5), np.arange(3))
