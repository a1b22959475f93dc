"""Losses of scores for classes. Every term keeps the axis of the classes, with size 1 or not."""

from sorus import primitives as P
from sorus.frontends.compose.reductions import along
from sorus.frontends.compose.terms import cast, counting, reshaped, size_as, where, widened
from sorus.primitives.rules import Term


def total(x: Term) -> Term:
    """The sum of all elements, as a scalar."""
    return reshaped(along(P.reduce_sum, x, tuple(range(x.value.rank))), ())


@widened
def log_probabilities(scores: Term, *, axes: tuple[int, ...]) -> Term:
    # The peak cancels, so it needs no gradient.
    shifted = scores - scores.emit(P.stop_gradient).emit(P.reduce_max, axes=axes)
    return shifted - shifted.emit(P.exp).emit(P.reduce_sum, axes=axes).emit(P.log)


def label_losses(
    logs: Term, labels: Term, counts: Term, weight: Term | None, axis: int, smoothing: float = 0.0
) -> tuple[Term, Term]:
    """The loss of each label, and the total weight that their mean divides by.

    `logs` are log-probabilities. A label is ignored where `counts` is false, and the others must
    have been checked to be in range.
    """
    ops, classes, dtype = logs.ops, logs.value.shape[axis], logs.value.dtype

    def over_classes(x: Term) -> Term:
        return x.emit(P.reduce_sum, axes=(axis,))

    # A comparison, where a gather would do, makes the gradient elementwise.
    is_label = labels.equals(counting(ops, classes, logs.value.rank - 1 - axis))
    gains = logs if weight is None else logs * weight
    losses = -over_classes(where(is_label, gains, 0))
    if smoothing:
        share = smoothing / size_as(ops, classes, dtype)
        losses = (1 - smoothing) * losses - share * over_classes(gains)
    mass = cast(counts, dtype)
    if weight is not None:
        mass = where(counts, over_classes(where(is_label, weight, 0)), 0)
    return where(counts, losses, 0), total(mass)
