"""LSTM and GRU: one step, and layers that run over a sequence."""

from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import Tensor, checked, expect, integer
from sorus.nn.activations import sigmoid
from sorus.nn.dense import linear
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.nn.regularization import dropout, own_generator, probability
from sorus.random import Generator

#: The hidden state, and for an LSTM then the cell state.
_State: TypeAlias = tuple[Tensor, ...]


class _Recurrence(Module):
    """What cells and layers share. The names of one cell's arrays end in its `suffix`."""

    _gates: ClassVar[int]
    _states: ClassVar[tuple[str, ...]]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        self.input_size = integer(input_size, "input_size")
        self.hidden_size = integer(hidden_size, "hidden_size")
        self.bias = bias

    def _add_cell(self, suffix: str, input_size: int, new: Initializer) -> None:
        rows, bound = self._gates * self.hidden_size, self.hidden_size**-0.5
        setattr(self, f"weight_ih{suffix}", new.uniform(bound, rows, input_size))
        setattr(self, f"weight_hh{suffix}", new.uniform(bound, rows, self.hidden_size))
        for name in ("bias_ih", "bias_hh"):
            setattr(self, name + suffix, new.uniform(bound, rows) if self.bias else None)

    def _affine(self, name: str) -> tuple[Tensor, Tensor | None]:
        return getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}")

    def _first_state(self, hx: Any, input: Tensor, leading: tuple[Any, ...]) -> _State:
        shape, names, label = (*leading, self.hidden_size), self._states, type(self).__name__
        if hx is None:
            return tuple([np.zeros(shape, input.dtype) for _ in names])
        given = [hx] if len(names) == 1 else hx
        is_listed = isinstance(given, tuple | list) and len(given) == len(names)
        expect(is_listed, f"{label}'s hx must be the pair ({', '.join(names)})")
        return tuple(
            [
                checked(x, f"{label}'s {name}", shape, dtype=input.dtype, input=input)
                for name, x in zip(names, given, strict=True)
            ]
        )

    def _advance(self, from_input: Tensor, from_hidden: Tensor, state: _State) -> _State:
        raise NotImplementedError


class _LSTMRule(_Recurrence):
    _gates, _states = 4, ("h_0", "c_0")

    def _advance(self, from_input: Tensor, from_hidden: Tensor, state: _State) -> _State:
        admit, keep, proposal, show = np.split(from_input + from_hidden, 4, -1)
        cell = sigmoid(keep) * state[1] + sigmoid(admit) * np.tanh(proposal)
        return sigmoid(show) * np.tanh(cell), cell


class _GRURule(_Recurrence):
    _gates, _states = 3, ("h_0",)

    def _advance(self, from_input: Tensor, from_hidden: Tensor, state: _State) -> _State:
        x, h = np.split(from_input, 3, -1), np.split(from_hidden, 3, -1)
        proposal = np.tanh(x[2] + sigmoid(x[0] + h[0]) * h[2])
        return (proposal + sigmoid(x[1] + h[1]) * (state[0] - proposal),)


def _unpacked(state: _State) -> Any:
    return state if len(state) > 1 else state[0]


class _Cell(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_cell("", input_size, Initializer(dtype, rng))

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        size = self.input_size
        input = checked(input, f"{type(self).__name__}'s input", ("N", size), (size,))
        from_input = linear(input, *self._affine("ih"))
        state = self._first_state(hx, input, input.shape[:-1])
        return _unpacked(self._advance(from_input, linear(state[0], *self._affine("hh")), state))


class _Layers(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers, self.dropout = integer(num_layers, "num_layers"), probability(dropout)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        new, directions = Initializer(dtype, rng), self._directions()
        for layer in range(num_layers):
            for direction in directions:
                size = len(directions) * hidden_size if layer else input_size
                self._add_cell(f"_l{layer}{direction}", size, new)
        self.rng = own_generator(rng)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and each layer's and direction's last state."""
        size, label, directions = self.input_size, type(self).__name__, self._directions()
        batched = ("N", "L", size) if self.batch_first else ("L", "N", size)
        input = checked(input, f"{label}'s input", batched, ("L", size))
        is_swapped = self.batch_first and input.ndim == 3
        x = input.swapaxes(0, 1) if is_swapped else input
        expect(len(x) > 0, f"{label}'s input has no steps")
        first = self._first_state(hx, input, (self.num_layers * len(directions), *x.shape[1:-1]))
        last: list[_State] = []
        for name in [f"_l{layer}" for layer in range(self.num_layers)]:
            if last:
                x = dropout(x, self.dropout, self.training, rng=self.rng)
            outputs = []
            for direction in directions:
                state = tuple([states[len(last)] for states in first])
                output, state = self._run(x, state, name + direction, bool(direction))
                outputs.append(output)
                last.append(state)
            x = np.concatenate(outputs, -1)
        stacked = tuple([np.stack(states) for states in zip(*last, strict=True)])
        return x.swapaxes(0, 1) if is_swapped else x, _unpacked(stacked)

    def _run(
        self, x: Tensor, state: _State, suffix: str, is_reversed: bool
    ) -> tuple[Tensor, _State]:
        # What doesn't depend on the state is one product for all steps.
        from_inputs = linear(x, *self._affine(f"ih{suffix}"))
        weight, bias = self._affine(f"hh{suffix}")
        length = len(x)
        outputs = np.empty((length, *state[0].shape), x.dtype)
        for count in range(length):
            step = length - 1 - count if is_reversed else count
            state = self._advance(from_inputs[step], linear(state[0], weight, bias), state)
            outputs[step] = state[0]
        return outputs, state


class LSTMCell(_Cell, _LSTMRule):
    """One step of an LSTM: from an input and `(h, c)` to the next `(h, c)`."""


class GRUCell(_Cell, _GRURule):
    """One step of a GRU: from an input and `h` to the next `h`."""


class LSTM(_Layers, _LSTMRule):
    """From [L, N, input_size] and perhaps `(h_0, c_0)` to `(output, (h_n, c_n))`."""


class GRU(_Layers, _GRURule):
    """From [L, N, input_size] and perhaps `h_0` to `(output, h_n)`."""
