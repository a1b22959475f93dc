"""Launching attention and its gradient."""

from collections.abc import Sequence

from sorus.backends.cuda.lowering import CudaLowering
from sorus.backends.cuda.products.flash import (
    FEATURES,
    KEYS,
    QUERIES,
    STATISTICS,
    VALUES,
    Attention,
    Blocking,
    KeyGradient,
    QueryGradient,
)
from sorus.backends.cuda.products.kernel import dot_side
from sorus.backends.cuda.products.launching import placed
from sorus.backends.cuda.products.tiling import MULTIPROCESSORS, expected
from sorus.backends.lowering import flops_of
from sorus.backends.selection import attention_operands
from sorus.ir import dims
from sorus.ir.dtypes import accumulator, f32
from sorus.ir.graph import Node
from sorus.ir.types import TensorType
from sorus.schedule.views import View

#: By the bytes of an element, from narrow heads to wide. Each fits the registers, and 99 KB of
#: shared memory.
_FORWARD = {
    2: [Blocking(128, 64, 64, 8, 3), Blocking(128, 64, 128, 8, 2), Blocking(64, 16, 256, 8, 2)],
    4: [Blocking(64, 32, 64, 8, 2), Blocking(32, 32, 128, 8, 2)],
    8: [Blocking(32, 16, 64, 4, 1)],
}
_BY_QUERY = {
    2: [Blocking(64, 64, 64, 4, 2), Blocking(64, 32, 128, 4, 2)],
    4: [Blocking(32, 32, 64, 8, 2)],
    8: [Blocking(16, 16, 32, 4, 1)],
}


#: It holds two sums, which leave room for fewer scores.
_BY_KEY = _BY_QUERY | {2: [Blocking(128, 32, 64, 8, 3), Blocking(64, 32, 128, 4, 2)]}
_Q, _K, _V = (QUERIES, FEATURES), (KEYS, FEATURES), (KEYS, VALUES)
_RESULT, _BIAS = (QUERIES, VALUES), (QUERIES, KEYS)


def launch_attention(lowering: CudaLowering, node: Node, *inputs: View) -> View:
    result, reads = lowering.placement.of(node.output), attention_operands(node, inputs)
    views = [*_placed(reads, reads, [_Q, _K, _V, _BIAS]), *_placed(reads, [result], [_RESULT])]
    if not node.attrs["causal"]:
        views = _with_heads_as_queries(views)
    settings = lowering.tf32 and result.dtype == f32, len(reads) > 3
    kernel = Attention(_blocking(_FORWARD, views[0], views[3:-1], QUERIES), *settings, **node.attrs)
    lowering.launch(node.op.name, kernel, views[:-1], views[-1:], flops=flops_of(node))
    return result


def launch_gradient(lowering: CudaLowering, node: Node, *inputs: View) -> list[View]:
    results, given = [*map(lowering.placement.of, node.outputs)], attention_operands(node, inputs)
    reads = _placed(given, given, [_Q, _K, _V, _RESULT, _BIAS])
    by_q, by_k, by_v = _placed(given, results, [_Q, _K, _V])
    q, name = reads[0], node.op.name
    each = TensorType(accumulator(q.dtype), q.shape[:KEYS])
    statistics = [lowering.fresh(each).extended(q.shape[KEYS:]) for _ in range(STATISTICS)]
    settings = lowering.tf32 and q.dtype == f32, len(reads) > 4
    first = QueryGradient(_blocking(_BY_QUERY, q, reads[4:], QUERIES), *settings, **node.attrs)
    lowering.launch(name, first, reads, [by_q, *statistics])
    second = KeyGradient(_blocking(_BY_KEY, q, reads[4:], KEYS), *settings, **node.attrs)
    lowering.launch(name, second, [*reads, *statistics], [by_k, by_v], flops=flops_of(node))
    return results


def _placed(
    inputs: Sequence[View], matrices: Sequence[View], axes: Sequence[tuple[int, int]]
) -> list[View]:
    q, k, v, *_ = inputs
    shape = *q.shape[:-1], k.shape[-2], q.shape[-1], v.shape[-1]
    return [
        placed(view, [*range(q.rank - 2), *(len(shape) + axis for axis in pair)], shape)
        for view, pair in zip(matrices, axes, strict=False)
    ]


def _with_heads_as_queries(views: list[View]) -> list[View]:
    """Heads of one query each that share their keys and values can read them once."""
    q, k, v, *_ = views
    batch = range(q.rank + QUERIES)
    shared = [i for i in batch if k.strides[i] == v.strides[i] == 0 and q.shape[i] != 1]
    if q.shape[QUERIES] != 1 or not shared:
        return views
    order = list(range(q.rank))
    order[shared[-1]], order[QUERIES] = order[QUERIES], shared[-1]
    return [view.transposed(order) for view in views]


def _blocking(
    table: dict[int, list[Blocking]], q: View, bias: Sequence[View], held: int
) -> Blocking:
    choices, features = table[q.dtype.itemsize], dims.maximum(*q.shape[FEATURES:])
    fitting = (x for x in choices if isinstance(features, int) and features <= x.features)
    # Chunks are loaded in an inner loop, so the outer one has nothing to fetch ahead.
    best = next(fitting, choices[0]._replace(met=choices[0].met // 2, stages=1))
    # A whole tile of the bias takes registers and shared memory too.
    has_tiles = any(x.strides[QUERIES] != 0 and x.strides[KEYS] != 0 for x in bias)
    met = dot_side(q.shape[KEYS if held == QUERIES else QUERIES], best.met // (1 + has_tiles))
    all_rows = expected(dims.product(q.shape[:QUERIES]) * q.shape[held])
    most = best.held if all_rows >= best.held * MULTIPROCESSORS else min(best.held, 64)
    rows = dot_side(q.shape[held], most)
    return best._replace(held=rows, met=met, warps=best.warps if rows == best.held else 4)
