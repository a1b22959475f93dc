"""Dropout."""

import numpy as np

from sorus.frontends.python.networks.arguments import Tensor, checked, expect, setting
from sorus.nn.initialization import checked_generator, generator
from sorus.nn.module import Module
from sorus.nn.precision import narrowed, widened
from sorus.random import Generator


def probability(p: float) -> float:
    expect((p >= 0) & (p <= 1), "a dropout probability must lie from 0 to 1")
    return p


def own_generator(rng: Generator | None) -> Generator:
    """A stream for one layer, so that what it draws doesn't depend on the other layers."""
    return generator(rng).spawn(1)[0]


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, *, rng: Generator | None = None
) -> Tensor:
    """In training, zero each element with the probability `p`, drawn from `rng`, and scale the
    rest by `1 / (1 - p)`."""
    input, p = checked(input, "dropout's input"), probability(p)
    if not setting(training, "training") or p == 0:
        return input.copy()
    expect(rng is not None, "dropout needs rng=, a sorus.random.Generator")
    is_kept = checked_generator(rng).bernoulli(1 - p, input.shape)
    scale = 1 / (1 - p) if p < 1 else 0.0
    return narrowed(np.where(is_kept, widened(input) * scale, 0), input)


class Dropout(Module):
    """`dropout`, with a generator of its own that is spawned from `rng`."""

    def __init__(self, p: float = 0.5, *, rng: Generator | None = None) -> None:
        self.p, self.rng = probability(p), own_generator(rng)

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, rng=self.rng)
