"""Flash attention: a program holds some rows, and meets the other side a tile at a time.

All views have the axes (batch..., queries, keys, features of q and k, features of v). The reads are
q, k, v, then the cotangent for a gradient, then the bias if there is one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sorus.backends.cuda.kernels.expressions import size_value
from sorus.backends.cuda.kernels.spans import Border, Span, Tile, is_wide
from sorus.backends.cuda.kernels.values import constant, triton_type
from sorus.backends.cuda.products.kernel import ACROSS, DOWN, add_dot, dot_side
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir import dims
from sorus.ir.dtypes import accumulator
from sorus.schedule.views import View, axes_of

QUERIES, KEYS, FEATURES, VALUES = range(-4, 0)
_Q, _K, _V, _G = range(4)
_FEATURES_OF = {_Q: FEATURES, _K: FEATURES, _V: VALUES, _G: VALUES}
_LOWEST = 'float("-inf")'
#: What the gradient keeps for each query: its greatest score, the inverse of its sum of
#: exponentials, and the weighted mean of its weights' cotangents. A logarithm of the sum would be
#: lost beside a huge mask.
STATISTICS = 3


class Blocking(NamedTuple):
    #: The rows that a program holds, and those that it meets in a step.
    held: int
    met: int
    #: Heads with more features, or a symbolic number, are cut into chunks of so many.
    features: int
    warps: int
    stages: int


@dataclass(frozen=True)
class _Scoring(Kernel):
    blocking: Blocking
    tf32: bool
    has_bias: bool
    scale: float
    causal: bool
    zero_masked: bool
    zero_nan: bool


class Attention(_Scoring):
    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = _Head(self, code, [*reads, *writes], bias=3, held=QUERIES)
        q, sums, softmax = head.rows(_Q, head.held), head.zeros(VALUES), _Softmax(head)
        with head.meeting() as keys:
            weights, kept = softmax.add(head.scores(q, head.rows(_K, keys)))
            code.line(f"{sums} *= {kept}{DOWN}")
            head.accumulate(sums, weights, head.rows(_V, keys))
        head.store(len(reads), VALUES, softmax.cleared(f"{sums} * {softmax.inverse()}{DOWN}", DOWN))


class QueryGradient(_Scoring):
    """Writes the cotangent of q, and then the statistics."""

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = _Head(self, code, [*reads, *writes], bias=4, held=QUERIES)
        q, g, softmax = head.rows(_Q, head.held), head.rows(_G, head.held), _Softmax(head)
        mean = code.let("mean", head.vector(0))
        with head.meeting() as keys:
            weights, kept = softmax.add(head.scores(q, head.rows(_K, keys)))
            by_weights = head.products(g, head.rows(_V, keys))
            code.line(f"{mean} = {mean} * {kept} + tl.sum({weights} * {by_weights}, 1)")
        peak, inverse = code.let("peak", softmax.finite(softmax.peak)), softmax.inverse()
        statistics = [peak, inverse, code.let("mean", softmax.cleared(f"{mean} * {inverse}"))]
        for operand, name in enumerate(statistics, len(reads) + 1):
            head.tile(head.span(head.held, "")).store(operand, name)
        sums = head.zeros(FEATURES)
        with head.meeting() as keys:
            k = head.rows(_K, keys)
            scores, by_weights = head.scores(q, k), head.products(g, head.rows(_V, keys))
            _, by_scores = head.backward(scores, by_weights, [x + DOWN for x in statistics])
            head.accumulate(sums, by_scores, k)
        head.store(len(reads), FEATURES, f"{sums} * {head.scale}")


class KeyGradient(_Scoring):
    """Reads the statistics last, and writes the cotangents of k and v. Scores are transposed."""

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        head = _Head(self, code, [*reads, *writes], bias=4, held=KEYS)
        k, v = head.rows(_K, head.held), head.rows(_V, head.held)
        by_k, by_v = head.zeros(FEATURES), head.zeros(VALUES)
        with head.meeting() as queries:
            q, g = head.rows(_Q, queries), head.rows(_G, queries)
            tile, operands = head.tile(head.span(queries, "")), range(len(reads))[-STATISTICS:]
            statistics = [code.let("statistic", tile.load(i)) + ACROSS for i in operands]
            weights, by_scores = head.backward(head.scores(k, q), head.products(v, g), statistics)
            head.accumulate(by_v, weights, g)
            head.accumulate(by_k, by_scores, q)
        head.store(len(reads), FEATURES, f"{by_k} * {head.scale}")
        head.store(len(reads) + 1, VALUES, by_v)


class _Block(NamedTuple):
    """Consecutive queries or keys."""

    axis: int
    start: str
    width: int


class _Rows(NamedTuple):
    operand: int
    block: _Block
    #: All of their features, unless those come in chunks.
    elements: str | None


class _Head:
    """One program's part of one head."""

    def __init__(
        self, kernel: _Scoring, code: Code, views: Sequence[View], bias: int, held: int
    ) -> None:
        self.kernel, self.code, self.views, self.bias = kernel, code, views, bias
        blocking, self.shape = kernel.blocking, views[_Q].shape
        code.warps, code.stages = blocking.warps, blocking.stages
        self.dtype, self.wide = views[_Q].dtype, accumulator(views[_Q].dtype)
        self.scale = constant(kernel.scale, self.wide)
        # Scaling after the peak is subtracted saves a product for each score.
        self.scales_late = not kernel.has_bias and 2**-20 < kernel.scale < 2**20
        features = self.shape[FEATURES:]
        self.is_chunked = not all(isinstance(n, int) and n <= blocking.features for n in features)
        widest = features[1] if isinstance(kernel, Attention) else dims.maximum(*features, 1)
        chunks = dims.ceildiv(widest, blocking.features) if self.is_chunked else 1
        blocks = dims.ceildiv(self.shape[held], blocking.held)
        number, chunk, block = code.program(dims.product(self.shape[:QUERIES]), chunks, blocks)
        if kernel.causal and held == QUERIES:
            # The last queries see the most keys, and so should start first.
            block = f"({code.size(blocks - 1)} - {block})"
        self.batch = Span.at(code, axes_of(views, range(len(self.shape) + QUERIES)), number)
        self.chunk = code.let("chunk", f"{chunk}.to(tl.int64) * {blocking.features}")
        start = f"{block}.to(tl.int64)" if is_wide(axes_of(views, [held])) else block
        self.held = _Block(held, code.let("start", f"{start} * {blocking.held}"), blocking.held)

    def span(self, block: _Block, side: str) -> Span:
        axes = axes_of(self.views, [block.axis])
        return Span.starting(self.code, axes, block.start, block.width, side)

    def tile(self, *spans: Span) -> Tile:
        """It loads zeros beyond the ends."""
        border = Border(len(self.views), 0, (), ())
        return Tile(self.code, self.views, self.batch, *spans, border=border)

    def _width(self, features: int) -> int:
        return dot_side(self.shape[features], self.kernel.blocking.features)

    def _matrix(self, rows: _Block, features: int, chunk: str) -> Tile:
        code, width = self.code, self._width(features)
        if not self.is_chunked:
            return self.tile(self.span(rows, DOWN), self.span(_Block(features, "0", width), ACROSS))
        # The chunks are counted for the wider kind of features, and may lie past the other's end.
        index = code.let("index", f"{chunk} + tl.arange(0, {width}){ACROSS}.to(tl.int64)")
        mask = code.let("inside", f"{index} < {code.size(self.shape[features])}")
        columns = Span(code, axes_of(self.views, [features]), index, mask)
        return self.tile(self.span(rows, DOWN), columns)

    def _load(self, operand: int, block: _Block, chunk: str) -> str:
        return self.code.let(
            "rows", self._matrix(block, _FEATURES_OF[operand], chunk).load(operand)
        )

    def rows(self, operand: int, block: _Block) -> _Rows:
        return _Rows(operand, block, None if self.is_chunked else self._load(operand, block, "0"))

    def zeros(self, features: int) -> str:
        shape = self.held.width, self._width(features)
        return self.code.let("sums", constant(0, self.wide, str(shape)))

    def vector(self, number: float) -> str:
        return constant(number, self.wide, f"({self.held.width},)")

    def store(self, operand: int, features: int, value: str) -> None:
        self._matrix(self.held, features, self.chunk).store(operand, value)

    def _end(self, axis: int) -> str:
        size = size_value if is_wide(axes_of(self.views, [axis])) else Code.size
        return size(self.code, self.shape[axis])

    @contextmanager
    def meeting(self) -> Iterator[_Block]:
        """A loop over the blocks of the other side, but for those that causality hides."""
        held, width = self.held, self.kernel.blocking.met
        met = _Block(KEYS if held.axis == QUERIES else QUERIES, self.code.name("start"), width)
        first, end = "0", self._end(met.axis)
        if self.kernel.causal and met.axis == KEYS:
            end = f"tl.minimum({end}, {held.start} + {held.width})"
        elif self.kernel.causal:
            first = f"{held.start} // {width} * {width}"
        with self.code.block(f"for {met.start} in range({first}, {end}, {width})"):
            yield met

    def products(self, held: _Rows, met: _Rows) -> str:
        """Of each held row with each row that is met."""
        code, tf32, shape = self.code, self.kernel.tf32, (held.block.width, met.block.width)
        sums = code.let("products", constant(0, self.wide, str(shape)))
        if held.elements and met.elements:
            add_dot(code, sums, held.elements, f"tl.trans({met.elements})", tf32)
            return sums
        chunk, end = code.name("chunk"), self._end(_FEATURES_OF[held.operand])
        with code.block(f"for {chunk} in range(0, {end}, {self.kernel.blocking.features})"):
            a, b = (self._load(x.operand, x.block, chunk) for x in (held, met))
            add_dot(code, sums, a, f"tl.trans({b})", tf32)
        return sums

    def accumulate(self, sums: str, weights: str, met: _Rows) -> None:
        rows = met.elements or self._load(met.operand, met.block, self.chunk)
        add_dot(self.code, sums, f"{weights}.to({triton_type(self.dtype)})", rows, self.kernel.tf32)

    def scores(self, held: _Rows, met: _Rows) -> str:
        """With -inf where a key is hidden, or the other side has ended."""
        code, scores = self.code, self.products(held, met)
        blocks = held.block, met.block
        down, across = map(self.span, blocks, (DOWN, ACROSS))
        if self.kernel.has_bias:
            bias = Tile(code, self.views, self.batch, down, across).load(self.bias)
            code.line(f"{scores} = {scores} * {self.scale} + {bias}.to({triton_type(self.wide)})")
        elif not self.scales_late:
            code.line(f"{scores} *= {self.scale}")
        seen, edges = [], []
        if across.mask:
            seen.append(across.mask)
            edges.append(f"({met.block.start} + {met.block.width} > {self._end(met.block.axis)})")
        if self.kernel.causal:
            holds_queries = held.block.axis == QUERIES
            queries, keys = blocks if holds_queries else blocks[::-1]
            seen.append(f"({down.index} {'>=' if holds_queries else '<='} {across.index})")
            edges.append(f"({keys.start} + {keys.width - 1} > {queries.start})")
        if edges:
            with code.block(f"if {' | '.join(edges)}"):
                code.line(f"{scores} = tl.where({' & '.join(seen)}, {scores}, {_LOWEST})")
        return scores

    def exponential(self, difference: str) -> str:
        factor = math.log2(math.e) * (self.kernel.scale if self.scales_late else 1)
        return f"tl.exp2(({difference}) * {constant(factor, self.wide)})"

    def backward(self, scores: str, by_weights: str, statistics: Sequence[str]) -> tuple[str, str]:
        """The weights, and the cotangents of the scores."""
        peak, inverse, mean = statistics
        weights = self.code.let("weights", f"{self.exponential(f'{scores} - {peak}')} * {inverse}")
        if self.kernel.zero_nan:
            self.code.line(f"{weights} = tl.where({weights} == {weights}, {weights}, 0.0)")
        return weights, self.code.let("by_scores", f"{weights} * ({by_weights} - {mean})")


