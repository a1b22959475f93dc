"""Pooling and its transpose, as reductions over views of the windows."""

from sorus import primitives as P
from sorus.backends.cpu.anchors import launch_with_epilogue, reduce_last_axes
from sorus.backends.cpu.kernels.planes import PoolPlanes
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.windows import padded, slides_of, windows
from sorus.backends.lowering import Epilogue, Padding
from sorus.backends.pooling import pool_terms
from sorus.backends.windows import padding_of, phases, window_of
from sorus.ir.graph import Node
from sorus.ir.types import Layout
from sorus.primitives.pooling import pool_filler
from sorus.schedule.views import View

#: The taps along each axis are unrolled.
_MOST_SEPARATE_TAPS = 16


def _is_separable(node: Node) -> bool:
    """Whether plain images gain by being pooled in one direction and then the other."""
    (x, *choice), attrs = node.inputs, node.attrs
    if choice or attrs["reduction"] == "argmax" or x.rank != 4 or x.type.layout is not Layout.PLAIN:
        return False
    is_padded = any(amount != 0 for amount in (*attrs["low"], *attrs["high"]))
    overlaps = attrs["window"][1] > attrs["strides"][1] and node.output.shape[3] != 1
    return (is_padded or overlaps) and max(
        *attrs["window"], *attrs["strides"]
    ) <= _MOST_SEPARATE_TAPS


def halo_of(node: Node) -> Padding | None:
    return None if _is_separable(node) else padding_of(node)


def launch_pool(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, choice: View | None = None
) -> None:
    reduction, dtype = node.attrs["reduction"], x.dtype
    total = P.reduce_max if reduction == "max" else P.reduce_sum
    views = [x, *epilogue.operands, *epilogue.results]
    has_rows = x.strides[-1] == epilogue.results[0].strides[-1] == 1
    if _is_separable(node) and has_rows and not any(view.blocks for view in views):
        down, across = slides_of(node)
        kernel = PoolPlanes(total, down, across, epilogue.formula)
        launch_with_epilogue(lowering, epilogue, kernel, [x], lambda view: view, 0)
        return
    reads = [windows(lowering, node, x, node.output.shape[2:], pool_filler(reduction, dtype))]
    reads += [choice.extended(window_of(node))] if choice else []
    terms, places = pool_terms(lowering, node)
    reduce_last_axes(lowering, 0, epilogue, terms, *reads, *places)


def launch_unpool(lowering: CpuLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    views = [padded(lowering, node, view) for view in inputs]
    terms, places = pool_terms(lowering, node)
    for phase in phases(lowering, node, epilogue):
        reads = [*map(phase.windows, views), *map(phase.taps, places)]
        reduce_last_axes(lowering, 0, phase.epilogue, terms, *reads)
