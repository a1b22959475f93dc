"""A backend's table of kernels, and the launches that need no kernel but a copy."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sorus.backends.lowering import KernelLowering, Padding
from sorus.errors import UnsupportedError
from sorus.ir import dims
from sorus.ir.dtypes import BY_SHORT_NAME, DTypes
from sorus.ir.graph import Node
from sorus.ir.primitive import Fusion, Primitive
from sorus.passes.layout import LayoutRule
from sorus.schedule.views import View


class Row(NamedTuple):
    dtypes: DTypes
    layouts: LayoutRule
    launch: Callable[..., View | list[View] | None]
    applies: Callable[[Node], bool] = lambda node: True
    #: The padding that it needs around its first input, which a producer can leave room for.
    halo: Callable[[Node], Padding | None] = lambda node: None


class Table(NamedTuple):
    """Elementwise operations and reductions have no rows: they take every dtype and layout."""

    device: str
    #: The first row that takes a node's dtype, and applies to it, wins.
    rows: Mapping[Primitive, Sequence[Row]]
    #: The row of operators whose kernels users wrote.
    foreign: Row | None = None

    def _row(self, node: Node) -> Row | None:
        if node.op.kernel:
            return self.foreign
        for row in self.rows.get(node.op, ()):
            if (*node.outputs, *node.inputs)[0].dtype in row.dtypes and row.applies(node):
                return row
        return None

    def has_kernel(self, node: Node) -> bool:
        is_fused = node.op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION)
        return is_fused or KernelLowering.handles(node.op) or self._row(node) is not None

    def layouts_of(self, node: Node) -> LayoutRule:
        row = self._row(node)
        return row.layouts if row else LayoutRule()

    def halo_of(self, node: Node) -> Padding | None:
        row = self._row(node)
        return row.halo(node) if row else None

    def launcher_of(self, node: Node) -> Callable[..., object]:
        row = self._row(node)
        if row is None:
            types = ", ".join(str(value.type) for value in node.inputs)
            problem = f"no {self.device} kernel computes {node.op.name}({types})"
            raise UnsupportedError(node.blame(problem))
        return row.launch


def attention_operands(node: Node, inputs: Sequence[View]) -> list[View]:
    """The matrices with all of the result's batch axes, and the bias with the scores' shape."""
    batch, matrices = node.outputs[0].shape[:-2], len(node.op.inputs) - 1
    scores = (*batch, inputs[0].shape[-2], inputs[1].shape[-2])
    reads = [view.broadcast((*batch, *view.shape[-2:])) for view in inputs[:matrices]]
    return reads + [bias.broadcast(scores) for bias in inputs[matrices:]]


def launching(kernel: Callable[[Node], Hashable]) -> Callable[..., list[View]]:
    """The launcher of a kernel that takes a node's operands as they are."""

    def launch(lowering: KernelLowering, node: Node, *inputs: View) -> list[View]:
        results = [lowering.fresh(value.type) for value in node.outputs]
        lowering.launch(node.op.name, kernel(node), inputs, results)
        return results

    return launch


def launch_bitcast(lowering: KernelLowering, node: Node, x: View) -> View:
    result, bits = lowering.fresh(node.output.type), BY_SHORT_NAME[f"u{8 * x.dtype.itemsize}"]
    lowering.copy(replace(x, dtype=bits), replace(result, dtype=bits), "bitcast")
    return result


def launch_concat(lowering: KernelLowering, node: Node, *parts: View) -> View:
    axis, result = node.attrs["axis"], lowering.placement.of_join(node)
    start: dims.Dim = 0
    for part in parts:
        place = result.sliced(axis, start, part.shape[axis])
        # The other sizes were checked to be equal, though they may be spelled differently.
        if part != place:
            lowering.copy(replace(part, shape=place.shape), place, "concat")
        start += part.shape[axis]
    return result


def launch_pad(lowering: KernelLowering, node: Node, x: View, filler: View) -> View:
    return lowering.padded(x, node.output.type.layout, filler, **node.attrs)
