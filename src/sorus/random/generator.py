"""A counter-based generator. What a seed gives is pinned by the tests, and must never change."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sorus import primitives as P
from sorus.compiled.intrinsics import positions, primitive
from sorus.frontends.python.networks.arguments import expect


class _Draw:
    """One draw's random bits. Each element has as many 64-bit blocks as it may need."""

    def __init__(self, state: Any, shape: tuple[Any, ...]) -> None:
        expect(state.ndim == 1, "this is a row of generators: index it, or map over it with vmap")
        expect(math.prod(shape) <= 2**32, "one draw can have at most 2**32 elements")
        words = [half for whole in (state[0], state[1]) for half in _halves(whole)]
        self.key = [primitive(P.threefry, *words, word=word) for word in (0, 1)]
        self.places = positions(shape)
        state[1:] += 1

    def word(self, word: int, block: Any = 0) -> Any:
        return primitive(P.threefry, *self.key, self.places, np.uint32(block), word=word)

    def block(self, block: Any = 0) -> Any:
        return _joined(self.word(0, block), self.word(1, block))

    def fraction(self, dtype: np.dtype[Any]) -> Any:
        """Evenly spaced numbers in [0, 1). Converting from a signed integer is the fastest."""
        if dtype == np.float32:
            return (self.word(0) >> 8).astype(np.int32).astype(dtype) * 2.0**-24
        return (self.block() >> 11).astype(np.int64).astype(dtype) * 2.0**-53


def _halves(x: Any) -> tuple[Any, Any]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _joined(high: Any, low: Any) -> Any:
    return (high.astype(np.uint64) << 32) | low.astype(np.uint64)


