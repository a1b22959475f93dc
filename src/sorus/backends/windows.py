"""Sliding windows as views, for convolution, pooling and their transposes.

The transpose of a strided operation is cut into *phases*. A phase is every stride-th element of the
result, which all get the same taps of the window, and so it is an operation of stride 1.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from sorus.backends.lowering import Epilogue, KernelLowering, Padding
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Node
from sorus.ir.literal import Literal
from sorus.schedule.views import View


def window_of(node: Node) -> tuple[int, ...]:
    sizes = node.attrs.get("window") or (node.attrs.get("shape") or node.inputs[1].shape)[2:]
    return tuple(dims.evaluate(size, {}) for size in sizes)


def padding_of(node: Node) -> Padding:
    """What a node with windows needs around its first input."""
    attrs = node.attrs
    if "sizes" not in attrs:
        reached = (_reached(node, axis) for axis in range(len(attrs["high"])))
        return (0, 0, *attrs["low"]), (0, 0, *reached)
    low: list[Dim] = [0, 0]
    high: list[Dim] = [0, 0]
    for axis, taps in enumerate(window_of(node)):
        stride, before = attrs["strides"][axis], attrs["low"][axis]
        low.append(dims.maximum(((taps - 1) * attrs["dilations"][axis] - before) // stride, 0))
        last = (attrs["sizes"][axis] - 1 + before) // stride
        high.append(dims.maximum(last + 1 - node.inputs[0].shape[2 + axis], 0))
    return tuple(low), tuple(high)


def _reached(node: Node, axis: int) -> Dim:
    """How much of the padding after an axis lies under the last window."""
    low, high, stride, dilation = (
        node.attrs[name][axis] for name in ("low", "high", "strides", "dilations")
    )
    span = (window_of(node)[axis] - 1) * dilation + 1
    surplus = (node.inputs[0].shape[2 + axis] + low + high - span) % stride
    return dims.maximum(high - surplus if isinstance(surplus, int) else high, 0)


def slid(node: Node, x: View, counts: Shape) -> View:
    """A padded input as N, C, places..., window..."""
    steps = tuple(s * d for s, d in zip(x.strides[2:], node.attrs["dilations"], strict=True))
    for axis, (count, stride) in enumerate(zip(counts, node.attrs["strides"], strict=True), 2):
        x = x.sliced(axis, 0, count, stride)
    return x.extended(window_of(node), steps)


class _Cut(NamedTuple):
    start: Dim
    length: Dim
    step: int


def _cut(view: View, cuts: list[_Cut]) -> View:
    for axis, cut in enumerate(cuts, view.rank - len(cuts)):
        view = view.sliced(axis, *cut)
    return view


class _AxisPhase(NamedTuple):
    results: _Cut
    taps: _Cut
    #: In the padded input: where the first result's window starts, and the step between its taps.
    start: Dim
    dilation: int


class Phase(NamedTuple):
    axes: tuple[_AxisPhase, ...]
    #: Over just this phase's results.
    epilogue: Epilogue

    def windows(self, g: View) -> View:
        """The padded input as N, C, places..., window..."""
        steps = tuple(s * axis.dilation for s, axis in zip(g.strides[2:], self.axes, strict=True))
        g = _cut(g, [_Cut(axis.start, axis.results.length, 1) for axis in self.axes])
        return g.extended(tuple(axis.taps.length for axis in self.axes), steps)

    def taps(self, view: View) -> View:
        """The part of a view, whose last axes are the whole window, that matches `windows`."""
        return _cut(view, [axis.taps for axis in self.axes])


def phases(lowering: KernelLowering, node: Node, epilogue: Epilogue) -> Iterator[Phase]:
    """The phases that have taps. Results that no tap reaches are finished here, from zeros."""
    by_axis = [list(_axis_phases(node, axis)) for axis in range(node.output.rank - 2)]
    if tuple(map(len, by_axis)) != node.attrs["strides"]:
        # They may be far more than the taps, so one launch does every result as though it were so.
        zeros = lowering.weight(Literal.of(0, node.output.dtype)).broadcast(node.output.shape)
        reads = [zeros, *epilogue.operands]
        lowering.launch_formula(
            epilogue.name, epilogue.formula, (), reads, epilogue.results, zeros.shape
        )
    for axes in itertools.product(*by_axis):
        cuts = [axis.results for axis in axes]
        if all(cut.length != 0 for cut in cuts):
            operands, results = (
                [_cut(view, cuts) for view in views]
                for views in (epilogue.operands, epilogue.results)
            )
            yield Phase(axes, epilogue._replace(operands=operands, results=results))


def _axis_phases(node: Node, axis: int) -> Iterator[_AxisPhase]:
    """Result `i` meets tap `t` at the input's place `(i + low - t * dilation) / stride`."""
    names = "sizes", "strides", "dilations", "low"
    size, stride, dilation, low = (node.attrs[name][axis] for name in names)
    taps, margin = window_of(node)[axis], padding_of(node)[0][2 + axis]
    period = stride // math.gcd(stride, dilation)
    for first_tap in range(min(period, taps)):
        own = range(first_tap, taps, period)
        first = (first_tap * dilation - low) % stride
        yield _AxisPhase(
            _Cut(first, dims.ceildiv(size - first, stride), stride),
            _Cut(own[-1], len(own), -period),
            margin + (first + low - own[-1] * dilation) // stride,
            period * dilation // stride,
        )
