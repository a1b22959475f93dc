"""A scale and a shift for each channel go into the weights and the bias."""

import numpy as np
import pytest
from support.ir import build, op_names, random_array, run_passes, tensor

from sorus import primitives as P
from sorus.ir.dtypes import f16, f32
from sorus.ir.literal import Literal
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget

WINDOW = {"strides": (1, 1), "dilations": (1, 1), "low": (1, 1), "high": (1, 1)}
IMAGE = tensor("n", 4, 4, 4)
PER_CHANNEL = np.array([0.5, -2, 3, 1.5]).reshape(4, 1, 1)
PER_COLUMN = PER_CHANNEL.ravel()


def conv(ops, x, groups=1):
    weights = ops.constant(random_array((4, 4 // groups, 3, 3), x.dtype))
    return ops.emit(P.conv, x, weights, groups=groups, **WINDOW)


def matmul(ops, x, shape=(4, 4)):
    return ops.matmul(x, ops.constant(random_array(shape, x.dtype)))


def followed_by(layer, *steps, type_=IMAGE):
    """The primitives left of `layer`, and then of each (operator, constant)."""

    def function(ops, x):
        y = layer(ops, x)
        for op, constant in steps:
            y = ops.apply(op, y, ops.constant(constant, x.dtype))
        return y

    module = build(function, type_)
    run_passes(module, simplify, exact=False)
    return op_names(module)


@pytest.mark.parametrize(
    ("layer", "name", "c"),
    [
        (conv, "conv", PER_CHANNEL),
        (conv, "conv", PER_CHANNEL[None]),
        (conv, "conv", 0.3),
        (lambda ops, x: conv(ops, x, groups=2), "conv", PER_CHANNEL),
        (matmul, "matmul", PER_COLUMN),
        (lambda ops, x: matmul(ops, x, (4, 4, 4)), "matmul", PER_COLUMN[None, None]),
    ],
)
def test_batch_norm_folds(layer, name, c):
    assert followed_by(layer, (P.mul, c)) == [name]
    assert followed_by(layer, (P.mul, c), (P.add, c)) == [name, "add"]
    assert followed_by(layer, (P.add, c), (P.mul, c), (P.add, c + 1)) == [name, "add"]
    assert followed_by(layer, (P.sub, c), (P.div, c), (P.mul, 3), (P.sub, c)) == [name, "add"]


@pytest.mark.parametrize(
    ("layer", "op", "constant"),
    [
        (conv, P.mul, PER_COLUMN),
        (conv, P.mul, PER_CHANNEL[None, None]),
        (conv, P.mul, PER_CHANNEL * np.inf),
        (conv, P.mul, np.nan),
        (conv, P.div, PER_CHANNEL - 3),
        (matmul, P.mul, PER_CHANNEL),
        (lambda ops, x: matmul(ops, x, (4, 1)), P.mul, PER_COLUMN),
        (lambda ops, x: ops.matmul(x, x), P.mul, PER_COLUMN),
        (lambda ops, x: ops.apply(P.maximum, conv(ops, x), 0), P.mul, PER_CHANNEL),
    ],
)
def test_a_scale_that_cannot_fold_stays(layer, op, constant):
    assert followed_by(layer, (op, constant))[-1] == op.name


def test_half_precision_weights_are_not_rounded_again():
    half = tensor(1, 4, 4, 4, dtype=f16)
    assert followed_by(conv, (P.mul, 1e-6), type_=half) == ["conv", "mul"]


def test_constant_adds_merge_only_after_a_product():
    assert followed_by(lambda ops, x: x, (P.add, 1e9), (P.add, -1e9)) == ["add", "add"]


def test_a_convolution_with_two_users_is_not_repeated():
    def function(ops, x):
        y = conv(ops, x)
        return [y, ops.apply(P.mul, y, 2)]

    assert run_passes(build(function, IMAGE), simplify) == []


def test_large_shared_weights_are_not_copied():
    def function(ops, x):
        w = ops.constant(random_array((40, 40)))
        return ops.apply(P.mul, ops.matmul(ops.matmul(x, w), w), 2)

    assert run_passes(build(function, tensor(2, 40)), simplify) == []


def test_batch_norm_between_squeeze_and_unsqueeze_reaches_the_convolution():
    def function(ops, x):
        scale = ops.constant(PER_CHANNEL[:, 0], f32)
        normalized = ops.apply(P.mul, ops.squeeze(conv(ops, x), [2]), scale)
        return ops.unsqueeze(ops.apply(P.maximum, ops.apply(P.add, normalized, scale), 0), [2])

    module = build(function, tensor(2, 4, 1, 4))
    run_passes(module, simplify, exact=False)
    assert op_names(module) == ["conv", "add", "maximum"]


def test_large_weights_are_not_read():
    reads = []

    def function(ops, x):
        w = ops.constant(Literal(f32, (64, 64), lambda: reads.append(1) or np.ones((64, 64))))
        y = ops.matmul(x, ops.swap_last_axes(w))
        return ops.apply(P.mul, ops.apply(P.add, y, 1), ops.constant(np.arange(64), f32))

    module = build(function, tensor(2, 64))
    simplify(module, Budget())
    assert (op_names(module), reads) == (["matmul", "add"], [])
