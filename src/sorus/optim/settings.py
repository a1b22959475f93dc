"""Checks of the numbers that users configure. They also hold for numbers that are traced."""

import math
from typing import Any

import numpy as np

from sorus.frontends.python.networks.arguments import expect


def number(name: str, x: Any, least: float = 0.0, below: float = math.inf) -> float:
    """As a Python float, which never widens the arrays that it meets."""
    is_number = isinstance(x, int | float | np.number | np.ndarray) and np.ndim(x) == 0
    expect(is_number, f"{name} must be a number, not {type(x).__name__}")
    limit = "finite" if below == math.inf else f"below {below:g}"
    expect((x >= least) & (x < below), f"{name} must be at least {least:g} and {limit}")
    return float(x)


def count(name: str, x: Any) -> int:
    expect(isinstance(x, int | np.integer) and x >= 1, f"{name} must be an integer of at least 1")
    return int(x)
