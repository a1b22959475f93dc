"""Normalization layers, and `normalize`."""

from collections.abc import Sequence
from types import EllipsisType
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import (
    Ints,
    Pattern,
    Tensor,
    axis_of,
    checked,
    expect,
    integer,
    integers,
    setting,
)
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.nn.operations import batch_norm, group_norm, layer_norm, rms_norm, sync_batch_norm
from sorus.nn.precision import narrowed, widened


def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """`input` divided by its `p`-norm along `dim`, or by `eps` if that is greater."""
    input, p = checked(input, "normalize's input"), setting(p, "p")
    expect(p > 0, f"normalize's p must be positive, not {p}")
    axes = tuple([axis_of(n, input) for n in (dim if isinstance(dim, tuple | list) else [dim])])
    x = widened(input)
    if p == np.inf:
        norm = np.abs(x).max(axes, keepdims=True, initial=0)
    else:
        total = (np.square(x) if p == 2 else np.abs(x) ** p).sum(axes, keepdims=True)
        # A root's slope at 0 is infinite, and would make the gradient NaN.
        norm = np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / p))
    return narrowed(x / np.maximum(norm, eps), input)


class _BatchNorm(Module):
    _buffers = ("running_mean", "running_var", "num_batches_tracked")
    #: The axes that may follow the channels.
    _sides: ClassVar[tuple[tuple[str | EllipsisType, ...], ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features = integer(num_features, "num_features")
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        new = Initializer(dtype)
        self.weight = new.full(1, num_features) if affine else None
        self.bias = new.full(0, num_features) if affine and bias else None
        self.running_mean = new.full(0, num_features) if track_running_stats else None
        self.running_var = new.full(1, num_features) if track_running_stats else None
        self.num_batches_tracked = np.zeros((), np.int64) if track_running_stats else None

    def forward(self, input: Tensor) -> Tensor:
        shapes: list[Pattern] = [("N", self.num_features, *sides) for sides in self._sides]
        input = checked(input, f"{type(self).__name__}'s input", *shapes)
        is_fixed = not self.training and self.running_mean is not None
        seen = self.num_batches_tracked if self.training and self.track_running_stats else None
        running: tuple[Tensor, Tensor] = (None, None)
        if is_fixed or seen is not None:
            running = self.running_mean, self.running_var
        momentum: Tensor = self.momentum
        if momentum is None:
            # Each batch so far counts equally.
            momentum = 0.0 if seen is None else 1 / (seen + 1)
        result = self._normalized(input, running, not is_fixed, momentum)
        if seen is not None:
            seen += 1
        return result

    def _normalized(
        self, input: Tensor, running: tuple[Tensor, Tensor], measures: bool, momentum: Tensor
    ) -> Tensor:
        return batch_norm(input, *running, self.weight, self.bias, measures, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of [N, C] or [N, C, L], with running statistics."""

    _sides = ((), ("L",))


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of [N, C, H, W], with running statistics."""

    _sides = (("H", "W"),)


class SyncBatchNorm(_BatchNorm):
    """`batch_norm` of [N, C, ...] that trains on the batches of the ranks in `process_group`, by
    default all, together. They may differ in size. In evaluation it does not communicate."""

    _sides = ((...,),)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Sequence[int] | None = None,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, bias=bias, dtype=dtype
        )
        self.process_group = process_group and integers(process_group, "process_group", least=0)

    def _normalized(
        self, input: Tensor, running: tuple[Tensor, Tensor], measures: bool, momentum: Tensor
    ) -> Tensor:
        if not self.training:
            return super()._normalized(input, running, measures, momentum)
        affine = self.weight, self.bias
        return sync_batch_norm(input, *running, *affine, momentum, self.eps, self.process_group)


class LayerNorm(Module):
    """`layer_norm`, with its own scale and shift."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = shape = integers(normalized_shape, "normalized_shape")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        new = Initializer(dtype)
        self.weight = new.full(1, *shape) if elementwise_affine else None
        self.bias = new.full(0, *shape) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`rms_norm`, with its own scale."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = shape = integers(normalized_shape, "normalized_shape")
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = Initializer(dtype).full(1, *shape) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """`group_norm`, with its own scale and shift."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups = integer(num_groups, "num_groups")
        self.num_channels = integer(num_channels, "num_channels")
        problem = f"{num_channels} channels don't split into {num_groups} groups"
        expect(num_channels % num_groups == 0, problem)
        self.eps, self.affine = eps, affine
        new = Initializer(dtype)
        self.weight = new.full(1, num_channels) if affine else None
        self.bias = new.full(0, num_channels) if affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
