"""Launching fused loops. Rows that are too few to fill a GPU are shared among programs, whose
totals a second launch adds up. How they are shared depends only on sizes, so results repeat."""

from collections.abc import Sequence

from sorus.backends.cuda.kernels import tiling
from sorus.backends.cuda.kernels.loops import Loops, Partials
from sorus.backends.lowering import KernelLowering
from sorus.backends.stages import launch_in_stages
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import accumulator
from sorus.ir.types import TensorType
from sorus.primitives.shapes import reduced
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

_LEAST_TRIPS_OF_A_PART = 4


def launch_loops(
    lowering: KernelLowering,
    name: str,
    kernel: Loops,
    reads: Sequence[View],
    writes: Sequence[View],
    domain: Shape,
    flops: Dim = 0,
) -> None:
    spread = [view.broadcast(domain) for view in reads]
    rows = _shared_rows(kernel, spread)
    if rows is None:
        _launch(lowering, name, kernel, reads, writes, domain, flops)
        return
    wanted = dims.floordiv(4 * tiling.BUSY, dims.maximum(rows.programs, 1))
    parts = dims.maximum(dims.minimum(wanted, rows.trips // _LEAST_TRIPS_OF_A_PART), 1)
    shape = parts, *reduced(domain, kernel.axes)
    order = 0, *(axis + 1 for axis in tiling.fullest(spread).order())

    def reduce(formula: Formula, operands: Sequence[View], totals: Sequence[View]) -> None:
        partials = [lowering.fresh(TensorType(accumulator(x.dtype), shape), order) for x in totals]
        # The kernel takes its order from an operand, even if the formula needs none.
        views = [x.broadcast(domain) for x in operands] or spread[:1]
        results = [x.broadcast((parts, *domain)) for x in partials]
        lowering.launch(name, Partials(formula.unrounded(), kernel.axes), views, results)
        _launch(lowering, "parts", Loops(formula.of_partials(), (0,)), partials, totals, shape)

    def finish(formula: Formula, operands: Sequence[View], results: Sequence[View]) -> None:
        _launch(lowering, name, Loops(formula), operands, results, results[0].shape)

    # The stages tell a result with one element for each row by its shape.
    writes = [x.broadcast(shape[1:]) if _repeats(x, kernel.axes) else x for x in writes]
    launch_in_stages(lowering, kernel.formula, kernel.axes, reads, writes, domain, reduce, finish)


def _launch(
    lowering: KernelLowering,
    name: str,
    kernel: Loops,
    reads: Sequence[View],
    writes: Sequence[View],
    domain: Shape,
    flops: Dim = 0,
) -> None:
    reads, writes = ([view.broadcast(domain) for view in views] for views in (reads, writes))
    lowering.launch(name, kernel, reads, writes, pointwise=reads, flops=flops)


def _repeats(view: View, axes: Sequence[int]) -> bool:
    return all(view.strides[axis] == 0 for axis in axes)


def _shared_rows(kernel: Loops, reads: Sequence[View]) -> tiling.Rows | None:
    if not (reads and kernel.axes) or kernel.border:
        return None
    rows = tiling.rows_of(reads, kernel.axes, in_parts=True)
    # A batch may be any size. But a softmax over a symbolic length is seldom worth five launches.
    is_cheap = max(kernel.formula.levels) == 1 or not rows.is_along or rows.number == 1
    return rows if tiling.gains_by_parts(rows, is_cheap=is_cheap) else None
