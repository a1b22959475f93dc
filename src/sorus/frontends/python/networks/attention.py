"""Scaled dot-product attention, on arguments that `sorus.nn` has checked."""

import math

from sorus import primitives as P
from sorus.frontends.python.library.operands import stored
from sorus.frontends.python.library.terms import cast, constant, size_as, term, where
from sorus.frontends.python.networks.arguments import Tensor, checked, expect_broadcast, setting
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import Tracer, array
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import accumulator, boolean
from sorus.ir.graph import Value
from sorus.primitives.attention import scoring, weights_of
from sorus.primitives.rules import Term, apply
from sorus.primitives.shapes import aligned


def _with_batch(x: Value, batch: Shape) -> Value:
    """`x` with the broadcasting of its leading axes that depends on run-time sizes spelled out."""
    own = aligned(x.shape, len(batch) + 2)
    leading = [1 if have == 1 else want for have, want in zip(own, batch, strict=False)]
    return ops().broadcast(ops().reshape(x, own), (*leading, *own[-2:]))


class _Scores:
    """`queries @ keys.T * scale + bias`, in parts."""

    def __init__(
        self, query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
    ) -> None:
        builder = ops()
        queries, keys = checked(query, "query").value, checked(key, "key").value
        self.dtype, depth = queries.dtype, queries.shape[-1]
        self.batch = builder.common_shape(queries.shape[:-2], keys.shape[:-2])
        self.shape = (*self.batch, queries.shape[-2], keys.shape[-2])
        if isinstance(scale, Tracer) or (scale is None and not isinstance(depth, int)):
            wide = accumulator(self.dtype)
            usual = 1 / apply(P.sqrt, size_as(depth, wide))
            factor = usual if scale is None else term(stored(scale, wide))
            queries, scale = cast(cast(term(queries), wide) * factor, self.dtype).value, 1.0
        self.scale = max(dims.evaluate(depth, {}), 1) ** -0.5 if scale is None else float(scale)
        self.queries, self.keys = _with_batch(queries, self.batch), _with_batch(keys, self.batch)
        self.bias = [] if mask is None else [self._additive(mask).value]
        self.attrs = scoring(self.scale, bool(setting(is_causal, "is_causal")), mask is not None)

    def _additive(self, mask: Tensor) -> Term:
        builder, mask = ops(), checked(mask, "attn_mask", dtype="bf")
        own = aligned(mask.dims, len(self.shape))
        expect_broadcast(mask, "attn_mask", self.shape)
        wanted = [1 if have == 1 else want for have, want in zip(own, self.shape, strict=True)]
        terms = term(builder.broadcast(builder.reshape(mask.value, own), wanted))
        if mask.dtype == boolean:
            return where(terms, constant(0, self.dtype), -math.inf)
        return cast(terms, self.dtype)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    scores = _Scores(query, key, mask, is_causal, scale)
    values = checked(value, "value").value
    batch = ops().common_shape(scores.batch, values.shape[:-2])
    inputs = [_with_batch(x, batch) for x in (scores.queries, scores.keys, values)]
    return array(ops().emit(P.attention, *inputs, *scores.bias, **scores.attrs))


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """The matrix that `attend` multiplies the values by, and never holds."""
    scores, builder = _Scores(query, key, mask, is_causal, scale), ops()
    wide = accumulator(scores.dtype)
    inputs = [builder.cast(x, wide) for x in (scores.queries, scores.keys, *scores.bias)]
    return array(builder.cast(weights_of(builder, *inputs, **scores.attrs), scores.dtype))
