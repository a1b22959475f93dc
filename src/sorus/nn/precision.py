"""Formulas are computed in at least float32, and rounded once."""

from typing import Any

from sorus.frontends.python.networks.arguments import Tensor
from sorus.ir.dtypes import accumulator


def widened(x: Tensor) -> Tensor:
    return x.astype(accumulator(x.dtype), copy=False)


def narrowed(x: Any, like: Tensor) -> Tensor:
    """`x` in the dtype of `like`. As from a ufunc, it is a scalar if it has no axes."""
    x = x.astype(like.dtype, copy=False)
    return x if x.ndim else x[()]
