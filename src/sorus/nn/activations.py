"""Activation functions. Each passes a NaN on, and has PyTorch's gradient at its kinks."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from sorus import primitives as P
from sorus.compiled.intrinsics import primitive
from sorus.frontends.python.networks.arguments import Tensor, axis_of, checked, choice, expect
from sorus.nn.module import Module
from sorus.nn.operations import log_softmax, relu, softmax
from sorus.nn.precision import narrowed, widened

_F = TypeVar("_F", bound=Callable[..., Any])


def _activation(formula: _F) -> _F:
    name = f"{formula.__name__}'s input"

    @functools.wraps(formula)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        input = checked(input, name)
        return narrowed(formula(widened(input), *args, **kwargs), input)

    return cast(_F, call)


@_activation
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`, without overflow."""
    return primitive(P.sigmoid, input)


@_activation
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without overflow or underflow."""
    is_negative = input < 0
    decay = np.exp(np.where(is_negative, input, -input))
    return np.where(is_negative, input, 0) - np.log1p(decay)


@_activation
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return np.tanh(input)


@_activation
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution's mass below it, or that mass's "tanh" estimate."""
    is_exact = choice(approximate, "approximate", ("none", "tanh")) == "none"
    return primitive(P.gelu if is_exact else P.gelu_tanh, input)


@_activation
def silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`."""
    return input * sigmoid(input)


@_activation
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    scaled = input * beta
    return np.where(scaled > threshold, input, -logsigmoid(-scaled) / beta)


@_activation
def mish(input: Tensor) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return input * np.tanh(softplus(input))


@_activation
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return np.where(input > 0, input, input * negative_slope)


@_activation
def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    is_positive = input > 0
    return np.where(is_positive, input, alpha * np.expm1(np.where(is_positive, 0, input)))


@_activation
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`input`, clipped."""
    expect(min_val <= max_val, "hardtanh's min_val is greater than its max_val")
    return np.where(input <= min_val, min_val, np.where(input >= max_val, max_val, input))


@_activation
def relu6(input: Tensor) -> Tensor:
    """`input`, clipped to the range from 0 to 6."""
    return hardtanh(input, 0.0, 6.0)


@_activation
def hardsigmoid(input: Tensor) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return relu6(input + 3) / 6


@_activation
def hardswish(input: Tensor) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return input * hardsigmoid(input)


@_activation
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    axis = axis_of(dim, input)
    size = input.shape[axis]
    expect(size % 2 == 0, f"glu halves axis {dim}, but its size is ", size)
    halves = input.reshape(*input.shape[:axis], 2, size // 2, *input.shape[axis + 1 :])
    values, gates = np.moveaxis(halves, axis, 0)
    return values * sigmoid(gates)


class ReLU(Module):
    """`relu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return relu(input)


class ReLU6(Module):
    """`relu6` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return relu6(input)


class LeakyReLU(Module):
    """`leaky_relu` as a module."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope)


class ELU(Module):
    """`elu` as a module."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return elu(input, self.alpha)


class GELU(Module):
    """`gelu` as a module."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, self.approximate)


class SiLU(Module):
    """`silu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return silu(input)


class Mish(Module):
    """`mish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return mish(input)


class Sigmoid(Module):
    """`sigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return sigmoid(input)


class LogSigmoid(Module):
    """`logsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return logsigmoid(input)


class Tanh(Module):
    """`tanh` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return tanh(input)


class Softplus(Module):
    """`softplus` as a module."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return softplus(input, self.beta, self.threshold)


class Hardtanh(Module):
    """`hardtanh` as a module."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val)


class Hardsigmoid(Module):
    """`hardsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input)


class Hardswish(Module):
    """`hardswish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input)


class GLU(Module):
    """`glu` as a module."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return glu(input, self.dim)


class Softmax(Module):
    """`softmax` as a module."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim)


class LogSoftmax(Module):
    """`log_softmax` as a module."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim)
