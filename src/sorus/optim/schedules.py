"""A schedule maps the number of steps taken so far to a factor for the learning rate."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus.frontends.python.networks.arguments import expect
from sorus.optim.settings import count, number

Schedule = Callable[[Any], Any]


def constant_schedule(factor: float = 1.0) -> Schedule:
    """The same factor at every step."""
    factor = number("factor", factor)
    return lambda step: factor


def step_schedule(step_size: int, gamma: float = 0.1) -> Schedule:
    """1 at first, and multiplied by `gamma` after every `step_size` steps."""
    step_size, gamma = count("step_size", step_size), number("gamma", gamma)
    return lambda step: np.power(gamma, step // step_size)


def exponential_schedule(gamma: float) -> Schedule:
    """1 at first, and multiplied by `gamma` after every step."""
    return step_schedule(1, gamma)


def cosine_schedule(steps: int, final: float = 0.0) -> Schedule:
    """Half a cosine wave from 1 to `final`, where it stays after `steps` steps."""
    steps, final = count("steps", steps), number("final", final)

    def cosine(step: Any) -> Any:
        return final + (1 - final) * (1 + np.cos(math.pi * np.minimum(step / steps, 1.0))) / 2

    return cosine


def warmup_schedule(steps: int, then: Schedule | None = None) -> Schedule:
    """A line from `1 / steps` to 1 over `steps` steps, and after it `then`, from its own start."""
    steps, then = count("steps", steps), constant_schedule() if then is None else then
    expect(callable(then), "then must be a function of the step count")

    def warmup(step: Any) -> Any:
        return (step + 1) / steps if step < steps else float(then(step - steps))

    return warmup
