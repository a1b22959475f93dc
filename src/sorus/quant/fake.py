"""Rounding in float, with a scale that gradient descent learns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sorus.compiled.transforms import custom_vjp, stop_gradient
from sorus.frontends.python.networks.arguments import (
    Tensor,
    axis_of,
    checked,
    expect,
    integer,
    setting,
)
from sorus.nn.module import Module
from sorus.nn.precision import narrowed, widened

#: No scale is less than this. Its steps, and the product of two of them, are normal floats.
_LEAST_SCALE = 2.0**-50
#: A scale is fitted by trying the largest magnitude, and then this fraction of the last try.
_SHRINK, _TRIES = 2**-0.25, 20


def codes_of(x: Tensor, scale: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    """The integers, as floats. `scale` is positive, and `lowest` is -1 or 0."""
    return np.floor(np.clip(x, lowest * scale, scale) / scale * highest + 0.5)


def magnitude(scale: Tensor) -> Tensor:
    """What a scale counts as. Unlike with `abs` or `maximum`, one that reaches 0 can leave it."""
    size = np.where(scale < 0, -scale, scale)
    return size + stop_gradient(np.maximum(_LEAST_SCALE - size, 0))


@custom_vjp
def _rounded(x: Tensor, scale: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    return codes_of(x, scale, lowest, highest) / highest * scale


def _forward(*operands: Tensor) -> tuple[Tensor, Any]:
    return _rounded(*operands), operands


def _backward(operands: Any, g: Tensor) -> tuple[Any, ...]:
    x, scale, lowest, highest = operands
    is_inside = (lowest * scale <= x) & (x <= scale)
    slope = codes_of(x, scale, lowest, highest) / highest - np.where(is_inside, x, 0) / scale
    shared = tuple([axis for axis in range(x.ndim) if scale.ndim < x.ndim - axis])
    shared += tuple(range(x.ndim - scale.ndim + 1, x.ndim))
    return np.where(is_inside, g, 0), (g * slope).sum(shared).reshape(scale.shape), None, None


_rounded.defvjp(_forward, _backward)


def _checked_bits(bits: Any) -> int:
    bits = setting(bits, "bits")
    expect(isinstance(bits, int | np.integer) and 2 <= bits <= 8, f"bits is {bits!r}, not 2 to 8")
    return int(bits)


def _along(scale: Any, x: Tensor, axis: int | None) -> Tensor:
    """`scale` in the dtype of `x`, and shaped to broadcast against it from `axis` on."""
    if axis is None:
        return checked(scale, "a scale without an axis", (), dtype="fi").astype(x.dtype)
    axis = axis_of(axis, x)
    scale = checked(scale, "the scale", (x.shape[axis],), dtype="fi", input=x)
    return scale.astype(x.dtype).reshape(x.shape[axis], *(1,) * (x.ndim - 1 - axis))


def _limits(bits: int, is_signed: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    lowest, highest = np.where(is_signed, -1, 0), np.where(is_signed, 2**bits // 2, 2**bits) - 1
    return lowest.astype(like.dtype), highest.astype(like.dtype)


def fake_quantize(
    input: Tensor, scale: Tensor, bits: int = 8, axis: int | None = None, neg_trunc: bool = False
) -> Tensor:
    """Clip `input` to plus or minus `scale`, or from 0 to `scale` with `neg_trunc`, and round it to
    what `bits` can hold. With an `axis`, `scale` has an entry for each slice along it."""
    input = checked(input, "fake_quantize's input")
    x = widened(input)
    limits = _limits(_checked_bits(bits), np.logical_not(neg_trunc), x)
    return narrowed(_rounded(x, magnitude(_along(scale, x, axis)), *limits), input)


class FakeQuantize(Module):
    """`fake_quantize`, with `scale` as a parameter.

    In training, the first `quant_delay` calls return their input, and the next `fit_steps` set the
    scale from their inputs. With `neg_trunc=None`, those also decide whether a sign is needed."""

    _buffers = ("steps", "signed")

    def __init__(
        self,
        scale: ArrayLike = 1.0,
        bits: int = 8,
        axis: int | None = None,
        neg_trunc: bool | None = False,
        *,
        quant_delay: int = 0,
        fit_steps: int = 0,
    ) -> None:
        self.bits, self.axis, self.neg_trunc = _checked_bits(bits), axis, neg_trunc
        self.quant_delay = integer(quant_delay, "quant_delay", 0)
        self.fit_steps = integer(fit_steps, "fit_steps", 0)
        expect(neg_trunc is not None or fit_steps > 0, "neg_trunc=None needs fit_steps")
        shape = () if axis is None else ("channels",)
        self.scale = checked(scale, "the scale", shape, dtype="fi").astype(np.float32)
        expect(np.isfinite(self.scale), "the scale must be finite")
        #: The calls in training so far.
        self.steps = np.zeros((), np.int64)
        self.signed = np.array(neg_trunc is not None and not neg_trunc)

    def forward(self, input: Tensor) -> Tensor:
        input = checked(input, "FakeQuantize's input")
        x, step = widened(input), self.steps - self.quant_delay
        if self.training and self.fit_steps and 0 <= step < self.fit_steps:
            self._fit(stop_gradient(x), step)
        result = _rounded(x, magnitude(_along(self.scale, x, self.axis)), *self._limits(x))
        if self.training:
            self.steps += 1
        # Evaluation ignores the delay, unless the scale is yet to be fitted.
        may_wait = self.quant_delay if self.training else self.fit_steps
        if may_wait:
            result = np.where(self.steps > self.quant_delay, result, x)
        return narrowed(result, input)

    def _limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return _limits(self.bits, self.signed, like)

    def _fit(self, x: Tensor, earlier: Tensor) -> None:
        """Average the least-squares scale for `x` with those for the `earlier` inputs."""
        x = np.where(np.isfinite(x), x, 0)
        if self.neg_trunc is None:
            self.signed[...] = self.signed | (x < 0).any()
        kept = None if self.axis is None else axis_of(self.axis, x)
        axes = tuple([axis for axis in range(x.ndim) if axis != kept])
        lowest, highest = self._limits(x)
        tried = np.maximum(x, lowest * x).max(axes, initial=_LEAST_SCALE)
        best, least = tried, np.full_like(tried, np.inf)
        for _ in range(_TRIES):
            scale = _along(tried, x, self.axis)
            error = np.square(codes_of(x, scale, lowest, highest) / highest * scale - x).sum(axes)
            best, least = np.where(error < least, tried, best), np.minimum(error, least)
            tried = tried * _SHRINK
        earlier = np.asarray(earlier, x.dtype)
        self.scale[...] = (stop_gradient(np.abs(self.scale)) * earlier + best) / (earlier + 1)
