"""The attention operators of ONNX Runtime's domain, as its CPU provider computes them."""

import itertools
from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError, UnsupportedError
from sorus.frontends.compose.attention import Scores, merge_heads
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, check, constant, counting, reshaped, size_as, where
from sorus.frontends.onnx.declarations import MICROSOFT, declare
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators import attention as A
from sorus.frontends.onnx.operators.fused_layers import biased
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term

# An attribute that is declared, and that its converter lacks, is refused unless it is the default.
_SCORING = {"num_heads": int, "scale": 0.0}
_MASKING = {"unidirectional": 0, "mask_filter_value": -10000.0}
declare(
    "Attention",
    "input weights bias? mask_index:int32? past? attention_bias? past_sequence_length:int32?",
    "output present?",
    MICROSOFT,
    **_SCORING,
    **_MASKING,
    qkv_hidden_sizes=tuple,
    past_present_share_buffer=0,
    do_rotary=0,
    rotary_embedding_dim=0,
)
declare(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask:int32? attention_bias? past_key? past_value? "
    "past_sequence_length:int32? cache_indirection:int32?",
    "output present_key? present_value? qk:V?",
    MICROSOFT,
    **_SCORING,
    **_MASKING,
)
declare(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k:int32 total_sequence_length:int32 "
    "cos_cache? sin_cache? position_ids:int64? attention_bias? head_sink? k_scale:float? "
    "v_scale:float? q_norm_weight? k_norm_weight? query_seqlens:int32?",
    "output present_key? present_value? output_qk?",
    MICROSOFT,
    **_SCORING,
    kv_num_heads=int,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=-1,
    causal=1,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
    qk_norm_epsilon=1e-6,
)
declare(
    "RotaryEmbedding",
    "input position_ids:int64 cos_cache sin_cache",
    "output",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
    is_packed_batching=0,
)


def _refuse(inputs: Sequence[Value | None], after: str) -> None:
    if any(inputs):
        raise UnsupportedError(f"its inputs after {after} are not supported")


def _pieces(ops: NodeOps, x: Value, sizes: Sequence[Dim]) -> list[Value]:
    """Along the last axis, which they must fill."""
    x = with_shape(ops, x, (*x.shape[:-1], dims.total(sizes)), "the packed tensor")
    starts = [0, *itertools.accumulate(sizes)]
    return [ops.slice_axis(x, x.rank - 1, *place) for place in zip(starts, sizes, strict=False)]


def _is_key(ops: NodeOps, mask: Value, batch: Dim, queries: Dim, keys: Dim) -> Term:
    """Where a key is no padding, from a mask of 0 and 1, or from ends and perhaps starts."""
    if mask.rank in (2, 3):
        shaped = ops.unsqueeze(mask, range(1, 5 - mask.rank))
        return Term(ops, ops.fitted(shaped, (batch, 1, queries, keys))) > 0
    if mask.rank != 1 or mask.shape[0] == 3 * batch + 2:
        raise UnsupportedError(f"a mask of type {mask.type} is not supported")
    count = 2 if mask.shape[0] == 2 * batch else 1
    ends, *starts = (
        reshaped(cast(Term(ops, part), i64), (batch, 1, 1, 1))
        for part in _pieces(ops, mask, [batch] * count)
    )
    place = counting(ops, keys)
    return (place < ends) & (place >= starts[0]) if starts else place < ends


def _attended(
    ops: NodeOps,
    heads: Sequence[Value],
    past: Dim,
    mask: Value | None,
    extra: Value | None,
    scale: float,
    unidirectional: int,
    filler: float,
) -> Value:
    q, k, v = (ops.cast(x, accumulator(x.dtype)) for x in heads)
    (batch, count, queries, _), keys = q.shape, k.shape[2]
    ops.require_zero(k.shape[1] - count, ("the keys and the queries need as many heads",))
    bias = None
    if extra:
        bias = cast(Term(ops, ops.fitted(extra, (batch, count, queries, keys))), q.dtype)
    if mask:
        padding = where(_is_key(ops, mask, batch, queries, keys), constant(ops, 0, q.dtype), filler)
        bias = bias + padding if bias else padding
    causal = bool(unidirectional) and past == 0
    if unidirectional and not causal:
        bias = A.hidden(bias, A.in_window(queries, keys, size_as(ops, past), -1, 0), q)
    scores = Scores(ops, q, k, bias.value if bias else None, scale=scale or None, causal=causal)
    return ops.cast(merge_heads(ops, scores.attend(v)), heads[0].dtype)


