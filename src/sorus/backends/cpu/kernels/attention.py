"""Attention, a tile of queries at a time: the matrix of scores never exists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.heads import Head, Scoring
from sorus.backends.cpu.kernels.indexing import count_of, is_one
from sorus.backends.cpu.kernels.matrices import Matrix, Panels, product
from sorus.backends.cpu.kernels.tiles import ROWS
from sorus.ir import dims
from sorus.schedule.views import View

#: The queries of a task. The backward pass adds to the cotangents of k and v once for this many.
_BLOCK = 12 * ROWS


@dataclass(frozen=True)
class Attention(Kernel):
    """Reads q, k, v and perhaps a bias, all with the batch axes of the result."""

    scoring: Scoring

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = Head(call, [*reads, *writes], reads[3:], self.scoring)
        packings = head.by_key(reads[1]), head.by_feature(reads[2], reads[2].shape[-2])
        (keys, values), (scores,) = head.workspace(packings, [ROWS])
        blocks = kl.ceil_div(head.queries, _BLOCK)
        packed = kl.Var(-1)
        for task in call.tasks(count_of(head.batches) * blocks, head.cycles):
            batch, begin = task // blocks, task % blocks * _BLOCK
            q, k, v, *bias, result = head.matrices(batch)
            with kl.when(packed.value != batch):
                packed.value = batch
                keys.pack(k.transposed())
                values.pack(v)
            matrices = q, scores, result, *bias
            # One query, as in decoding, would waste most of a tile.
            if dims.bounds(reads[0].shape[-2])[0] <= 1:
                with kl.when(head.queries == 1):
                    _attend(head, keys, values, 0, [replace(x, height=1) for x in matrices], ())
            if not is_one(head.queries):
                end = kl.select(kl.as_value(head.queries) == 1, 0, head.queries)
                following = head.matrices(batch + 1)
                for first in kl.loop(begin, kl.lesser(begin + _BLOCK, end), ROWS):
                    _attend(head, keys, values, first, matrices, [*following[:3], following[-1]])


def _attend(
    head: Head,
    keys: Panels,
    values: Panels,
    first: kl.Index,
    matrices: Sequence[Matrix],
    upcoming: Sequence[Matrix],
) -> None:
    """Compute one tile of the result, and meanwhile fetch the same rows of `upcoming`."""
    q, scores, result, *bias = matrices
    seen = head.keys_seen(first + q.height)
    for matrix in upcoming[:2]:
        matrix.prefetch(first)
    keys.multiply_into(scores, q, first, seen)
    for matrix in upcoming[2:]:
        matrix.prefetch(first)
    factors = head.softmax(scores, bias, first)
    for column, count in kl.vector_loop(0, result.columns, values.width):
        sums = product(scores.tile(), 1, values.panel(column), 0, seen)
        mixed = [total * factor for total, factor in zip(sums, factors, strict=True)]
        result.store_tile(first, column, count, mixed)


@dataclass(frozen=True)
class AttentionGradient(Kernel):
    """Reads q, k, v, the result's cotangent and perhaps a bias, and writes the cotangents of q, k
    and v. It computes the weights again. A task is a whole head, so that threads share no sum."""

    scoring: Scoring

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = Head(call, [*reads, *writes], reads[4:], self.scoring)
        packings = [
            *map(head.by_key, reads[1:3]),
            head.by_feature(reads[1], reads[1].shape[-2]),
            *(head.by_feature(view, _BLOCK) for view in (reads[0], reads[3])),
            *(head.by_feature(view, view.shape[-2] + ROWS) for view in reads[1:3]),
        ]
        panels, (weights, by_scores) = head.workspace(packings, [_BLOCK] * 2)
        keys, values, key_rows, query_rows, g_rows, by_keys, by_values = panels
        for batch in call.tasks(count_of(head.batches), 3 * head.cycles):
            q, k, v, g, *bias, by_q, by_k, by_v = head.matrices(batch)
            following = head.matrices(batch + 1)
            keys.pack(k.transposed())
            values.pack(v.transposed())
            key_rows.pack(k)
            by_keys.clear()
            by_values.clear()
            for begin in kl.loop(0, head.queries, _BLOCK):
                count = kl.lesser(head.queries - begin, _BLOCK)
                for row in kl.loop(0, count, ROWS):
                    first, seen = begin + row, head.keys_seen(begin + row + ROWS)
                    own_weights, own_by_scores = weights.below(row), by_scores.below(row)
                    for matrix in following[:2]:
                        matrix.prefetch(first)
                    keys.multiply_into(own_weights, q, first, seen)
                    for matrix in following[2:4]:
                        matrix.prefetch(first)
                    values.multiply_into(own_by_scores, g, first, seen)
                    by_q.prefetch(first)
                    factors = head.softmax(own_weights, bias, first)
                    head.softmax_gradient(own_weights, own_by_scores, factors, seen)
                    for column, active in kl.vector_loop(0, by_q.columns, key_rows.width):
                        tile = product(own_by_scores.tile(), 1, key_rows.panel(column), 0, seen)
                        by_q.store_tile(first, column, active, tile)
                query_rows.pack(q.below(begin, count))
                g_rows.pack(g.below(begin, count))
                for key in kl.loop(0, head.keys_seen(begin + count), ROWS):
                    # Earlier tiles of queries have left these keys out.
                    start = kl.greater(key - begin, 0) if self.scoring.causal else 0
                    for target, sums, left, right in (
                        (by_k, by_keys, by_scores, query_rows),
                        (by_v, by_values, weights, g_rows),
                    ):
                        target.prefetch(key)
                        strip = left.beside(key, ROWS)
                        for column in kl.loop(0, sums.columns, sums.width):
                            sums.add_product(key, column, strip, right, start, count)
            by_keys.unpack(by_k)
            by_values.unpack(by_v)
