"""Sizes that change between calls cost one more compile in all."""

import copy

import numpy as np
import pytest
from support.jit import assert_same, compiling, on_reference
from support.torch_oracle import indices, normal

import sorus
from sorus import nn
from sorus import primitives as P

F64 = {"dtype": np.float64}


def attention(n):
    return normal(n, n + 1, n + 2), normal(n, n + 3, n + 2), normal(n + 3, n + 4), normal(n + 3) > 0


def padded(n):
    x = normal(n, n + 1, 4)
    return x, x, x, normal(n + 1, n) > 1, True, normal(2 * n + 2, n, n)


def images(n):
    return [normal(n, 2, n + 3, 2 * n + 1)]


CASES = {
    "conv": (nn.Conv2d(2, 3, (2, 3), padding="same", **F64), images),
    "strided conv": (nn.Conv2d(2, 2, 3, 2, 1, groups=2, **F64), images),
    "transposed conv": (nn.ConvTranspose2d(2, 3, 3, (2, 1), 1, 1, dilation=2, **F64), images),
    "max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), images),
    "average pool": (nn.AvgPool2d(3, 3, 1, True, False), images),
    "adaptive average": (nn.AdaptiveAvgPool2d((3, None)), images),
    "adaptive maximum": (nn.AdaptiveMaxPool2d((1, 2)), images),
    "global average": (nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), images),
    "batch norm": (nn.BatchNorm2d(2, momentum=None), images),
    "group norm": (lambda x: nn.group_norm(x, 2), lambda n: [normal(n, 2 * n + 2, 3)]),
    "layer norm": (lambda x: nn.layer_norm(x, x.shape[2:], x[0, 0]), images),
    "rms norm": (lambda x: nn.normalize(nn.rms_norm(x, x.shape[-1])), images),
    "glu": (nn.GLU(), lambda n: [normal(n, 2 * n)]),
    "dropout": (nn.Dropout(), images),
    "linear": (nn.linear, lambda n: (normal(n, n + 1), normal(n + 2, n + 1), normal(n + 2))),
    "embedding": (lambda w, i: nn.embedding(i, w, -1), lambda n: (normal(n, 3), indices(n, n + 1))),
    "one hot": (lambda x, i: x * nn.one_hot(i, len(x)), lambda n: (normal(n), indices(n, n + 1))),
    "attention": (lambda *xs: nn.scaled_dot_product_attention(*xs, is_causal=True), attention),
    "grouped attention": (
        lambda q, k: nn.scaled_dot_product_attention(q, k, k, enable_gqa=True),
        lambda n: (normal(n, 4, n + 1, 3), normal(n, 2, n + 2, 3)),
    ),
    "heads": (nn.MultiheadAttention(4, 2, **F64), padded),
    "lstm": (nn.LSTM(3, 2, bidirectional=True, **F64), lambda n: [normal(n, n + 1, 3)]),
    "gru": (nn.GRU(3, 2, 2, batch_first=True, **F64), lambda n: [normal(n + 1, n, 3)]),
    "cross entropy": (
        nn.CrossEntropyLoss(label_smoothing=0.1),
        lambda n: (normal(n, n + 1), indices(n + 1, n)),
    ),
    "soft targets": (nn.cross_entropy, lambda n: (normal(n, n + 1), normal(n, n + 1))),
    "logits": (
        nn.binary_cross_entropy_with_logits,
        lambda n: (*normal(2, n, n + 1), normal(n + 1)),
    ),
    "kl": (nn.KLDivLoss(reduction="batchmean", log_target=True), lambda n: list(normal(2, n, 3))),
    "boxes": (
        lambda a, d: nn.box_decode(a, d, max_shape=(len(a), 2)),
        lambda n: list(normal(2, n, 4)),
    ),
}


def energy(function, x, *rest):
    result = function(x, *rest)
    return np.square(result[0] if isinstance(result, tuple) else result).sum()


@pytest.mark.parametrize("name", CASES)
def test_every_size_may_change(name):
    function, arguments = CASES[name]
    ours, theirs, fixed = (copy.deepcopy(function) for _ in range(3))
    compiled = sorus.value_and_grad(energy, 1)
    with on_reference() as modules:
        for n in (2, 3, 1, 5):
            inputs = arguments(n)
            value, gradient = compiled(ours, *inputs)
            assert_same(value, energy(theirs, *inputs))
    assert len(modules) == 2
    if name != "dropout":
        with on_reference():
            assert_same(gradient, sorus.grad(lambda *xs: energy(fixed, *xs))(*inputs))


def test_a_hundred_batch_sizes_take_two_native_compiles():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    )
    x, y = normal(100, 1, 6, 6).astype(np.float32), indices(16, 100)

    def loss(model, x, y):
        return nn.cross_entropy(model(x), y)

    step = sorus.value_and_grad(loss)
    with compiling() as modules:
        values = [step(model, x[:n], y[:n])[0] for n in range(1, 101)]
    assert len(modules) == 2 and model[1].num_batches_tracked == 100
    assert_same(values[36], loss(model, x[:37], y[:37]))


def test_a_recurrence_is_one_loop_with_one_product():
    layer = nn.LSTM(3, 2)
    with on_reference() as modules:
        sorus.jit(layer)(np.ones((50, 2, 3), np.float32))
    (loop,) = [node for node in modules[0].main.walk() if node.op is P.for_]
    assert [node.op for node in loop.regions[0].walk()].count(P.matmul) == 1
