"""The losses of scores for classes."""

from sorus.errors import ExecutionIndexError, ModelError, TypingError
from sorus.frontends.compose.classification import label_losses, total
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.normalization import per_channel
from sorus.frontends.compose.terms import cast, check, differs, filled, size_as, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators.normalization import precise_log_softmax
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


def _widened(ops: NodeOps, scores: Value) -> Value:
    if scores.rank < 2:
        raise TypingError(f"the scores need at least two axes, and are {scores.type}")
    return ops.cast(scores, accumulator(scores.dtype))


@converts("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    ops: NodeOps,
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Value:
    if reduction not in ("none", "sum", "mean"):
        raise ModelError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
    logs = Term(ops, _widened(ops, x))
    batch, classes, *rest = x.shape
    target = with_shape(ops, target, (batch, *rest), "the target")
    labels = cast(Term(ops, ops.unsqueeze(target, [1])), i64)
    counts = filled(labels, True) if ignore_index is None else differs(labels, ignore_index)
    is_valid = where(counts, (labels >= 0) & (labels < size_as(ops, classes)), True)
    check(is_valid, ExecutionIndexError, "a target must be at least 0 and less than ", classes)
    weights = per_channel(with_shape(ops, weight, (classes,), "weight"), logs) if weight else None
    losses, mass = label_losses(logs, labels, counts, weights, 1)
    if reduction == "none":
        return ops.cast(ops.reshape(losses.value, target.shape), x.dtype)
    return cast(total(losses) / mass if reduction == "mean" else total(losses), x.dtype).value


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    ops: NodeOps,
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> list[Value]:
    logs = precise_log_softmax(ops, _widened(ops, scores), (1,))
    loss = negative_log_likelihood_loss(
        ops, logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return [ops.cast(x, scores.dtype) for x in (loss, logs)]
