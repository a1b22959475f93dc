"""Each module against PyTorch's, from the same state."""

import inspect

import numpy as np
import pytest
import torch
from support.torch_oracle import Fixed, assert_same_as_torch, indices, normal, uniform

from sorus import nn


def layer(name, *args, **kwargs):
    def on(*inputs, training=True, native=False, **options):
        return pytest.param(name, args, kwargs, inputs, options, training, native, id=name)

    return on


ROWS, SIGNALS, IMAGES = normal(5, 4), normal(2, 4, 9), normal(2, 4, 6, 5)
STEPS, OTHERS = normal(3, 2, 4), normal(5, 2, 4)
PADDING = np.array([[False] * 5, [False, False, False, True, True]])
FUTURE = np.triu(np.ones((3, 3), bool), 1)

CASES = [
    *(
        layer(name)(ROWS)
        for name in (
            *("ReLU", "ReLU6", "LeakyReLU", "ELU", "GELU", "SiLU", "Mish", "Sigmoid", "Tanh"),
            *("LogSigmoid", "Softplus", "Hardtanh", "Hardswish", "GLU", "Identity"),
        )
    ),
    layer("Hardsigmoid")(Fixed(ROWS)),
    layer("Softmax", 0)(ROWS),
    layer("LogSoftmax", -1)(ROWS),
    layer("Flatten")(IMAGES),
    layer("Flatten", 0, -2)(IMAGES),
    layer("Dropout", 0.3)(ROWS, training=False),
    layer("Linear", 4, 3)(ROWS),
    layer("Linear", 9, 2, False)(SIGNALS),
    layer("Embedding", 6, 3, -2)(indices(6, 4, 5)),
    layer("Conv1d", 4, 6, 3, 2, 1, 2, 2)(SIGNALS),
    layer("Conv2d", 4, 3, (3, 1), padding="same", bias=False)(IMAGES),
    layer("ConvTranspose1d", 4, 6, 3, 2, 1, 1, 2, True, 2)(SIGNALS),
    layer("ConvTranspose2d", 4, 2, 2, 2)(IMAGES),
    layer("MaxPool1d", 2, ceil_mode=True)(SIGNALS),
    layer("MaxPool2d", 3, 1, 1, 2)(IMAGES),
    layer("AvgPool1d", 2)(SIGNALS),
    layer("AvgPool2d", 3, 2, 1, True, False)(IMAGES),
    layer("AdaptiveAvgPool1d", 3)(SIGNALS),
    layer("AdaptiveAvgPool2d", (2, 1))(IMAGES),
    layer("AdaptiveMaxPool1d", 3)(SIGNALS),
    layer("AdaptiveMaxPool2d", 2)(IMAGES),
    layer("BatchNorm1d", 4, momentum=None, bias=False)(ROWS),
    layer("BatchNorm1d", 4, affine=False)(SIGNALS),
    layer("BatchNorm2d", 4, 1e-2, 0.4)(IMAGES),
    layer("BatchNorm2d", 4)(IMAGES, training=False),
    layer("SyncBatchNorm", 4, 1e-2, None)(IMAGES),
    layer("BatchNorm2d", 4, track_running_stats=False)(IMAGES, training=False),
    layer("LayerNorm", 9)(SIGNALS),
    layer("LayerNorm", (4, 9), bias=False)(SIGNALS),
    layer("RMSNorm", 9, 0.1)(SIGNALS),
    layer("GroupNorm", 2, 4, bias=False)(IMAGES),
    layer("MultiheadAttention", 4, 2)(STEPS, STEPS, STEPS, attn_mask=FUTURE, is_causal=True),
    layer("MultiheadAttention", 4, 2, 0.5)(STEPS, OTHERS, OTHERS, PADDING, training=False),
    layer("MultiheadAttention", 4, 2, bias=False)(
        STEPS, OTHERS, OTHERS, Fixed(normal(2, 5)), True, normal(4, 3, 5), False
    ),
    layer("MultiheadAttention", 4, 4, kdim=3, vdim=2, batch_first=True)(
        STEPS, normal(3, 5, 3), normal(3, 5, 2), need_weights=False
    ),
    layer("MultiheadAttention", 4, 2)(STEPS[:, 0], ROWS, ROWS, PADDING[1]),
    layer("LSTMCell", 4, 3)(ROWS, (normal(5, 3), normal(5, 3))),
    layer("LSTMCell", 4, 3, False)(ROWS[0]),
    layer("GRUCell", 4, 3)(ROWS, normal(5, 3)),
    layer("LSTM", 4, 3)(normal(20, 2, 4), native=True),
    layer("LSTM", 4, 3, 2, bidirectional=True)(STEPS, (normal(4, 2, 3), normal(4, 2, 3))),
    layer("LSTM", 4, 3, 2, False, True, 0.5)(ROWS[:2], training=False),
    layer("GRU", 4, 3, batch_first=True, bidirectional=True)(normal(2, 20, 4), native=True),
    layer("GRU", 4, 3, 2)(STEPS[:, 0], normal(2, 3)),
    layer("MSELoss", reduction="sum")(ROWS, normal(5, 4)),
    layer("L1Loss")(ROWS, normal(5, 4)),
    layer("HuberLoss", delta=0.5)(ROWS, normal(5, 4)),
    layer("SmoothL1Loss", beta=0.5)(ROWS, normal(5, 4)),
    layer("BCELoss")(uniform(5), uniform(5)),
    layer("BCEWithLogitsLoss", uniform(4), pos_weight=uniform(4))(ROWS, uniform(5, 4)),
    layer("KLDivLoss", reduction="batchmean")(ROWS, uniform(5, 4)),
    layer("NLLLoss", ignore_index=1)(ROWS, indices(4, 5)),
    layer("CrossEntropyLoss", uniform(4), label_smoothing=0.1)(ROWS, indices(4, 5)),
]


