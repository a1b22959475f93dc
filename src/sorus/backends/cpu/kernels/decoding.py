"""Attention for a few queries, as in decoding: too few to repay packing the keys and values.

Both are read where they lie, once and in order, for all the heads that share them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sorus import kernel as kl
from sorus.backends.cpu.kernels.heads import Head
from sorus.backends.cpu.kernels.indexing import count_of, is_one, scaled
from sorus.backends.cpu.kernels.matrices import Matrix, product
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.schedule.views import View

MOST_QUERIES = 4
#: More heads than this in a task would leave too few tasks.
_MOST_SHARING = 8
#: So many values stay in the first-level cache while each query weighs them.
_SLAB = 16


def can_decode(q: View, k: View, v: View) -> bool:
    has_rows = 1 in k.strides[-2:] and v.strides[-1] == 1
    return has_rows and dims.bounds(q.shape[-2])[0] <= MOST_QUERIES


class Decoder:
    """A task is a run of heads that have the same keys and values."""

    def __init__(self, head: Head) -> None:
        q, k, v = head.views[:3]
        self.head, self.sharing = head, 1
        if q.rank > 2 and k.strides[-3] == v.strides[-3] == 0 and isinstance(q.shape[-3], int):
            self.sharing = max(n for n in range(1, _MOST_SHARING + 1) if q.shape[-3] % n == 0)
        #: A task's row of scratch memory holds the sums of its values, and then its scores.
        self._sums = dims.ceildiv(v.shape[-1], head.lanes) * head.lanes
        self._pitch = self._sums + head.score_pitch
        self.room: Dim = self.sharing * dims.minimum(q.shape[-2], MOST_QUERIES) * self._pitch

    def write(self, scratch: kl.Ptr) -> None:
        head, size = self.head, self.head.call.size
        rows, pitch = self.sharing * head.queries, size(self._pitch)
        sums = Matrix(scratch, rows, size(self._sums), pitch)
        scores = Matrix(scratch + sums.columns, rows, head.keys, pitch, height=1)
        factors = kl.stack(head.dtype, self.sharing * MOST_QUERIES)
        # Fetching the keys and values takes longer than one query's arithmetic.
        for task in head.call.tasks(count_of(head.batches) // self.sharing, 4 * head.cycles):
            matrices = head.matrices(task * self.sharing)
            self._score(matrices, scores)
            for row, query, (_, _, _, *bias, _) in self._rows(matrices):
                (factors[row],) = head.softmax(scores.below(row), bias, query)
                # A causal softmax stops at the vector that holds the query's last key.
                if head.scoring.causal:
                    seen = kl.ceil_div(head.keys_seen(query + 1), head.lanes) * head.lanes
                    for key in kl.loop(seen, head.keys_seen(head.queries)):
                        scores.at(row, key)[0] = kl.const(0, head.dtype)
            self._mix(scores, matrices[2], sums)
            for row, query, (*_, result) in self._rows(matrices):
                for column, count in kl.vector_loop(0, result.columns, head.lanes):
                    mixed = sums.at(row, column).load(head.lanes) * factors[row]
                    result.at(query, column).store(mixed, count, result.stride)

    def _rows(self, first: Sequence[Matrix]) -> Iterator[tuple[kl.Index, kl.Index, list[Matrix]]]:
        """Loop over (row of the task, query, the matrices of its head), given the first head's."""
        head = self.head
        for member in kl.loop(self.sharing):
            steps = [
                scaled(member, head.call.size(view.strides[-3])) if self.sharing > 1 else 0
                for view in head.views
            ]
            pairs = zip(first, steps, strict=True)
            own = [replace(matrix, start=matrix.start + step, height=1) for matrix, step in pairs]
            for query in kl.loop(head.queries):
                yield member * head.queries + query, query, own

    def _score(self, matrices: Sequence[Matrix], scores: Matrix) -> None:
        k, lanes, seen = matrices[1], self.head.lanes, self.head.keys_seen(self.head.queries)
        if not is_one(k.stride):
            width = self.head.by_key(self.head.views[1]).width
            for key, count in kl.vector_loop(0, seen, width):
                panel = k.transposed().beside(key, width)
                for row, query, (q, *_) in self._rows(matrices):
                    (found,) = product([q.at(query)], q.stride, panel, 0, q.columns, count)
                    scores.at(row, key).store(found)
            return
        for key in kl.loop(0, seen, lanes):
            keys = replace(k, height=lanes).tile(key)
            for row, query, (q, *_) in self._rows(matrices):
                scores.at(row, key).store(_dots(q.below(query), keys))

    def _mix(self, weights: Matrix, v: Matrix, sums: Matrix) -> None:
        seen, lanes = self.head.keys_seen(self.head.queries), self.head.lanes
        for row in kl.loop(sums.rows):
            for column in kl.loop(0, sums.columns, lanes):
                sums.at(row, column).store(kl.const(0, self.head.dtype, lanes))
        for begin in kl.loop(0, seen, _SLAB):
            end = kl.lesser(begin + _SLAB, seen)
            for column, width, count in _strips(v.columns, lanes):
                for row in kl.loop(sums.rows):
                    panel, place = v.beside(column, width), sums.at(row, column)
                    (part,) = product([weights.at(row)], 1, panel, begin, end, count)
                    place.store(place.load(width) + part)


def _strips(columns: kl.Index, lanes: int) -> Iterator[tuple[kl.Index, int, kl.Index | None]]:
    """Loop over (column, width, count). Only single vectors are masked."""
    begin: kl.Index = 0
    for vectors in (8, 4, 2) if isinstance(columns, int) else (4,):
        width = vectors * lanes
        end = columns - columns % width
        for column in kl.loop(begin, end, width):
            yield column, width, None
        begin = end
    for column, count in kl.vector_loop(begin, columns, lanes):
        yield column, lanes, count


def _dots(q: Matrix, keys: Sequence[kl.Ptr]) -> kl.Val:
    """The product of the first row of `q` with each key, one to a lane."""
    lanes = len(keys)
    totals = [kl.Var(kl.const(0, q.start.dtype, lanes)) for _ in keys]
    for column, count in kl.vector_loop(0, q.columns, lanes):
        left = kl.keep_first(q.at(0, column).load(lanes, count, q.stride), count, 0)
        for key, total in zip(keys, totals, strict=True):
            right = kl.keep_first((key + column).load(lanes, count), count, 0)
            total.value = kl.fma(left, right, total.value)
    # Each round halves the number of vectors, and the lanes that a key's sum is spread over.
    vectors, block = [total.value for total in totals], lanes // 2
    while block:
        low = [lanes + i - block if i & block else i for i in range(lanes)]
        high = [lanes + i if i & block else i + block for i in range(lanes)]
        pairs = zip(vectors[:block], vectors[block:], strict=True)
        vectors = [kl.shuffle(a, b, low) + kl.shuffle(a, b, high) for a, b in pairs]
        block //= 2
    return vectors[0]
