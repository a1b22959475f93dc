"""Pooling and its transpose, as reductions over views of the windows."""

import math

import numpy as np

from sorus import primitives as P
from sorus.backends.cpu.anchors import launch_with_epilogue, plain_sum, reduce_last_axes
from sorus.backends.cpu.kernels.planes import PoolPlanes, Slide
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.windows import padded, windows
from sorus.backends.lowering import Epilogue, Padding
from sorus.backends.windows import padding_of, phases, window_of
from sorus.ir.dtypes import DType, boolean, extremes, i32
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.ir.types import Layout
from sorus.primitives.pooling import pool_filler
from sorus.schedule.formula import Term
from sorus.schedule.views import View

_SLIDE = "window", "strides", "dilations", "low", "high"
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
        slides = map(Slide, *(node.attrs[name] for name in _SLIDE))
        kernel = PoolPlanes(total, next(slides), next(slides), epilogue.formula)
        launch_with_epilogue(lowering, epilogue, kernel, [x], lambda view: view, 0)
        return
    reads = [windows(lowering, node, x, node.output.shape[2:], pool_filler(reduction, dtype))]
    if choice:
        terms = _sum_of_chosen(dtype)
        reads += [choice.extended(window_of(node)), _places(lowering, node)]
    elif reduction == "argmax":
        terms = _first_largest(dtype)
        reads.append(_places(lowering, node))
    else:
        terms = [Term(dtype), Term(dtype, total, (0,))]
    reduce_last_axes(lowering, 0, epilogue, terms, *reads)


def launch_unpool(lowering: CpuLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    g, *choice = (padded(lowering, node, view) for view in inputs)
    terms = _sum_of_chosen(g.dtype) if choice else plain_sum(g.dtype)
    for phase in phases(lowering, node, epilogue):
        reads = [phase.windows(view) for view in (g, *choice)]
        if choice:
            reads.append(phase.taps(_places(lowering, node)))
        reduce_last_axes(lowering, 0, phase.epilogue, terms, *reads)


def _places(lowering: CpuLowering, node: Node) -> View:
    window = window_of(node)
    return lowering.weight(Literal.of(np.arange(math.prod(window)).reshape(window), i32))


def _number(number: float, dtype: DType) -> Term:
    return Term(dtype, P.constant, attrs=(("value", Literal.of(number, dtype)),))


def _sum_of_chosen(dtype: DType) -> list[Term]:
    """Of the elements, the choice and the places."""
    element, choice, place, zero, is_chosen, kept = range(6)
    return [
        Term(dtype),
        Term(i32, operand=1),
        Term(i32, operand=2),
        _number(0, dtype),
        Term(boolean, P.equal, (choice, place)),
        Term(dtype, P.where, (is_chosen, element, zero)),
        Term(dtype, P.reduce_sum, (kept,)),
    ]


def _first_largest(dtype: DType) -> list[Term]:
    """Of the elements and the places."""
    element, place, nowhere, largest, is_largest, is_nan, qualifies, candidate = range(8)
    return [
        Term(dtype),
        Term(i32, operand=1),
        _number(extremes(i32)[1], i32),
        Term(dtype, P.reduce_max, (element,)),
        Term(boolean, P.equal, (element, largest)),
        Term(boolean, P.not_equal, (element, element)),
        Term(boolean, P.or_, (is_largest, is_nan)),
        Term(i32, P.where, (qualifies, place, nowhere)),
        Term(i32, P.reduce_min, (candidate,)),
    ]
