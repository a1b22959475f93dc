import copy

import numpy as np
import pytest
from support.jit import compiling, on_reference

import sorus
from sorus import quant

RNG = np.random.default_rng(0)


def formulas(x, scale, g, bits, axis, neg_trunc):
    """The value and both gradients, one element at a time."""
    levels, low = (2**bits - 1, 0) if neg_trunc else (2 ** (bits - 1) - 1, -1)
    y, dx, dscale = np.zeros_like(x), np.zeros_like(x), np.zeros_like(scale)
    for index in np.ndindex(x.shape):
        channel = () if axis is None else index[axis]
        u = x[index] / scale[channel]
        q = np.floor(min(max(u, low), 1) * levels + 0.5) / levels
        y[index] = q * scale[channel]
        if low <= u <= 1:
            dx[index] = g[index]
            dscale[channel] += g[index] * (q - u)
        else:
            dscale[channel] += g[index] * (1 if u > 1 else low)
    return y, dx, dscale


def with_gradients(x, scale, g, *settings):
    y, pullback = sorus.vjp(lambda x, scale: quant.fake_quantize(x, scale, *settings), x, scale)
    return (y, *pullback(g))


SETTINGS = [
    *((2, None, False), (3, 0, True), (4, 1, False), (5, 2, True)),
    *((6, -1, False), (7, -3, False), (8, None, True)),
]


def test_values_and_gradients_follow_the_formulas_at_any_size():
    compiled = sorus.jit(
        lambda x, g, scales: [
            with_gradients(x, s, g, *c) for s, c in zip(scales, SETTINGS, strict=True)
        ]
    )
    for shape in (3, 4, 5), (2, 0, 3):
        x, g = RNG.normal(size=(2, *shape))
        scales = [RNG.uniform(0.5, 2, () if c[1] is None else shape[c[1]]) for c in SETTINGS]
        with compiling(native=x.size > 0):
            results = compiled(x, g, scales)
        for scale, settings, actual in zip(scales, SETTINGS, results, strict=True):
            expected = formulas(x, scale, g, *settings)
            np.testing.assert_allclose(quant.fake_quantize(x, scale, *settings), expected[0])
            for a, b in zip(actual, expected, strict=True):
                np.testing.assert_allclose(a, b, atol=1e-12, strict=True)


def test_ties_round_up_and_the_bounds_are_inside():
    x = np.array([-np.inf, -3, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3, np.inf], np.float32)
    with on_reference():
        y, dx, _ = sorus.jit(with_gradients)(x, np.float32(3), np.ones_like(x), 3)
    assert y.tolist() == [-3, -3, -2, -1, 0, 1, 2, 3, 3, 3]
    assert dx.tolist() == [0, *[1] * 8, 0]
    assert np.isnan(quant.fake_quantize(np.array([np.nan]), 1)).all()
    assert quant.fake_quantize(x.astype(np.float16), 3.0, 3).dtype == np.float16


def test_a_scale_at_or_below_zero_gives_no_nan_and_can_recover():
    x = np.array([[1e30, 0.5, 0.0]] * 3, np.float32)
    scale = np.array([0, -2, 2], np.float32)
    y, dx, dscale = sorus.jit(with_gradients)(x, scale, np.ones_like(x), 4, 0)
    np.testing.assert_allclose(y[0], 0, atol=1e-12)
    assert np.array_equal(y[1], y[2]) and np.isfinite(dx).all()
    assert dscale[0] == 2 and dscale[1] == -dscale[2] != 0


@sorus.jit
def call(layer, x):
    def total(layer, x):
        y = layer(x)
        return y.sum(), y

    (gradient, dx), y = sorus.grad(total, (0, 1), has_aux=True)(layer, x)
    return y, dx, gradient.scale


def test_the_delay_counts_training_calls_and_is_saved(tmp_path):
    x = np.array([0.3, -0.8, 5], np.float32)
    expected = formulas(x, np.ones((), np.float32), np.ones_like(x), 3, None, False)
    layer = quant.FakeQuantize(1.0, 3, quant_delay=2)
    np.testing.assert_allclose(layer.eval()(x), expected[0])
    assert np.array_equal(layer.train()(x), x) and layer.steps == 1

    sorus.save_checkpoint(tmp_path / "layer", layer)
    layer = sorus.load_checkpoint(tmp_path / "layer", quant.FakeQuantize(9.0, 3, quant_delay=2))
    assert [name for name, _ in layer.named_parameters()] == ["scale"]
    for wanted in (x, np.ones(3), 0), expected:
        for a, b in zip(call(layer, x), wanted, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6)
    assert layer.steps == 3


def test_the_first_batches_fit_the_scale_and_the_sign():
    x = (np.abs(RNG.normal(size=(2000, 3))) * [1, 100, 0]).astype(np.float32)
    layer = quant.FakeQuantize(np.ones(3), 4, 1, None, quant_delay=1, fit_steps=2)
    assert np.array_equal(layer.eval()(x), x)
    eager = copy.deepcopy(layer.train())
    for _ in range(3):
        y, _, dscale = call(layer, x)
        np.testing.assert_allclose(y, eager(x), rtol=1e-5)
        assert not dscale.any()
    # The best of 15 steps for a half normal ends near 2.9 deviations.
    np.testing.assert_allclose(layer.scale, [2.9, 290, 0], rtol=0.12, atol=1e-9)
    fitted = layer.scale.copy()
    assert call(layer, -9 * x)[0].max() == 0 and np.array_equal(layer.scale, fitted)

    signed = quant.FakeQuantize(neg_trunc=None, fit_steps=1)
    np.testing.assert_allclose(signed(np.full(4, -0.7, np.float32)), -0.7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: quant.fake_quantize(x, 1.0, 1), "2 to 8"),
        (lambda x: quant.fake_quantize(x, 1.0, 4.0), "2 to 8"),
        (lambda x: quant.fake_quantize(x, np.ones(3)), "without an axis"),
        (lambda x: quant.fake_quantize(x, np.ones(3), 8, 0), r"\[3\], but needs \[2\]"),
        (lambda x: quant.fake_quantize(x, np.ones(3), 8, 2), "not an axis"),
        (lambda x: quant.fake_quantize(x.astype(int), 1.0), "floats"),
        (lambda x: quant.FakeQuantize(np.nan), "finite"),
        (lambda x: quant.FakeQuantize(quant_delay=-1), "quant_delay"),
        (lambda x: quant.FakeQuantize(neg_trunc=None), "fit_steps"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(sorus.SorusError, match=message):
        make(np.ones((2, 3), np.float32))
