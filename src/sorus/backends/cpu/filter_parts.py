"""Launching a filter gradient, in several parts if it has too few blocks to keep threads busy."""

from collections.abc import Callable, Sequence

from sorus.backends.cpu.anchors import launch_with_epilogue, plain_sum, reduce_last_axes
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.lowering import Epilogue, flops_of
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.ir.types import TensorType
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: The parts don't depend on the number of threads, so that the sums don't either.
_ENOUGH_TASKS = 16
#: A part of fewer places would spend too much of its time on storing its result.
_PLACES_PER_PART = 2048


def launch_in_parts(
    lowering: CpuLowering,
    node: Node,
    epilogue: Epilogue,
    kernel_for: Callable[[Formula], Kernel],
    reads: Sequence[View],
    tasks_per_part: int,
) -> None:
    count, _, *sizes = node.inputs[1].shape
    places = dims.typical(count * dims.product(sizes))
    parts = max(min(_ENOUGH_TASKS // max(tasks_per_part, 1), places // _PLACES_PER_PART), 1)
    groups, (filters, *rest), dtype = node.attrs["groups"], node.output.shape, node.output.dtype
    shape = parts, groups, filters // groups, dims.product(rest)

    def launch(first: Epilogue) -> None:
        kernel, flops = kernel_for(first.formula), flops_of(node)
        launch_with_epilogue(lowering, first, kernel, reads, lambda x: x.reshaped(shape), flops)

    if parts == 1:
        launch(epilogue)
        return
    sums = lowering.fresh(TensorType(dtype, (parts, filters, *rest)))
    launch(Epilogue(node.op.name, Formula.copy(dtype), [], [sums]))
    add_parts(lowering, node, epilogue, sums)


def add_parts(lowering: CpuLowering, node: Node, epilogue: Epilogue, sums: View) -> None:
    """`sums` has the parts, and then the axes of the result."""
    epilogue = epilogue._replace(name=epilogue.name.replace(node.op.name, "parts", 1))
    parts_last = sums.transposed([*range(1, sums.rank), 0])
    reduce_last_axes(lowering, 0, epilogue, plain_sum(sums.dtype), parts_last)
