"""RNN, GRU and LSTM. Each direction is one product for all inputs, and then one native loop."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError, UnsupportedError
from sorus.frontends.compose.control import for_loop
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, check, clamped, size_as, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators import activations as A
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.registry import converts
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, zeros

Activation: TypeAlias = Callable[[Term], Term]
#: From the projected input of one step and the state, to the next state. The output comes first.
Cell: TypeAlias = Callable[..., Sequence[Term]]

#: For each direction, whether it runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _affine(ops: P.Ops, x: Value, *, alpha: float, beta: float) -> Value:
    return (alpha * Term(ops, x) + beta).value


def _scaled_tanh(ops: P.Ops, x: Value, *, alpha: float, beta: float) -> Value:
    return (alpha * (beta * Term(ops, x)).emit(P.tanh)).value


#: By name in lower case: the function, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "relu": (A.relu, {}),
    "tanh": (lambda ops, x: ops.emit(P.tanh, x), {}),
    "sigmoid": (lambda ops, x: ops.emit(P.sigmoid, x), {}),
    "affine": (_affine, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (A.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (A.thresholded_relu, {"alpha": 1.0}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (A.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (A.elu, {"alpha": 1.0}),
    "softsign": (A.softsign, {}),
    "softplus": (A.softplus, {}),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Only a function that takes an alpha or a beta uses one up."""

    def activate(function: Callable[..., Value], parameters: dict[str, float], x: Term) -> Term:
        return Term(x.ops, function(x.ops, x.value, **parameters))

    given = {"alpha": iter(alphas), "beta": iter(betas)}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in defaults.items()}
        found.append(functools.partial(activate, function, parameters))
    return found


class _Direction(NamedTuple):
    """What a cell is made from. The gates lie along the last axis of the weights."""

    recurrence: Term
    input_bias: Term
    hidden_bias: Term
    peepholes: Term | None
    activations: Sequence[Activation]


class _Layer:
    """The sizes and options of one node. Its input is in at least float32, with time first."""

    def __init__(
        self,
        ops: NodeOps,
        x: Value,
        hidden: Dim,
        layout: int,
        clip: float | None,
        lengths: Value | None,
    ) -> None:
        self.ops, self.hidden, self.batch_first, self.clip = ops, hidden, bool(layout), clip
        self.x = self.swapped(ops.cast(x, accumulator(x.dtype)))
        self.steps, self.batch, self.features = self.x.shape
        self.lengths = lengths and self._checked_lengths(lengths)

    def swapped(self, x: Value) -> Value:
        return self.ops.transpose(x, (1, 0, 2)) if self.batch_first else x

    def _checked_lengths(self, lengths: Value) -> Value:
        ops = self.ops
        given = cast(Term(ops, with_shape(ops, lengths, (self.batch,), "sequence_lens")), i64)
        is_valid = (given >= 0) & (given <= size_as(ops, self.steps))
        check(is_valid, ExecutionValueError, "sequence_lens must lie between 0 and ", self.steps)
        return ops.unsqueeze(given.value, [1])

    def checked(self, x: Value | None, shape: Shape, name: str) -> Value:
        """Zeros, if it is left out."""
        if x is None:
            return zeros(self.ops, TensorType(self.x.dtype, shape))
        return self.ops.cast(with_shape(self.ops, x, shape, name), self.x.dtype)

    def state(self, x: Value | None, directions: int, name: str) -> Value:
        outer = (self.batch, directions) if self.batch_first else (directions, self.batch)
        return self.swapped(self.checked(x, (*outer, self.hidden), name))

    def gates(self, x: Term, first: int, count: int = 1) -> Term:
        start, size = first * self.hidden, count * self.hidden
        return Term(x.ops, x.ops.slice_axis(x.value, x.value.rank - 1, start, size))

    def clipped(self, x: Term) -> Term:
        return x if self.clip is None else clamped(x, -self.clip, self.clip)

    def loop(
        self, projected: Value, first: Sequence[Value], cell: Cell, backward: bool
    ) -> list[Value]:
        """The outputs of all steps, and the last state."""
        ops, index = self.ops, self.ops.symbols.fresh("step")
        time = self.steps - 1 - index if backward else index

        def turn(outputs: Term, *state: Term) -> list[Term]:
            inner = outputs.ops
            new = cell(Term(inner, _item(inner, projected, time)), *state)
            output = new[0]
            if self.lengths:
                is_active = size_as(inner, time) < Term(inner, self.lengths)
                output = where(is_active, output, 0)
                new = [where(is_active, *pair) for pair in zip(new, state, strict=True)]
            row, place = inner.unsqueeze(output.value, [0]), (time, 0, 0)
            written = inner.emit(P.update_slice, outputs.value, row, starts=place, steps=(1, 1, 1))
            return [Term(inner, written), *new]

        empty = zeros(ops, TensorType(self.x.dtype, (self.steps, self.batch, self.hidden)))
        state = [Term(ops, x) for x in (empty, *first)]
        return [x.value for x in for_loop(self.steps, index, state, turn)]


def _item(ops: P.Ops, x: Value, index: Dim) -> Value:
    return ops.reshape(ops.slice_axis(x, 0, index, 1), x.shape[1:])


def _stacked(ops: P.Ops, parts: Sequence[Value], axis: int) -> Value:
    first, *rest = (ops.unsqueeze(part, [axis]) for part in parts)
    return ops.emit(P.concat, first, *rest, axis=axis) if rest else first


