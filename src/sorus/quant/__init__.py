"""Quantization: of ONNX models after training, and of modules while they train."""

from sorus.quant.fake import FakeQuantize, fake_quantize
from sorus.quant.models import quantize_onnx
from sorus.quant.training import convert, prepare

__all__ = ["FakeQuantize", "convert", "fake_quantize", "prepare", "quantize_onnx"]
