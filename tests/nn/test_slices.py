"""Strided slices of up to 8 axes. A gradient scatters into zeros, so both are exact."""

import numpy as np
import pytest
from support.jit import compiling

import sorus

S = np.s_
SHAPE = (3, 4, 2, 5, 1, 3, 2, 4)


def random_key(random, shape):
    def entry(size):
        if random.random() < 0.2:
            return int(random.integers(-size, size))
        step = int(random.choice([-3, -2, -1, 1, 2, 3]))
        low, high = random.choice([None, -size - 2, 0, 1 % size]), random.choice([None, size + 2])
        return slice(low, high, step) if step > 0 else slice(high, None if low == 0 else low, step)

    key = [entry(size) for size in shape]
    start = random.integers(len(key))
    key[start : start + random.integers(2)] = [...]
    if len(shape) < 8:
        key.insert(random.integers(len(key)), None)
    return tuple(key)


def assert_exact(shape, keys, dtype, native):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape).astype(dtype)
    cotangents = [random.standard_normal(x[key].shape).astype(dtype) for key in keys]

    def slices_and_gradients(x, cotangents):
        pairs = [sorus.vjp(lambda x, key=key: x[key], x) for key in keys]
        return [(y, *pullback(g)) for (y, pullback), g in zip(pairs, cotangents, strict=True)]

    with compiling(native):
        results = sorus.jit(slices_and_gradients)(x, cotangents)
    for key, g, (y, gradient) in zip(keys, cotangents, results, strict=True):
        scattered = np.zeros_like(x)
        scattered[key] = g
        np.testing.assert_array_equal(y, x[key], strict=True)
        np.testing.assert_array_equal(gradient, scattered, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rank", range(1, 9))
def test_random_slices(rank, dtype):
    random, shape = np.random.default_rng(rank), SHAPE[-rank:]
    assert_exact(shape, [random_key(random, shape) for _ in range(4)], dtype, native=rank in (3, 8))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_eight_axes_natively(dtype):
    keys = [
        S[::-1, 1::2, ::-1, 4:0:-3, :, -2:, ::2, 3::-2],
        S[1, ..., None, -1, 1:99:2],
        S[-99:2, 3:1],
    ]
    assert_exact(SHAPE, keys, dtype, native=True)
