"""Reductions with too few rows to share among threads, such as a batch norm of few channels.

Each row is cut into parts, and each sweep becomes a launch of its own, after which the parts are
combined. Elementwise work is repeated and not stored, so no more memory is read than in one kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sorus.backends.cpu.kernels.loops import Loops
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import accumulator
from sorus.ir.types import CHANNEL_BLOCK, TensorType
from sorus.primitives.shapes import reduced
from sorus.schedule.formula import Formula, Term
from sorus.schedule.views import View

if TYPE_CHECKING:
    from sorus.backends.cpu.lowering import CpuLowering

_ENOUGH_TASKS, _LEAST_ELEMENTS = 8, 1 << 18
#: The parts don't depend on the number of threads, so that the results don't either.
_MOST_PARTS, _LEAST_PART = 64, 1024


def launch_reductions(
    lowering: CpuLowering,
    name: str,
    kernel: Loops,
    reads: Sequence[View],
    writes: Sequence[View],
    domain: Shape,
) -> None:
    spread = [view.broadcast(domain) for view in reads]
    fullest = max(spread, key=lambda view: dims.typical(view.distinct_size), default=None)
    cut = fullest and _cut(kernel, fullest, [*spread, *writes])
    if not (fullest and cut):
        lowering.launch_loops(name, kernel, reads, writes, domain)
        return
    (axis, parts), formula, operands = cut, kernel.formula, list(reads)

    def in_parts(view: View) -> View:
        return view.broadcast(domain).split(
            axis, parts, 1 if parts == domain[axis] else domain[axis] // parts
        )

    shape, order = in_parts(fullest).shape, in_parts(fullest).order()
    within = tuple(each + (each >= axis) for each in kernel.axes)
    one_per_row = reduced(domain, kernel.axes)

    def sweep(terms: Sequence[int], results: Sequence[View]) -> None:
        part, used = formula.computing(terms)
        views = [in_parts(operands[index]) for index in used]
        lowering.launch_loops(name, Loops(part, within), views, results, shape)

    unwritten = dict(zip(formula.results, writes, strict=True))
    while due := _first_reductions(formula):
        terms = [formula.terms[index] for index in due]
        partials = [
            lowering.fresh(TensorType(x.dtype, reduced(shape, within)), order) for x in terms
        ]
        sweep(due, partials)
        totals = [
            unwritten.pop(i) if i in unwritten else lowering.fresh(TensorType(x.dtype, one_per_row))
            for i, x in zip(due, terms, strict=True)
        ]
        results = [total.split(axis, 1, 1) for total in totals]
        combine = Loops(_combining(terms), (axis,))
        lowering.launch_loops("parts", combine, partials, results, reduced(shape, within))
        formula = formula.given({index: len(operands) + i for i, index in enumerate(due)})
        operands += totals

    pairs = unwritten.items()
    if full := [(term, view) for term, view in pairs if view.shape == domain]:
        sweep([term for term, _ in full], [in_parts(view) for _, view in full])
    if small := [(term, view) for term, view in pairs if view.shape != domain]:
        part, used = formula.computing([term for term, _ in small])
        views, results = [operands[index] for index in used], [view for _, view in small]
        lowering.launch_loops("parts", Loops(part), views, results, one_per_row)


def _cut(kernel: Loops, fullest: View, views: Sequence[View]) -> tuple[int, Dim] | None:
    """The axis to cut and the number of parts, if the rows are few and long."""
    elements = dims.typical(fullest.size)
    # A 16-bit total would be rounded once more.
    is_wide = all(accumulator(x.dtype) == x.dtype for x in kernel.formula.terms if x.is_reduction)
    if not kernel.axes or elements < _LEAST_ELEMENTS or not is_wide:
        return None
    order = [axis for axis in fullest.order() if fullest.strides[axis] != 0]
    rows = dims.typical(dims.product(reduced(fullest.shape, kernel.axes)))
    # Rows that lie side by side in memory are swept together.
    tasks = rows if not order or order[-1] in kernel.axes else -(-rows // CHANNEL_BLOCK)
    if tasks >= _ENOUGH_TASKS:
        return None
    most = min(elements // tasks // _LEAST_PART, _MOST_PARTS)
    blocked = {view.blocks.axis for view in views if view.blocks}
    for axis in (axis for axis in order if axis in kernel.axes and axis not in blocked):
        size = parts = fullest.shape[axis]
        if isinstance(size, int):
            parts = max(count for count in range(1, most + 1) if size % count == 0)
        if _ENOUGH_TASKS <= dims.typical(parts) * tasks <= most * tasks:
            return axis, parts
    return None


def _first_reductions(formula: Formula) -> list[int]:
    """The reductions that need no other."""
    due: list[int] = []
    late: set[int] = set()
    for index, term in enumerate(formula.terms):
        waits = not late.isdisjoint(term.arguments)
        if term.is_reduction and not waits:
            due.append(index)
        if term.is_reduction or waits:
            late.add(index)
    return due


def _combining(reductions: Sequence[Term]) -> Formula:
    count = len(reductions)
    parts = [Term(term.dtype, operand=index) for index, term in enumerate(reductions)]
    totals = [Term(term.dtype, term.op, (index,)) for index, term in enumerate(reductions)]
    return Formula((*parts, *totals), tuple(range(count, 2 * count)))
