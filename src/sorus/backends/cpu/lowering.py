"""What every CPU kernel's lowering needs: loops, room for padding, and packed weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from sorus import primitives as P
from sorus.backends.cpu.collectives import kernel_for
from sorus.backends.cpu.kernels.contraction import CACHED_BYTES, ENOUGH_TASKS
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.kernels.packing import Pack
from sorus.backends.cpu.kernels.padding import PadRows
from sorus.backends.cpu.kernels.tiles import ROWS, panel_width
from sorus.backends.cpu.long_rows import launch_reductions
from sorus.backends.lowering import KernelLowering, Padding, Transfer, fixed, reader_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array, accumulator
from sorus.ir.graph import Node, Value
from sorus.ir.types import Layout, TensorType
from sorus.native.target import Target
from sorus.schedule.buffers import Home
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: Steps of up to this many bytes through a matrix are prefetched, and spread over a cache's sets.
_NEAR_BYTES = 256
#: A panel of so few rows, each that long, is read as fast where it lies.
_FEW_RUNS = 32
#: So many rows repay the packing of any panel.
_MANY_ROWS = 12 * ROWS


class CpuLowering(KernelLowering):
    def __init__(
        self,
        target: Target,
        launcher_of: Callable[[Node], Callable[..., object]],
        halo_of: Callable[[Node], Padding | None],
    ) -> None:
        super().__init__(launcher_of)
        self.target = target
        self._halo_of = halo_of

    def copy_kernel(self, view: View) -> Loops:
        return Loops(Formula.copy(view.dtype))

    def transfer_kernel(self, transfer: Transfer) -> Hashable:
        return kernel_for(transfer)

    def launch_formula(
        self,
        name: str,
        formula: Formula,
        axes: tuple[int, ...],
        reads: Sequence[View],
        writes: Sequence[View],
        domain: Shape,
    ) -> None:
        launch_reductions(self, name, Loops(formula, axes), reads, writes, domain)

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

    def place_for(self, value: Value) -> View:
        padding = self._wanted_halo(value)
        if padding is None:
            return super().place_for(value)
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

    def padded(
        self,
        x: View,
        layout: Layout,
        filler: View,
        low: Shape,
        high: Shape,
        order: Sequence[int] | None = None,
    ) -> View:
        """Rows that have to be copied are put in the given `order` of axes."""
        is_padded = [any(n != 0 for n in pair) for pair in zip(low, high, strict=True)]
        has_margins = any(is_padded[-1:]) and not any(is_padded[:-2])
        has_rows = dims.typical(dims.product(x.shape[:-1])) >= ENOUGH_TASKS and x.strides[-1] == 1
        is_plain = layout is Layout.PLAIN and not x.blocks
        if not (has_margins and has_rows and is_plain) or (x, (low, high)) in self._halos:
            return super().padded(x, layout, filler, low, high)
        shape = tuple(map(dims.total, zip(low, x.shape, high, strict=True)))
        whole = self.fresh(TensorType(x.dtype, shape), order)
        self.launch("pad", PadRows(*low[-2:]), [x, filler], [whole])
        return whole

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
        if self.reads_in_place(b, rows, times):
            return panels_in_place(b, width)
        result = self.fresh(TensorType(accumulator(b.dtype), shape))
        source, target = (x if times == 1 else x.broadcast((times, *x.shape)) for x in (b, result))
        self.launch("pack", Pack(), [source], [target])
        return result

    def reads_in_place(self, b: View, rows: Dim, times: Dim = 1) -> bool:
        """Whether the panels of variable matrices are best not packed."""
        (depth, columns), width = b.shape[-2:], panel_width(self.target, b.dtype, b.shape[-1])
        fits_panels = b.strides[-1] == 1 and columns % width == 0
        typical_bytes = dims.typical(depth * columns) * b.dtype.itemsize
        # A panel that is spread over much of the cache is fetched again for each tile.
        is_spread = b.strides[-2] != width and typical_bytes > CACHED_BYTES // 2
        may_be_many = dims.typical(rows) >= _MANY_ROWS or times != 1
        is_cheap = is_cheap_to_stride(b, -2) and not (is_spread and may_be_many)
        is_squat = dims.bounds(depth)[1] <= _FEW_RUNS and width * b.dtype.itemsize >= _NEAR_BYTES
        is_cheap = is_cheap or (is_squat and not may_be_many)
        # The caller's memory may not be aligned, and a loop packs it just once.
        is_fixed_in_loop = self.is_in_loop and b.buffer.home is Home.CALLER and not b.symbols
        is_reread = is_fixed_in_loop and typical_bytes <= CACHED_BYTES
        return fits_panels and not is_reread and (dims.bounds(rows)[1] <= ROWS or is_cheap)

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
        packed = panels_in_place(whole, width).sliced(last - 1, 0, panels)
        self.launch("pack", Pack(), [a], [packed])
        return whole.sliced(last, 0, depth)


def is_cheap_to_stride(matrices: View, axis: int) -> bool:
    """Whether reading across the rows in memory costs so little that packing would not pay."""
    itemsize = matrices.dtype.itemsize
    is_small = dims.bounds(dims.product(matrices.shape[-2:]))[1] * itemsize <= CACHED_BYTES
    return is_small or max(map(abs, dims.bounds(matrices.strides[axis]))) * itemsize <= _NEAR_BYTES


def panels_in_place(matrices: View, width: int) -> View:
    """As (batch..., panels, depth, width), with nothing moved. The last panel may overhang."""
    last = matrices.rank - 1
    split = matrices.split(last, dims.ceildiv(matrices.shape[-1], width), width)
    return split.transposed([*range(last - 1), last, last - 1, last + 1])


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
