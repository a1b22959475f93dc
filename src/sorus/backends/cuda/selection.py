"""The table of GPU kernels: which dtypes and layouts each takes, and how it is launched.

No row takes the blocked layout, which is made for the CPU's vectors.
"""

from sorus import primitives as P
from sorus.backends.cuda.kernels.nonce import launch_nonce
from sorus.backends.selection import Row, Table, launch_bitcast, launch_concat, launch_pad
from sorus.ir.dtypes import ALL
from sorus.ir.primitive import Primitive
from sorus.passes.layout import FLOWS_THROUGH, LayoutRule

KERNELS: dict[Primitive, list[Row]] = {
    P.concat: [Row(ALL, FLOWS_THROUGH, launch_concat)],
    P.pad: [Row(ALL, FLOWS_THROUGH, launch_pad)],
    P.nonce: [Row(ALL, LayoutRule(), launch_nonce)],
    P.bitcast: [Row(ALL, LayoutRule(), launch_bitcast)],
}

TABLE = Table("CUDA", KERNELS)
