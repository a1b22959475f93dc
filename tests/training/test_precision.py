import collections

import ml_dtypes
import numpy as np
import pytest
from support.jit import assert_same, compiling, on_reference
from support.training import assert_identical

import sorus
from sorus import mixed_precision, nn, optim
from sorus.ir.dtypes import FLOATS, short_name
from sorus.passes.cleanup import eliminate_dead

HALVES = [np.float16, ml_dtypes.bfloat16]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32) / 2


X, W, U, B = normal(6, 8), normal(8, 8, seed=1), normal(8, 8, seed=2), normal(8, seed=3)


def dtypes_by_operation(fn, *arguments):
    with on_reference() as modules:
        result = fn(*arguments)
    eliminate_dead(modules[0])
    found = collections.defaultdict(set)
    for node in modules[0].walk():
        found[node.op.name] |= {short_name(y.dtype) for y in node.outputs if y.dtype in FLOATS}
    return result, found


def mlp(w, u, b, x):
    return np.mean((np.tanh(x @ w + b) @ u + b - x) ** 2)


@pytest.mark.parametrize("dtype", HALVES)
def test_it_equals_the_casts_written_out(dtype):
    def rounded(x):
        return x.astype(dtype).astype(np.float32)

    hidden = rounded(np.tanh(rounded(rounded(rounded(X) @ rounded(W)) + B)))
    expected = np.mean((rounded(hidden @ rounded(U)) + B - X) ** 2)
    assert_same(mixed_precision(mlp, dtype)(W, U, B, X), expected, 1e-6)
    assert abs(expected - mlp(W, U, B, X)) > 1e-5


@pytest.mark.parametrize("dtype", HALVES)
def test_the_backward_pass_is_mixed_and_its_sums_and_results_are_float32(dtype):
    half = short_name(np.dtype(dtype))
    gradient = sorus.grad(mixed_precision(mlp, dtype), (0, 1, 2))
    grads, found = dtypes_by_operation(gradient, W, U, B, X)
    assert found["matmul"] == found["tanh"] == {half}
    assert found["reduce_sum"] == {"f32"}
    with on_reference():
        exact = sorus.grad(mlp, (0, 1, 2))(W, U, B, X)
    assert_same(grads, exact, float(ml_dtypes.finfo(dtype).eps))


def test_norms_softmax_and_squares_between_products_stay_float32():
    def fn(x, w):
        h = x @ w
        h = (h - h.mean(-1, keepdims=True)) / h.std(-1, keepdims=True) * B
        h = np.exp(h @ w)
        h = (h / h.sum(-1, keepdims=True) * 2000) @ w
        return (h * h / 1e6) @ w

    result, found = dtypes_by_operation(mixed_precision(fn, "float16"), X, W)
    assert {name for name, dtypes in found.items() if "f16" in dtypes} <= {"cast", "matmul"}
    assert_same(result, fn(X, W), 1e-2)


def test_convolution_and_attention_are_lowered_and_buffers_are_still_updated():
    def fn(model, x):
        h = model["norm"](nn.conv2d(x, model["w"], padding=1))
        return nn.softmax(nn.scaled_dot_product_attention(h, h, h), -1)[..., 0].sum()

    ours, theirs = ({"w": normal(4, 3, 3, 3), "norm": nn.BatchNorm2d(4)} for _ in range(2))
    x = normal(2, 3, 5, 5)
    mixed = sorus.value_and_grad(mixed_precision(fn, np.float16))
    (value, grads), found = dtypes_by_operation(mixed, ours, x)
    assert found["conv"] == found["attention"] == {"f16"}
    assert found["softmax"] == {"f32"}
    with on_reference():
        exact_value, exact_grads = sorus.value_and_grad(fn)(theirs, x)
    assert_same((value, grads["w"]), (exact_value, exact_grads["w"]), 1e-2)
    assert_same(ours["norm"].state_dict(), theirs["norm"].state_dict(), 1e-3)


def descend(h, w):
    return h if np.abs(h).max() < 0.1 else descend(np.tanh(h @ w) / 4, w)


def test_it_reaches_into_branches_loops_recursion_and_checkpoints():
    def fn(w, x):
        total = np.zeros_like(x)
        for _ in range(20):
            if total.sum() >= 0:
                total += sorus.checkpoint(lambda w: np.tanh(x @ w) @ w)(w)
            else:
                total += x @ w
        while np.abs(x).max() < 10:
            x = x @ w * 2
        return (total.mean() + x.mean()) / 10 + descend(X, w).sum()

    mixed = mixed_precision(fn, np.float16)
    _, found = dtypes_by_operation(mixed, W, X)
    assert found["matmul"] == {"f16"}
    assert found["for"] == found["while"] == found["call"] == {"f32"}
    with on_reference():
        assert_same(sorus.value_and_grad(mixed)(W, X), sorus.value_and_grad(fn)(W, X), 1e-2)


def test_a_weight_that_is_updated_inside_is_never_rounded():
    def fn(w, x):
        w -= 1e-6 * (x.T @ x)
        return x @ w

    ours, theirs = W.copy(), W.copy()
    with on_reference():
        mixed_precision(fn, np.float16)(ours, X)
    fn(theirs, X)
    assert_same(ours, theirs, 2e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_other_dtypes_are_left_alone(dtype):
    x = (W * 1000).astype(dtype)
    with on_reference():
        assert_identical(mixed_precision(lambda x: x @ x, np.float16)(x), x @ x)


def test_sizes_stay_symbolic_and_vmap_composes():
    mixed = mixed_precision(lambda x: np.maximum(x[x[:, 0] > 0] @ W, 0) @ U, "bfloat16")
    with on_reference() as modules:
        for rows in 6, 5, 4:
            assert_same(mixed(X[:rows]), mixed.__wrapped__(X[:rows]), 3e-2)
        assert len(modules) == 2
        mapped = sorus.vmap(mixed_precision(lambda x: x @ W, np.float16))(X)
    assert_same(mapped, X @ W, 4e-3)


def test_loss_scaling_saves_small_gradients_and_recovers_from_overflow():
    @sorus.jit
    def step(w, opt, gain):
        mixed = mixed_precision(lambda w: (X @ w).sum() * gain, np.float16)
        return opt.step(w, sorus.grad(lambda w: opt.scale_loss(mixed(w)))(w))

    direction = -X.T @ np.ones_like(X)
    unscaled, w = np.zeros_like(W), np.zeros_like(W)
    with on_reference():
        step(unscaled, optim.SGD(unscaled, 1e8), 1e-8)
    assert not unscaled.any()
    opt = optim.SGD(w, 1e8, loss_scale=optim.LossScale())
    with compiling() as modules:
        assert step(w, opt, 1e-8)
        assert_same(w, direction, 4e-3)
        w[...], opt.lr = 0, 0.5
        assert [step(w, opt, 2.0) for _ in range(3)] == [False, False, True]
    assert_same(w, direction, 4e-3)
    assert (len(modules), opt.steps, opt.loss_scale.scale) == (1, 2, 16384)


@pytest.mark.parametrize("dtype", [np.float32, "half precision", None, 16])
def test_only_16_bit_floats_are_accepted(dtype):
    with pytest.raises(sorus.SorusError, match="float16 or bfloat16"):
        mixed_precision(mlp, dtype)
