"""Scaled dot-product attention, on arguments that `sorus.nn` has checked."""

from sorus.frontends.compose.attention import Scores
from sorus.frontends.python.library.operands import stored
from sorus.frontends.python.networks.arguments import Tensor, checked, expect_broadcast, setting
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import Tracer, array
from sorus.ir.dtypes import accumulator


def _scores(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Scores:
    builder, queries, keys = ops(), checked(query, "query").value, checked(key, "key").value
    if mask is not None:
        mask = checked(mask, "attn_mask", dtype="bf")
        batch = builder.common_shape(queries.shape[:-2], keys.shape[:-2])
        expect_broadcast(mask, "attn_mask", (*batch, queries.shape[-2], keys.shape[-2]))
    return Scores(
        builder,
        queries,
        keys,
        None if mask is None else mask.value,
        scale=stored(scale, accumulator(queries.dtype)) if isinstance(scale, Tracer) else scale,
        causal=bool(setting(is_causal, "is_causal")),
    )


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    return array(_scores(query, key, mask, is_causal, scale).attend(checked(value, "value").value))


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """The matrix that `attend` multiplies the values by, and never holds."""
    return array(_scores(query, key, mask, is_causal, scale).weights())
