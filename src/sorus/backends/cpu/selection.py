"""The table of CPU kernels: which dtypes and layouts each takes, and how it is launched."""

from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.backends import collectives
from sorus.backends.cpu import (
    convolution,
    filter_gradients,
    integer_products,
    pooling,
    weight_only,
)
from sorus.backends.cpu.attention import launch_attention
from sorus.backends.cpu.kernels.foreign import Foreign
from sorus.backends.cpu.kernels.nonce import Nonce
from sorus.backends.cpu.kernels.nonzero import Nonzero
from sorus.backends.cpu.kernels.ordering import Argsort, Cumulative, SearchSorted
from sorus.backends.cpu.kernels.simple import Assert, Iota, StoreSizes
from sorus.backends.cpu.lookups import keeps_channels, launch_blend, launch_gather, launch_scatter
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.matmul import launch_matmul
from sorus.backends.lowering import Padding
from sorus.backends.selection import (
    Row,
    Table,
    launch_bitcast,
    launch_concat,
    launch_pad,
    launching,
)
from sorus.backends.windows import padding_of
from sorus.ir import dims
from sorus.ir.dtypes import ALL, INTEGERS, f32, f64
from sorus.ir.graph import Node
from sorus.ir.primitive import Primitive
from sorus.ir.types import CHANNEL_BLOCK, Layout
from sorus.passes.layout import FLOWS_THROUGH, LayoutRule
from sorus.schedule.views import View

_WIDE_FLOATS = frozenset({f32, f64})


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


def _foreign(lowering: CpuLowering, node: Node, *inputs: View) -> list[View]:
    reads = [lowering.row_major(view) for view in inputs]
    results = [lowering.fresh(value.type) for value in node.outputs]
    lowering.launch(node.op.name, Foreign(node.op), reads, results)
    return results


def _keeps_blocks_whole(node: Node) -> bool:
    sizes = [value.shape[1] for value in node.inputs if value.rank > 1]
    if node.op is P.pad:
        sizes += [*node.attrs["low"][1:2], *node.attrs["high"][1:2]]
    return all(size % CHANNEL_BLOCK == 0 for size in sizes)


_PLAIN = LayoutRule()
_BY_CHANNEL = (Layout.BLOCKED, Layout.CHANNELS_LAST)
_CHANNELS_LAST = (Layout.CHANNELS_LAST,)
_STRIDED = (Layout.CHANNELS_LAST, Layout.PLAIN)


def _convolution_rows(
    launch: Callable[..., None],
    gives_filters: bool = False,
    halo: Callable[[Node], Padding | None] = convolution.halo_of,
) -> list[Row]:
    """Of the two images and the filters, two are inputs and the third is the result."""

    def row(
        first: Sequence[Layout], second: Sequence[Layout], applies: Callable[[Node], bool]
    ) -> Row:
        layouts = LayoutRule(first, second, _STRIDED)
        if gives_filters:
            layouts = LayoutRule(first, _PLAIN.gives, second)
        return Row(_WIDE_FLOATS | INTEGERS, layouts, launch, applies, halo)

    return [
        row(_STRIDED, _CHANNELS_LAST, convolution.groups_an_argument),
        row(_STRIDED, _BY_CHANNEL, convolution.reads_an_argument),
        row(_BY_CHANNEL, (), convolution.is_depthwise),
        row(_PLAIN.takes, _PLAIN.gives, convolution.has_few_filters),
        row(_STRIDED, _BY_CHANNEL, convolution.has_few_channels),
        row(_BY_CHANNEL, _BY_CHANNEL, convolution.is_dense),
        row(_CHANNELS_LAST, _CHANNELS_LAST, lambda node: True),
    ]


KERNELS: dict[Primitive, list[Row]] = {
    P.matmul: [Row(_WIDE_FLOATS | INTEGERS, LayoutRule(_STRIDED), launch_matmul)],
    P.integer_matmul: [Row(INTEGERS, LayoutRule(_STRIDED), integer_products.launch_matmul)],
    P.weight_only_matmul: [
        Row(
            {f32}, LayoutRule(_STRIDED), weight_only.launch_matmul, weight_only.has_constant_weights
        )
    ],
    P.integer_conv: _convolution_rows(integer_products.launch_conv, halo=integer_products.halo_of),
    P.conv: _convolution_rows(convolution.launch_conv),
    P.conv_transpose: _convolution_rows(convolution.launch_transpose),
    P.conv_filters: _convolution_rows(filter_gradients.launch_filters, gives_filters=True),
    P.pool: [Row(ALL, FLOWS_THROUGH, pooling.launch_pool, halo=pooling.halo_of)],
    P.unpool: [Row(ALL, FLOWS_THROUGH, pooling.launch_unpool, halo=padding_of)],
    P.attention: [Row(_WIDE_FLOATS, LayoutRule(_STRIDED), launch_attention)],
    P.attention_gradient: [Row(_WIDE_FLOATS, LayoutRule(_STRIDED), launch_attention)],
    P.gather: [
        Row(ALL, FLOWS_THROUGH, launch_gather, keeps_channels),
        Row(ALL, _PLAIN, launch_gather),
    ],
    P.blend: [
        Row(_WIDE_FLOATS, FLOWS_THROUGH, launch_blend, keeps_channels),
        Row(_WIDE_FLOATS, _PLAIN, launch_blend),
    ],
    P.scatter: [Row(ALL, _PLAIN, launch_scatter)],
    P.cumulative: [Row(ALL, _PLAIN, _along_axis(lambda node: Cumulative(node.attrs["reduction"])))],
    P.argsort: [Row(ALL, _PLAIN, _along_axis(lambda node: Argsort()))],
    P.searchsorted: [Row(ALL, _PLAIN, _searchsorted)],
    P.concat: [
        Row(ALL, FLOWS_THROUGH, launch_concat, _keeps_blocks_whole),
        Row(ALL, LayoutRule(_STRIDED, ()), launch_concat),
    ],
    P.pad: [
        Row(ALL, FLOWS_THROUGH, launch_pad, _keeps_blocks_whole),
        Row(ALL, LayoutRule(_STRIDED, ()), launch_pad),
    ],
    P.bitcast: [Row(ALL, _PLAIN, launch_bitcast)],
    P.nonzero: [Row(ALL, _PLAIN, launching(lambda node: Nonzero()))],
    P.iota: [Row(ALL, _PLAIN, launching(lambda node: Iota()))],
    P.nonce: [Row(ALL, _PLAIN, launching(lambda node: Nonce(node.attrs["counted"])))],
    P.sizes: [Row(ALL, _PLAIN, launching(lambda node: StoreSizes(node.attrs["values"])))],
    P.assert_: [Row(ALL, _PLAIN, launching(lambda node: Assert(node.attrs["message"])))],
    **{op: [Row(ALL, _PLAIN, launch)] for op, launch in collectives.LAUNCHERS.items()},
}


TABLE = Table("CPU", KERNELS, foreign=Row(ALL, _PLAIN, _foreign))
