"""The losses of scores for classes. They are summed in at least float32."""

from sorus import primitives as P
from sorus.frontends.compose.classification import label_losses, log_probabilities, total
from sorus.frontends.compose.terms import cast, differs, where
from sorus.frontends.python.library.operands import stored
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.networks.arguments import (
    REDUCTIONS,
    Tensor,
    checked,
    choice,
    expect,
    expect_indices,
    setting,
)
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import array, array_or_scalar
from sorus.ir.dtypes import FLOATS, accumulator, i64
from sorus.primitives.rules import Term


class _Classes:
    """Scores of the shape [C] or [N, C, ...], and the weights of the classes."""

    def __init__(self, name: str, input: Tensor, weight: Tensor | None, reduction: str) -> None:
        self.name, self.reduction = name, choice(reduction, "reduction", REDUCTIONS)
        self.input = input = checked(input, f"{name}'s input", ("C",), ("N", "C", ...))
        self.axis, self.dtype = min(input.ndim - 1, 1), accumulator(input.dtype)
        self.count = input.dims[self.axis]
        self.scores = cast(term(input.value), self.dtype)
        #: The shape of what has one value for each class.
        self.column = (self.count, *(1,) * (input.ndim - 1 - self.axis))
        self.weight: Term | None = None
        if weight is not None:
            weight = checked(weight, f"{name}'s weight", [self.count], input=input)
            self.weight = cast(term(ops().reshape(weight.value, self.column)), self.dtype)

    def of_labels(self, logs: Term, target: Tensor, ignore_index: int, smoothing: float) -> Tensor:
        builder, input = ops(), self.input
        shape = input.dims[: self.axis] + input.dims[self.axis + 1 :]
        target = checked(target, f"{self.name}'s target", shape, dtype="i", input=input)
        labels = cast(term(builder.unsqueeze(target.value, [self.axis])), i64)
        counts = differs(labels, term(stored(ignore_index, i64)))
        expect_indices(array(where(counts, labels, 0).value), self.count, "a target")
        return self._reduced(*label_losses(logs, labels, counts, self.weight, self.axis, smoothing))

    def of_probabilities(self, logs: Term, target: Tensor, smoothing: float) -> Tensor:
        target = checked(target, f"{self.name}'s target of probabilities", self.input.dims)
        shares = cast(term(target.value), self.dtype)
        if smoothing:
            shares = (1 - smoothing) * shares + smoothing / size_as(self.count, self.dtype)
        gains = logs if self.weight is None else logs * self.weight
        losses = -(gains * shares).emit(P.reduce_sum, axes=(self.axis,))
        return self._reduced(losses, size_as(losses.value.type.size, self.dtype))

    def _reduced(self, losses: Term, mass: Term) -> Tensor:
        losses = term(ops().squeeze(losses.value, [self.axis]))
        if self.reduction != "none":
            losses = total(losses) / mass if self.reduction == "mean" else total(losses)
        return array_or_scalar(cast(losses, self.input.dtype).value)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of the logits [N, C, ...] or [C], for class numbers or for probabilities."""
    classes = _Classes("cross_entropy", input, weight, reduction)
    smoothing = setting(label_smoothing, "label_smoothing")
    expect(0 <= smoothing <= 1, f"label_smoothing must be from 0 to 1, not {smoothing}")
    logs = log_probabilities(classes.scores, axes=(classes.axis,))
    target = checked(target, "cross_entropy's target", dtype="if")
    if target.dtype not in FLOATS:
        return classes.of_labels(logs, target, ignore_index, smoothing)
    expect(ignore_index < 0, "ignore_index needs a target of class numbers, not of probabilities")
    return classes.of_probabilities(logs, target, smoothing)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The loss of the log-probabilities [N, C, ...] or [C], for class numbers."""
    classes = _Classes("nll_loss", input, weight, reduction)
    return classes.of_labels(classes.scores, target, ignore_index, 0.0)
