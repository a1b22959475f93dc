"""The gradient of a convolution by its filters."""

from sorus.backends.cpu import winograd
from sorus.backends.cpu.anchors import (
    reduce_last_axes,
    sum_of_products,
)
from sorus.backends.cpu.convolution import by_group, filters_last, is_depthwise
from sorus.backends.cpu.filter_parts import add_parts, launch_in_parts
from sorus.backends.cpu.kernels.filter_gradient import FilterGradient
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.windows import (
    windows,
)
from sorus.backends.lowering import Epilogue, flops_of
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.ir.types import Layout, TensorType
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: The most of a filter gradient that one task sums.
_TASK_ROWS, _TASK_FILTERS = 24 * ROWS, 64


def launch_filters(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, g: View) -> None:
    if winograd.pays(node):
        winograd.launch_filters(lowering, node, epilogue, x, g)
        return
    groups, spatial = node.attrs["groups"], x.rank - 2
    patches = windows(lowering, node, x, g.shape[2:])
    if is_depthwise(node):
        _depthwise_filters(lowering, node, epilogue, patches, g)
        return
    patches = by_group(patches, groups)
    if patches.blocks:
        patches = patches.split_blocks(2)
    places = range(patches.rank - 2 * spatial, patches.rank - spatial)
    taps = [axis for axis in range(2, patches.rank) if axis not in places]
    reads = [patches.transposed([1, 0, *places, *taps]), filters_last(g, groups)]

    filters = dims.typical(node.output.shape[0] // groups)
    rows = dims.typical(dims.product(node.output.shape[1:]))
    width = panel_width(lowering.target, x.dtype, filters)
    own_rows, panels = (
        _even_share(rows, _TASK_ROWS),
        _even_share(-(-filters // width), -(-_TASK_FILTERS // width)),
    )
    tasks = groups * -(-rows // own_rows) * -(-filters // (panels * width))
    launch_in_parts(
        lowering,
        node,
        epilogue,
        lambda formula: FilterGradient(formula, own_rows, panels, width),
        reads,
        tasks,
    )


def _even_share(count: int, most: int) -> int:
    """The size of as few even pieces as there can be with none above `most`."""
    pieces = max(-(-count // most), 1)
    return max(-(-count // pieces), 1)


def _depthwise_filters(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, patches: View, g: View
) -> None:
    """Each image on its own first, so that it is still in the cache for the next tap."""
    window, places = range(g.rank, patches.rank), range(2, g.rank)
    views = patches, g.extended(patches.shape[g.rank :])
    reads = [view.transposed([0, 1, *window, *places]) for view in views]
    layout = Layout.BLOCKED if patches.blocks else Layout.CHANNELS_LAST
    sums = lowering.fresh(TensorType(g.dtype, reads[0].shape[: g.rank], layout))
    first = Epilogue(node.op.name, Formula.copy(g.dtype), [], [sums])
    reduce_last_axes(lowering, flops_of(node), first, sum_of_products(g.dtype), *reads)
    add_parts(lowering, node, epilogue, sums.extended((1,)).transposed([0, 1, g.rank, *places]))
