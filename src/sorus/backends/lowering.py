"""What every backend's lowering shares: fused groups, epilogues, padding and derived weights."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array
from sorus.ir.graph import Node, Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import Fusion
from sorus.ir.types import Layout, TensorType
from sorus.schedule.formula import Formula, Term
from sorus.schedule.lowering import Lowering
from sorus.schedule.views import View

#: The amounts before and after each axis.
Padding: TypeAlias = tuple[Shape, Shape]


class Epilogue(NamedTuple):
    """What follows an anchor in its kernel. The operands have the shape of the results."""

    name: str
    formula: Formula
    operands: Sequence[View]
    results: Sequence[View]

    def after_reducing(
        self, terms: Sequence[Term], reads: Sequence[View]
    ) -> tuple[Epilogue, tuple[int, ...]]:
        """The whole kernel, if its anchor is the last of `terms`, and the axes that this reduces:
        those that the first read has beyond the result's."""
        domain, rank = reads[0].shape, self.results[0].rank
        operands, results = (
            [view.extended(domain[rank:]) for view in views]
            for views in (self.operands, self.results)
        )
        whole = Epilogue(self.name, self.formula.fed_by(terms), [*reads, *operands], results)
        return whole, tuple(range(rank, len(domain)))


class Transfer(NamedTuple):
    """A launch that communicates. Operands are row-major, and a start's last is its *ticket*."""

    #: all_reduce, broadcast, all_gather, swap_blocks, send, receive; or wait, which has the
    #: operands of its start.
    kind: str
    #: The group, or the other end of a message.
    peers: tuple[int, ...]
    #: The operation; the root; for each operand, the elements of each member; the tag; or, for a
    #: wait, whether it ends a receive.
    details: tuple[Any, ...]


def flops_of(node: Node) -> Dim:
    types = [value.type for value in (*node.inputs, *node.outputs)]
    return node.op.flops(*types, **node.attrs) if node.op.flops else 0


def is_weight(value: Value, reader: Node) -> bool:
    """Whether an input of a node is a constant, be the node in a fused body or not."""
    body = reader.graph
    if body and body.owner and body.owner.op is P.fused and value in body.params:
        value = body.owner.inputs[body.params.index(value)]
    return literal_of(value) is not None


class KernelLowering(Lowering):
    """`launcher_of(node)` takes `(lowering, node, *inputs)` and returns the results. An anchor's
    takes its `Epilogue` before the inputs, and writes the epilogue's results."""

    def __init__(self, launcher_of: Callable[[Node], Callable[..., object]]) -> None:
        super().__init__()
        self._launcher_of = launcher_of
        #: For a result that was written inside the padding which a reader needs, the whole.
        self._halos: dict[tuple[View, Padding], View] = {}
        self._derived: dict[Hashable, View] = {}
        #: For each collective that is in flight, what launches its wait.
        self.waits: dict[Value, Callable[[], None]] = {}

    def transfer_kernel(self, transfer: Transfer) -> Hashable:
        return transfer

    @abc.abstractmethod
    def launch_formula(
        self,
        name: str,
        formula: Formula,
        axes: tuple[int, ...],
        reads: Sequence[View],
        writes: Sequence[View],
        domain: Shape,
    ) -> None:
        """A fused group with no anchor. Its reductions are over `axes` of `domain`, to which all
        of the views broadcast."""

    def launch_kernels(self, node: Node, *inputs: View) -> Sequence[View]:
        if node.op is P.fused:
            return self._fused(node, inputs)
        result = self._launcher_of(node)(self, node, *inputs)
        return [result] if isinstance(result, View) else result if isinstance(result, list) else []

    def _fused(self, node: Node, inputs: Sequence[View]) -> Sequence[View]:
        (body,) = node.regions
        views = dict(zip(body.params, inputs, strict=True))
        members = [member for member in body if member.inputs]
        name = "+".join(member.op.name for member in members)
        anchor = next((m for m in members if m.op.fusion is Fusion.ANCHOR), None)
        formula, operands = Formula.of(body, anchor.output if anchor else None)
        results = [self.place_for(value) for value in node.outputs]
        if anchor:
            extras = [views[value].broadcast(anchor.output.shape) for value in operands[1:]]
            epilogue = Epilogue(name, formula, extras, results)
            self._launcher_of(anchor)(self, anchor, epilogue, *(views[x] for x in anchor.inputs))
            return results
        reduction = next((m for m in members if m.op.fusion is Fusion.REDUCTION), None)
        domain = reduction.inputs[0].shape if reduction else results[0].shape
        axes = reduction.attrs["axes"] if reduction else ()
        self.launch_formula(name, formula, axes, [views[x] for x in operands], results, domain)
        return results

    def _with_halo(self, type_: TensorType, low: Shape, high: Shape) -> tuple[View, View]:
        shape = tuple(map(dims.total, zip(low, type_.shape, high, strict=True)))
        whole = interior = self.fresh(TensorType(type_.dtype, shape, type_.layout))
        for axis, start in enumerate(low):
            interior = interior.sliced(axis, start, type_.shape[axis])
        return whole, interior

    def padded(self, x: View, layout: Layout, filler: View, low: Shape, high: Shape) -> View:
        if all(amount == 0 for amount in (*low, *high)):
            return x
        whole = self._halos.get((x, (low, high)))
        if whole is None:
            whole, interior = self._with_halo(x.type.with_layout(layout), low, high)
            self.copy(x, interior, "pad")
        rest = whole
        for axis, size in enumerate(x.shape):
            for start, count in (0, low[axis]), (low[axis] + size, high[axis]):
                if count != 0:
                    self.copy(filler, rest.sliced(axis, start, count), "pad")
            rest = rest.sliced(axis, low[axis], size)
        return whole

    def contiguous(self, view: View) -> View:
        """A row-major view. A weight is rearranged now, not at each run."""
        read = reader_of(view)
        if read is None or view.is_row_major:
            return self.row_major(view)
        return self.weight(Literal(view.dtype, fixed(view.shape), read))

    def derived(self, key: Hashable, type_: TensorType, compute: Callable[[], Array]) -> View:
        """A weight that is computed from others. It is stored once for each `key`."""
        if key not in self._derived:
            self._derived[key] = self.weight(Literal(type_.dtype, fixed(type_.shape), compute))
        return self._derived[key]


def uniform(numbers: Array) -> float | None:
    """The one number in an array, if it has only one."""
    is_uniform = numbers.size and (numbers == numbers.flat[0]).all()
    return float(numbers.flat[0]) if is_uniform else None


def fixed(shape: Shape) -> list[int]:
    return [dims.evaluate(dim, {}) for dim in shape]


def reader_of(view: View) -> Callable[[], Array] | None:
    """How to get the elements of a view of a weight, unless it repeats them."""
    literal = view.buffer.literal
    if literal is None or view.symbols or dims.typical(view.size) > literal.size:
        return None
    strides = [stride * view.dtype.itemsize for stride in fixed(view.strides)]

    def read() -> Array:
        elements = np.ascontiguousarray(literal.read()).ravel()[view.fixed_offset :]
        bits = elements.view(f"u{view.dtype.itemsize}")
        return np.lib.stride_tricks.as_strided(bits, fixed(view.shape), strides).view(view.dtype)

    return read


def elements_of(weight: View) -> Array:
    """Those of a whole constant."""
    assert weight.buffer.literal is not None
    return weight.buffer.literal.read()