@converts("Attention", MICROSOFT)
def attention(
    ops: NodeOps,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *rest: Value | None,
    num_heads: int,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
    qkv_hidden_sizes: Sequence[int] = (),
) -> list[Value]:
    _refuse(rest, "attention_bias")
    if (x.rank, weights.rank) != (3, 2) or len(qkv_hidden_sizes) not in (0, 3):
        raise TypingError(f"can't project {x.type} by {weights.type} to queries, keys and values")
    projected = biased(ops, ops.matmul(x, weights), bias)
    parts = _pieces(ops, projected, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    q, k, v = (A.in_heads(ops, part, num_heads, "the projection") for part in parts)
    k, v = A.matched(ops, q, k, v)
    length: Dim = 0
    if past:
        past = with_shape(ops, past, (2, *k.shape[:2], *past.shape[3:4], k.shape[3]), "past")
        halves = (ops.reshape(ops.slice_axis(past, 0, i, 1), past.shape[1:]) for i in (0, 1))
        k, v, length = A.with_past(ops, k, v, *halves)
    options = scale, unidirectional, mask_filter_value
    result = _attended(ops, (q, k, v), length, mask_index, attention_bias, *options)
    if ops.output_count == 1:
        return [result]
    return [result, ops.emit(P.concat, *(ops.unsqueeze(part, [0]) for part in (k, v)), axis=0)]


def _unpacked(ops: NodeOps, x: Value, count: int) -> list[Value]:
    """[batch, length, heads, count, size] as `count` tensors of [batch, length, heads * size]."""
    x = with_shape(ops, x, (*x.shape[:3], count, *x.shape[4:5]), "the packed input")
    if x.rank != 5:
        raise TypingError(f"a packed input needs five axes, and is {x.type}")
    batch, length, heads, _, size = x.shape
    parts = (ops.slice_axis(x, 3, i, 1) for i in range(count))
    return [ops.reshape(part, (batch, length, heads * size)) for part in parts]


@converts("MultiHeadAttention", MICROSOFT)
def multi_head_attention(
    ops: NodeOps,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *rest: Value | None,
    num_heads: int,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
) -> list[Value]:
    _refuse(rest, "past_value")
    if key and value:
        parts = [query, key, value]
    else:
        parts = [query, *_unpacked(ops, key, 2)] if key else _unpacked(ops, query, 3)
    heads = [A.in_heads(ops, part, num_heads, "an input") for part in parts]
    if bias:
        shifts = _pieces(ops, bias, [x.shape[1] * x.shape[3] for x in heads])
        # Keys and values that come in heads are from a cache, and have had their bias.
        heads = [
            A.in_heads(ops, biased(ops, part, shift), num_heads, "an input")
            if part.rank == 3
            else part
            for part, shift in zip(parts, shifts, strict=True)
        ]
    k, v, past = A.with_past(ops, *A.matched(ops, *heads), past_key, past_value)
    options = scale, unidirectional, mask_filter_value
    return [
        _attended(ops, (heads[0], k, v), past, key_padding_mask, attention_bias, *options),
        k,
        v,
    ]


def _turned(
    ops: NodeOps, x: Value, tables: Sequence[Value], positions: Term, interleaved: int
) -> Value:
    cos, sin = (A.at_positions(table, positions) for table in tables)
    return A.rotated(ops, x, cos, sin, 2 * cos.shape[-1], interleaved)


@converts("RotaryEmbedding", MICROSOFT)
def rotary_embedding(
    ops: NodeOps,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int,
    num_heads: int,
    rotary_embedding_dim: int,
) -> Value:
    if cos_cache.rank != 2:
        raise TypingError(f"cos_cache must be a matrix, not {cos_cache.type}")
    size = 2 * cos_cache.shape[1]
    if x.rank == 3 and not num_heads:
        count = x.shape[2] // size if size != 0 else 0
        if not isinstance(count, int):
            raise UnsupportedError("with symbolic sizes of heads, num_heads must be given")
        num_heads = count
    heads = A.in_heads(ops, x, num_heads, "the input")
    ops.require_zero(
        size - (rotary_embedding_dim or heads.shape[3]), ("cos_cache has the wrong width",)
    )
    positions = Term(ops, position_ids)
    if position_ids.rank < 2:
        positions = reshaped(positions, (1, 1)) + counting(ops, heads.shape[2])
    result = _turned(ops, heads, (cos_cache, sin_cache), positions, interleaved)
    return merge_heads(ops, result) if x.rank == 3 else result


def _appended(ops: NodeOps, past: Value | None, new: Value, starts: Term, room: Dim) -> Value:
    """A cache of `room` rows, with `new` from `starts` on, and zeros after it."""
    batch, heads, length, size = new.shape
    zero = ops.scalar(0, new.dtype)
    cache = ops.broadcast(zero, (batch, heads, room, size))
    if past:
        past = with_shape(ops, past, (batch, heads, *past.shape[2:3], size), "the cache")
        kept = where(counting(ops, past.shape[2], 1) < starts, Term(ops, past), 0).value
        cache = ops.emit(P.pad, kept, zero, low=(0,) * 4, high=(0, 0, room - past.shape[2], 0))
    firsts = reshaped(counting(ops, batch * heads), (batch, heads, 1, 1)) * size_as(ops, room)
    rows = ops.reshape((firsts + starts + counting(ops, length, 1)).value, new.shape[:3])
    flat = ops.reshape(cache, (batch * heads * room, size))
    return ops.reshape(ops.emit(P.scatter, flat, rows, new, axis=0, add=False), cache.shape)


@converts("GroupQueryAttention", MICROSOFT)
def group_query_attention(
    ops: NodeOps,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    *rest: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    local_window_size: int,
    do_rotary: int,
    rotary_interleaved: int,
    smooth_softmax: int,
) -> list[Value]:
    _refuse(rest, "sin_cache")
    if smooth_softmax > 0 or local_window_size == 0:
        raise UnsupportedError("smooth_softmax and a local_window_size of 0 are not supported")
    if query.rank != 3 or min(num_heads, kv_num_heads) < 1 or (past_key and past_key.rank != 4):
        raise ModelError("it needs a query of three axes, a cache of four, and heads")
    counts = num_heads, kv_num_heads, kv_num_heads
    if not (key and value):
        size = query.shape[2] // sum(counts)
        query, key, value = _pieces(ops, query, [count * size for count in counts])
    q, k, v = (
        A.in_heads(ops, x, n, "an input") for x, n in zip((query, key, value), counts, strict=True)
    )
    batch, _, length, _ = q.shape
    k, v = A.matched(ops, q, with_shape(ops, k, (*k.shape[:2], length, k.shape[3]), "key"), v)

    total = ops.size_from(ops.cast(ops.as_scalar(total_sequence_length, "the total length"), i64))
    room = dims.maximum(total, past_key.shape[2] if past_key else 0)
    ends = reshaped(cast(Term(ops, seqlens_k), i64), (batch, 1, 1, 1)) + 1
    # A first prompt may be padded on the right.
    starts = where(size_as(ops, total - length).equals(0), 0, ends - size_as(ops, length))
    fits = (starts >= 0) & (starts <= size_as(ops, past_key.shape[2] if past_key else 0))
    check(
        fits & (ends <= size_as(ops, total)), ExecutionValueError, "seqlens_k doesn't fit the cache"
    )
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        positions = reshaped(starts, (batch, 1)) + counting(ops, length)
        q, k = (
            _turned(ops, x, (cos_cache, sin_cache), positions, rotary_interleaved) for x in (q, k)
        )
    present = [
        _appended(ops, old, new, starts, room) for old, new in ((past_key, k), (past_value, v))
    ]

    q, k, v = (ops.cast(x, accumulator(x.dtype)) for x in (q, *present))
    seen = A.in_window(length, room, starts, max(local_window_size - 1, -1), 0)
    bias = A.hidden(None, [*seen, counting(ops, room) < ends], q)
    result, *_ = A.attended(ops, q, k, v, bias, scale=scale or None, softcap=softcap)
    return [ops.cast(merge_heads(ops, result), query.dtype), *present]
