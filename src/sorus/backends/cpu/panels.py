"""Who packs a variable right operand of a product: the product's own tasks, or a launch before."""

import functools
from collections.abc import Callable

from sorus.backends.cpu.anchors import Product, contract
from sorus.backends.cpu.kernels.contraction import (
    ENOUGH_TASKS,
    MAX_BLOCK_ROWS,
    Contraction,
    Multiplier,
)
from sorus.backends.cpu.kernels.packing_product import PackingProduct
from sorus.backends.cpu.kernels.private_panels import PrivatePanels
from sorus.backends.cpu.kernels.tiles import panel_width
from sorus.backends.cpu.lowering import CpuLowering, panels_in_place
from sorus.backends.lowering import Epilogue, reader_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import f32, f64
from sorus.schedule.formula import Formula

#: Below this depth, a tile's rows should meet several panels in turn.
_SHALLOW = 128
_MOST_KEPT_PANELS = 256


def contract_matrices(
    lowering: CpuLowering, flops: Dim, epilogue: Epilogue, product: Product
) -> None:
    """B has one axis of depth."""
    b = product.b
    width = panel_width(lowering.target, b.dtype, b.shape[-1])
    if kernel := _packing_kernel(lowering, product, width):
        panels = panels_in_place(b, width)
    else:
        kernel, panels = Contraction, lowering.panels(b, product.batch_rank, product.rows)
    contract(lowering, flops, epilogue, product, [panels], kernel)


def _packing_kernel(
    lowering: CpuLowering, product: Product, width: int
) -> Callable[[Formula], Contraction] | None:
    """A loop may do better by packing before it starts."""
    a, b, room = product.a, product.b, lowering.target.l2_bytes // 2
    if reader_of(b) is not None or lowering.is_in_loop or b.dtype not in (f32, f64) or b.blocks:
        return None
    sizes = product.rows, *b.shape[-2:]
    rows, depth, columns = (dims.bounds(size)[1] for size in sizes)
    panels, panel_bytes = -(-columns // width), depth * width * b.dtype.itemsize
    is_large = depth * columns * b.dtype.itemsize > room and depth >= _SHALLOW
    is_one_block = rows <= MAX_BLOCK_ROWS and panels >= ENOUGH_TASKS
    if is_large and is_one_block and a.strides[-1] == 1 and not dims.symbols_of(sizes):
        return functools.partial(PackingProduct, columns=columns)
    if lowering.reads_in_place(b, product.rows):
        return None
    if is_one_block and rows <= Multiplier.least_rows and panel_bytes <= room:
        return functools.partial(PrivatePanels, columns=b.shape[-1], keeps_all=False)
    if panels * panel_bytes <= room and panels <= _MOST_KEPT_PANELS:
        return functools.partial(PrivatePanels, columns=b.shape[-1], keeps_all=True)
    return None
