"""Reductions with too few rows to share among threads, such as a batch norm of few channels.

Each row is cut into parts, and each sweep becomes a launch of its own, after which the parts are
combined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.stages import launch_in_stages
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import accumulator
from sorus.ir.types import CHANNEL_BLOCK, TensorType
from sorus.primitives.shapes import reduced
from sorus.schedule.formula import Formula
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
    axis, parts = cut

    def in_parts(view: View) -> View:
        return view.broadcast(domain).split(
            axis, parts, 1 if parts == domain[axis] else domain[axis] // parts
        )

    shape, order = in_parts(fullest).shape, in_parts(fullest).order()
    within = tuple(each + (each >= axis) for each in kernel.axes)

    def reduce(formula: Formula, operands: Sequence[View], totals: Sequence[View]) -> None:
        each = reduced(shape, within)
        partials = [lowering.fresh(TensorType(x.dtype, each), order) for x in totals]
        views = [in_parts(view) for view in operands]
        lowering.launch_loops(name, Loops(formula, within), views, partials, shape)
        results = [total.split(axis, 1, 1) for total in totals]
        combine = Loops(formula.of_partials(), (axis,))
        lowering.launch_loops("parts", combine, partials, results, each)

    def finish(formula: Formula, operands: Sequence[View], results: Sequence[View]) -> None:
        if results[0].shape != domain:
            lowering.launch_loops("parts", Loops(formula), operands, results, results[0].shape)
            return
        views, results = ([in_parts(view) for view in each] for each in (operands, results))
        lowering.launch_loops(name, Loops(formula, within), views, results, shape)

    launch_in_stages(lowering, kernel.formula, kernel.axes, reads, writes, domain, reduce, finish)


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
