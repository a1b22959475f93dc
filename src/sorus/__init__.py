"""Sorus: a whole-graph compiler for machine learning."""

from sorus.errors import SorusError

__all__ = ["SorusError"]
__version__ = "0.1.0"
