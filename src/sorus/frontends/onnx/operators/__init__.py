"""The converters, in files by family. Importing a file registers those that it holds."""

from sorus.frontends.onnx.operators import (
    activations,
    constants,
    elementwise,
    indexing,
    linear,
    normalization,
    reductions,
    reshaping,
    windows,
)
from sorus.frontends.onnx.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "constants",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "reductions",
    "reshaping",
    "windows",
]
