"""Launching reads and writes at indices."""

from dataclasses import replace

from sorus.backends.cpu.kernels.blend import Blend
from sorus.backends.cpu.kernels.scatter import Scatter
from sorus.backends.cpu.kernels.simple import CheckIndices, Gather
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.lowering import uniform
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.ir.types import Layout
from sorus.schedule.views import View


def keeps_channels(node: Node) -> bool:
    """Whether a lookup only replaces a spatial axis, so that any layout flows through it."""
    return node.attrs["axis"] > 1 and node.output.rank == node.inputs[0].rank


def _around_axis(lowering: CpuLowering, node: Node, x: View) -> View:
    """`x` as (outer, axis, inner), in the order in which the result lies in memory."""
    axis, layout = node.attrs["axis"], node.output.type.layout
    if layout is Layout.BLOCKED:
        x = x.split_blocks(1).transposed([0, 1, *range(3, x.rank + 1), 2])
    elif layout is Layout.CHANNELS_LAST:
        x, axis = x.transposed([0, *range(2, x.rank), 1]), axis - 1
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    return lowering.reshaped(x, (outer, x.shape[axis], inner))


def launch_gather(lowering: CpuLowering, node: Node, x: View, indices: View) -> View:
    axis, rows = node.attrs["axis"], _around_axis(lowering, node, x)
    reads = [rows, lowering.reshaped(indices, (indices.size,))]
    if _repeats_one_element(x, axis):
        lowering.launch("gather", CheckIndices(axis, always=True), reads, [])
        return replace(x, shape=node.output.shape, strides=(0,) * node.output.rank)
    result = lowering.fresh(node.output.type)
    if dims.bounds(rows.shape[0] * rows.shape[2])[0] <= 0:
        lowering.launch("gather", CheckIndices(axis), reads, [])
    lowering.launch("gather", Gather(axis), reads, [result])
    return result


def _repeats_one_element(x: View, axis: int) -> bool:
    """Frontends gather from such a vector of integers, only to have their indices checked."""
    if x.size != x.shape[axis] or x.size == 0 or x.blocks or x.dtype.kind != "i":
        return False
    literal = x.buffer.literal
    return x.strides[axis] == 0 or (literal is not None and uniform(literal.read()) is not None)


def launch_blend(lowering: CpuLowering, node: Node, x: View, *tables: View) -> View:
    reads = [_around_axis(lowering, node, x), *map(lowering.row_major, tables)]
    result = lowering.fresh(node.output.type)
    lowering.launch("blend", Blend(), reads, [result])
    return result


def launch_scatter(
    lowering: CpuLowering, node: Node, x: View, indices: View, updates: View
) -> View:
    axis = node.attrs["axis"]
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    indices = lowering.reshaped(indices, (indices.size,))
    updates = lowering.reshaped(updates, (outer, indices.size, inner))
    result = lowering.copied(x)
    rows = lowering.reshaped(result, (outer, x.shape[axis], inner))
    lowering.launch("scatter", CheckIndices(axis, always=True), [rows, indices], [])
    lowering.launch("scatter", Scatter(node.attrs["add"]), [indices, updates, rows], [rows])
    return result
