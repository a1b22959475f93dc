"""A Linear or convolution layer while it learns its scales, and after that in integers."""

from typing import Any

import numpy as np

from sorus import nn
from sorus import primitives as P
from sorus.compiled.intrinsics import primitive
from sorus.frontends.python.networks.arguments import Tensor, checked, expect
from sorus.ir.dtypes import Array
from sorus.nn.precision import narrowed
from sorus.quant.fake import FakeQuantize, codes_of, magnitude

FLOAT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d)
_SETTINGS = (
    *("in_features", "out_features", "in_channels", "out_channels"),
    *("kernel_size", "stride", "padding", "dilation", "groups"),
)
#: The batches that an input's scale starts from.
_FIRST_BATCHES = 8
_UNFITTED = (
    "this layer was converted before it had a scale for its input: first run the prepared model "
    "in training mode, on more batches than its quant_delay"
)


class _Product(nn.Module):
    """It has the settings of the layer that it stands for, since a model may read them."""

    stride: Any
    padding: Any
    dilation: Any
    groups: int

    def __init__(self, layer: Any) -> None:
        self.training = layer.training
        vars(self).update({name: x for name, x in vars(layer).items() if name in _SETTINGS})

    def _product(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if weight.ndim == 2:
            return nn.linear(input, weight, bias)
        convolve = nn.conv1d if weight.ndim == 3 else nn.conv2d
        return convolve(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)


class FakeQuantizedLayer(_Product):
    """A float layer that rounds its input and its weights."""

    def __init__(
        self, layer: Any, bits: int, input_bits: int, per_channel: bool, quant_delay: int
    ) -> None:
        super().__init__(layer)
        self.weight, self.bias = layer.weight, layer.bias
        scale, axis = (np.ones(len(self.weight)), 0) if per_channel else (1.0, None)
        # After a delay the weights have moved, so their scale is fitted again.
        self.weight_quantizer = FakeQuantize(
            scale, bits, axis, quant_delay=quant_delay, fit_steps=min(quant_delay, 1)
        )
        self.weight_quantizer._fit(self.weight.astype(np.float32), 0)
        self.input_quantizer = FakeQuantize(
            1.0, input_bits, neg_trunc=None, quant_delay=quant_delay, fit_steps=_FIRST_BATCHES
        )
        self.train(layer.training)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight_quantizer(self.weight)
        return self._product(self.input_quantizer(input), weight, self.bias)


class IntegerLayer(_Product):
    """int8 weights, by which it multiplies its input as uint8. It has no parameters."""

    _buffers = ("weight", "weight_step", "bias", "input_scale", "input_limits")

    def __init__(self, layer: FakeQuantizedLayer, name: str, norm: Any = None) -> None:
        """`norm` is a BatchNorm that follows. It changes the steps and the bias, not the codes."""
        super().__init__(layer)
        weights, inputs = layer.weight_quantizer, layer.input_quantizer
        weight, channels = layer.weight.astype(np.float32), len(layer.weight)
        are_finite = all(np.isfinite(x).all() for x in (weight, weights.scale, inputs.scale))
        expect(are_finite, f"{name} has NaN or infinity in its weights or scales")
        scale = np.broadcast_to(magnitude(weights.scale), channels)
        lowest, highest = weights._limits(weight)
        codes = codes_of(weight, _by_channel(scale, weight.ndim), lowest, highest)
        step, bias = scale / highest, layer.bias
        if norm is not None:
            step, bias = _normalized(step, bias, norm)
        self.weight, self.weight_step = codes.astype(np.int8), step.astype(np.float32)
        self.bias = None if bias is None else bias.astype(np.float32)
        # A layer that has no scale yet can still be filled from a checkpoint.
        is_fitted = inputs.steps > inputs.quant_delay
        self.input_scale = np.array(magnitude(inputs.scale) * is_fitted, np.float32)
        self.input_limits = np.array(inputs._limits(weight), np.float32)

    def forward(self, input: Tensor) -> Tensor:
        input = checked(input, "a quantized layer's input")
        expect(self.input_scale > 0, _UNFITTED)
        lowest, highest = self.input_limits[0], self.input_limits[1]
        # Training's own formula, since ONNX's QuantizeLinear would round ties differently.
        codes = codes_of(input.astype(np.float32), self.input_scale, lowest, highest)
        zero = -lowest * highest
        codes = np.fmax(codes + zero, 0).astype(np.uint8)
        x = _dequantized(codes, self.input_scale / highest, zero.astype(np.uint8))
        steps = _by_channel(self.weight_step, self.weight.ndim)
        weight = _dequantized(self.weight, steps, np.int8(0))
        return narrowed(self._product(x, weight, self.bias), input)


def _by_channel(vector: Tensor, rank: int) -> Tensor:
    return vector.reshape(len(vector), *(1,) * (rank - 1))


def _dequantized(codes: Tensor, step: Tensor, zero: Tensor) -> Tensor:
    """The compiler turns a product of two of these into one of their codes."""
    ones = (1,) * codes.ndim
    step = step if step.ndim else step.reshape(ones)
    return primitive(P.dequantize, codes, step, np.reshape(zero, ones), blocks=ones)


def _normalized(step: Array, bias: Array | None, norm: Any) -> tuple[Array, Array]:
    gain = 1 if norm.weight is None else norm.weight.astype(np.float64)
    factor = gain / np.sqrt(norm.running_var.astype(np.float64) + norm.eps)
    shift = ((0 if bias is None else bias) - norm.running_mean.astype(np.float64)) * factor
    return step * factor, shift if norm.bias is None else shift + norm.bias
