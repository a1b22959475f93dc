"""Attention, a tile of queries at a time: the matrix of scores never exists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.indexing import Reader, Span, count_of, is_one, located, scaled
from sorus.backends.cpu.kernels.tiles import (
    ROWS,
    Rows,
    evenly_spaced,
    multiply_tile,
    pack_panel,
    panel_width,
    row_tiles,
)
from sorus.ir import dims
from sorus.kernel.math import exp_nonpositive
from sorus.schedule.views import View, axes_of, merged_axes

_QUERIES_PER_TASK = 8 * ROWS


@dataclass(frozen=True)
class Attention(Kernel):
    """Reads q, k, v and perhaps a bias, all with the batch axes of the result."""

    scale: float

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        views = [*reads, *writes]
        batch_axes = merged_axes(axes_of(views, range(views[0].rank - 2)))
        batches = [Span.of(axis, call.size) for axis in batch_axes]
        head = _Head(call, views, self.scale)
        chunks = kl.ceil_div(head.queries, _QUERIES_PER_TASK)
        cycles = count_of(batches) * head.queries * head.keys * (head.depth + head.features) // 8

        packed = kl.Var(-1)
        for task in call.tasks(count_of(batches) * chunks, cycles):
            batch, begin = task // chunks, task % chunks * _QUERIES_PER_TASK
            q, k, v, *bias, result = located(call.pointers, batch, batches)
            with kl.when(packed.value != batch):
                packed.value = batch
                head.pack(k, v)
            following = located(call.pointers, batch + 1, batches)
            for _, first, count in row_tiles(kl.lesser(head.queries - begin, _QUERIES_PER_TASK)):
                head.prefetch(following, begin + first, count)
                head.score(q, begin + first, count)
                head.softmax(bias, begin + first, count)
                head.mix(result, begin + first, count)


class _Head:
    """One thread's packed keys and values for a head, and its scores for a tile of queries."""

    def __init__(self, call: Invocation, views: Sequence[View], scale: float) -> None:
        q, k, v = views[:3]
        size, target = call.size, kl.target()
        self.scale, self.dtype = scale, q.dtype
        self.lanes = target.lanes(q.dtype)
        self.queries, self.depth = map(size, q.shape[-2:])
        self.keys, self.features = map(size, v.shape[-2:])
        #: For each view, the strides between its rows and between its columns.
        self.q, self.k, self.v, *self.bias, self.result = (
            (size(view.strides[-2]), size(view.strides[-1])) for view in views
        )
        self.read_bias = Reader(views[3].strides[-1] if self.bias else 0, size)
        self.key_width = panel_width(target, q.dtype, k.shape[-2])
        self.value_width = panel_width(target, q.dtype, v.shape[-1])
        padded_keys = dims.ceildiv(v.shape[-2], self.key_width) * self.key_width
        padded_features = dims.ceildiv(v.shape[-1], self.value_width) * self.value_width
        # The extra panel keeps rows of a power-of-two length out of each other's cache sets.
        score_stride = padded_keys + self.key_width
        self.score_stride = size(score_stride)
        self.key_panels, self.value_panels, self.scores = call.scratch(
            (q.dtype, padded_keys * q.shape[-1]),
            (q.dtype, padded_features * v.shape[-2]),
            (q.dtype, ROWS * score_stride),
        )
        self.query_rows = evenly_spaced(self.q[0])
        self.score_rows = evenly_spaced(self.score_stride)
        self.peaks, self.inverse_sums = kl.stack(q.dtype, ROWS), kl.stack(q.dtype, ROWS)

    def pack(self, k: kl.Ptr, v: kl.Ptr) -> None:
        for first in kl.loop(0, self.keys, self.key_width):
            columns = kl.lesser(self.keys - first, self.key_width)
            panel, source = self.key_panels + first * self.depth, k + scaled(first, self.k[0])
            pack_panel(panel, self.key_width, source, self.depth, self.k[1], columns, self.k[0])
        for first in kl.loop(0, self.features, self.value_width):
            columns = kl.lesser(self.features - first, self.value_width)
            panel, source = self.value_panels + first * self.keys, v + scaled(first, self.v[1])
            pack_panel(panel, self.value_width, source, self.keys, self.v[0], columns, self.v[1])

    def prefetch(self, pointers: Sequence[kl.Ptr], first_row: kl.Index, count: kl.Index) -> None:
        """Fetch some rows of another head. They are short and far apart, so the CPU wouldn't."""
        q, k, v, *_, result = pointers
        line = kl.CACHE_LINE // self.dtype.itemsize
        for row in kl.loop(first_row, first_row + count):
            for start, (row_stride, stride), length in (
                (q, self.q, self.depth),
                (k, self.k, self.depth),
                (v, self.v, self.features),
                (result, self.result, self.features),
            ):
                for place in kl.loop(0, length if is_one(stride) else 0, line):
                    (start + (scaled(row, row_stride) + place)).prefetch()

    def score(self, q: kl.Ptr, first_query: kl.Index, count: kl.Index) -> None:
        start = q + scaled(first_query, self.q[0])
        queries = Rows(start, self.query_rows, kl.table([0]), 1, self.depth, self.q[1])
        width = self.key_width
        for key in kl.loop(0, self.keys, width):
            panel = self.key_panels + key * self.depth
            multiply_tile(queries, count, panel, width, width, self.scores + key, self.score_stride)

    def softmax(self, bias: Sequence[kl.Ptr], first_query: kl.Index, count: kl.Index) -> None:
        """Leave the weights in `scores`, still to be multiplied by `inverse_sums`."""
        lanes = self.lanes
        for row in kl.loop(count):
            scores = self.scores + row * self.score_stride
            peak = kl.Var(kl.const(-math.inf, self.dtype, lanes))
            for key, active in kl.vector_loop(0, self.keys, lanes):
                score = (scores + key).load(lanes) * self.scale
                for start, (row_stride, stride) in zip(bias, self.bias, strict=True):
                    place = start + (scaled(first_query + row, row_stride) + scaled(key, stride))
                    score += self.read_bias(place, lanes, active)
                score = kl.keep_first(score, active, -math.inf)
                (scores + key).store(score)
                # A NaN needn't reach the peak: it spoils the row through its own weight.
                peak.value = kl.greater(score, peak.value)
            self.peaks[row] = kl.fold_lanes(peak.value, kl.greater)
        for row in kl.loop(count):
            scores, highest = (
                self.scores + row * self.score_stride,
                kl.splat(self.peaks[row], lanes),
            )
            total = kl.Var(kl.const(0, self.dtype, lanes))
            for key in kl.loop(0, self.keys, lanes):
                weights = exp_nonpositive((scores + key).load(lanes) - highest)
                (scores + key).store(weights)
                total.value += weights
            # The peak's own weight is 1, so this only matters when there are no keys.
            self.inverse_sums[row] = 1 / kl.greater(1, kl.fold_lanes(total.value, kl.Val.__add__))

    def mix(self, result: kl.Ptr, first_query: kl.Index, count: kl.Index) -> None:
        weights = Rows(self.scores, self.score_rows, kl.table([0]), 1, self.keys, 1)
        width, (row_stride, stride) = self.value_width, self.result
        tile = kl.stack(self.dtype, ROWS * width)
        for first, remainder in kl.vector_loop(0, self.features, width):
            panel = self.value_panels + first * self.keys
            multiply_tile(weights, count, panel, width, width, tile, width)
            for row in kl.loop(count):
                place = result + (scaled(first_query + row, row_stride) + scaled(first, stride))
                mixed = (tile + row * width).load(width) * self.inverse_sums[row]
                place.store(mixed, remainder, stride)
