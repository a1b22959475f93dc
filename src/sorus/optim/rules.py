"""The update rules, with PyTorch's formulas and argument names."""

from typing import Any, Unpack

import numpy as np

from sorus.frontends.python.networks.arguments import expect
from sorus.optim.optimizer import Arrays, Optimizer, Options
from sorus.optim.settings import number


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    def __init__(
        self,
        model: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.momentum, self.dampening = number("momentum", momentum), number("dampening", dampening)
        self.nesterov = bool(nesterov)
        suits_nesterov = momentum > 0 and dampening == 0
        expect(suits_nesterov or not nesterov, "nesterov needs momentum, and no dampening")
        moments = ("momentum_buffer",) if momentum else ()
        super().__init__(model, lr, weight_decay, moments, **options)

    def _factors(self, rate: Any, updates: Any) -> list[Any]:
        # The first gradient enters the buffer whole.
        return [rate, np.where(updates == 1, 1.0, 1 - self.dampening)]

    def _updated(self, w: Any, g: Any, state: Arrays, decays: bool, *factors: Any) -> Any:
        rate, share = factors
        if decays:
            g = g + self.weight_decay * w
        if "momentum_buffer" not in state:
            expect(self.momentum == 0, "an SGD that was made without momentum can't be given any")
            return w - rate * g
        buffer = state["momentum_buffer"]
        buffer[...] = self.momentum * buffer + share * g
        return w - rate * (g + self.momentum * buffer if self.nesterov else buffer)


class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    def __init__(
        self,
        model: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        expect(isinstance(betas, tuple | list) and len(betas) == 2, "betas must be two numbers")
        self.betas = number("betas[0]", betas[0], below=1), number("betas[1]", betas[1], below=1)
        self.eps = number("eps", eps)
        super().__init__(model, lr, weight_decay, ("exp_avg", "exp_avg_sq"), **options)

    def _factors(self, rate: Any, updates: Any) -> list[Any]:
        first, second = [1 - np.power(beta, updates) for beta in self.betas]
        return [rate / first, 1 / np.sqrt(second)]

    def _updated(self, w: Any, g: Any, state: Arrays, decays: bool, *factors: Any) -> Any:
        step_size, correction = factors
        if decays:
            g = g + self.weight_decay * w
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean[...] = mean + (1 - self.betas[0]) * (g - mean)
        square[...] = self.betas[1] * square + (1 - self.betas[1]) * g * g
        return w - step_size * (mean / (np.sqrt(square) * correction + self.eps))


class AdamW(Adam):
    """Adam with weight decay that shrinks the weights directly."""

    def __init__(
        self,
        model: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, **options)

    def _factors(self, rate: Any, updates: Any) -> list[Any]:
        return [1 - rate * self.weight_decay, *super()._factors(rate, updates)]

    def _updated(self, w: Any, g: Any, state: Arrays, decays: bool, *factors: Any) -> Any:
        kept, *others = factors
        return super()._updated(w * kept if decays else w, g, state, False, *others)