def _product(x: Term, weights: Term) -> Term:
    return Term(x.ops, x.ops.matmul(x.value, weights.value))


def _plain_cell(layer: _Layer, own: _Direction, _: bool) -> tuple[Term, Cell]:
    """Like the other two, this gives the bias of the projected inputs, and the cell."""

    def cell(given: Term, h: Term) -> list[Term]:
        return [own.activations[0](layer.clipped(given + _product(h, own.recurrence)))]

    return own.input_bias + own.hidden_bias, cell


def _gru_cell(layer: _Layer, own: _Direction, linear_before_reset: bool) -> tuple[Term, Cell]:
    gates, clipped, (f, g) = layer.gates, layer.clipped, own.activations

    def reset_after(given: Term, h: Term) -> list[Term]:
        carried = _product(h, own.recurrence) + own.hidden_bias
        update, reset = (f(clipped(gates(given, i) + gates(carried, i))) for i in (0, 1))
        candidate = g(clipped(gates(given, 2) + reset * gates(carried, 2)))
        return [(1 - update) * candidate + update * h]

    if linear_before_reset:
        return own.input_bias, reset_after
    for_gates, for_candidate = gates(own.recurrence, 0, 2), gates(own.recurrence, 2)

    def reset_before(given: Term, h: Term) -> list[Term]:
        both = f(clipped(gates(given, 0, 2) + _product(h, for_gates)))
        update, reset = gates(both, 0), gates(both, 1)
        candidate = g(clipped(gates(given, 2) + _product(reset * h, for_candidate)))
        return [(1 - update) * candidate + update * h]

    return own.input_bias + own.hidden_bias, reset_before


def _lstm_cell(layer: _Layer, own: _Direction, input_forget: bool) -> tuple[Term, Cell]:
    f, g, squash = own.activations
    peeps = [layer.gates(own.peepholes, number) for number in range(3)] if own.peepholes else []

    def cell(given: Term, h: Term, c: Term) -> list[Term]:
        sums = given + _product(h, own.recurrence)

        def gate(number: int, seen: Term) -> Term:
            total = layer.gates(sums, number)
            return f(layer.clipped(total + seen * peeps[number] if peeps else total))

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * g(layer.clipped(layer.gates(sums, 3)))
        return [gate(1, c) * squash(c), c]

    return own.input_bias + own.hidden_bias, cell


class _Kind(NamedTuple):
    gates: int
    states: int
    activations: list[str]
    cell: Callable[[_Layer, _Direction, bool], tuple[Term, Cell]]


def _recurrent(
    kind: _Kind,
    ops: NodeOps,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[bytes] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    if direction not in _DIRECTIONS or layout not in (0, 1):
        raise ModelError(f"direction={direction!r} with layout={layout} is not valid")
    if (x.rank, r.rank) != (3, 3):
        raise TypingError(f"X and R must have three axes, and are {x.type} and {r.type}")
    if clip is not None and not clip > 0:
        raise ModelError(f"clip must be above 0, not {clip}")
    count, each = len(_DIRECTIONS[direction]), len(kind.activations)
    names = [*map(text, activations)] or kind.activations * count
    # RNN's default names one for each of two directions, however many there are.
    if len(names) not in (each * count, each * 2):
        raise ModelError(f"it needs {each * count} activations, and has {len(names)}")
    functions = _activations(names, activation_alpha, activation_beta)

    hidden = r.shape[2] if hidden_size is None else hidden_size
    layer, width = _Layer(ops, x, hidden, layout, clip, sequence_lens), kind.gates * hidden
    w = ops.swap_last_axes(layer.checked(w, (count, width, layer.features), "W"))
    r = ops.swap_last_axes(layer.checked(r, (count, width, hidden), "R"))
    b, p = (
        layer.checked(b, (count, 2 * width), "B"),
        p and layer.checked(p, (count, 3 * hidden), "P"),
    )
    given = [(initial_h, "initial_h"), (initial_c, "initial_c")][: kind.states]
    states = [layer.state(state, count, name) for state, name in given]
    runs = []
    for number, backward in enumerate(_DIRECTIONS[direction]):
        biases = Term(ops, _item(ops, b, number))
        own = _Direction(
            Term(ops, _item(ops, r, number)),
            layer.gates(biases, 0, kind.gates),
            layer.gates(biases, kind.gates, kind.gates),
            Term(ops, _item(ops, p, number)) if p else None,
            functions[number * each : (number + 1) * each],
        )
        bias, cell = kind.cell(layer, own, bool(linear_before_reset or input_forget))
        projected = Term(ops, ops.matmul(layer.x, _item(ops, w, number))) + bias
        first = [_item(ops, state, number) for state in states]
        runs.append(layer.loop(projected.value, first, cell, backward))
    outputs, *last = zip(*runs, strict=True)
    y = ops.transpose(_stacked(ops, outputs, 1), (2, 0, 1, 3) if layout else range(4))
    finals = [layer.swapped(_stacked(ops, parts, 0)) for parts in last]
    return [ops.cast(result, x.dtype) for result in (y, *finals)]


for _name, _kind in {
    "RNN": _Kind(1, 1, ["Tanh"], _plain_cell),
    "GRU": _Kind(3, 1, ["Sigmoid", "Tanh"], _gru_cell),
    "LSTM": _Kind(4, 2, ["Sigmoid", "Tanh", "Tanh"], _lstm_cell),
}.items():
    converts(_name)(functools.partial(_recurrent, _kind))
