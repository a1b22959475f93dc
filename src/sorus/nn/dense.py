"""Linear layers, and flattening what goes into them."""

import math

from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import Tensor, axis_of, checked, expect, integer
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.nn.precision import narrowed
from sorus.random import Generator


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    weight = checked(weight, "linear's weight", ("out_features", "in_features"))
    dtype = weight.dtype
    input = checked(input, "linear's input", (..., weight.shape[1]), dtype=dtype, weight=weight)
    # NumPy's product of bfloat16 is float32.
    product = narrowed(input @ weight.T, weight)
    if bias is None:
        return product
    return product + checked(bias, "linear's bias", weight.shape[:1], dtype=dtype, weight=weight)


class Linear(Module):
    """`linear`, with a `weight` of [out_features, in_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        self.in_features = integer(in_features, "in_features")
        self.out_features = integer(out_features, "out_features")
        new, bound = Initializer(dtype, rng), in_features**-0.5
        self.weight = new.uniform(bound, out_features, in_features)
        self.bias = new.uniform(bound, out_features) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, inclusive."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        input = checked(input, "Flatten's input", dtype="fib")
        start, stop = axis_of(self.start_dim, input), axis_of(self.end_dim, input) + 1
        expect(start < stop, "Flatten's start_dim comes after its end_dim")
        shape = input.shape
        return input.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])
