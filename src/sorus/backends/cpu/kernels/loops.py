"""The kernel for fused elementwise operations and reductions, over any strides and layouts.

Copies, softmax, normalization, pooling and depthwise convolution are all this kernel. A *row* is
the set of elements that one reduction collapses. A row is swept once for each reduction that
needs the one before, while it is in the cache, and results are written in the last sweep.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sorus import kernel as kl
from sorus.backends.cpu.invocation import Invocation, Kernel
from sorus.backends.cpu.kernels.evaluation import Evaluation, combined, identity_of, rounded
from sorus.backends.cpu.kernels.indexing import (
    Reader,
    Span,
    count_of,
    is_dense,
    nest,
    unravel,
    vector_chunk,
    walk,
)
from sorus.backends.cpu.kernels.squares import crossing_axis, write_squares
from sorus.backends.cpu.kernels.strips import are_long_columns, write_strips
from sorus.backends.cpu.sizes import THREADS
from sorus.ir import dims
from sorus.ir.types import CHANNEL_BLOCK
from sorus.schedule.formula import Formula
from sorus.schedule.views import Axis, View, axes_of, merged_axes

_TASK_ELEMENTS = 4096
#: A task that transposes takes so few columns that their lines are still cached for the next row.
_TRANSPOSED_COLUMNS = 16
#: Steps of a sum that go into one partial total. Two levels keep long sums accurate.
_STEPS_PER_PARTIAL = 256


@dataclass(frozen=True)
class Loops(Kernel):
    """All views have one shape. A result with one element for each row repeats along `axes`."""

    formula: Formula
    axes: tuple[int, ...] = ()

    @property
    def symbols(self) -> frozenset[str]:
        return self.formula.symbols | (THREADS.symbols if self.axes else frozenset())

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> dims.Dim:
        return writes[0].size

    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        kept, reduced = _ordered_axes([*reads, *writes], len(reads), self.axes)
        Nest(call, self.formula, len(reads), kept, reduced).write()


def _ordered_axes(
    views: list[View], reads: int, axes: Sequence[int]
) -> tuple[list[Axis], list[Axis]]:
    """The loops across rows and within a row, each in the order of memory."""
    is_reduced = [axis in axes for axis in range(views[0].rank)]
    for axis in sorted({view.blocks.axis for view in views if view.blocks}, reverse=True):
        views = [view.split_blocks(axis) for view in views]
        is_reduced.insert(axis, is_reduced[axis])
    fullest = max(views, key=lambda view: sum(stride != 0 for stride in view.strides))
    kept = [axis for axis in views[reads].order() if not is_reduced[axis]]
    reduced = [axis for axis in fullest.order() if is_reduced[axis]]
    return merged_axes(axes_of(views, kept)), merged_axes(axes_of(views, reduced))


class Nest:
    def __init__(
        self, call: Invocation, formula: Formula, reads: int, kept: list[Axis], reduced: list[Axis]
    ) -> None:
        self.call, self.formula, self.reads = call, formula, reads
        operands = range(len(call.pointers))
        #: Whether each operand, and then each term, changes along a row.
        self.operand_varies = [any(axis.strides[i] != 0 for axis in reduced) for i in operands]
        self.varies, self.level = formula.varying(self.operand_varies), formula.levels

        single = Axis(1, (0,) * len(operands))
        lanes = min(kl.target().lanes(term.dtype) for term in formula.terms)
        choices = [(axis, False) for axis in kept] + [(axis, True) for axis in reduced]
        # A reduction over one element has no axis left, but still needs its sweep.
        reduces = any(term.is_reduction for term in formula.terms)

        def crossing(axis: Axis) -> int | None:
            others = [other for other in kept if other is not axis]
            return None if reduces else crossing_axis(formula, reads, axis, others)

        vector, self.along_row = min(
            reversed(choices),
            key=lambda pair: self.cost(pair[0], pair[1], lanes, crossing(pair[0]) is not None),
            default=(single, False),
        )
        self.lanes = self.width(vector, lanes, bool(reduced))
        self.vector = Span.of(vector, call.size)
        self.readers = [Reader(stride, call.size) for stride in vector.strides[:reads]]
        self.kept = [Span.of(axis, call.size) for axis in kept if axis is not vector]
        self.reduced = [Span.of(axis, call.size) for axis in reduced if axis is not vector]
        others = [axis for axis in kept if axis is not vector]
        #: Whether an operand is contiguous across the vectors, and scattered along them.
        self.transposes = not reduced and any(
            not is_dense(along) and across == 1
            for axis in others[-1:]
            for along, across in zip(vector.strides, axis.strides, strict=True)
        )
        self.crossing = crossing(vector)
        self.vector_axis = vector
        self.remembered = self.remember_costly_terms(vector)
        reduces_once = self.sweeps == 1 and bool(formula.reductions_of(0)) and not self.along_row
        dtype = formula.terms[0].dtype
        self.takes_strips = reduces_once and are_long_columns(vector, kept, reduced, dtype)

    def cost(self, axis: Axis, along_row: bool, lanes: int, in_squares: bool) -> float:
        """Roughly the instructions for each element, with vectors along `axis`."""
        busiest = [i for i, varies in enumerate(self.operand_varies) if varies]
        strides = [axis.strides[i] for i in busiest] or axis.strides
        per_lane = (min(cost, 1) if in_squares else cost for cost in map(_lane_cost, strides))
        per_vector = self.formula.cost + lanes * sum(per_lane)
        length = max(dims.typical(axis.size), 1)
        return (per_vector * -(-length // lanes) + (12 if along_row else 2)) / length

    def width(self, axis: Axis, lanes: int, reduces: bool) -> int:
        """Several registers at a time hide the latency of an accumulator."""
        if axis.size == 1:
            return 1
        if not all(map(is_dense, axis.strides)):
            return lanes
        if not isinstance(axis.size, int):
            return 2 * lanes if reduces else lanes
        if reduces and self.along_row and 0 < axis.size <= lanes // 2:
            return 1 << (axis.size - 1).bit_length()  # Fewer lanes take fewer steps to fold.
        most = (4 if reduces else 2) // (2 if self.formula.cost > 32 else 1)
        widths = [lanes * count for count in (4, 2) if count <= most]
        return next((w for w in widths if axis.size % w == 0 or axis.size > 8 * w), lanes)

    def remember_costly_terms(self, vector: Axis) -> dict[int, kl.Ptr]:
        """Scratch rows for the costly terms that a later sweep needs again."""
        if not self.along_row or self.reduced:
            return {}
        terms = self.formula.terms
        last_sweep = [-1] * len(terms)
        for _, index in self.outputs(varying=True):
            last_sweep[index] = self.sweeps - 1
        costly = []
        for index, term in reversed(list(enumerate(terms))):
            if term.is_reduction:
                last_sweep[index] = self.level[index] - 1
            elif not self.varies[index]:
                continue
            elif term.op and term.op.costly and last_sweep[index] > self.level[index]:
                costly.append(index)
                last_sweep[index] = self.level[index]
            for argument in term.arguments:
                last_sweep[argument] = max(last_sweep[argument], last_sweep[index])
        dtypes = [kl.register_dtype(terms[index].dtype) for index in costly]
        # With room for a whole last vector, no store needs a mask.
        length = vector.size + self.lanes
        rows = self.call.scratch(*((dtype, length) for dtype in dtypes)) if costly else []
        return dict(zip(costly, rows, strict=True))

    def outputs(self, *, varying: bool) -> list[tuple[int, int]]:
        """Pairs of an operand that is written and its term."""
        numbered = enumerate(self.formula.results, self.reads)
        return [pair for pair in numbered if self.operand_varies[pair[0]] == varying]

    @property
    def sweeps(self) -> int:
        written = [self.level[term] + 1 for _, term in self.outputs(varying=True)]
        return max(*self.level, *written, 0)

    def settled(self, constant: Evaluation, sweep: int) -> dict[int, kl.Val]:
        """The terms that are known before a sweep, and don't change along it."""
        for index, level in enumerate(self.level):
            if level <= sweep and not self.varies[index]:
                constant[index]
        return constant.known

    def write(self) -> None:
        rows, row_length = count_of(self.kept), count_of(self.reduced)
        columns: kl.Index = self.vector.size
        if self.along_row:
            row_length, columns = row_length * columns, 1
        row_length = kl.greater(row_length, 1)
        columns_per_task = kl.greater(_TASK_ELEMENTS // row_length // self.lanes, 1) * self.lanes
        if self.transposes:
            columns_per_task = max(_TRANSPOSED_COLUMNS, self.lanes)
        task_width = kl.greater(kl.lesser(columns, columns_per_task), 1)
        rows_per_task = kl.greater(_TASK_ELEMENTS // (row_length * task_width), 1)
        column_tasks = kl.ceil_div(columns, columns_per_task)
        # Further registers only hide latency.
        at_once = min(self.lanes, 2 * kl.target().lanes(kl.f32))
        cycles = rows * columns * row_length * (self.formula.cost + 2) // (2 * at_once)

        if self.takes_strips:
            write_strips(self, cycles)
            return
        if self.crossing is not None:
            write_squares(self, self.vector_axis, self.crossing, cycles)
            return
        row_tasks = kl.ceil_div(rows, rows_per_task)
        for task in self.call.tasks(row_tasks * column_tasks, cycles):
            row_task, column_task = unravel(task, [row_tasks, column_tasks])
            first_row = row_task * rows_per_task
            last_row = kl.lesser(first_row + rows_per_task, rows)
            for pointers in walk(self.call.pointers, self.kept, first_row, last_row):
                if self.along_row:
                    self.row(pointers, 1, None)
                    continue
                for column, count in vector_chunk(
                    column_task, column_tasks, columns_per_task, columns, self.lanes
                ):
                    self.row(self.vector.moved(pointers, column), self.lanes, count)

    def at(
        self,
        pointers: Sequence[kl.Ptr],
        lanes: int,
        count: kl.Index | None,
        known: dict[int, kl.Val],
    ) -> Evaluation:
        def load(operand: int) -> kl.Val:
            return self.readers[operand](pointers[operand], lanes, count)

        return Evaluation(self.formula, self.call.size, load, known)

    def store(
        self,
        pointers: Sequence[kl.Ptr],
        terms: Evaluation,
        lanes: int,
        count: kl.Index | None,
        *,
        varying: bool,
    ) -> None:
        # Everything is computed first, since a result may overwrite an operand.
        values = [(operand, terms[term]) for operand, term in self.outputs(varying=varying)]
        for operand, value in values:
            pointers[operand].store(kl.splat(value, lanes), count, self.vector.strides[operand])

    def row(self, pointers: Sequence[kl.Ptr], lanes: int, count: kl.Index | None) -> None:
        """Compute `lanes` rows side by side."""
        constant = self.at(pointers, lanes, count, {})
        for sweep in range(self.sweeps):
            due = self.formula.reductions_of(sweep)
            totals = self.sweep(sweep, pointers, count, self.settled(constant, sweep), self.reduced)
            for index, total in totals.items():
                if self.along_row:
                    total = kl.fold_lanes(total, lambda a, b: combined(due[index], a, b))  # noqa: B023
                constant.known[index] = rounded(total, due[index])
        self.store(pointers, constant, lanes, count, varying=False)

    def sweep(
        self,
        sweep: int,
        starts: Sequence[kl.Ptr],
        count: kl.Index | None,
        constant: dict[int, kl.Val],
        spans: Sequence[Span],
    ) -> dict[int, kl.Val]:
        reductions = self.formula.reductions_of(sweep)

        def accumulators() -> dict[int, kl.Var]:
            return {i: kl.Var(identity_of(term, self.lanes)) for i, term in reductions.items()}

        single = Span(1, [0] * len(starts))
        *outer, inner = [*spans, self.vector] if self.along_row else spans or [single]
        step = self.lanes if self.along_row else 1
        length = step * _STEPS_PER_PARTIAL
        pieces = kl.ceil_div(inner.size, length)
        totals = accumulators()
        for pointers in nest(starts, outer):
            for piece in kl.loop(pieces):
                partials = accumulators()
                for place, remaining in vector_chunk(piece, pieces, length, inner.size, step):
                    active = remaining if self.along_row else count
                    here = inner.moved(pointers, place)
                    terms = self.at(here, self.lanes, active, constant)
                    for index, memory in self.remembered.items():
                        if self.level[index] < sweep:
                            terms.known[index] = (memory + place).load(self.lanes)
                        elif self.level[index] == sweep:
                            (memory + place).store(kl.splat(terms[index], self.lanes))
                    for index, term in reductions.items():
                        value = kl.splat(terms[term.arguments[0]], self.lanes)
                        value = kl.keep_first(value, remaining, identity_of(term, self.lanes))
                        partials[index].value = combined(term, partials[index].value, value)
                    if sweep == self.sweeps - 1:
                        self.store(here, terms, self.lanes, active, varying=True)
                for index, term in reductions.items():
                    totals[index].value = combined(term, totals[index].value, partials[index].value)
        return {index: total.value for index, total in totals.items()}


def _lane_cost(stride: dims.Dim) -> int:
    """Lanes that lie far apart are in different cache lines, and often in one set."""
    return 0 if is_dense(stride) else 2 if abs(dims.typical(stride)) <= CHANNEL_BLOCK else 3
