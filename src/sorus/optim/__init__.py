"""Optimizers that update a tree of arrays in place, inside or outside `jit`."""

from sorus.optim.rules import SGD, Adam, AdamW
from sorus.optim.scaling import LossScale
from sorus.optim.schedules import (
    constant_schedule,
    cosine_schedule,
    exponential_schedule,
    step_schedule,
    warmup_schedule,
)

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "LossScale",
    "constant_schedule",
    "cosine_schedule",
    "exponential_schedule",
    "step_schedule",
    "warmup_schedule",
]
