"""Launching matrix products."""

import functools
from collections.abc import Callable
from dataclasses import replace

from sorus.backends.cpu.anchors import Product, contract, reduce_last_axes, sum_of_products
from sorus.backends.cpu.invocation import Kernel
from sorus.backends.cpu.kernels.contraction import CACHED_BYTES, Contraction
from sorus.backends.cpu.kernels.deep_product import DeepProduct
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.kernels.thin_product import ThinProduct
from sorus.backends.cpu.kernels.tiles import ROWS
from sorus.backends.cpu.lowering import CpuLowering, is_cheap_to_stride
from sorus.backends.cpu.panels import contract_matrices
from sorus.backends.lowering import Epilogue, flops_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Node
from sorus.primitives.shapes import aligned, with_size
from sorus.schedule.formula import Formula
from sorus.schedule.views import View

#: From this depth on, packing a transposed left operand whole costs more than packing it in slabs.
_LEAST_DEPTH = 512
_MOST_THIN_ROWS = 3 * ROWS


def as_product(shape: Shape, a: View, b: View) -> Product:
    """Where B doesn't change along a batch axis of the result, that axis is just more rows."""
    outer = shape[:-2]
    b = b.broadcast(aligned(b.shape, len(shape)))
    batch = [axis for axis in range(len(outer)) if b.shape[axis] != 1]
    order = [*batch, *(axis for axis in range(len(shape)) if axis not in batch)]
    a = a.broadcast((*outer, *a.shape[-2:])).transposed(order)
    b = b.transposed([*batch, *order[-2:]])
    return Product(a, b, len(batch), lambda view: view.transposed(order))


def launch_matmul(lowering: CpuLowering, node: Node, epilogue: Epilogue, a: View, b: View) -> None:
    shape = node.output.shape
    product = as_product(shape, a, b)
    if _is_thin(product.rows, b) and product.rows == shape[-2] != 0:
        _without_epilogue(lowering, node, epilogue, ThinProduct(), a, b)
        return
    # A tile gains nothing on a vector, except that it streams packed weights well.
    if 1 in b.shape[-2:] or (product.rows == 1 and b.buffer.literal is None):
        _vector_product(lowering, flops_of(node), epilogue, a, b)
        return
    if _is_deep(a, b):
        _without_epilogue(lowering, node, epilogue, DeepProduct(), a, b)
        return
    if _may_have_one_column(lowering, a, b):
        epilogue, b = _multiply_lone_column(lowering, epilogue, a, b)
        shape = epilogue.results[0].shape
    product = as_product(shape, lowering.rows(a, shape[-1]), b)
    if (lone := _lone_row(lowering, product)) == 0:
        contract_matrices(lowering, flops_of(node), epilogue, product)
        return
    panels = lowering.panels(product.b, product.batch_rank, product.rows, 1 - lone)
    if takes_lone_row := panels.buffer is not b.buffer:
        panels = _multiply_lone_row(lowering, node, product, panels, lone)
    kernel = functools.partial(Contraction, takes_lone_row=takes_lone_row)
    contract(lowering, flops_of(node), epilogue, product, [panels], kernel)


def _may_have_one_column(lowering: CpuLowering, a: View, b: View) -> bool:
    """And whether a tile, with one lane at work, would then be far slower than a sum along rows."""
    columns = b.shape[-1]
    is_free = [dims.symbol(name) for name in dims.symbols_of([columns])] == [columns]
    is_large = dims.bounds(a.size)[1] * a.dtype.itemsize > CACHED_BYTES
    return is_free and is_large and b.rank == 2 and a.strides[-1] == 1 and not lowering.is_in_loop


def _multiply_lone_column(
    lowering: CpuLowering, epilogue: Epilogue, a: View, b: View
) -> tuple[Epilogue, View]:
    """Finish the runs that have one column. Returns the epilogue and B, emptied in those runs."""
    columns = b.shape[-1]
    as_one = dict.fromkeys(dims.symbols_of([columns]), 1)

    def cut(change: Callable[[View], View]) -> tuple[Epilogue, View]:
        operands, results = (list(map(change, x)) for x in (epilogue.operands, epilogue.results))
        return epilogue._replace(operands=operands, results=results), change(b)

    lone = dims.ifzero(columns - 1, 1, 0)
    own, column = cut(lambda view: view.renamed(as_one).sliced(view.rank - 1, 0, lone))
    _vector_product(lowering, 0, own, a.renamed(as_one), column)
    return cut(lambda view: view.sliced(view.rank - 1, 0, dims.ifzero(columns - 1, 0, columns)))


