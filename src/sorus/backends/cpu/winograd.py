"""Where Winograd's algorithm pays, and how its kernels are launched."""

import math

from sorus import primitives as P
from sorus.backends.cpu.anchors import launch_with_epilogue
from sorus.backends.cpu.filter_parts import launch_in_parts
from sorus.backends.cpu.kernels.integer_winograd import IntegerWinograd
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.kernels.winograd import (
    Tiling,
    TransformFilters,
    TransformImages,
    Winograd,
    WinogradFilterGradient,
    point_dtype,
    point_stride,
)
from sorus.backends.cpu.kernels.winograd_transforms import POINTS, TAPS, TILE, WINDOW
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.windows import channels_last
from sorus.backends.lowering import Epilogue, flops_of, is_weight
from sorus.backends.windows import window_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import f32
from sorus.ir.graph import Node
from sorus.ir.types import CHANNEL_BLOCK, Layout, TensorType
from sorus.schedule.views import View

#: What it costs, in multiply-adds, to transform one channel of a tile, and of a filter.
_TILE_COST, _FILTER_COST = 200, 160
#: Below this many multiply-adds, the time saved is not worth compiling more kernels.
_LEAST_WORK = 1 << 20
#: A smaller block of tiles would not repay the fetching of the filters.
_FEWEST_TILES, _MOST_TILES = 4 * ROWS, 8 * ROWS
#: For the filter gradient: the most channels or filters of a task, and the tiles it sums at once.
_MOST_CHANNELS, _CHUNK_TILES = 64, 64
#: So many channels of a panel of filters stay in the cache at the points. With few tiles, floats
#: take fewer, since the next are fetched while the tiles pass over these, and fewer if it is wide.
_MOST_SLAB, _SLAB_PER_PASS = 128, 32
#: A wider panel of filters, at all the points, would crowd the images out of the cache.
_MOST_WIDTH = 32
#: A register tile of fewer rows takes as long as one of this many.
_BUSY_ROWS = 4


def pays(node: Node) -> bool:
    return node.output.dtype == f32 and suits(node)


def suits(node: Node) -> bool:
    """Whether it would pay, whatever the dtype."""
    attrs = node.attrs
    is_plain = attrs["strides"] == attrs["dilations"] == (1, 1) and attrs["groups"] == 1
    if not is_plain or window_of(node) != (WINDOW, WINDOW):
        return False
    are_blocked = all(Layout.BLOCKED.suits(x.shape) for x in (*node.inputs[:2], node.output))
    return are_blocked and _is_cheaper(node)


