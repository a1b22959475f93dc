"""Transforms, determinants, n-grams, losses and normalizations, beyond the onnx package's cases."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import ENGINES, assert_matches, normal, single
from support.onnx_runtime import assert_like_onnx_runtime, one_node

import sorus


def result(made, feeds, engine="reference"):
    return ENGINES[engine](made)(feeds)[0]


def assert_spectrum(actual, expected):
    parts = [expected.real, expected.imag] if np.iscomplexobj(expected) else [expected]
    assert_matches(actual, np.stack(parts, -1).astype(np.float32), 0, 2e-6 * np.abs(expected).max())


# One step, two, three, and a large prime factor.
@pytest.mark.parametrize("length", [1, 61, 400, 4096, 2 * 67])
def test_dft_of_fixed_lengths(length):
    x, engine = normal(3, 300, 5, 2), "session" if length == 400 else "reference"
    z = x[..., 0].astype(float) + 1j * x[..., 1]
    for inverse, onesided, given, expected in [
        (0, 1, x[..., :1], np.fft.rfft(z.real, length, 1)),
        (1, 0, x, np.fft.ifft(z, length, 1)),
        (1, 1, x, np.fft.irfft(z, length, 1)),
    ]:
        options = {"inverse": inverse, "onesided": onesided, "opset": 17}
        made = one_node("DFT", [given, length], 1, {3: "n"}, [1], **options)
        assert_spectrum(result(*made, "reference" if inverse else engine), expected)


def test_dft_of_any_length_along_any_axis():
    made = single("DFT", {"x": ["a", "b", 1], "n": (np.int64, []), "axis": (np.int64, [])})
    run, x = ENGINES["session"](made), normal(7, 1500, 1)
    for length, axis in (1, 0), (9, -3), (1009, 1), (2048, -2):
        (y,) = run({"x": x, "n": np.array(length), "axis": np.array(axis)})
        assert_spectrum(y, np.fft.fft(x[..., 0].astype(float), length, axis % 3))
    for length, axis in (0, 0), (-1, 0), (4, 2), (4, 3), (2**40, 0):
        with pytest.raises(sorus.SorusError):
            run({"x": x, "n": np.array(length), "axis": np.array(axis)})


def test_stft_of_any_length():
    window, signal = np.hanning(80).astype(np.float32), normal(2, 333, 1)
    made, feeds = one_node("STFT", [signal, 30, window], 1, {333: "n"}, [1, 2])
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], 80, 1)[:, ::30]
    assert_spectrum(result(made, feeds), np.fft.rfft(frames * window))
    with pytest.raises(sorus.SorusError, match="a frame of 80 doesn't fit a signal of 79"):
        result(made, {"x0": signal[:, :79]})


def test_mel_filters():
    inputs = [80, 400, 16000, np.float32(20), np.float32(7600)]
    made, feeds = one_node("MelWeightMatrix", inputs)
    assert_matches(result(made, feeds), ReferenceEvaluator(made).run(None, feeds)[0])
    with pytest.raises(sorus.SorusError, match="half the sample rate"):
        result(made, {**feeds, "x4": np.array(16000, np.float32)})


def test_determinants(load):
    run = load(single("Det", {"x": ["b", "n", "n"]}))
    special = np.float32([np.eye(3)[::-1], np.ones((3, 3)), np.diag([1e30, 1e30, 1e-30])])
    for x in special, normal(2, 19, 19), normal(2, 1, 1), normal(2, 0, 0), normal(0, 2, 2):
        assert_matches(run({"x": x})[0], np.linalg.det(x), rtol=1e-4)
    assert np.isnan(run({"x": np.float32([[[1, np.nan], [0, 1]]])})[0])


@pytest.mark.parametrize("equation", ["bii,bij->bj", "...ij,...jk", "bij,bjk,bkl->il", "b i j->"])
def test_einsum(equation):
    inputs = [normal(3, 4, 4, seed=seed) for seed in range(equation.count(",") + 1)]
    made = one_node("Einsum", inputs, 1, {3: "b", 4: "n"}, equation=equation)
    assert_matches(result(*made), np.einsum(equation, *inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "shortest", "skips"), [("TFIDF", 1, 2), ("IDF", 2, 0), ("TF", 3, 40)]
)
def test_ngrams(mode, shortest, skips):
    made = one_node(
        "TfIdfVectorizer",
        [np.random.default_rng(0).integers(-1, 3, (3, 30))],
        free={3: "rows", 30: "length"},
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skips,
        pool_int64s=[-1, 7, 0, 1, 1, 1, 2, -1, 0, 1, 1, 2, 2, 2],
        ngram_counts=[0, 2, 8],
        ngram_indexes=[6, 0, 2, 1, 5, 3, 4],
        weights=normal(7).tolist(),
    )
    assert_like_onnx_runtime(*made, "session" if mode == "TFIDF" else "reference")


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_an_error_unless_it_is_ignored(label):
    inputs = [normal(2, 3), np.int64([0, label])]
    assert_like_onnx_runtime(*one_node("SoftmaxCrossEntropyLoss", inputs, ignore_index=label))
    with pytest.raises(IndexError, match="less than 3"):
        result(*one_node("SoftmaxCrossEntropyLoss", inputs))


def test_group_normalization_has_a_scale_for_each_group_before_opset_21():
    x, scale, bias = normal(2, 6, 5), normal(3), normal(3, seed=1)
    old = one_node("GroupNormalization", [x, scale, bias], num_groups=3, opset=18)
    groups = x.reshape(2, 3, 10)
    centred = groups - groups.mean(2, keepdims=True)
    expected = (
        centred / np.sqrt(groups.var(2, keepdims=True) + 1e-5) * scale[:, None] + bias[:, None]
    )
    assert_matches(result(*old), expected.reshape(x.shape))


def test_further_outputs_mean_training_before_opset_14():
    x, ones = normal(4, 3, 5), np.ones(3, np.float32)
    made, feeds = one_node("BatchNormalization", [x, *[ones] * 4], 5, opset=9, momentum=0.5)
    y, *statistics = ENGINES["reference"](made)(feeds)
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    assert_matches(y, (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) + 1)
    expected = [(mean + 1) / 2, (variance + 1) / 2, mean, variance]
    assert_matches(np.stack(statistics), np.stack(expected))


def test_lp_normalization_neither_overflows_nor_divides_by_zero():
    x = np.float32([[3e30, 4e30], [3e-30, 4e-30], [0, 0]])
    assert_matches(
        result(*one_node("LpNormalization", [x])), np.float32([[0.6, 0.8]] * 2 + [[0, 0]])
    )
