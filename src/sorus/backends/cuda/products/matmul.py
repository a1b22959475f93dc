"""Launching matrix products, of numbers and of the codes that stand for them."""

from dataclasses import replace

from sorus.backends.cuda.lowering import CudaLowering
from sorus.backends.cuda.products.launching import Operand, launch_product, placed
from sorus.backends.lowering import Epilogue
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.schedule.views import View


def launch_matmul(
    lowering: CudaLowering, node: Node, epilogue: Epilogue, a: View, b: View, *zeros: View
) -> None:
    """With zero points, it is `integer_matmul`."""
    shape = *node.output.shape, a.shape[-1]
    *batch, rows, columns, depth = range(len(shape))

    def operand(views: tuple[View, ...], axes: list[int]) -> Operand:
        return Operand(tuple(placed(x, axes[len(axes) - x.rank :], shape) for x in views))

    left = operand((a, *zeros[:1]), [*batch, rows, depth])
    right = operand((b, *zeros[1:]), [*batch, depth, columns])
    launch_product(lowering, epilogue, left, right, [depth], lambda x: x.extended(shape[-1:]))


def launch_weight_only(
    lowering: CudaLowering,
    node: Node,
    epilogue: Epilogue,
    a: View,
    b: View,
    scale: View,
    zero: View,
) -> None:
    """The depth is two axes: the blocks that have a scale each, and the rows of one."""
    size = a.shape[-1]
    is_one_block = scale.shape[0] == zero.shape[0] == 1
    block = size if is_one_block else node.attrs["block"]
    blocks = 1 if is_one_block else dims.ceildiv(size, block)
    shape = *node.output.shape, blocks, block
    *outer, columns, across, within = range(len(shape))
    # The last block may be short.
    row = placed(
        replace(b, shape=shape[-2:], strides=(block, 1), offset=0), [across, within], shape
    )
    border = ((), ()) if blocks * block == size else ((row,), (size,))
    left = placed(a.split(a.rank - 1, blocks, block), [*outer, across, within], shape)
    codes = placed(b.split(0, blocks, block), [across, within, columns], shape)
    right = codes, *(placed(x, [across, columns], shape) for x in (zero, scale))
    operands = Operand((left,), *border), Operand(right, *border)
    launch_product(
        lowering, epilogue, *operands, [across, within], lambda x: x.extended(shape[-2:])
    )
