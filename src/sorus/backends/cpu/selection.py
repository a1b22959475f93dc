"""The table of CPU kernels: which dtypes and layouts each takes, and how a node is launched on it.

Elementwise operations and reductions have no rows, since `Loops` takes every dtype and layout.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sorus import primitives as P
from sorus.backends.cpu.kernels.attention import Attention
from sorus.backends.cpu.kernels.contraction import Contraction
from sorus.backends.cpu.kernels.foreign import Foreign
from sorus.backends.cpu.kernels.loops import Loops
from sorus.backends.cpu.kernels.nonzero import Nonzero
from sorus.backends.cpu.kernels.ordering import Argsort, Cumulative, SearchSorted
from sorus.backends.cpu.kernels.scatter import Scatter
from sorus.backends.cpu.kernels.simple import Assert, CheckIndices, Gather, Iota, StoreSizes
from sorus.backends.cpu.lowering import CpuLowering, Epilogue, flops_of
from sorus.errors import UnsupportedError
from sorus.ir import dims
from sorus.ir.dtypes import ALL, INTEGERS, DType, DTypes, f32, f64
from sorus.ir.graph import Node
from sorus.ir.primitive import Fusion, Primitive
from sorus.ir.types import CHANNEL_BLOCK, Layout
from sorus.passes.layout import FLOWS_THROUGH, LayoutRule
from sorus.primitives.contraction import pool_filler
from sorus.schedule.formula import Term
from sorus.schedule.views import View

_WIDE_FLOATS = frozenset({f32, f64})


class Row(NamedTuple):
    dtypes: DTypes
    layouts: LayoutRule
    launch: Callable[..., View | list[View] | None]
    applies: Callable[[Node], bool] = lambda node: True


def _contract(
    lowering: CpuLowering,
    node: Node,
    epilogue: Epilogue,
    a: View,
    panels: View,
    arrange: Callable[[View], View],
    column_axis: int | None = None,
) -> None:
    """`arrange` takes a view of the result's shape to (batch..., rows..., columns). The kernel
    can address blocks only along the columns, so other blocked views go through a plain copy."""

    def is_addressable(view: View) -> bool:
        return view.blocks is None or view.blocks.axis == column_axis

    operands = [arrange(x if is_addressable(x) else lowering.copied(x)) for x in epilogue.operands]
    results = [x if is_addressable(x) else lowering.fresh(x.type) for x in epilogue.results]
    lowering.launch(
        epilogue.name,
        Contraction(epilogue.formula),
        [a, panels, *operands],
        [arrange(view) for view in results],
        pointwise=operands,
        flops=flops_of(node),
    )
    for computed, wanted in zip(results, epilogue.results, strict=True):
        if computed is not wanted:
            lowering.copy(computed, wanted)


def _matmul(lowering: CpuLowering, node: Node, epilogue: Epilogue, a: View, b: View) -> None:
    *outer, rows, columns = node.output.shape
    # Where B doesn't change along a batch axis, that axis is just more rows.
    b_shape = (1,) * (len(outer) + 2 - b.rank) + b.shape
    batch = [axis for axis in range(len(outer)) if b_shape[axis] != 1]
    more_rows = [axis for axis in range(len(outer)) if axis not in batch]
    all_rows = dims.product(outer[axis] for axis in more_rows) * rows
    # A tile gains nothing on a vector, except that it streams packed weights well.
    if 1 in b.shape[-2:] or (all_rows == 1 and b.buffer.literal is None):
        _vector_product(lowering, node, epilogue, a, b)
        return
    order = [*batch, *more_rows, len(outer), len(outer) + 1]
    b = b.broadcast(b_shape).transposed([*batch, *order[-2:]])
    panels = lowering.panels(b, len(batch), all_rows)
    a = lowering.rows(a, columns).broadcast((*outer, *a.shape[-2:])).transposed(order)
    _contract(lowering, node, epilogue, a, panels, lambda view: view.transposed(order))


def _conv(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View) -> None:
    groups, spatial = node.attrs["groups"], x.rank - 2
    filters, channels, *window = w.shape
    patches = lowering.windows(node, x, tuple(window), 0)
    # Both get the axes: batch or filter, group, channel (two axes if blocked), ...
    w = w.split(0, groups, filters // groups).transposed([1, 0, *range(2, w.rank + 1)])
    if patches.blocks:
        patches, w = patches.split(0, patches.shape[0], 1).split_blocks(2), w.split_blocks(2)
    else:
        patches = patches.split(1, groups, channels)
    first_place = patches.rank - 2 * spatial
    places = range(first_place, first_place + spatial)
    # The sum may run in any order, so it follows the input's order in memory.
    depth = [axis for axis in patches.order() if axis > 1 and axis not in places]
    a = patches.transposed([1, 0, *places, *depth])
    b = w.transposed([1, *(axis - spatial * (axis > first_place) for axis in depth), 0])
    rows = dims.product(a.shape[1 : spatial + 2])

    def arrange(view: View) -> View:
        view = (
            view.split(0, view.shape[0], 1)
            if groups == 1
            else view.split(1, groups, filters // groups)
        )
        return view.transposed([1, 0, *range(3, view.rank), 2])

    panels = lowering.panels(b, 1, rows)
    _contract(lowering, node, epilogue, a, panels, arrange, 1 if groups == 1 else None)


def _reduce_windows(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, terms: Sequence[Term], *reads: View
) -> None:
    domain, rank = reads[0].shape, node.output.rank
    operands, results = (
        [view.extended(domain[rank:]) for view in views]
        for views in (epilogue.operands, epilogue.results)
    )
    kernel = Loops(epilogue.formula.fed_by(terms), tuple(range(rank, len(domain))))
    lowering.launch_loops(
        epilogue.name, kernel, [*reads, *operands], results, domain, flops_of(node)
    )


def _depthwise(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View, w: View) -> None:
    patches = lowering.windows(node, x, w.shape[2:], 0)
    w = lowering.contiguous(w.transposed([*range(2, w.rank), 0]))
    spatial = w.rank - 1
    w = w.extended((1,) * spatial).transposed([*range(spatial, 2 * spatial + 1), *range(spatial)])
    _reduce_windows(lowering, node, epilogue, _sum_of_products(x.dtype), patches, w)


def _sum_of_products(dtype: DType) -> list[Term]:
    factors = [Term(dtype), Term(dtype, operand=1)]
    return [*factors, Term(dtype, P.mul, (0, 1)), Term(dtype, P.reduce_sum, (2,))]


def _vector_product(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, a: View, b: View
) -> None:
    """A matmul as sums along the last of the axes (batch..., rows, columns, depth)."""
    *outer, rows, columns = node.output.shape
    depth, rank = a.shape[-1], len(outer) + 2
    a = a.broadcast((*outer, rows, depth)).extended((columns,))
    b = b.broadcast((*outer, depth, columns)).extended((rows,))
    a = a.transposed([*range(rank - 1), rank, rank - 1])
    b = b.transposed([*range(rank - 2), rank, rank - 1, rank - 2])
    _reduce_windows(lowering, node, epilogue, _sum_of_products(a.dtype), a, b)


def _pool(lowering: CpuLowering, node: Node, epilogue: Epilogue, x: View) -> None:
    reduction = node.attrs["reduction"]
    patches = lowering.windows(node, x, node.attrs["window"], pool_filler(reduction, x.dtype))
    combine = P.reduce_max if reduction == "max" else P.reduce_sum
    _reduce_windows(
        lowering, node, epilogue, [Term(x.dtype), Term(x.dtype, combine, (0,))], patches
    )


def _attention(lowering: CpuLowering, node: Node, q: View, k: View, v: View, *bias: View) -> View:
    batch = node.output.shape[:-2]
    reads = [view.broadcast((*batch, *view.shape[-2:])) for view in (q, k, v)]
    reads += [view.broadcast((*batch, q.shape[-2], k.shape[-2])) for view in bias]
    # Heads were split from the queries by a transpose. In their order, merging them is free too.
    last = len(batch) + 1
    order = [axis for axis in reads[0].order() if axis != last]
    result = lowering.fresh(node.output.type, [*order, last])
    lowering.launch(
        "attention", Attention(node.attrs["scale"]), reads, [result], flops=flops_of(node)
    )
    return result


def _gather(lowering: CpuLowering, node: Node, x: View, indices: View) -> View:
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


def _scatter(lowering: CpuLowering, node: Node, x: View, indices: View, updates: View) -> View:
    axis = node.attrs["axis"]
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    indices = lowering.reshaped(indices, (indices.size,))
    updates = lowering.reshaped(updates, (outer, indices.size, inner))
    result = lowering.copied(x)
    rows = lowering.reshaped(result, (outer, x.shape[axis], inner))
    lowering.launch("scatter", CheckIndices(axis, always=True), [rows, indices], [])
    lowering.launch("scatter", Scatter(node.attrs["add"]), [indices, updates, rows], [rows])
    return result


def _nonzero(lowering: CpuLowering, node: Node, mask: View) -> View:
    result = lowering.fresh(node.output.type)
    lowering.launch("nonzero", Nonzero(), [mask], [result])
    return result


def _along_axis(kernel: Callable[[Node], Argsort | Cumulative]) -> Callable[..., View]:
    def launch(lowering: CpuLowering, node: Node, x: View) -> View:
        axis, result = node.attrs["axis"], lowering.fresh(node.output.type)
        shape = dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])
        lowering.launch(node.op.name, kernel(node), [lowering.reshaped(x, shape)], [result])
        return result

    return launch


def _searchsorted(lowering: CpuLowering, node: Node, table: View, x: View) -> View:
    rows, result = dims.product(x.shape[:-1]), lowering.fresh(node.output.type)
    reads = [lowering.reshaped(view, (rows, view.shape[-1])) for view in (table, x)]
    lowering.launch("searchsorted", SearchSorted(node.attrs["right"]), reads, [result])
    return result


def _concat(lowering: CpuLowering, node: Node, *parts: View) -> View:
    axis, result = node.attrs["axis"], lowering.fresh(node.output.type)
    start: dims.Dim = 0
    for part in parts:
        place = result.sliced(axis, start, part.shape[axis])
        # The other sizes were checked to be equal, though they may be spelled differently.
        lowering.copy(replace(part, shape=place.shape), place, "concat")
        start += part.shape[axis]
    return result


def _pad(lowering: CpuLowering, node: Node, x: View, filler: View) -> View:
    return lowering.padded(x, node.output.type.layout, filler, **node.attrs)


def _generated(kernel: Callable[[Node], Iota | StoreSizes]) -> Callable[..., View]:
    def launch(lowering: CpuLowering, node: Node) -> View:
        result = lowering.fresh(node.output.type)
        lowering.launch(node.op.name, kernel(node), [], [result])
        return result

    return launch


def _foreign(lowering: CpuLowering, node: Node, *inputs: View) -> list[View]:
    reads = [lowering.row_major(view) for view in inputs]
    results = [lowering.fresh(value.type) for value in node.outputs]
    lowering.launch(node.op.name, Foreign(node.op), reads, results)
    return results


def _assert(lowering: CpuLowering, node: Node, condition: View) -> None:
    lowering.launch("assert", Assert(node.attrs["message"]), [condition], [])


def _is_depthwise(node: Node) -> bool:
    return node.inputs[1].shape[:2] == (node.attrs["groups"], 1) and node.attrs["groups"] > 1


def _has_few_channels(node: Node) -> bool:
    """Such a convolution finds longer runs of memory along its window than across channels."""
    _, channels, *_, width = map(dims.typical, node.inputs[1].shape)
    return node.attrs["groups"] == 1 and channels < CHANNEL_BLOCK // 2 and width > 1


def _keeps_blocks_whole(node: Node) -> bool:
    sizes = [value.shape[1] for value in node.inputs if value.rank > 1]
    if node.op is P.pad:
        sizes += [*node.attrs["low"][1:2], *node.attrs["high"][1:2]]
    return all(size % CHANNEL_BLOCK == 0 for size in sizes)


_PLAIN = LayoutRule()
_BY_CHANNEL = (Layout.BLOCKED, Layout.CHANNELS_LAST)
_CHANNELS_LAST = (Layout.CHANNELS_LAST,)
_STRIDED = (Layout.CHANNELS_LAST, Layout.PLAIN)

#: The first row that takes a node's dtype, and applies to it, wins.
KERNELS: dict[Primitive, list[Row]] = {
    P.matmul: [Row(_WIDE_FLOATS | INTEGERS, LayoutRule(_STRIDED), _matmul)],
    P.conv: [
        Row(_WIDE_FLOATS, LayoutRule(_BY_CHANNEL, (), _STRIDED), _depthwise, _is_depthwise),
        Row(_WIDE_FLOATS, LayoutRule(_STRIDED, _BY_CHANNEL), _conv, _has_few_channels),
        Row(
            _WIDE_FLOATS,
            LayoutRule(_BY_CHANNEL, _BY_CHANNEL, _STRIDED),
            _conv,
            lambda n: n.attrs["groups"] == 1,
        ),
        Row(_WIDE_FLOATS, LayoutRule(_CHANNELS_LAST, _CHANNELS_LAST, _STRIDED), _conv),
    ],
    P.pool: [Row(ALL, FLOWS_THROUGH, _pool)],
    P.attention: [Row(_WIDE_FLOATS, LayoutRule(_STRIDED), _attention)],
    P.gather: [Row(ALL, _PLAIN, _gather)],
    P.scatter: [Row(ALL, _PLAIN, _scatter)],
    P.cumulative: [Row(ALL, _PLAIN, _along_axis(lambda node: Cumulative(node.attrs["reduction"])))],
    P.argsort: [Row(ALL, _PLAIN, _along_axis(lambda node: Argsort()))],
    P.searchsorted: [Row(ALL, _PLAIN, _searchsorted)],
    P.concat: [
        Row(ALL, FLOWS_THROUGH, _concat, _keeps_blocks_whole),
        Row(ALL, LayoutRule(_STRIDED, ()), _concat),
    ],
    P.pad: [
        Row(ALL, FLOWS_THROUGH, _pad, _keeps_blocks_whole),
        Row(ALL, LayoutRule(_STRIDED, ()), _pad),
    ],
    P.nonzero: [Row(ALL, _PLAIN, _nonzero)],
    P.iota: [Row(ALL, _PLAIN, _generated(lambda node: Iota()))],
    P.sizes: [Row(ALL, _PLAIN, _generated(lambda node: StoreSizes(node.attrs["values"])))],
    P.assert_: [Row(ALL, _PLAIN, _assert)],
}


def _row(node: Node) -> Row | None:
    dtype = (*node.outputs, *node.inputs)[0].dtype
    rows = [Row(ALL, _PLAIN, _foreign)] if node.op.kernel else KERNELS.get(node.op, [])
    return next((row for row in rows if dtype in row.dtypes and row.applies(node)), None)


def has_kernel(node: Node) -> bool:
    if node.op.fusion in (Fusion.ELEMENTWISE, Fusion.REDUCTION) or CpuLowering.handles(node.op):
        return True
    return _row(node) is not None


def layouts_of(node: Node) -> LayoutRule:
    row = _row(node) if node.op in KERNELS else None
    return row.layouts if row else _PLAIN


def launcher_of(node: Node) -> Callable[..., object]:
    row = _row(node) if node.op in KERNELS or node.op.kernel else None
    if row is None:
        types = ", ".join(str(value.type) for value in node.inputs)
        raise UnsupportedError(node.blame(f"no CPU kernel computes {node.op.name}({types})"))
    return row.launch
