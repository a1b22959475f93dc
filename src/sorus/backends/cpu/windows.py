"""Sliding windows over an input, and the padding that they need in memory."""

from dataclasses import replace

from sorus import primitives as P
from sorus.backends.cpu.kernels.indexing import Slide
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.windows import padding_of, slid, window_of
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.types import Layout
from sorus.primitives.windows import SLIDING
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
    # Threads divide such a convolution by rows. Each then reads only what it has copied.
    by_rows = node.op in (P.conv, P.conv_transpose) and node.attrs["groups"] == 1
    order = (0, *range(2, x.rank - 1), 1, x.rank - 1) if by_rows else None
    own_layout = layout or node.inputs[0].type.layout
    whole = lowering.padded(x, own_layout, scalar, *padding_of(node), order)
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


def slides_of(node: Node) -> tuple[Slide, ...]:
    amounts = (node.attrs[name] for name in SLIDING)
    return tuple(map(Slide, window_of(node), *amounts))


def overhanging_windows(node: Node, x: View, counts: Shape) -> View:
    """As `windows`, with no padding in memory. The places that it would take must not be read."""
    before = dims.total(n * step for n, step in zip(node.attrs["low"], x.strides[2:], strict=True))
    return slid(node, replace(x, offset=x.offset - before), counts)


def channels_last(view: View) -> View | None:
    """As N, places..., C, unless another axis is blocked."""
    if view.blocks and view.blocks.axis != 1:
        return None
    return view.transposed([0, *range(2, view.rank), 1])
