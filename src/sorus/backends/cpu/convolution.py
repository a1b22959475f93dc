"""Convolution and its transpose as direct sums over views of the windows."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from sorus import primitives as P
from sorus.backends.cpu import planes, winograd
from sorus.backends.cpu.anchors import (
    Product,
    contract,
    launch_with_epilogue,
    reduce_last_axes,
    sum_of_products,
)
from sorus.backends.cpu.kernels.contraction import Contraction
from sorus.backends.cpu.kernels.depthwise import RUN, Depthwise
from sorus.backends.cpu.kernels.few_filters import FewFilters
from sorus.backends.cpu.kernels.slabs import SlabContraction
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.kernels.winograd_transforms import TAPS
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.windows import (
    channels_last,
    overhanging_windows,
    padded,
    slides_of,
    windows,
)
from sorus.backends.lowering import Epilogue, Padding
from sorus.backends.windows import padding_of, phases, window_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import f32, f64
from sorus.ir.graph import Node
from sorus.ir.types import CHANNEL_BLOCK, Layout
from sorus.kernel import CACHE_LINE
from sorus.schedule.views import View

#: Half of a block of channels fills a vector of the usual targets.
_FEW = CHANNEL_BLOCK // 2
_MANY_FILTERS = 8 * CHANNEL_BLOCK
#: After a deeper sum, scattering each result costs little.
_MOST_DEPTH_TO_TRANSPOSE = 1200


def _filter_shape(node: Node) -> Shape:
    return node.output.shape if node.op is P.conv_filters else node.inputs[1].shape


def is_dense(node: Node) -> bool:
    return bool(node.attrs["groups"] == 1)


def is_depthwise(node: Node) -> bool:
    return _filter_shape(node)[:2] == (node.attrs["groups"], 1) and not is_dense(node)


def has_few_channels(node: Node) -> bool:
    """Such an input has longer runs of memory along the window than across channels."""
    channels, width = dims.typical(node.inputs[0].shape[1]), window_of(node)[-1]
    return is_dense(node) and channels < _FEW and width > 1


def has_few_filters(node: Node) -> bool:
    """Whether a group's results fill a vector better along a row than across channels."""
    if node.op not in (P.conv, P.conv_transpose) or node.output.dtype not in (f32, f64):
        return False
    filters, stride = node.output.shape[1] // node.attrs["groups"], node.attrs["strides"][-1]
    columns = dims.typical((node.output if node.op is P.conv else node.inputs[0]).shape[-1])
    is_few = isinstance(filters, int) and 0 < filters < _FEW <= columns
    return is_few and not is_depthwise(node) and (stride <= 2 or node.op is P.conv_transpose)


def reads_an_argument(node: Node) -> bool:
    """Whether the images come from no kernel that could lay them out, and may be best left so."""
    return node.inputs[0].node is None and _may_keep_planes(node)


def groups_an_argument(node: Node) -> bool:
    return reads_an_argument(node) and not (is_dense(node) or is_depthwise(node))


def _may_keep_planes(node: Node) -> bool:
    """Each input takes part in so little work that transposing it would be much of the time."""
    if node.op is not P.conv or node.output.dtype != f32 or has_few_filters(node):
        return False
    if is_depthwise(node):
        fills_vectors = dims.typical(node.output.shape[-1]) >= CHANNEL_BLOCK
        return (
            fills_vectors and node.attrs["strides"][-1] <= 2 and math.prod(window_of(node)) <= TAPS
        )
    return _is_pointwise(node)


def _is_pointwise(node: Node) -> bool:
    is_padded = any(amount != 0 for side in padding_of(node) for amount in side)
    return set(window_of(node)) == {1} and not is_padded


def halo_of(node: Node) -> Padding | None:
    is_laid_out = node.inputs[0].type.layout is not Layout.PLAIN
    needs_none = winograd.pays(node) or (_may_overhang(node) and is_laid_out)
    return None if needs_none else padding_of(node)


def _may_overhang(node: Node) -> bool:
    """Whether the depthwise kernel can do without padding in memory."""
    if node.op is not P.conv or not is_depthwise(node) or node.output.dtype not in (f32, f64):
        return False
    amounts = (*node.attrs["low"], *node.attrs["high"])
    is_fixed = any(amount != 0 for amount in amounts) and not dims.symbols_of(amounts)
    return is_fixed and len(window_of(node)) <= 2 and window_of(node)[-1] <= RUN