def _is_integer(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return bool(x.dtype.kind in "iu")
    return type(x) is int


def _shape(size: Any, *parameters: Any) -> tuple[Any, ...]:
    shapes = [np.shape(x) for x in parameters]
    if size is None:
        return np.broadcast_shapes(*shapes)
    shape = tuple(size) if isinstance(size, tuple | list) else (size,)
    for n in shape:
        expect(_is_integer(n) and np.ndim(n) == 0, "a size must be an integer or a tuple of them")
        expect(n >= 0, "a size can't be negative")
    message = "the distribution's parameters must broadcast to the size"
    for given in shapes:
        expect(len(given) <= len(shape), message)
        for have, want in zip(given[::-1], shape[::-1], strict=False):
            expect((have == 1) | (have == want), message)
    return tuple([int(n) for n in shape])


def _working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    name = np.dtype(dtype).name
    is_float = name in ("float16", "bfloat16", "float32", "float64")
    expect(is_float, f"the dtype must be float16, bfloat16, float32 or float64, not {name}")
    return np.dtype(np.float64 if name == "float64" else np.float32)


def _in_dtype(x: Any, dtype: np.dtype[Any]) -> Any:
    return np.asarray(x).astype(dtype, copy=False)


class Generator:
    """A stream of random numbers, for a `seed` from 0 to 2**64 - 1.

    Its whole `state` is an array of a key and a count of draws, which each draw advances in place.
    Parameters broadcast as in NumPy, and with no `size` the result has their shape.
    """

    def __init__(self, seed: int) -> None:
        message = "the seed must be an integer from 0 to 2**64 - 1"
        expect(_is_integer(seed) and np.ndim(seed) == 0, message)
        expect((seed >= 0) & (seed < 2**64), message)
        self.state = np.array([seed, 0], np.uint64)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: DTypeLike = np.float64
    ) -> Any:
        """Floats from `low` up to, but not including, `high`."""
        working, shape = _working_dtype(dtype), _shape(size, low, high)
        low, high = _in_dtype(low, working), _in_dtype(high, working)
        span = high - low
        expect((span >= 0) & (span < np.inf), "uniform needs finite bounds, with low <= high")
        x = (low + span * _Draw(self.state, shape).fraction(working)).astype(dtype)
        # Rounding may reach the upper bound.
        return np.where(x < high.astype(dtype), x, low.astype(dtype))[()]

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: DTypeLike = np.float64
    ) -> Any:
        """Gaussian floats with the mean `loc` and the standard deviation `scale`."""
        working, shape = _working_dtype(dtype), _shape(size, loc, scale)
        loc, scale = _in_dtype(loc, working), _in_dtype(scale, working)
        expect(scale >= 0, "normal needs a scale of at least 0")
        draw = _Draw(self.state, shape)
        bits = [draw.word(0), draw.word(1)]
        if working == np.float64:
            bits = [_joined(bits[word], draw.word(word, 1)) for word in (0, 1)]
        return (loc + scale * primitive(P.box_muller, *bits)).astype(dtype)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: DTypeLike = np.int64
    ) -> Any:
        """Integers from `low` up to, but not including, `high`, or from 0 up to `low`. All are
        exactly as likely."""
        if high is None:
            low, high = 0, low
        expect(np.dtype(dtype).kind in "iu", f"{np.dtype(dtype)} is not an integer dtype")
        expect(_is_integer(low) and _is_integer(high), "the bounds must be integers")
        shape, limits = _shape(size, low, high), np.iinfo(dtype)
        expect(low < high, "integers needs low < high")
        greatest = high - 1
        expect((low >= limits.min) & (greatest <= limits.max), f"the bounds exceed {limits.dtype}")
        first, last = np.asarray(low).astype(np.uint64), np.asarray(greatest).astype(np.uint64)
        # The count wraps to 0 for all 2**64 values. These functions don't warn when they wrap.
        count = np.add(np.subtract(last, first), np.uint64(1))
        divisor = np.maximum(count, 1)
        # Without its first few values, the range of a block is a multiple of the count.
        surplus = np.subtract(np.uint64(0), count) % divisor
        draw, attempt = _Draw(self.state, shape), 0
        bits = np.asarray(draw.block())
        while np.any(bits < surplus):
            attempt += 1
            bits = np.where(bits < surplus, draw.block(attempt), bits)
        return np.add(first, np.where(count == 0, bits, bits % divisor)).astype(dtype)

    def bernoulli(self, p: Any = 0.5, size: Any = None) -> Any:
        """Booleans that are true with the probability `p`."""
        shape, p = _shape(size, p), _in_dtype(p, np.dtype(np.float32))
        expect((p >= 0) & (p <= 1), "a probability must lie between 0 and 1")
        bits = (_Draw(self.state, shape).word(0) >> 1).astype(np.int32)
        # The left side is never 0 and never above 2**31, so both ends are certain.
        return bits.astype(np.float32) + 0.5 <= p * 2.0**31

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """The integers below `x` in a random order, or a copy of an array shuffled along `axis`."""
        if np.ndim(x) == 0:
            return np.argsort(_Draw(self.state, _shape(x)).block(), kind="stable")
        x = np.asarray(x)
        expect(-x.ndim <= axis < x.ndim, "the array to permute has no such axis")
        return np.take(x, self.permutation(x.shape[axis]), axis)

    def multinomial(self, weights: Any, num_samples: int = 1) -> Any:
        """For each row of `weights`, `num_samples` int32 indices drawn with replacement, each as
        likely as its share of the row's sum."""
        weights = np.asarray(weights).astype(np.float64)
        expect(weights.ndim > 0 and weights.shape[-1] > 0, "multinomial needs a row of weights")
        shape = _shape((*weights.shape[:-1], num_samples))
        # Unlike a sum, a running total has one order, and so one rounding.
        totals = np.cumsum(weights, axis=-1)
        whole = totals[..., -1:]
        expect(weights >= 0, "a weight can't be negative or NaN")
        expect((whole > 0) & (whole < np.inf), "each row of weights needs a finite sum above 0")
        fractions = _Draw(self.state, shape).fraction(np.dtype(np.float64))
        return primitive(P.searchsorted, totals / whole, fractions, right=True).astype(np.int32)

    def spawn(self, n: int) -> Generator:
        """A row of `n` new, independent generators: unpack it, index it, or `vmap` over it."""
        keys = _Draw(self.state, _shape((n,))).block()
        return _with_state(np.stack([keys, np.zeros_like(keys)], axis=1))

    def __len__(self) -> int:
        return len(self._row())

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Generator:
        return _with_state(self._row()[index, :])

    def __iter__(self) -> Iterator[Generator]:
        return iter([self[i] for i in range(len(self))])

    def _row(self) -> Any:
        if self.state.ndim == 1:
            raise TypeError("this is one generator, and not the row of them that spawn gives")
        return self.state


def _with_state(state: Any) -> Generator:
    generator = Generator(0)
    generator.state = state
    return generator