def pair(name, args, kwargs, dtype):
    def converted(x):
        return torch.tensor(x) if isinstance(x, np.ndarray) else x

    theirs = getattr(torch.nn, name)(
        *map(converted, args), **{key: converted(x) for key, x in kwargs.items()}
    )
    has_dtype = "dtype" in inspect.signature(getattr(nn, name).__init__).parameters
    ours = getattr(nn, name)(*args, **kwargs, **({"dtype": dtype} if has_dtype else {}))
    return ours, theirs.to(getattr(torch, dtype))


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "inputs", "options", "training", "native"), CASES
)
def test_values_and_gradients(name, args, kwargs, inputs, options, training, native):
    dtype = "float32" if native else "float64"
    ours, theirs = pair(name, args, kwargs, dtype)
    for x in theirs.state_dict().values():
        x.copy_(torch.tensor(uniform(*x.shape) if x.is_floating_point() else 3))
    ours.load_state_dict(theirs.state_dict())
    ours, theirs = ours.train(training), theirs.train(training)
    assert_same_as_torch(ours, theirs, *inputs, dtype=dtype, native=native, **options)


def test_every_module_has_a_case():
    modules = {name for name in nn.__all__ if not name.islower()}
    assert modules == {row.id for row in CASES} | {"Module", "Sequential"}


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("Linear", (30, 900), {}),
        ("Embedding", (50, 60, 0), {}),
        ("Conv2d", (6, 900, (2, 3)), {"groups": 3}),
        ("ConvTranspose1d", (6, 900, 2), {"groups": 2}),
        ("BatchNorm2d", (3,), {}),
        ("LayerNorm", (3,), {}),
        ("RMSNorm", (3,), {}),
        ("GroupNorm", (1, 3), {}),
        ("MultiheadAttention", (48, 2), {}),
        ("MultiheadAttention", (48, 2), {"kdim": 100, "vdim": 30}),
        ("LSTM", (5, 200), {}),
        ("GRUCell", (5, 300), {}),
    ],
)
def test_initial_values_have_pytorchs_distribution(name, args, kwargs):
    torch.manual_seed(0)
    nn.manual_seed(0)
    ours, theirs = pair(name, args, kwargs, "float32")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for x, y in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.numpy().dtype)
        quantiles = [np.quantile(z, [0.05, 0.25, 0.5, 0.75, 0.95]) for z in (x, y.numpy())]
        np.testing.assert_allclose(*quantiles, atol=0.25 * y.numpy().std())


def _defaults(function):
    return {name: x.default for name, x in inspect.signature(function).parameters.items()}


@pytest.mark.parametrize("name", sorted({*nn.__all__} - {"Module", "Sequential", "manual_seed"}))
def test_arguments_have_pytorchs_names_defaults_and_positions(name):
    ours = getattr(nn, name)
    theirs = getattr(torch.nn.functional if name.islower() else torch.nn, name, None)
    theirs = {"LSTM": torch.nn.RNNBase, "GRU": torch.nn.RNNBase}.get(name, theirs)
    if not name.islower():
        ours, theirs = ours.__init__, theirs.__init__
    if not inspect.isfunction(theirs) or "args" in _defaults(theirs):
        return  # PyTorch has no signature to read.
    known = {key: x for key, x in _defaults(theirs).items() if key != "mode"}
    for position, (key, x) in enumerate(inspect.signature(ours).parameters.items()):
        if key != "rng" and (key, x.default) != ("dim", x.empty):
            assert x.default == known[key], key
            assert x.kind is x.KEYWORD_ONLY or list(known)[position] == key