def _lone_row(lowering: CpuLowering, product: Product) -> Dim:
    """1 in the runs that have just one row, for which packing a large matrix would be most of the
    work, and otherwise 0. A loop may pack before it starts."""
    b, rows = product.b, product.rows
    may_be_one = dims.evaluate(rows, dict.fromkeys(dims.symbols_of([rows]), 1)) == 1
    nbytes = dims.bounds(dims.product(b.shape[-2:]))[1] * b.dtype.itemsize
    is_packed_anew = b.buffer.literal is None and not lowering.is_in_loop
    if not (may_be_one and is_packed_anew and nbytes > CACHED_BYTES):
        return 0
    return dims.ifzero(rows - 1, dims.minimum(b.shape[-2], 1), 0)


def _multiply_lone_row(
    lowering: CpuLowering, node: Node, product: Product, panels: View, lone: Dim
) -> View:
    """Put its sums where the packed matrix would be. The panels returned then start with them."""
    a, b, rank = product.a, product.b, product.batch_rank
    (depth, columns), width = b.shape[-2:], panels.shape[-1]
    # One more batch axis empties the launch in the other runs.
    batch = (lone, *a.shape[:rank])
    a = replace(a, shape=(*batch, 1, depth), strides=(0, *a.strides[:rank], 0, a.strides[-1]))
    strides = (panels.size, *panels.strides[:rank], 0, 1)
    sums = replace(panels, shape=(*batch, 1, columns), strides=strides)
    if _is_thin(1, b):
        lowering.launch(
            node.op.name, ThinProduct(), [a, b.broadcast((*batch, depth, columns))], [sums]
        )
    else:
        _vector_product(
            lowering, 0, Epilogue(node.op.name, Formula.copy(a.dtype), [], [sums]), a, b
        )
    next_panel = dims.ifzero(lone, panels.strides[rank], width)
    return replace(panels, strides=with_size(panels.strides, rank, next_panel))


def _is_thin(rows: Dim, b: View) -> bool:
    """Whether so few rows meet a variable matrix that neither packing nor striding down it pays."""
    is_few = isinstance(rows, int) and rows <= _MOST_THIN_ROWS
    is_wide = b.strides[-1] == 1 and b.shape[-2] != 1 and not is_cheap_to_stride(b, -2)
    return is_few and is_wide and b.buffer.literal is None and b.dtype.kind == "f"


def _vector_product(
    lowering: CpuLowering, flops: Dim, epilogue: Epilogue, a: View, b: View
) -> None:
    """A matmul as sums along the last of the axes (batch..., rows, columns, depth)."""
    *outer, rows, columns = epilogue.results[0].shape
    depth, rank = a.shape[-1], len(outer) + 2
    a = a.broadcast((*outer, rows, depth)).extended((columns,))
    b = b.broadcast((*outer, depth, columns)).extended((rows,))
    a = a.transposed([*range(rank - 1), rank, rank - 1])
    b = b.transposed([*range(rank - 2), rank, rank - 1, rank - 2])
    reduce_last_axes(lowering, flops, epilogue, sum_of_products(a.dtype), a, b)


def _is_deep(a: View, b: View) -> bool:
    """Weights that are known when compiling are better packed then, and whole."""
    is_transposed = a.strides[-2] == 1 and b.strides[-1] == 1
    is_narrow = is_cheap_to_stride(a, -1) and is_cheap_to_stride(b, -2)
    is_long = dims.bounds(a.shape[-1])[1] >= _LEAST_DEPTH and not is_narrow
    return is_transposed and is_long and b.buffer.literal is None and a.dtype.kind == "f"


def _without_epilogue(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, kernel: Kernel, a: View, b: View
) -> None:
    """With so much read for each result, an epilogue loses nothing by being a pass of its own."""
    shape = node.output.shape
    reads = [view.broadcast((*shape[:-2], *view.shape[-2:])) for view in (a, b)]
    is_bare = epilogue.formula == Formula.copy(a.dtype) and not epilogue.results[0].blocks
    product = epilogue.results[0] if is_bare else lowering.fresh(node.output.type)
    lowering.launch(node.op.name, kernel, reads, [product], flops=flops_of(node))
    if not is_bare:
        operands = [product, *epilogue.operands]
        name = epilogue.name.replace(node.op.name, "", 1).strip("+").replace("++", "+")
        lowering.launch_loops(name, Loops(epilogue.formula), operands, epilogue.results, shape)
