"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from typing import Any

import numpy as np

from sorus.compiled.transforms import custom_vjp
from sorus.optim.settings import count, number


class LossScale:
    """A `scale` that halves at each overflow, down to `minimum`, and doubles after
    `growth_interval` clean steps in a row, up to `maximum`. Give it to one optimizer."""

    def __init__(
        self,
        initial: float = 65536.0,
        growth_interval: int = 2000,
        minimum: float = 1.0,
        maximum: float = 65536.0,
    ) -> None:
        self.growth_interval = count("growth_interval", growth_interval)
        self.minimum = number("minimum", minimum, 1.0)
        initial = number("initial", initial, self.minimum)
        self.maximum = number("maximum", maximum, initial)
        self.scale = np.array(initial, np.float32)
        self.clean_steps = np.zeros((), np.int64)


def adjust(state: LossScale, is_clean: Any) -> None:
    run = np.where(is_clean, state.clean_steps + 1, 0)
    grows = run >= state.growth_interval
    scale = np.where(is_clean, np.where(grows, state.scale * 2, state.scale), state.scale / 2)
    state.scale[...] = np.clip(scale, state.minimum, state.maximum)
    state.clean_steps[...] = np.where(grows, 0, run)


#: `x`, but with its gradient multiplied by `scale`.
amplified = custom_vjp(lambda x, scale: x)
amplified.defvjp(lambda x, scale: (x, scale), lambda scale, g: (g * scale, None))
