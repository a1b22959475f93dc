"""Attention, and rotary position embeddings."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ModelError, TypingError
from sorus.frontends.compose.attention import Scores, additive, merge_heads, split_heads
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, check, constant, counting, size_as, taken, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


def in_heads(ops: NodeOps, x: Value, heads: int | None, name: str) -> Value:
    """[batch, heads, length, size], from that or from [batch, length, heads * size]."""
    if x.rank == 4:
        if heads:
            ops.require_zero(
                x.shape[1] - heads, (f"{name} has ", x.shape[1], f" heads, not {heads}")
            )
        return x
    if x.rank != 3:
        raise TypingError(f"{name} must have three or four axes, and is {x.type}")
    if heads is None or heads < 1:
        raise ModelError(f"{name} has three axes, and so needs a positive number of heads")
    return split_heads(ops, x, heads)


def matched(ops: NodeOps, q: Value, k: Value, v: Value) -> tuple[Value, Value]:
    """Keys and values in heads, checked against the queries and each other."""
    k = with_shape(ops, k, (q.shape[0], *k.shape[1:3], q.shape[3]), "the keys")
    return k, with_shape(ops, v, (*k.shape[:3], v.shape[3]), "the values")


def with_past(
    ops: NodeOps, k: Value, v: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value, Dim]:
    """All keys and values, and how many of them are past."""
    if past_key is None and past_value is None:
        return k, v, 0
    if past_key is None or past_value is None or past_key.rank != 4:
        raise ModelError("past keys and values must come together, and have four axes")
    length = past_key.shape[2]
    k, v = (
        ops.emit(
            P.concat, with_shape(ops, old, (*x.shape[:2], length, x.shape[3]), name), x, axis=2
        )
        for old, x, name in ((past_key, k, "the past keys"), (past_value, v, "the past values"))
    )
    return k, v, length


def in_window(queries: Dim, keys: Dim, offset: Term, left: int, right: int) -> list[Term]:
    """Conditions for the query at `offset + i` to see key j. A side of -1 has no bound."""
    lead = counting(offset.ops, keys) - (counting(offset.ops, queries, 1) + offset)
    return [side <= most for side, most in ((-lead, left), (lead, right)) if most >= 0]


def hidden(bias: Term | None, conditions: Sequence[Term], like: Value) -> Term | None:
    """`bias`, with -inf wherever one of the conditions fails."""
    for condition in conditions:
        bias = where(condition, bias or constant(condition.ops, 0, like.dtype), -math.inf)
    return bias


def attended(
    ops: NodeOps,
    q: Value,
    k: Value,
    v: Value,
    bias: Term | None,
    *,
    scale: float | None,
    softcap: float,
    causal: bool = False,
    shown: int | None = None,
) -> list[Value]:
    """The result in heads and, if one is to be `shown`, a stage of the scores: the products, those
    capped, those with the bias, or the weights. Either option keeps all scores in memory."""
    is_fused = softcap <= 0 and shown is None
    if causal and not is_fused:
        bias = hidden(bias, in_window(q.shape[2], k.shape[2], size_as(ops, 0), -1, 0), q)
    scores = Scores(
        ops, q, k, bias.value if bias else None, scale=scale, causal=causal, grouped=True
    )
    shape = (*q.shape[:3], v.shape[3])
    if is_fused:
        return [with_shape(ops, scores.attend(v), shape, "the result")]
    products = Term(ops, scores.products())
    capped = (products / softcap).emit(P.tanh) * softcap if softcap > 0 else products
    total = capped + bias if bias else capped
    is_blind = total.emit(P.reduce_max, axes=(3,)).equals(-math.inf)
    weights = where(is_blind, 0, where(is_blind, 0, total).emit(P.softmax, axes=(3,)))
    result = with_shape(ops, scores.mix(weights.value, v), shape, "the result")
    return [result] if shown is None else [result, (products, capped, total, weights)[shown].value]


def _padded_mask(ops: NodeOps, mask: Value, keys: Dim) -> Value:
    """From opset 24, a mask may leave out the last keys, which are then hidden."""
    if ops.opset < 24 or mask.rank == 0 or mask.shape[-1] == keys:
        return mask
    none = (0,) * mask.rank
    filler = ops.scalar(-math.inf, mask.dtype)
    return ops.emit(P.pad, mask, filler, low=none, high=(*none[1:], keys - mask.shape[-1]))


@converts("Attention")
def attention(
    ops: NodeOps,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise ModelError("a window's size is below -1, or qk_matmul_output_mode is not 0 to 3")
    if nonpad_kv_seqlen and past_key:
        raise ModelError("nonpad_kv_seqlen can't be combined with past keys")
    q = in_heads(ops, query, q_num_heads, "Q")
    k, v = in_heads(ops, key, kv_num_heads, "K"), in_heads(ops, value, kv_num_heads, "V")
    present_key, present_value, past = with_past(ops, *matched(ops, q, k, v), past_key, past_value)
    wide = f64 if softmax_precision == TensorProto.DOUBLE else accumulator(q.dtype)
    q, k, v = (ops.cast(x, wide) for x in (q, present_key, present_value))
    (batch, _, queries, _), keys = q.shape, k.shape[2]

    offset, conditions = size_as(ops, past), []
    if nonpad_kv_seqlen:
        lengths = with_shape(ops, nonpad_kv_seqlen, (batch,), "nonpad_kv_seqlen")
        ends = Term(ops, ops.unsqueeze(lengths, (1, 2, 3)))
        offset, conditions = ends - size_as(ops, queries), [counting(ops, keys) < ends]
    # Without an offset, the kernel itself skips what is hidden.
    causal = bool(is_causal) and past == 0 and not nonpad_kv_seqlen
    right = 0 if is_causal and not causal else right_window_size
    conditions += in_window(queries, keys, offset, left_window_size, right)
    given = attn_mask and _padded_mask(ops, additive(ops, attn_mask, wide), keys)
    given = given and ops.fitted(given, (*q.shape[:3], keys))
    bias = hidden(Term(ops, given) if given else None, conditions, q)

    stage = qk_matmul_output_mode if ops.output_count == 4 else None
    found = attended(ops, q, k, v, bias, scale=scale, softcap=softcap, causal=causal, shown=stage)
    result, *shown = (ops.cast(x, query.dtype) for x in found)
    result = merge_heads(ops, result) if query.rank == 3 else result
    return [result, present_key, present_value, *shown]


def at_positions(table: Value, positions: Term) -> Value:
    """Rows of a table. Unlike an index, a position never counts from the end."""
    if table.rank != 2:
        raise TypingError(f"a table of positions must be a matrix, not {table.type}")
    check(positions >= 0, ExecutionIndexError, "an index is negative")
    return taken(Term(positions.ops, table), positions).value


def rotated(ops: NodeOps, x: Value, cos: Value, sin: Value, size: Dim, interleaved: int) -> Value:
    """Turn pairs among the first `size` features of `x`, which is in heads, by the angles whose
    cosines and sines are [batch or 1, length, size / 2]."""
    (batch, heads, length, features), half, wide = x.shape, size // 2, accumulator(x.dtype)
    problem = dims.maximum(size % 2, size - features, -size, 0)
    ops.require_zero(problem, ("can't rotate ", size, " of ", features, " features in pairs"))

    def angles(table: Value, name: str) -> Term:
        table = with_shape(
            ops, table, (1 if table.shape[:1] == (1,) else batch, length, half), name
        )
        return cast(Term(ops, ops.unsqueeze(table, [1])), wide)

    c, s = angles(cos, "the cosines"), angles(sin, "the sines")
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    a, b = (cast(Term(ops, ops.slice_axis(x, 3, start, half, step)), wide) for start in starts)
    parts = [cast(part, x.dtype).value for part in (c * a - s * b, s * a + c * b)]
    if interleaved:
        pairs = ops.emit(P.concat, *(ops.unsqueeze(part, [4]) for part in parts), axis=4)
        parts = [ops.reshape(pairs, (batch, heads, length, 2 * half))]
    if size != features:
        parts.append(ops.slice_axis(x, 3, size, features - size))
    return ops.reshape(ops.emit(P.concat, *parts, axis=3) if parts[1:] else parts[0], x.shape)


@converts("RotaryEmbedding")
def rotary_embedding(
    ops: NodeOps,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Value:
    heads, tables = in_heads(ops, x, num_heads, "X"), [cos_cache, sin_cache]
    if position_ids:
        tables = [at_positions(table, Term(ops, position_ids)) for table in tables]
    cos, sin = tables
    result = rotated(ops, heads, cos, sin, rotary_embedding_dim or heads.shape[3], interleaved)
    return merge_heads(ops, result) if x.rank == 3 else result
