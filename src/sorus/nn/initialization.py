"""Where new layers get their weights."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import expect
from sorus.ir.dtypes import FLOATS, Array, accumulator
from sorus.random import Generator

_default = Generator(0)


def manual_seed(seed: int) -> None:
    """Restart the generator that layers are made from when they are given no `rng`."""
    _default.state[...] = Generator(seed).state


def generator(rng: Generator | None) -> Generator:
    return _default if rng is None else checked_generator(rng)


def checked_generator(rng: Any) -> Generator:
    kind = f"{type(rng).__module__}.{type(rng).__name__}"
    expect(isinstance(rng, Generator), f"rng must be a sorus.random.Generator, not a {kind}")
    result: Generator = rng
    return result


class Initializer:
    #: A plan needs only shapes, and zeros that nothing reads take neither time nor memory.
    draws = True

    def __init__(self, dtype: DTypeLike | None, rng: Generator | None = None) -> None:
        self.dtype, self.rng = np.dtype(np.float32 if dtype is None else dtype), generator(rng)
        expect(self.dtype in FLOATS, f"a layer's dtype must be a float, not {self.dtype}")

    def uniform(self, bound: float, *shape: int) -> Array:
        if not self.draws:
            return np.zeros(shape, self.dtype)
        x: Array = self.rng.uniform(-bound, bound, shape, accumulator(self.dtype))
        return x.astype(self.dtype, copy=False)

    def normal(self, *shape: int) -> Array:
        if not self.draws:
            return np.zeros(shape, self.dtype)
        x: Array = self.rng.normal(0.0, 1.0, shape, self.dtype)
        return x

    def full(self, value: float, *shape: int) -> Array:
        return np.full(shape, value, self.dtype)
