"""What all optimizers share. A gradient is unscaled, accumulated, clipped and then applied.

Everything that changes is an array, so one compiled step serves a whole run. The names of those
attributes are the names in checkpoints, and must stay.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, TypedDict

import numpy as np

from sorus.compiled import trees
from sorus.frontends.python.networks.arguments import expect
from sorus.optim import matching, scaling
from sorus.optim.matching import Parameter, dtype_of, zeros_beside
from sorus.optim.scaling import LossScale
from sorus.optim.schedules import Schedule
from sorus.optim.settings import count, number

Arrays = dict[str, Any]


class Options(TypedDict, total=False):
    schedule: Schedule | None
    decay: Callable[[str, Any], bool] | None
    max_grad_norm: float | None
    max_grad_value: float | None
    accumulate: int
    loss_scale: LossScale | None


class Optimizer(abc.ABC):
    #: What C calls these attributes in an export.
    _public_names: ClassVar[dict[str, str]] = {"_rate": "lr"}

    def __init__(
        self,
        model: Any,
        lr: float,
        weight_decay: float,
        moments: tuple[str, ...],
        *,
        schedule: Schedule | None = None,
        decay: Callable[[str, Any], bool] | None = None,
        max_grad_norm: float | None = None,
        max_grad_value: float | None = None,
        accumulate: int = 1,
        loss_scale: LossScale | None = None,
    ) -> None:
        expect(schedule is None or callable(schedule), "schedule must be a function of the step")
        expect(decay is None or callable(decay), "decay must be a function of a name and an array")
        expect(isinstance(loss_scale, LossScale | None), "loss_scale must be an optim.LossScale")
        self._rate = np.zeros(())
        self.lr, self.schedule, self.loss_scale = lr, schedule, loss_scale
        self.weight_decay = number("weight_decay", weight_decay)
        self.max_grad_norm = _limit("max_grad_norm", max_grad_norm)
        self.max_grad_value = _limit("max_grad_value", max_grad_value)
        self._accumulate = count("accumulate", accumulate)

        parameters = matching.parameters_of(model)
        matching.check_updatable(model, parameters)
        self._decayed = frozenset(
            [name for name, p in parameters.items() if decay is None or decay(name, p.value)]
        )
        self.state = {name: self._new_state(p, moments) for name, p in parameters.items()}
        #: The updates so far, of any parameter and of each. A None gradient doesn't count.
        self.steps = np.zeros((), np.int64)
        self._updates = np.zeros(len(parameters), np.int64)
        #: The latest norm before clipping, if there is a `max_grad_norm`.
        self.grad_norm = np.zeros(())
        if self._accumulate > 1:
            #: The calls since the last update, and the parameters that got a gradient in them.
            self._pending = np.zeros((), np.int64)
            self._summed = np.zeros(len(parameters), bool)

    def _new_state(self, parameter: Parameter, moments: tuple[str, ...]) -> Arrays:
        names = list(moments)
        if dtype_of(parameter.value) != parameter.dtype:
            names.append("rounding_error")
        if self._accumulate > 1:
            names.append("grad_sum")
        return {name: zeros_beside(parameter.value, parameter.dtype) for name in names}

    @property
    def lr(self) -> Any:
        """The learning rate, before the schedule's factor. Setting it causes no compile."""
        return self._rate[()]

    @lr.setter
    def lr(self, rate: Any) -> None:
        expect(not callable(rate), "lr must be a number: give the function as schedule=")
        self._rate[...] = number("lr", rate)

    @abc.abstractmethod
    def _factors(self, rate: Any, updates: Any) -> list[Any]:
        """What depends on the learning rate or on each parameter's count of updates, this one
        included: numbers, or vectors with one for each parameter."""

    @abc.abstractmethod
    def _updated(self, w: Any, g: Any, state: Arrays, decays: bool, *factors: Any) -> Any:
        """Change `state`, and return the new weight."""

    def scale_loss(self, loss: Any) -> Any:
        """`loss`, with its gradient multiplied by the loss scale, which `step` divides out."""
        return loss if self.loss_scale is None else scaling.amplified(loss, self.loss_scale.scale)

    def step(self, model: Any, grads: Any) -> bool:
        """Update `model` and the optimizer in place. Return False if the gradients were only
        accumulated, or were dropped since they overflowed."""
        parameters = self._parameters(model)
        gradients = matching.gradients_of(parameters, grads)
        # One factor holds all that scales the gradients, so that it costs no pass of its own.
        gain: Any = np.float64(1)
        if self.loss_scale is not None:
            gain, is_clean = gain / self.loss_scale.scale, np.True_
            for g in gradients.values():
                is_clean = is_clean & np.isfinite(g).all()
            scaling.adjust(self.loss_scale, is_clean)
            if not is_clean:
                return False
        present = np.array([name in gradients for name in self.state])
        if self._accumulate == 1:
            self._apply(model, parameters, gradients, gain, present, {})
            return True

        sums, uncertain = {}, {}
        for i, (name, state) in enumerate(list(self.state.items())):
            total = sums[name] = state["grad_sum"]
            if name in gradients:
                g = gradients[name] * gain.astype(total.dtype)
                total[...] = np.where(self._summed[i], total + g, g)
            else:
                uncertain[name] = self._summed[i]
        self._summed |= present
        self._pending += 1
        if self._pending < self._accumulate:
            return False
        share = np.float64(1 / self._accumulate)
        self._apply(model, parameters, sums, share, self._summed, uncertain)
        self._summed[...], self._pending[...] = False, 0
        return True

    def _parameters(self, model: Any) -> dict[str, Parameter]:
        parameters = matching.parameters_of(model)
        message = "this is not the model that the optimizer was made for"
        odd = sorted(parameters.keys() ^ self.state.keys())
        expect(not odd, f"{message}: only one of them has {odd}")
        for name, parameter in parameters.items():
            for x in list(self.state[name].values())[:1]:
                matching.check_shape(x, parameter.value, f"{message}: {name!r} has another shape")
        return parameters

    def _apply(
        self,
        model: Any,
        parameters: dict[str, Parameter],
        gradients: Arrays,
        gain: Any,
        present: Any,
        uncertain: Arrays,
    ) -> None:
        """`uncertain` has a flag for each gradient that may turn out to be absent."""
        rate = self._rate if self.schedule is None else self._rate * self.schedule(self.steps[()])
        if self.max_grad_norm is not None:
            total: Any = np.float64(0)
            for name, g in gradients.items():
                total = total + np.where(uncertain.get(name, True), np.sum(g * g), 0)
            self.grad_norm[...] = gain * np.sqrt(total)
            gain = gain * np.minimum(self.max_grad_norm / (self.grad_norm + 1e-6), 1.0)
        self.steps += 1
        self._updates += present
        factors = self._factors(rate, np.maximum(self._updates, 1))
        for i, name in enumerate(list(self.state)):
            if name in gradients and uncertain.get(name, True):
                dtype = parameters[name].dtype
                own = [x.astype(dtype)[i] if x.ndim else x.astype(dtype) for x in factors]
                g = gradients[name] * gain.astype(dtype)
                self._update(model, name, parameters[name].value, g, own)

    def _update(self, model: Any, name: str, value: Any, g: Any, factors: list[Any]) -> None:
        if self.max_grad_value is not None:
            g = np.clip(g, -self.max_grad_value, self.max_grad_value)
        state, stored = self.state[name], np.asarray(value)
        w = stored.astype(g.dtype, copy=False)
        # A 16-bit weight and what it lost in rounding add up to a float32 one. Unlike a copy in
        # float32, that stays right if something else changes the weight.
        if "rounding_error" in state:
            w = w + state["rounding_error"]
        w = self._updated(w, g, state, name in self._decayed, *factors)
        rounded = w.astype(stored.dtype, copy=False)
        if "rounding_error" in state:
            state["rounding_error"][...] = w - rounded.astype(w.dtype)
        if trees.is_array(value):
            value[...] = rounded
        else:
            trees.assign(model, {name: float(rounded) if type(value) is float else rounded})


def _limit(name: str, x: float | None) -> float | None:
    return x if x is None or x == math.inf else number(name, x)
