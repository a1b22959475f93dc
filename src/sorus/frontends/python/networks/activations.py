"""The activations whose lowering matters to the kernels around them."""

from sorus import primitives as P
from sorus.frontends.compose.classification import log_probabilities
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.networks.arguments import Tensor, axis_of, checked
from sorus.frontends.python.tracer import array, array_or_scalar
from sorus.primitives.rules import apply


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`, whose gradient at 0 is 0."""
    x = term(checked(input, "relu's input", dtype="fi").value)
    return array_or_scalar(apply(P.relu, x).value)


def softmax(input: Tensor, dim: int) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    input = checked(input, "softmax's input")
    return array(term(input.value).emit(P.softmax, axes=(axis_of(dim, input),)).value)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`, without overflow or underflow."""
    input = checked(input, "log_softmax's input")
    return array(log_probabilities(term(input.value), axes=(axis_of(dim, input),)).value)
