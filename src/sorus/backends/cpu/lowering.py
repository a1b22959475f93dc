"""What every CPU kernel's lowering needs: results, epilogues, padding and packed weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sorus import primitives as P
from sorus.backends.cpu.kernels.contraction import CACHED_BYTES
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.kernels.packing import Pack
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.long_rows import launch_reductions
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array, accumulator
from sorus.ir.graph import Node, Value
from sorus.ir.literal import Literal
from sorus.ir.primitive import Fusion
from sorus.ir.types import Layout, TensorType
from sorus.native.target import Target
from sorus.schedule.buffers import Home
from sorus.schedule.formula import Formula
from sorus.schedule.lowering import Lowering
from sorus.schedule.views import View

#: Steps of up to this many bytes through a matrix are prefetched, and spread over a cache's sets.
_NEAR_BYTES = 256
#: So many rows repay the packing of any panel.
_MANY_ROWS = 12 * ROWS

#: The amounts before and after each axis.
Padding: TypeAlias = tuple[Shape, Shape]


class Epilogue(NamedTuple):
    """What follows an anchor in its kernel. The operands have the shape of the results."""

    name: str
    formula: Formula
    operands: Sequence[View]
    results: Sequence[View]


def flops_of(node: Node) -> Dim:
    types = [value.type for value in (*node.inputs, *node.outputs)]
    return node.op.flops(*types, **node.attrs) if node.op.flops else 0


def is_weight(value: Value, reader: Node) -> bool:
    """Whether an input of a node is a constant, be the node in a fused body or not."""
    body = reader.graph
    if body and body.owner and body.owner.op is P.fused and value in body.params:
        value = body.owner.inputs[body.params.index(value)]
    return literal_of(value) is not None


class CpuLowering(Lowering):
    def __init__(
        self,
        target: Target,
        lowering_of: Callable[[Node], Callable[..., object]],
        halo_of: Callable[[Node], Padding | None],
    ) -> None:
        super().__init__()
        self.target = target
        self._lowering_of = lowering_of
        self._halo_of = halo_of
        #: For a result that was written inside the padding which a reader needs, the whole.
        self._halos: dict[tuple[View, Padding], View] = {}
        self._derived: dict[Hashable, View] = {}

    def copy_kernel(self, view: View) -> Loops:
        return Loops(Formula.copy(view.dtype))

    def launch_kernels(self, node: Node, *inputs: View) -> Sequence[View]:
        if node.op is P.fused:
            return self._fused(node, inputs)
        result = self._lowering_of(node)(self, node, *inputs)
        return [result] if isinstance(result, View) else result if isinstance(result, list) else []

    def _fused(self, node: Node, inputs: Sequence[View]) -> Sequence[View]:
        (body,) = node.regions
        views = dict(zip(body.params, inputs, strict=True))
        members = [member for member in body if member.inputs]
        name = "+".join(member.op.name for member in members)
        anchor = next((m for m in members if m.op.fusion is Fusion.ANCHOR), None)
        formula, operands = Formula.of(body, anchor.output if anchor else None)
        results = [self._result(value) for value in node.outputs]
        if anchor:
            extras = [views[value].broadcast(anchor.output.shape) for value in operands[1:]]
            epilogue = Epilogue(name, formula, extras, results)
            self._lowering_of(anchor)(self, anchor, epilogue, *(views[x] for x in anchor.inputs))
            return results
        reduction = next((m for m in members if m.op.fusion is Fusion.REDUCTION), None)
        domain = reduction.inputs[0].shape if reduction else results[0].shape
        kernel = Loops(formula, reduction.attrs["axes"] if reduction else ())
        launch_reductions(self, name, kernel, [views[x] for x in operands], results, domain)
        return results

    def launch_loops(
        self,
        name: str,
        kernel: Loops,
        reads: Sequence[View],
        writes: Sequence[View],
        domain: Shape,
        flops: Dim = 0,
    ) -> None:
        reads = [view.broadcast(domain) for view in reads]
        writes = [view.broadcast(domain) for view in writes]
        self.launch(name, kernel, reads, writes, pointwise=reads, flops=flops)

    def _result(self, value: Value) -> View:
        padding = self._wanted_halo(value)
        if padding is None:
            return self.place_for(value)
        whole, interior = self._with_halo(value.type, *padding)
        self._halos[interior, padding] = whole
        return interior

    def _wanted_halo(self, value: Value) -> Padding | None:
        """The fixed padding that a reader needs, if all the readers take any strides."""
        wanted: list[Padding] = []
        for user in value.users:
            if not isinstance(user, Node) or user.op is not P.fused:
                return None
            param = user.regions[0].params[user.inputs.index(value)]
            readers = (node for node in user.regions[0] if node.inputs[:1] == (param,))
            wanted += filter(None, map(self._halo_of, readers))
        fixed = (pair for pair in wanted if not dims.symbols_of(pair[0] + pair[1]))
        return next((pair for pair in fixed if any(pair[0] + pair[1])), None)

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

    def panels(self, b: View, batch_rank: int, rows: Dim, times: Dim = 1) -> View:
        """The right side of a product of `rows` rows, from (batch..., depth..., columns) to
        (batch..., panels, depth, width). A run packs it `times`: once, or not at all."""
        batch, columns = b.shape[:batch_rank], b.shape[-1]
        depth = dims.product(b.shape[batch_rank:-1])
        width = panel_width(self.target, b.dtype, columns)
        shape = (*batch, dims.ceildiv(columns, width), depth, width)
        read = reader_of(b)
        if read is not None:
            packed = TensorType(b.dtype, shape)
            return self.derived((b, batch_rank), packed, lambda: in_panels(read(), fixed(shape)))
        b = self.reshaped(b, (*batch, depth, columns))
        fits_panels = b.strides[-1] == 1 and columns % width == 0
        typical_bytes = dims.typical(depth * columns) * b.dtype.itemsize
        # A panel that is spread over much of the cache is fetched again for each tile.
        is_spread = b.strides[-2] != width and typical_bytes > CACHED_BYTES // 2
        may_be_many = dims.typical(rows) >= _MANY_ROWS or times != 1
        is_cheap = is_cheap_to_stride(b, -2) and not (is_spread and may_be_many)
        # The caller's memory may not be aligned, and a loop packs it just once.
        is_fixed_in_loop = self.is_in_loop and b.buffer.home is Home.CALLER and not b.symbols
        is_reread = is_fixed_in_loop and typical_bytes <= CACHED_BYTES
        if fits_panels and not is_reread and (dims.bounds(rows)[1] <= ROWS or is_cheap):
            order = (*range(batch_rank), batch_rank + 1, batch_rank, batch_rank + 2)
            return b.split(batch_rank + 1, columns // width, width).transposed(order)
        result = self.fresh(TensorType(accumulator(b.dtype), shape))
        source, target = (x if times == 1 else x.broadcast((times, *x.shape)) for x in (b, result))
        self.launch("pack", Pack(), [source], [target])
        return result

    def rows(self, a: View, columns: Dim) -> View:
        """The left side of a product, with contiguous rows if it is read often enough to gain."""
        width = panel_width(self.target, a.dtype, a.shape[-1])
        is_reread = dims.bounds(columns)[1] > panel_width(self.target, a.dtype, columns)
        if a.strides[-2] != 1 or not is_reread or is_cheap_to_stride(a, -1):
            return a
        *batch, rows, depth = a.shape
        # An odd number of panels keeps the rows of a tile out of each other's cache sets.
        panels = dims.ceildiv(depth, width)
        room = panels // 2 * 2 + 1
        whole = self.fresh(TensorType(a.dtype, (*batch, rows, room * width)))
        last = len(batch) + 1
        packed = whole.split(last, room, width).sliced(last, 0, panels)
        order = (*range(len(batch)), last, last - 1, last + 1)
        self.launch("pack", Pack(), [a], [packed.transposed(order)])
        return whole.sliced(last, 0, depth)


def is_cheap_to_stride(matrices: View, axis: int) -> bool:
    """Whether reading across the rows in memory costs so little that packing would not pay."""
    itemsize = matrices.dtype.itemsize
    is_small = dims.bounds(dims.product(matrices.shape[-2:]))[1] * itemsize <= CACHED_BYTES
    return is_small or max(map(abs, dims.bounds(matrices.strides[axis]))) * itemsize <= _NEAR_BYTES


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


def in_panels(matrices: Array, shape: Sequence[int]) -> Array:
    """From (batch..., depth..., columns) to `shape`: (batch..., panels, depth, width)."""
    *batch, panels, depth, width = shape
    packed = np.zeros(shape, matrices.dtype)
    for panel in range(panels):
        columns = matrices[..., panel * width : (panel + 1) * width]
        packed[..., panel, :, : columns.shape[-1]] = columns.reshape(
            *batch, depth, columns.shape[-1]
        )
    return packed
