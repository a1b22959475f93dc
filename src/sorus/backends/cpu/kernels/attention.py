"""Attention, a tile of queries at a time: the matrix of scores never exists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.decoding import MOST_QUERIES, Decoder, can_decode
from sorus.backends.cpu.kernels.heads import Head, Packing, Scoring
from sorus.backends.cpu.kernels.indexing import count_of
from sorus.backends.cpu.kernels.matrices import Matrix, Panels, product
from sorus.backends.cpu.kernels.tiles import ROWS
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.views import View

#: The queries of a task. The backward pass adds to the cotangents of k and v once for this many.
_BLOCK = 12 * ROWS
#: Several tiles of queries meet so many keys in turn. It is a whole number of any target's panels.
_KEYS_AT_ONCE = 128


@dataclass(frozen=True)
class Attention(Kernel):
    """Reads q, k, v and perhaps a bias, all with the batch axes of the result."""

    scoring: Scoring

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = Head(call, [*reads, *writes], reads[3:], self.scoring)
        q, k, v = reads[:3]
        decoder = Decoder(head) if can_decode(q, k, v) else None
        if decoder and dims.bounds(q.shape[-2])[1] <= MOST_QUERIES:
            decoder.write(*call.scratch((head.dtype, decoder.room)))
            return
        packings = head.by_key(k), head.by_feature(v, v.shape[-2])
        rows = _rows_at_once(head, packings)
        room = dims.maximum(rows * head.score_pitch, decoder.room if decoder else 0)
        (keys, values), (scores,) = head.workspace(packings, [room])
        if decoder:
            with kl.when(head.queries <= MOST_QUERIES):
                decoder.write(scores.start)
                kl.finish()

        at_once = call.size(rows)
        block = _BLOCK // at_once * at_once
        blocks = kl.ceil_div(head.queries, block)
        packed = kl.Var(0), kl.Var(0)
        for task in call.tasks(count_of(head.batches) * blocks, head.cycles):
            batch, begin = task // blocks, task % blocks * block
            matrices, following = head.matrices(batch), head.matrices(batch + 1)
            # Neighbouring heads may share their keys and values.
            sources = matrices[1].transposed(), matrices[2]
            for last, panels, source in zip(packed, (keys, values), sources, strict=True):
                with kl.when(last.value != source.start.address()):
                    last.value = source.start.address()
                    panels.pack(source)
            end = kl.lesser(begin + block, head.queries)
            for first in kl.loop(begin, end, at_once):
                own = scores.below(0, kl.lesser(end - first, at_once))
                _attend(head, keys, values, own, first, matrices, [*following[:3], following[-1]])


def _rows_at_once(head: Head, packings: Sequence[Packing]) -> Dim:
    """One tile's scores stay in the first-level cache. But keys and values that outgrow the second
    would be fetched for each tile, and then it better holds the scores of several."""
    room = kl.target().l2_bytes // head.dtype.itemsize
    packed = dims.total(each.depth * each.padded for each in packings)
    fitting = dims.minimum(dims.floordiv(room // 3 // ROWS, head.score_pitch), _BLOCK // ROWS)
    outgrows = dims.minimum(dims.floordiv(packed, room * 3 // 4), 1)
    return dims.maximum(outgrows * fitting, 1) * ROWS


def _attend(
    head: Head,
    keys: Panels,
    values: Panels,
    scores: Matrix,
    first: kl.Index,
    matrices: Sequence[Matrix],
    upcoming: Sequence[Matrix],
) -> None:
    """Compute as many rows of the result as `scores` has, and fetch the same rows of `upcoming`."""
    q, _, _, *bias, result = matrices
    factors = kl.stack(head.dtype, _BLOCK)

    def tiles() -> Iterator[tuple[kl.Index, Matrix, kl.Index]]:
        for row in kl.loop(0, scores.rows, ROWS):
            yield row, scores.below(row), head.keys_seen(first + row + ROWS)

    for matrix in upcoming[:2]:
        for row, _, _ in tiles():
            matrix.prefetch(first + row)
    for begin in kl.loop(0, head.keys_seen(first + scores.rows + ROWS), _KEYS_AT_ONCE):
        for row, tile, seen in tiles():
            keys.multiply_into(tile, q, first + row, kl.lesser(seen, begin + _KEYS_AT_ONCE), begin)
    for row, tile, _ in tiles():
        for matrix in upcoming[2:]:
            matrix.prefetch(first + row)
        for offset, factor in enumerate(head.softmax(tile, bias, first + row)):
            factors[row + offset] = factor
    for column, count in kl.vector_loop(0, result.columns, values.width):
        for row, tile, seen in tiles():
            sums = product(tile.tile(), 1, values.panel(column), 0, seen)
            mixed = [total * factors[row + offset] for offset, total in enumerate(sums)]
            result.store_tile(first + row, column, count, mixed)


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
        panels, (weights, by_scores) = head.workspace(packings, [_BLOCK * head.score_pitch] * 2)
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