def launch_conv(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View) -> None:
    groups, counts = node.attrs["groups"], node.output.shape[2:]
    grouped = w.split(0, groups, w.shape[0] // groups)
    is_planar = _may_keep_planes(node) and planes.has_channels_apart(x)
    is_wasteful = is_dense(node) and planes.wastes_lanes(lowering, x, epilogue.results[0])
    if (is_planar or _is_shallow(node, x)) and planes.are_planes(epilogue) and not is_wasteful:
        summing = _sum_along_rows if is_depthwise(node) else planes.mix
        summing(lowering, epilogue, windows(lowering, node, x, counts), grouped)
        return
    with _by_channel(lowering, node, epilogue) as epilogue:
        if winograd.pays(node):
            winograd.launch_conv(lowering, node, epilogue, x, w)
            return
        layout = _channel_layout(node, x.shape)
        is_uniform = x.dtype == w.dtype == epilogue.formula.terms[0].dtype
        # The kernel tells the inputs of a row apart by their addresses.
        if _may_overhang(node) and is_uniform and x.strides[-1] != 0:
            _sum_overhanging(lowering, node, epilogue, x, grouped)
            return
        if _is_pointwise(node) and (is_planar or _skips_lines(node, x)):
            met = windows(lowering, node, x, counts).transposed(range(x.rank))
            met = lowering.copy(met, lowering.fresh(met.type.with_layout(layout)))
            patches = met.extended(window_of(node))
        else:
            patches = windows(lowering, node, x, counts, layout=layout if is_planar else None)
        _summing(node)(lowering, epilogue, patches, grouped)


def _is_shallow(node: Node, x: View) -> bool:
    """Whether copying the windows costs less than transposing the results."""
    filters, *depth = map(dims.typical, node.inputs[1].shape)
    is_plain = has_few_channels(node) and x.dtype == node.output.dtype == f32 and not x.blocks
    return is_plain and not has_few_filters(node) and math.prod(depth) <= filters


def _skips_lines(node: Node, x: View) -> bool:
    """Whether many filters would read inputs that lie in only some of a cache's sets."""
    has_many_filters = dims.typical(node.output.shape[1]) >= _MANY_FILTERS
    return bool(x.blocks) and node.attrs["strides"][-1] > 1 and has_many_filters


def launch_transpose(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, g: View, w: View
) -> None:
    with _by_channel(lowering, node, epilogue) as epilogue:
        if winograd.pays(node):
            winograd.launch_conv(lowering, node, epilogue, g, w)
            return
        groups = node.attrs["groups"]
        g = padded(lowering, node, g)
        w = w.split(0, groups, w.shape[0] // groups).transposed([0, 2, 1, *range(3, w.rank + 1)])
        for phase in phases(lowering, node, epilogue):
            _summing(node)(lowering, phase.epilogue, phase.windows(g), phase.taps(w))


def _channel_layout(node: Node, shape: Shape) -> Layout:
    takes_blocks = (is_dense(node) or is_depthwise(node)) and Layout.BLOCKED.suits(shape)
    return Layout.BLOCKED if takes_blocks else Layout.CHANNELS_LAST


def _by_channel(
    lowering: CpuLowering, node: Node, epilogue: Epilogue
) -> AbstractContextManager[Epilogue]:
    filters = dims.typical(node.output.shape[1])
    is_deep = dims.typical(node.inputs[1].type.size) > filters * _MOST_DEPTH_TO_TRANSPOSE
    if filters < _FEW or is_deep or has_few_filters(node):
        return nullcontext(epilogue)
    return planes.transposing(lowering, epilogue, _channel_layout(node, node.output.shape))


def _summing(node: Node) -> Callable[[CpuLowering, Epilogue, View, View], None]:
    """Each takes N, C, places..., window... and groups, filters, channels, window..."""
    if has_few_filters(node):
        return _sum_along_rows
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
    flops, dtype = _flops(epilogue, w), epilogue.formula.terms[0].dtype
    if dtype not in (f32, f64) or not patches.dtype == w.dtype == dtype:
        reads = patches, depthwise_taps(lowering, w)
        reduce_last_axes(lowering, flops, epilogue, sum_of_products(w.dtype), *reads)
        return
    _launch_depthwise(lowering, epilogue, Depthwise(epilogue.formula), patches, w)


def _sum_overhanging(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View
) -> None:
    if planes.has_channels_apart(x) or channels_last(x) is None:
        x = lowering.copy(x, lowering.fresh(x.type.with_layout(_channel_layout(node, x.shape))))
    kernel = Depthwise(epilogue.formula, slides_of(node), x.shape[2:])
    patches = overhanging_windows(node, x, node.output.shape[2:])
    _launch_depthwise(lowering, epilogue, kernel, patches, w)


def _launch_depthwise(
    lowering: CpuLowering, epilogue: Epilogue, kernel: Depthwise, patches: View, w: View
) -> None:
    taps = lowering.contiguous(w.transposed([*range(3, w.rank), 0]))
    reads = patches.transposed([0, *range(2, patches.rank), 1]), taps
    launch_with_epilogue(lowering, epilogue, kernel, reads, channels_last, _flops(epilogue, w))


def _sum_along_rows(lowering: CpuLowering, epilogue: Epilogue, patches: View, w: View) -> None:
    product = as_product(patches, w)
    a, b, last = product.a, product.b, product.first_depth_axis - 1
    if a.strides[last] not in (1, 2) or not a.dtype == b.dtype == epilogue.formula.terms[0].dtype:
        _sum_across_channels(lowering, epilogue, patches, w)
        return
    b = lowering.contiguous(b) if b.buffer.literal else b
    rows, depth = range(b.rank, b.rank + last - 1), range(1, b.rank - 1)
    weights = b.extended(a.shape[1:last]).transposed([0, *rows, b.rank - 1, *depth])

    def arrange(view: View) -> View | None:
        order = [*range(last), last + 1, last]
        return None if view.blocks else product.arrange(view).transposed(order)

    kernel, flops = FewFilters(epilogue.formula), _flops(epilogue, w)
    launch_with_epilogue(lowering, epilogue, kernel, [a, weights], arrange, flops)


def by_group(view: View, groups: Dim) -> View:
    """From N, C, ... to N, groups, channels, ... Only one group can be blocked."""
    if groups == 1:
        return view.split(0, view.shape[0], 1)
    return view.split(1, groups, view.shape[1] // groups)


def filters_last(view: View, groups: Dim) -> View:
    """From N, filters, places... to groups, N, places..., filters."""
    return by_group(view, groups).transposed([1, 0, *range(3, view.rank + 1), 2])


def _sum_across_channels(lowering: CpuLowering, epilogue: Epilogue, patches: View, w: View) -> None:
    product = as_product(patches, w)
    panels = _panels(lowering, product.b, product.rows)
    *_, depth, width = panels.shape
    # A row of the panel counts as one line, since wider tiles gain no more from slabs.
    is_deep = dims.bounds(depth)[0] * CACHE_LINE > lowering.target.l2_bytes // 8
    has_slabs = is_deep and patches.blocks and panels.strides[-2] == width
    kernel = SlabContraction if has_slabs and dims.typical(product.rows) > ROWS else Contraction
    contract(lowering, _flops(epilogue, w), epilogue, product, [panels], kernel)


def as_product(patches: View, w: View) -> Product:
    """Of N, C, places..., window... and groups, filters, channels, window..."""
    groups, spatial = w.shape[0], w.rank - 3
    # Both get the axes: batch or filter, group, channel (two axes if blocked), ...
    patches, w = by_group(patches, groups), w.transposed([1, 0, *range(2, w.rank)])
    if patches.blocks:
        patches, w = patches.split_blocks(2), w.split_blocks(2)
    first_place = patches.rank - 2 * spatial
    places = range(first_place, first_place + spatial)
    # The sum may run in any order, so it follows the input's order in memory.
    depth = [axis for axis in patches.order() if axis > 1 and axis not in places]
    a = patches.transposed([1, 0, *places, *depth])
    b = w.transposed([1, *(axis - spatial * (axis > first_place) for axis in depth), 0])
    return Product(a, b, 1, lambda x: filters_last(x, groups), 1 if groups == 1 else None)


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
