"""What attention's forward and backward kernels share: heads, scratch memory and the softmax."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation
from sorus.backends.cpu.kernels.indexing import Reader, count_of, located, scaled, spans_of
from sorus.backends.cpu.kernels.matrices import Matrix, Panels
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.kernel.math import exp_nonpositive
from sorus.schedule.views import View, axes_of

#: An exponential is one long chain of operations, and the CPU overlaps few such chains by itself.
_INTERLEAVED = 2


class Scoring(NamedTuple):
    """The attributes of `attention`."""

    scale: float
    causal: bool
    zero_masked: bool
    zero_nan: bool = False


class Packing(NamedTuple):
    """The shape of some `Panels`."""

    depth: Dim
    columns: Dim
    width: int

    @property
    def padded(self) -> Dim:
        return dims.ceildiv(self.columns, self.width) * self.width


class Head:
    """The views start with q, k and v, and all have the same batch axes."""

    def __init__(
        self, call: Invocation, views: Sequence[View], bias: Sequence[View], scoring: Scoring
    ) -> None:
        q, k, v = views[:3]
        self.call, self.views, self.scoring = call, views, scoring
        self.dtype, self.lanes = q.dtype, kl.target().lanes(q.dtype)
        self.batches = spans_of(axes_of(views, range(q.rank - 2)), call.size)
        self.queries, self.keys = call.size(q.shape[-2]), call.size(k.shape[-2])
        depth = call.size(q.shape[-1] + v.shape[-1])
        self.cycles = count_of(self.batches) * self.queries * self.keys * depth // 8
        self.bias_readers = [Reader(view.strides[-1], call.size) for view in bias]
        # The extra line keeps rows of a power-of-two length out of each other's cache sets, and
        # lets a tile of keys run past the last.
        self.score_pitch = self.by_key(k).padded + kl.CACHE_LINE // self.dtype.itemsize

    def matrices(self, batch: kl.Index) -> list[Matrix]:
        starts = located(self.call.pointers, batch, self.batches)
        return [
            Matrix.of(start, view, self.call.size)
            for start, view in zip(starts, self.views, strict=True)
        ]

    def by_key(self, view: View) -> Packing:
        """For keys or values, transposed. The width is a power of two, to divide runs of keys."""
        keys, depth = view.shape[-2:]
        width = panel_width(kl.target(), self.dtype, keys)
        return Packing(depth, keys, 1 << (width - 1).bit_length())

    def by_feature(self, view: View, rows: Dim) -> Packing:
        return Packing(rows, view.shape[-1], panel_width(kl.target(), self.dtype, view.shape[-1]))

    def workspace(
        self, packings: Sequence[Packing], rooms: Sequence[Dim]
    ) -> tuple[list[Panels], list[Matrix]]:
        """Panels, and matrices of scores with room for so many elements."""
        lengths = [*(each.depth * each.padded for each in packings), *rooms]
        size, starts = self.call.size, iter(self.call.scratch(*((self.dtype, n) for n in lengths)))
        panels = [Panels(next(starts), size(x.depth), size(x.columns), x.width) for x in packings]
        return panels, [Matrix(start, ROWS, self.keys, size(self.score_pitch)) for start in starts]

    def keys_seen(self, queries: kl.Index) -> kl.Index:
        """By any of this many first queries."""
        return kl.lesser(self.keys, queries) if self.scoring.causal else self.keys

    def softmax(self, scores: Matrix, bias: Sequence[Matrix], first: kl.Index) -> list[kl.Val]:
        """Turn a tile's products into weights, and return what each row is yet to be scaled by."""
        lanes, height = self.lanes, scores.height
        peaks, totals = kl.stack(self.dtype, height), kl.stack(self.dtype, height * lanes)
        for row, peak in enumerate(self._scale_and_mask(scores, bias, first)):
            peaks[row] = peak
        seen = kl.ceil_div(self.keys_seen(first + height), lanes) * lanes
        for query in kl.loop(height):
            total = _exponentiate(scores.at(query), seen, peaks[query], lanes)
            (totals + query * lanes).store(total)
        sums = [_sum_of_lanes((totals + row * lanes).load(lanes)) for row in range(height)]
        if self.scoring.zero_nan:
            sums = self._without_nan(scores, sums, first)
        # The peak's own weight is 1, so the bound only matters when no key has any.
        return [1 / kl.greater(1, total) for total in sums]

    def _without_nan(
        self, weights: Matrix, sums: Sequence[kl.Val], first: kl.Index
    ) -> list[kl.Val]:
        """Clear each row whose sum is NaN, and its sum."""
        overall = sum(sums[1:], sums[0])
        with kl.when(overall != overall):
            seen = kl.ceil_div(self.keys_seen(first + len(sums)), self.lanes) * self.lanes
            for key in kl.loop(seen):
                for row, total in zip(weights.tile(), sums, strict=True):
                    row[key] = kl.select(total != total, 0, row[key])
        return [kl.select(total != total, 0, total) for total in sums]

    def _scale_and_mask(
        self, scores: Matrix, bias: Sequence[Matrix], first: kl.Index
    ) -> list[kl.Val]:
        """Returns the highest score of each row."""
        lanes, rows = self.lanes, scores.tile()
        # Below a finite peak, -inf has the weight 0. Below -inf, it has NaN.
        lowest = float(np.finfo(self.dtype).min) if self.scoring.zero_masked else -math.inf
        peaks = [kl.Var(kl.const(lowest, self.dtype, lanes)) for _ in rows]
        terms = list(zip(bias, [term.tile(first) for term in bias], self.bias_readers, strict=True))

        def visit(key: kl.Index, *, is_edge: bool) -> None:
            count = kl.lesser(self.keys - key, lanes) if is_edge else None
            for row, (start, peak) in enumerate(zip(rows, peaks, strict=True)):
                score = (start + key).load(lanes) * self.scoring.scale
                for term, starts, read in terms:
                    score += read(starts[row] + scaled(key, term.stride), lanes, count)
                if is_edge:
                    score = kl.keep_first(score, self.keys_seen(first + row + 1) - key, -math.inf)
                (start + key).store(score)
                # A NaN needn't reach the peak: it spoils the row through its own weight.
                peak.value = kl.greater(score, peak.value)

        seen_by_all = self.keys_seen(first + 1) // lanes * lanes
        for key in kl.loop(0, seen_by_all, lanes):
            visit(key, is_edge=False)
        for key in kl.loop(seen_by_all, self.keys_seen(first + len(rows)), lanes):
            visit(key, is_edge=True)
        return [kl.fold_lanes(peak.value, kl.greater) for peak in peaks]

    def softmax_gradient(
        self, weights: Matrix, g: Matrix, factors: Sequence[kl.Val], seen: kl.Index
    ) -> None:
        """Scale a tile's weights by `factors`, and turn their cotangent into the products'."""
        lanes, rows = self.lanes, list(zip(weights.tile(), g.tile(), strict=True))
        totals = [kl.Var(kl.const(0, self.dtype, lanes)) for _ in rows]
        for key in kl.loop(0, seen, lanes):
            for (weight, by_weight), factor, total in zip(rows, factors, totals, strict=True):
                scaled_weight = (weight + key).load(lanes) * factor
                (weight + key).store(scaled_weight)
                total.value = kl.fma(scaled_weight, (by_weight + key).load(lanes), total.value)
        means = [_sum_of_lanes(total.value) for total in totals]
        for key in kl.loop(0, seen, lanes):
            for (weight, by_weight), mean in zip(rows, means, strict=True):
                excess = ((by_weight + key).load(lanes) - mean) * self.scoring.scale
                (by_weight + key).store((weight + key).load(lanes) * excess)


def _exponentiate(row: kl.Ptr, length: kl.Index, peak: kl.Val, lanes: int) -> kl.Val:
    """Replace whole vectors of scores with their weights, and return the sums by lane."""
    total, wide = kl.Var(kl.const(0, row.dtype, lanes)), _INTERLEAVED * lanes
    whole = length - length % wide
    for begin, end, width in (0, whole, wide), (whole, length, lanes):
        for key in kl.loop(begin, end, width):
            weights = exp_nonpositive((row + key).load(width) - peak)
            (row + key).store(weights)
            parts = [
                kl.shuffle(weights, weights, range(i, i + lanes)) for i in range(0, width, lanes)
            ]
            total.value += sum(parts[1:], parts[0])
    return total.value


def _sum_of_lanes(vector: kl.Val) -> kl.Val:
    return kl.fold_lanes(vector, kl.Val.__add__)
