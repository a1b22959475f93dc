"""Differentiation and batching of typed graphs. docs/transforms.md explains how they work."""

from sorus.transforms.batching import batch
from sorus.transforms.cloning import discard, inline
from sorus.transforms.precision import lower_precision
from sorus.transforms.reverse import Pullback, linearize

__all__ = ["Pullback", "batch", "discard", "inline", "linearize", "lower_precision"]
