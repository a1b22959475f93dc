"""Losses. Each is computed in at least float32, and has the dtype of its input."""

import numpy as np

from sorus.frontends.python.networks.arguments import (
    REDUCTIONS,
    Tensor,
    checked,
    choice,
    expect,
    expect_broadcast,
    setting,
)
from sorus.nn.activations import logsigmoid
from sorus.nn.module import Module
from sorus.nn.operations import cross_entropy, nll_loss
from sorus.nn.precision import narrowed, widened

#: What `binary_cross_entropy` takes for the logarithm of 0.
_LEAST_LOG = -100.0


class _Pair:
    """A prediction `x` and a target `y` of one shape."""

    def __init__(self, name: str, input: Tensor, target: Tensor) -> None:
        self.name, self.input = name, checked(input, f"{name}'s input")
        self.x = widened(self.input)
        target = checked(target, f"{name}'s target", self.x.shape, dtype="fib", input=self.input)
        self.y = target.astype(self.x.dtype, copy=False)

    def weighted(self, losses: Tensor, weight: Tensor | None, name: str = "weight") -> Tensor:
        if weight is None:
            return losses
        weight = checked(weight, f"{self.name}'s {name}", dtype="fi")
        expect_broadcast(weight, f"{self.name}'s {name}", self.x.shape)
        return losses * weight.astype(self.x.dtype, copy=False)

    def reduced(self, losses: Tensor, reduction: str) -> Tensor:
        if choice(reduction, "reduction", REDUCTIONS) != "none":
            losses = losses.mean() if reduction == "mean" else losses.sum()
        return narrowed(losses, self.input)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    pair = _Pair("mse_loss", input, target)
    return pair.reduced(np.square(pair.x - pair.y), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute difference."""
    pair = _Pair("l1_loss", input, target)
    return pair.reduced(np.abs(pair.x - pair.y), reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    size = np.abs(error)
    is_small = size < delta
    return np.where(
        is_small, 0.5 * np.square(np.where(is_small, error, 0)), delta * (size - 0.5 * delta)
    )


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    pair = _Pair("huber_loss", input, target)
    expect(delta > 0, "huber_loss's delta must be positive")
    return pair.reduced(_huber(pair.x - pair.y, delta), reduction)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute difference, rounded off within `beta` of 0."""
    pair = _Pair("smooth_l1_loss", input, target)
    expect(beta >= 0, "smooth_l1_loss's beta can't be negative")
    error = pair.x - pair.y
    return pair.reduced(_huber(error, beta) / beta if beta else np.abs(error), reduction)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities. Logarithms stop at -100, so that it stays finite."""
    pair = _Pair("binary_cross_entropy", input, target)
    x, y = pair.x, pair.y
    is_valid = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
    expect(is_valid, "binary_cross_entropy's input and target must lie from 0 to 1")
    yes = np.where(x > 0, np.log(np.where(x > 0, x, 1)), _LEAST_LOG)
    no = np.where(x < 1, np.log1p(np.where(x < 1, -x, 0)), _LEAST_LOG)
    losses = (y - 1) * no - y * np.maximum(yes, _LEAST_LOG)
    return pair.reduced(pair.weighted(losses, weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for logits of any size."""
    pair = _Pair("binary_cross_entropy_with_logits", input, target)
    positives = pair.weighted(pair.y * logsigmoid(pair.x), pos_weight, "pos_weight")
    losses = (pair.y - 1) * logsigmoid(-pair.x) - positives
    return pair.reduced(pair.weighted(losses, weight), reduction)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The Kullback-Leibler divergence of `target` from the log-probabilities `input`. The
    reduction "batchmean" divides the sum by the size of the first axis."""
    pair = _Pair("kl_div", input, target)
    x, y = pair.x, pair.y
    if setting(log_target, "log_target"):
        losses = np.exp(y) * (y - x)
    else:
        losses = y * (np.log(np.where(y == 0, 1, y)) - x)
    if choice(reduction, "reduction", (*REDUCTIONS, "batchmean")) == "batchmean":
        return pair.reduced(losses.sum() / (len(x) if x.ndim else 1), "none")
    return pair.reduced(losses, reduction)


class MSELoss(Module):
    """`mse_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(Module):
    """`l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(Module):
    """`huber_loss` as a module."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self.reduction, self.delta = reduction, delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(Module):
    """`smooth_l1_loss` as a module."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self.reduction, self.beta = reduction, beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCELoss(Module):
    """`binary_cross_entropy` as a module."""

    _buffers = ("weight",)

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self.weight, self.reduction = weight, reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(Module):
    """`binary_cross_entropy_with_logits` as a module."""

    _buffers = ("weight", "pos_weight")

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        self.weight, self.reduction, self.pos_weight = weight, reduction, pos_weight

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(Module):
    """`kl_div` as a module."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction, self.log_target = reduction, log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class NLLLoss(Module):
    """`nll_loss` as a module."""

    _buffers = ("weight",)

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        self.weight, self.ignore_index, self.reduction = weight, ignore_index, reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(Module):
    """`cross_entropy` as a module."""

    _buffers = ("weight",)

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.weight, self.ignore_index = weight, ignore_index
        self.reduction, self.label_smoothing = reduction, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