def _is_cheaper(node: Node) -> bool:
    filters, channels = (node.output if node.op is P.conv_filters else node.inputs[1]).shape[:2]
    count, height, width = _expected_shape(node)
    tiles = count * -(-height // TILE) * -(-width // TILE)
    pairs = dims.typical(filters * channels)
    direct = count * height * width * TAPS * pairs
    transforms = tiles * dims.typical(filters + channels) * _TILE_COST + pairs * _FILTER_COST
    # Only sums of floats take so long that a short tile can't keep the multipliers busy.
    rows = max(tiles, _BUSY_ROWS) if node.output.dtype == f32 else tiles
    return direct >= _LEAST_WORK and rows * POINTS * pairs + transforms < 0.8 * direct


def _places(node: Node) -> Shape:
    """The N, H and W that are cut into tiles."""
    count, _, *sizes = (node.inputs[1] if node.op is P.conv_filters else node.output).shape
    return count, *sizes


def _expected_shape(node: Node) -> list[int]:
    """Fixed weights mean inference, where a batch of any size is most often one image."""
    count, *sizes = _places(node)
    if is_weight(node.inputs[1], node) and not isinstance(count, int):
        count = 1
    return [dims.typical(size) for size in (count, *sizes)]


def _expected_tiles(node: Node) -> int:
    return dims.typical(Tiling(tuple(_expected_shape(node)), (), 1).tiles)


def _even_block(node: Node, most: int, multiple: int) -> int:
    tiles = max(_expected_tiles(node), 1)
    blocks = -(-tiles // most)
    return -(-tiles // (blocks * multiple)) * multiple


def _whole_blocks(channels: int, most: int) -> int:
    """The largest share of the channels that divides them."""
    return max(n for n in range(CHANNEL_BLOCK, most + 1, CHANNEL_BLOCK) if channels % n == 0)


def _images(lowering: CpuLowering, x: View) -> View:
    is_blocked = x.blocks and x.blocks.axis == 1 and x.strides[1::2] == (1, CHANNEL_BLOCK)
    if not is_blocked:
        x = lowering.copy(x, lowering.fresh(x.type.with_layout(Layout.BLOCKED)))
    return x.transposed([0, 2, 3, 1])


def width_for(lowering: CpuLowering, filters: int, most: int = _MOST_WIDTH) -> int:
    return math.gcd(panel_width(lowering.target, f32, most), filters)


def _filters(lowering: CpuLowering, w: View, is_transposed: bool, width: int) -> View:
    """As (panels, width, channels, taps), with either the filters or the taps side by side."""
    if not w.buffer.literal:
        w = lowering.row_major(w)
    w = w.transposed([1, 0, 2, 3]) if is_transposed else w
    filters, channels = w.shape[:2]
    w = w.split(0, filters // width, width)
    if w.buffer.literal:
        w = lowering.contiguous(w.transposed([0, 2, 3, 4, 1])).transposed([0, 4, 1, 2, 3])
    return lowering.reshaped(w, (filters // width, width, channels, TAPS))


def launch_conv(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View) -> None:
    """A convolution, or its transpose: the same with the window turned around."""
    is_transposed = node.op is P.conv_transpose
    width = width_for(lowering, dims.typical(node.output.shape[1]))
    launch_panels(lowering, node, epilogue, x, _filters(lowering, w, is_transposed, width))


def launch_panels(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View, zero_point: int = 0
) -> None:
    """As `launch_conv`, with the filters in panels."""
    is_transposed, dtype = node.op is P.conv_transpose, point_dtype(x.dtype)
    low = tuple(WINDOW - 1 - n if is_transposed else n for n in node.attrs["low"])
    filters = dims.typical(node.output.shape[1])
    channels = dims.typical(node.inputs[1].shape[not is_transposed])
    x, width = _images(lowering, x), width_for(lowering, filters)

    def transformed(rows: Dim, elements: int) -> View:
        return lowering.fresh(TensorType(dtype, (rows, POINTS * point_stride(elements, dtype))))

    if _expected_tiles(node) >= filters:
        # A block of tiles takes half of the second-level cache.
        fitting = lowering.target.l2_bytes // 2 // (POINTS * channels * dtype.itemsize)
        most = min(max(fitting // ROWS * ROWS, _FEWEST_TILES), _MOST_TILES)
        tiling = Tiling(_places(node), low, _even_block(node, most, ROWS), zero_point)
        points = transformed(filters // width, channels * width)
        lowering.launch("winograd_filters", TransformFilters(is_transposed), [w], [points])
        reads = x, points
    else:
        tiling = Tiling(_places(node), low, _even_block(node, _MOST_TILES, ROWS), zero_point)
        points = transformed(tiling.blocks, tiling.block * channels)
        lowering.launch("winograd_images", TransformImages(tiling), [x], [points])
        reads = points, w
    kind = Winograd if dtype == f32 else IntegerWinograd
    slab = _whole_blocks(channels, _MOST_SLAB)
    if dtype == f32 and _expected_tiles(node) > tiling.block:
        slab = channels  # The next block of tiles finds the whole panel ready.
    elif dtype == f32:
        per_pass = _SLAB_PER_PASS * CHANNEL_BLOCK // max(width, CHANNEL_BLOCK)
        slab = _whole_blocks(slab, tiling.block // ROWS * per_pass)
    kernel = kind(epilogue.formula, tiling, channels, width, is_transposed, slab)
    launch_with_epilogue(lowering, epilogue, kernel, reads, channels_last, flops_of(node))


def launch_filters(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, g: View) -> None:
    all_filters, all_channels = map(dims.typical, node.output.shape[:2])
    filters, channels = (
        _whole_blocks(size, _MOST_CHANNELS) for size in (all_filters, all_channels)
    )
    tiling = Tiling(_places(node), node.attrs["low"], _even_block(node, _CHUNK_TILES, 1))
    width = width_for(lowering, filters, _MOST_CHANNELS)
    launch_in_parts(
        lowering,
        node,
        epilogue,
        lambda formula: WinogradFilterGradient(formula, tiling, channels, filters, width),
        [_images(lowering, x), _images(lowering, g)],
        all_filters // filters * (all_channels // channels),
    )