class _Softmax:
    """The greatest score of each held query so far, and the sum of exponentials below it."""

    def __init__(self, head: _Head) -> None:
        self.head, self.code = head, head.code
        self.peak = self.code.let("peak", head.vector(-math.inf))
        self.total = self.code.let("total", head.vector(0))

    @staticmethod
    def finite(peak: str) -> str:
        return f"tl.where({peak} == {_LOWEST}, 0.0, {peak})"

    def add(self, scores: str) -> tuple[str, str]:
        """The exponentials of more scores, and the factor that earlier sums now need."""
        let, exponential = self.code.let, self.head.exponential
        peak = let("peak", f"tl.maximum({self.peak}, tl.max({scores}, 1))")
        shift = let("shift", self.finite(peak))
        weights = let("weights", exponential(f"{scores} - {shift}{DOWN}"))
        kept = let("kept", exponential(f"{self.peak} - {shift}"))
        self.code.line(f"{self.total} = {self.total} * {kept} + tl.sum({weights}, 1)")
        self.code.line(f"{self.peak} = {peak}")
        return weights, kept

    def inverse(self) -> str:
        """The total is 0 where all keys are masked, and NaN after a score of NaN or infinity."""
        kernel, total = self.head.kernel, self.total
        keys = self.head.shape[KEYS]
        gives_zeros = kernel.zero_masked or kernel.zero_nan
        masked = 0 if gives_zeros else dims.minimum(keys, 1)
        is_empty = f"({total} == 0) & ({self.code.size(masked)} == 0)"
        return self.code.let("inverse", f"tl.where({is_empty}, 0.0, 1.0 / {total})")

    def cleared(self, value: str, spread: str = "") -> str:
        """0 for the queries whose weights are NaN, if that is asked for."""
        if not self.head.kernel.zero_nan:
            return value
        return f"tl.where(({self.total} == {self.total}){spread}, {value}, 0.0)"
