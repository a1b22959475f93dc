"""The converters, in files by family. Importing a file registers those in it."""

from sorus.frontends.torch.operators import (
    activations,
    control,
    creation,
    draws,
    elementwise,
    embeddings,
    indexing,
    linear,
    normalization,
    numbers,
    ordering,
    reductions,
    reshaping,
    windows,
)
from sorus.frontends.torch.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "control",
    "creation",
    "draws",
    "elementwise",
    "embeddings",
    "indexing",
    "linear",
    "normalization",
    "numbers",
    "ordering",
    "reductions",
    "reshaping",
    "windows",
]
