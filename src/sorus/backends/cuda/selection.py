"""The table of GPU kernels: which dtypes and layouts each takes, and how it is launched.

No row takes the blocked layout, which is made for the CPU's vectors.
"""

from sorus import primitives as P
from sorus.backends import collectives
from sorus.backends.cuda import lookups, ordering, pooling
from sorus.backends.cuda.kernels.nonce import Nonce
from sorus.backends.cuda.kernels.simple import Assert, Iota, StoreSizes
from sorus.backends.cuda.products import attention, convolution, matmul
from sorus.backends.selection import (
    Row,
    Table,
    launch_bitcast,
    launch_concat,
    launch_pad,
    launching,
)
from sorus.ir.dtypes import ALL
from sorus.ir.primitive import Primitive
from sorus.ir.types import Layout
from sorus.passes.layout import FLOWS_THROUGH, STRIDED, LayoutRule

_ANY_STRIDES = STRIDED.takes
_IMAGES = (Layout.CHANNELS_LAST,)
#: Filters are rearranged by the launch, which does so once if they are constant.
_CONVOLVING = LayoutRule(_IMAGES, _IMAGES, _ANY_STRIDES)
_COPYING = LayoutRule(_ANY_STRIDES, _IMAGES)

KERNELS: dict[Primitive, list[Row]] = {
    P.matmul: [Row(ALL, STRIDED, matmul.launch_matmul)],
    P.widening_matmul: [Row(ALL, STRIDED, matmul.launch_matmul)],
    P.integer_matmul: [Row(ALL, STRIDED, matmul.launch_matmul)],
    P.weight_only_matmul: [Row(ALL, STRIDED, matmul.launch_weight_only)],
    P.conv: [
        Row(ALL, _COPYING, convolution.launch_conv, convolution.fills_channels),
        Row(ALL, _CONVOLVING, convolution.launch_conv),
    ],
    P.integer_conv: [Row(ALL, _CONVOLVING, convolution.launch_conv)],
    P.conv_transpose: [Row(ALL, _CONVOLVING, convolution.launch_transpose)],
    P.conv_filters: [Row(ALL, LayoutRule(_IMAGES), convolution.launch_filters)],
    P.attention: [Row(ALL, STRIDED, attention.launch_attention)],
    P.attention_gradient: [Row(ALL, STRIDED, attention.launch_gradient)],
    P.concat: [Row(ALL, FLOWS_THROUGH, launch_concat)],
    P.pad: [Row(ALL, FLOWS_THROUGH, launch_pad)],
    P.nonce: [Row(ALL, LayoutRule(), launching(lambda node: Nonce(node.attrs["counted"])))],
    P.pool: [Row(ALL, FLOWS_THROUGH, pooling.launch_pool)],
    P.unpool: [Row(ALL, FLOWS_THROUGH, pooling.launch_unpool)],
    P.gather: [Row(ALL, FLOWS_THROUGH, lookups.launch_gather)],
    P.blend: [Row(ALL, FLOWS_THROUGH, lookups.launch_blend)],
    P.scatter: [Row(ALL, STRIDED, lookups.launch_scatter)],
    P.cumulative: [Row(ALL, FLOWS_THROUGH, ordering.launch_cumulative)],
    P.argsort: [Row(ALL, STRIDED, ordering.launch_argsort)],
    P.searchsorted: [Row(ALL, STRIDED, ordering.launch_searchsorted)],
    P.nonzero: [Row(ALL, STRIDED, ordering.launch_nonzero)],
    P.iota: [Row(ALL, STRIDED, launching(lambda node: Iota()))],
    P.sizes: [Row(ALL, STRIDED, launching(lambda node: StoreSizes(node.attrs["values"])))],
    P.assert_: [Row(ALL, STRIDED, launching(lambda node: Assert(node.attrs["message"])))],
    P.bitcast: [Row(ALL, LayoutRule(), launch_bitcast)],
    **{op: [Row(ALL, LayoutRule(), launch)] for op, launch in collectives.LAUNCHERS.items()},
}

TABLE = Table("CUDA", KERNELS)
