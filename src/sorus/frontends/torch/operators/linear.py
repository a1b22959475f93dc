"""Matrix products and attention."""

import math
from typing import Any

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.compose.attention import Scores, additive
from sorus.frontends.compose.reductions import log_sum_exp
from sorus.frontends.compose.terms import counting, where
from sorus.frontends.torch.node_ops import NodeOps, Operand, exactly
from sorus.frontends.torch.operators.elementwise import operand
from sorus.frontends.torch.registry import converts
from sorus.ir.graph import Value
from sorus.primitives.rules import Term

_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


@converts("mm bmm mv dot")
def product(ops: NodeOps, a: Value, b: Value) -> Value:
    return ops.matmul(a, exactly(ops, b, (*a.shape[:-2], *b.shape[a.rank == 3 :])))


@converts("addmm baddbmm addmv")
def product_and_sum(
    ops: NodeOps, x: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand
) -> Value:
    def scaled(term: Value, factor: Operand) -> Term:
        return operand(ops, term) if factor == 1 else operand(ops, term) * operand(ops, factor)

    result = scaled(product(ops, a, b), alpha)
    return (result if beta == 0 else result + scaled(x, beta)).value


def _scores(
    ops: P.Ops, q: Value, k: Value, dropout: float, causal: bool, mask: Value | None, scale: Any
) -> Scores:
    if dropout:
        raise UnsupportedError("PyTorch's attention kernel for the CPU has no dropout")
    return Scores(ops, q, k, mask, scale=scale, causal=causal, grouped=True)


@converts(_ATTENTION)
def attention(
    ops: NodeOps,
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | None,
) -> tuple[Value, Value | None]:
    scores = _scores(ops, q, k, dropout, causal, attn_mask, scale)
    if not ops.wants(1):
        return scores.attend(v), None
    logits = Term(ops, scores.products())
    if attn_mask:
        logits += Term(ops, additive(ops, attn_mask, logits.value.dtype))
    if causal:
        is_seen = counting(ops, k.shape[-2]) <= counting(ops, q.shape[-2], 1)
        logits = where(is_seen, logits, -math.inf)
    totals = log_sum_exp(logits, axes=(q.rank - 1,))
    return scores.attend(v), where(totals.equals(-math.inf), 0, totals).value


@converts(f"{_ATTENTION}_backward", recomputes="out logsumexp")
def attention_backward(
    ops: NodeOps,
    g: Value,
    q: Value,
    k: Value,
    v: Value,
    out: Value | None,
    logsumexp: Value | None,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | None,
) -> list[Value]:
    if out or logsumexp:
        raise UnsupportedError("attention's backward operator is only supported through autograd")

    def forward(ops: P.Ops, q: Value, k: Value, v: Value) -> Value:
        return _scores(ops, q, k, dropout, causal, attn_mask, scale).attend(v)

    return ops.gradients(forward, g, q, k, v)
