"""Convolution and its two transposes, as products over windows that are never stored."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sorus.backends.cuda.lowering import CudaLowering
from sorus.backends.cuda.products.launching import Operand, launch_product, placed
from sorus.backends.cuda.windows import bordered_windows
from sorus.backends.lowering import Epilogue, fixed, reader_of
from sorus.backends.windows import phases, slid
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.types import Layout, TensorType
from sorus.primitives.shapes import with_size
from sorus.schedule.views import View

#: The channels of an image are filled up to a multiple of this, so that its loads are vectors.
_CHANNEL_STEP = 4


class _Axes:
    """Images, groups, filters and channels of a group, places..., window..."""

    def __init__(self, patches: View, groups: int, filters: Dim) -> None:
        count, channels, *rest = patches.shape
        self.shape = count, groups, filters // groups, channels // groups, *rest
        self.places = range(4, 4 + len(rest) // 2)
        self.window = range(self.places.stop, len(self.shape))

    def _placed(self, view: View, grouped: int, inner: int, axes: Sequence[int]) -> View:
        return placed(view.split(grouped, self.shape[1], self.shape[inner]), axes, self.shape)

    def of_patches(self, view: View) -> View:
        return self._placed(view, 1, 3, [0, 1, 3, *self.places, *self.window])

    def of_filters(self, view: View) -> View:
        return self._placed(view, 0, 2, [1, 2, 3, *self.window])

    def of_result(self, view: View) -> View:
        return self._placed(view, 1, 2, [0, 1, 2, *self.places])


def fills_channels(node: Node) -> bool:
    """Whether the input is copied, to give it channels of zeros."""
    channels = dims.typical(node.inputs[1].shape[1])
    is_odd = channels > 2 and channels % _CHANNEL_STEP != 0
    return is_odd and node.attrs["groups"] == 1 and node.output.dtype.itemsize == 2


def launch_conv(
    lowering: CudaLowering, node: Node, epilogue: Epilogue, x: View, w: View, *zeros: View
) -> None:
    """With zero points, it is `integer_conv`."""
    # The number of channels was checked, though it may be spelled as a symbol.
    x = replace(x, shape=with_size(x.shape, 1, w.shape[1] * node.attrs["groups"]))
    if fills_channels(node):
        x, w = (_with_more_channels(lowering, view) for view in (x, w))
    w = _by_tap(lowering, node, w)
    image = [x, *(zero.broadcast(x.shape) for zero in zeros[:1])]
    patches = _patches(node, image, lambda view: slid(node, view, node.output.shape[2:]))
    filters = Operand((w, *(placed(zero, range(zero.rank), w.shape) for zero in zeros[1:])))
    axes = _Axes(patches.views[0], node.attrs["groups"], w.shape[0])
    operands = patches.mapped(axes.of_patches), filters.mapped(axes.of_filters)
    launch_product(lowering, epilogue, *operands, [3, *axes.window], axes.of_result)


def launch_transpose(
    lowering: CudaLowering, node: Node, epilogue: Epilogue, g: View, w: View
) -> None:
    groups, filters = node.attrs["groups"], w.shape[0]
    g = replace(g, shape=with_size(g.shape, 1, filters))
    w = _by_tap(lowering, node, w).split(0, groups, filters // groups)
    for phase in phases(lowering, node, epilogue):
        patches = _patches(node, [g], phase.windows)
        axes = _Axes(patches.views[0], groups, node.output.shape[1])
        swapped = Operand((placed(phase.taps(w), [1, 3, 2, *axes.window], axes.shape),))
        operands = patches.mapped(axes.of_patches), swapped
        launch_product(lowering, phase.epilogue, *operands, [3, *axes.window], axes.of_result)


def launch_filters(
    lowering: CudaLowering, node: Node, epilogue: Epilogue, x: View, g: View
) -> None:
    groups, (filters, channels, *_) = node.attrs["groups"], node.output.shape
    x = replace(x, shape=with_size(x.shape, 1, channels * groups))
    patches = _patches(node, [x], lambda view: slid(node, view, g.shape[2:]))
    axes = _Axes(patches.views[0], groups, filters)
    operands = patches.mapped(axes.of_patches), Operand((axes.of_result(g),))
    launch_product(lowering, epilogue, *operands, [0, *axes.places], axes.of_filters)


def _patches(node: Node, views: Sequence[View], cut: Callable[[View], View]) -> Operand:
    windows, border = bordered_windows(node, views, 0, cut)
    return Operand(tuple(windows), *((border.places, border.sizes) if border else ()))


def _by_tap(lowering: CudaLowering, node: Node, w: View) -> View:
    """Filters with their channels innermost, or the filters themselves if each has only one."""
    window = range(2, w.rank)
    is_depthwise = w.shape[1] == 1 and node.attrs["groups"] > 1
    order = [1, *window, 0] if is_depthwise else [0, *window, 1]
    return lowering.contiguous(w.transposed(order)).transposed([*map(order.index, range(w.rank))])


def _with_more_channels(lowering: CudaLowering, view: View) -> View:
    nothing = (0,) * view.rank
    high = with_size(nothing, 1, -view.shape[1] % _CHANNEL_STEP)
    read = reader_of(view)
    if read is None:
        zero = lowering.weight(Literal.of(0, view.dtype))
        return lowering.padded(view, Layout.CHANNELS_LAST, zero, nothing, high)
    filled = TensorType(view.dtype, with_size(view.shape, 1, view.shape[1] + high[1]))
    amounts = [(0, amount) for amount in fixed(high)]
    return lowering.derived(("channels", view), filled, lambda: np.pad(read(), amounts))
