"""Sliding windows over an input whose padding is in memory."""

from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.windows import padding_of, slid
from sorus.ir.dims import Shape
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.types import Layout
from sorus.schedule.views import View


def padded(
    lowering: CpuLowering,
    node: Node,
    x: View,
    filler: float | View = 0,
    layout: Layout | None = None,
) -> View:
    """With a `layout`, it is a copy in that layout even if it needs no padding."""
    scalar = filler if isinstance(filler, View) else lowering.weight(Literal.of(filler, x.dtype))
    whole = lowering.padded(x, layout or node.inputs[0].type.layout, scalar, *padding_of(node))
    if layout and whole is x:
        return lowering.copy(x, lowering.fresh(x.type.with_layout(layout)))
    return whole


def windows(
    lowering: CpuLowering,
    node: Node,
    x: View,
    counts: Shape,
    filler: float | View = 0,
    layout: Layout | None = None,
) -> View:
    """The input of a convolution or a pooling as N, C, places..., window..."""
    return slid(node, padded(lowering, node, x, filler, layout), counts)


def channels_last(view: View) -> View | None:
    """As N, places..., C, unless another axis is blocked."""
    if view.blocks and view.blocks.axis != 1:
        return None
    return view.transposed([0, *range(2, view.rank), 1])
