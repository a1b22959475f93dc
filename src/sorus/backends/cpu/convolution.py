"""Convolution and its gradients as direct sums over views of the windows."""

from collections.abc import Callable

from sorus import primitives as P
from sorus.backends.cpu import winograd
from sorus.backends.cpu.anchors import Product, contract, reduce_last_axes, sum_of_products
from sorus.backends.cpu.filter_parts import add_parts, launch_in_parts
from sorus.backends.cpu.kernels.filter_gradient import FilterGradient
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.lowering import CpuLowering, Epilogue, Padding, flops_of
from sorus.backends.cpu.windows import padded, padding_of, phases, window_of, windows
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Node
from sorus.ir.types import CHANNEL_BLOCK, Layout, TensorType
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: The most of a filter gradient that one task sums.
_TASK_ROWS, _TASK_FILTERS = 24 * ROWS, 64


def _filter_shape(node: Node) -> Shape:
    return node.output.shape if node.op is P.conv_filters else node.inputs[1].shape


def is_dense(node: Node) -> bool:
    return bool(node.attrs["groups"] == 1)


def is_depthwise(node: Node) -> bool:
    return _filter_shape(node)[:2] == (node.attrs["groups"], 1) and not is_dense(node)


def has_few_channels(node: Node) -> bool:
    """Such an input has longer runs of memory along the window than across channels."""
    channels, width = dims.typical(node.inputs[0].shape[1]), window_of(node)[-1]
    return is_dense(node) and channels < CHANNEL_BLOCK // 2 and width > 1


def halo_of(node: Node) -> Padding | None:
    return None if winograd.pays(node) else padding_of(node)


def launch_conv(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View) -> None:
    if winograd.pays(node):
        winograd.launch_conv(lowering, node, epilogue, x, w)
        return
    groups = node.attrs["groups"]
    patches = windows(lowering, node, x, node.output.shape[2:])
    _summing(node)(lowering, epilogue, patches, w.split(0, groups, w.shape[0] // groups))


def launch_transpose(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, g: View, w: View
) -> None:
    if winograd.pays(node):
        winograd.launch_conv(lowering, node, epilogue, g, w)
        return
    groups = node.attrs["groups"]
    g = padded(lowering, node, g)
    w = w.split(0, groups, w.shape[0] // groups).transposed([0, 2, 1, *range(3, w.rank + 1)])
    for phase in phases(lowering, node, epilogue):
        _summing(node)(lowering, phase.epilogue, phase.windows(g), phase.taps(w))


def _summing(node: Node) -> Callable[[CpuLowering, Epilogue, View, View], None]:
    """Each takes N, C, places..., window... and groups, filters, channels, window..."""
    return _sum_each_channel if is_depthwise(node) else _sum_across_channels


def _flops(epilogue: Epilogue, w: View) -> Dim:
    return 2 * epilogue.results[0].size * dims.product(w.shape[2:])


def depthwise_taps(lowering: CpuLowering, w: View) -> View:
    """Filters of one channel each, as a view that broadcasts to the windows."""
    spatial = w.rank - 3
    w = lowering.contiguous(w.transposed([*range(3, w.rank), 0]))
    return w.extended((1,) * spatial).transposed(
        [*range(spatial, 2 * spatial + 1), *range(spatial)]
    )


def _sum_each_channel(lowering: CpuLowering, epilogue: Epilogue, patches: View, w: View) -> None:
    reads = patches, depthwise_taps(lowering, w)
    reduce_last_axes(lowering, _flops(epilogue, w), epilogue, sum_of_products(w.dtype), *reads)


def _by_group(view: View, groups: Dim) -> View:
    """From N, C, ... to N, groups, channels, ... Only one group can be blocked."""
    if groups == 1:
        return view.split(0, view.shape[0], 1)
    return view.split(1, groups, view.shape[1] // groups)


def _filters_last(view: View, groups: Dim) -> View:
    """From N, filters, places... to groups, N, places..., filters."""
    return _by_group(view, groups).transposed([1, 0, *range(3, view.rank + 1), 2])


def _sum_across_channels(lowering: CpuLowering, epilogue: Epilogue, patches: View, w: View) -> None:
    product = as_product(patches, w)
    panels = _panels(lowering, product.b, product.rows)
    contract(lowering, _flops(epilogue, w), epilogue, product, [panels])


def as_product(patches: View, w: View) -> Product:
    """Of N, C, places..., window... and groups, filters, channels, window..."""
    groups, spatial = w.shape[0], w.rank - 3
    # Both get the axes: batch or filter, group, channel (two axes if blocked), ...
    patches, w = _by_group(patches, groups), w.transposed([1, 0, *range(2, w.rank)])
    if patches.blocks:
        patches, w = patches.split_blocks(2), w.split_blocks(2)
    first_place = patches.rank - 2 * spatial
    places = range(first_place, first_place + spatial)
    # The sum may run in any order, so it follows the input's order in memory.
    depth = [axis for axis in patches.order() if axis > 1 and axis not in places]
    a = patches.transposed([1, 0, *places, *depth])
    b = w.transposed([1, *(axis - spatial * (axis > first_place) for axis in depth), 0])
    return Product(a, b, 1, lambda x: _filters_last(x, groups), 1 if groups == 1 else None)


def _panels(lowering: CpuLowering, b: View, rows: Dim) -> View:
    """As `lowering.panels`, which would copy twice where the depth has several strides."""
    groups, *depth, columns = b.shape
    width = panel_width(lowering.target, b.dtype, columns)
    is_matrix = b.reshaped((groups, dims.product(depth), columns)) is not None
    if b.buffer.literal or is_matrix or columns % width != 0:
        return lowering.panels(b, 1, rows)
    last = b.rank - 1
    b = b.split(last, columns // width, width).transposed([0, last, *range(1, last), last + 1])
    return lowering.reshaped(b, (groups, columns // width, dims.product(depth), width))


def launch_filters(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, g: View) -> None:
    if winograd.pays(node):
        winograd.launch_filters(lowering, node, epilogue, x, g)
        return
    groups, spatial = node.attrs["groups"], x.rank - 2
    patches = windows(lowering, node, x, g.shape[2:])
    if is_depthwise(node):
        _depthwise_filters(lowering, node, epilogue, patches, g)
        return
    patches = _by_group(patches, groups)
    if patches.blocks:
        patches = patches.split_blocks(2)
    places = range(patches.rank - 2 * spatial, patches.rank - spatial)
    taps = [axis for axis in range(2, patches.rank) if axis not in places]
    reads = [patches.transposed([1, 0, *places, *taps]), _filters_last(g, groups)]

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
