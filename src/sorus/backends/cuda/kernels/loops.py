"""The kernel for fused elementwise operations and reductions, over any strides.

Copies, softmax, normalization and pooling are all this kernel. A *row* is the set of elements that
one reduction collapses. A row that fits a tile is read once, and stays in registers. A longer one
is swept once for each reduction that needs the one before, and results are written in the last.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sorus.backends.cuda.kernels import tiling
from sorus.backends.cuda.kernels.expressions import Evaluation, size_value
from sorus.backends.cuda.kernels.grids import elementwise_tiles
from sorus.backends.cuda.kernels.operations import FORMS, combiner
from sorus.backends.cuda.kernels.spans import Border, Span, Tile, is_wide
from sorus.backends.cuda.kernels.values import constant, rounded, widened
from sorus.backends.cuda.source import Code, Kernel
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View, axes_of

#: So few single steps along a row are unrolled, which turns their divisions into constants.
_MOST_UNROLLED = 9


@dataclass(frozen=True)
class Loops(Kernel):
    """All views have one shape. A result with one element for each row repeats along `axes`."""

    formula: Formula
    axes: tuple[int, ...] = ()
    #: Only with reductions.
    border: Border | None = None

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        if any(term.is_reduction for term in self.formula.terms):
            rows = tiling.rows_of([*reads, *writes], self.axes)
            _Sweeps(code, self.formula, reads, writes, rows, border=self.border).write()
            return
        for tile in elementwise_tiles(code, reads, writes):
            results = Evaluation(code, self.formula, tile.load).results()
            wait_for_loads(code, reads, writes)
            for operand, value in enumerate(results, len(reads)):
                tile.store(operand, value)


@dataclass(frozen=True)
class Partials(Kernel):
    """Reductions that need no other, with each row shared among programs. The results have a first
    axis more than the operands, with a place for the total of each program."""

    formula: Formula
    axes: tuple[int, ...]

    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
        shape = writes[0].shape
        reads = [view.broadcast(shape) for view in reads]
        axes = [0, *(axis + 1 for axis in self.axes)]
        rows = tiling.rows_of([x.sliced(0, 0, 1) for x in reads], axes, in_parts=True)
        _Sweeps(code, self.formula, reads, writes, rows, shape[0]).write()


def wait_for_loads(code: Code, reads: Sequence[View], writes: Sequence[View]) -> None:
    """A result may overwrite an operand that it doesn't depend on, and Triton may give one thread
    an element to load and another thread that element to store."""
    places = {(view.dtype, view.strides) for view in reads}
    if len(writes) > 1 and any((view.dtype, view.strides) in places for view in writes):
        code.line("tl.debug_barrier()")


class _Sweeps:
    def __init__(
        self,
        code: Code,
        formula: Formula,
        reads: Sequence[View],
        writes: Sequence[View],
        rows: tiling.Rows,
        parts: Dim = 1,
        border: Border | None = None,
    ) -> None:
        self.code, self.formula, self.rows, self.parts = code, formula, rows, parts
        self.reads, self.writes, self.border = reads, writes, border
        self.views = [*reads, *writes, *(border.places if border else ())]
        self.reduced = axes_of(self.views, rows.reduced)
        changes = [any(x.strides[axis] != 0 for axis in rows.reduced) for x in self.views]
        changes = [x or bool(border and i < border.operands) for i, x in enumerate(changes)]
        self.varies, self.level = formula.varying(changes), formula.levels
        numbered = list(enumerate(formula.results, len(reads)))
        #: Pairs of an operand that is written and its term.
        self.full = [pair for pair in numbered if changes[pair[0]]]
        self.per_row = [pair for pair in numbered if not changes[pair[0]]]

        code.warps = tiling.warps_for(rows.height * rows.width)
        *part, place = code.program(*[parts] * (parts != 1), rows.programs)
        kept = axes_of(self.views, rows.kept)
        self.outer = [Span.tile(code, kept, place, rows.height, rows.kept_side)]
        self.outer += [Span.at(code, axes_of(self.views, [0]), number) for number in part]
        #: The parts of a row take its tiles in turn.
        self.first = f"{part[0]} * {rows.width}" if part else "0"
        self.row = Tile(code, self.views, *self.outer)

    def write(self) -> None:
        is_held = self.parts == 1 and dims.bounds(self.rows.trips)[1] <= 1
        terms = self._held() if is_held else self._swept()
        self._store(self.row, terms, self.per_row)

    def _held(self) -> Evaluation:
        span, tile = self._tile("0")
        terms = Evaluation(self.code, self.formula, tile.load)
        for index, term in enumerate(self.formula.terms):
            if term.is_reduction:
                elements = (
                    f"tl.broadcast_to({self._elements(term, terms, span)}, {self.rows.shape()})"
                )
                terms.known[index] = self._total(term, elements)
        self._store(tile, terms, self.full)
        return terms

    def _swept(self) -> Evaluation:
        code, level = self.code, self.level
        settled = Evaluation(code, self.formula, self.row.load)
        sweeps = max(*level, *(level[term] + 1 for _, term in self.full), 0)
        for sweep in range(sweeps):
            for index, varies in enumerate(self.varies):
                if level[index] <= sweep and not varies:
                    settled[index]
            due = self.formula.reductions_of(sweep)
            totals = {i: code.let("total", _identity(x, self.rows.shape())) for i, x in due.items()}
            with self._loop() as start:
                span, tile = self._tile(start)
                terms = Evaluation(code, self.formula, tile.load, settled.known)
                for index, term in due.items():
                    more = code.let("more", self._elements(term, terms, span))
                    code.line(f"{totals[index]} = {self._combined(term, totals[index], more)}")
                if sweep == sweeps - 1:
                    self._store(tile, terms, self.full)
            settled.known.update((i, self._total(term, totals[i])) for i, term in due.items())
        return settled

    @contextmanager
    def _loop(self) -> Iterator[str]:
        code, (length, width) = self.code, (self.rows.length, self.rows.width)
        end = size_value(code, length) if is_wide(self.reduced) else code.size(length)
        counter = f"range({self.first}, {end}, {code.size(self.parts * width)})"
        if width == 1 and isinstance(length, int) and length <= _MOST_UNROLLED:
            counter = f"tl.static_range({length})"
        start = code.name("start")
        with code.block(f"for {start} in {counter}"):
            yield start

    def _tile(self, start: str) -> tuple[Span, Tile]:
        span = Span.starting(self.code, self.reduced, start, self.rows.width, self.rows.side)
        return span, Tile(self.code, self.views, *self.outer, span, border=self.border)

    def _elements(self, reduction: Term, terms: Evaluation, span: Span) -> str:
        (argument,) = reduction.arguments
        value = widened(terms[argument], self.formula.terms[argument].dtype)
        return f"tl.where({span.mask}, {value}, {_identity(reduction)})" if span.mask else value

    def _combined(self, reduction: Term, a: str, b: str) -> str:
        assert reduction.op
        return FORMS[reduction.op](self.code, accumulator(reduction.dtype), a, b)

    def _total(self, reduction: Term, elements: str) -> str:
        assert reduction.op
        code = self.code
        combine = combiner(code, reduction.op, accumulator(reduction.dtype))
        total = code.let(
            "total", f"tl.reduce({elements}, {self.rows.axis}, {combine}, keep_dims=True)"
        )
        # A sum starts from 0, so that of negative zeros is positive.
        started = self._combined(reduction, total, _identity(reduction))
        return code.let("total", rounded(started, reduction.dtype))

    def _store(self, tile: Tile, terms: Evaluation, outputs: Sequence[tuple[int, int]]) -> None:
        values = [(operand, terms[term]) for operand, term in outputs]
        if values:
            wait_for_loads(self.code, self.reads, self.writes)
        for operand, value in values:
            tile.store(operand, value)


def _identity(reduction: Term, shape: str = "()") -> str:
    assert reduction.op and reduction.op.identity
    return constant(reduction.op.identity(reduction.dtype), reduction.dtype, shape)
