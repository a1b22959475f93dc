"""Launching reads and writes at indices."""

from sorus.backends.cpu.kernels.scatter import Scatter
from sorus.backends.cpu.kernels.simple import CheckIndices, Gather
from sorus.backends.cpu.lowering import CpuLowering
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.schedule.views import View


def launch_gather(lowering: CpuLowering, node: Node, x: View, indices: View) -> View:
    axis = node.attrs["axis"]
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    reads = [
        lowering.reshaped(x, (outer, x.shape[axis], inner)),
        lowering.reshaped(indices, (indices.size,)),
    ]
    result = lowering.fresh(node.output.type)
    if dims.bounds(outer * inner)[0] <= 0:
        lowering.launch("gather", CheckIndices(axis), reads, [])
    lowering.launch("gather", Gather(axis), reads, [result])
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
