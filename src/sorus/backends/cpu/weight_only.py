"""Launching products of floats with constant weights of 8 or 4 bits."""

import functools
from collections.abc import Callable

import numpy as np

from sorus.backends.cpu.anchors import contract
from sorus.backends.cpu.kernels.tiles import panel_width
from sorus.backends.cpu.kernels.weight_only import Coding, WeightOnlyContraction
from sorus.backends.cpu.lowering import CpuLowering, in_panels
from sorus.backends.cpu.matmul import as_product
from sorus.backends.lowering import Epilogue, elements_of, fixed, flops_of, is_weight, uniform
from sorus.ir.dtypes import Array, DType, extremes, f32, i8, u8
from sorus.ir.graph import Node
from sorus.ir.types import TensorType
from sorus.schedule.views import View


def has_constant_weights(node: Node) -> bool:
    return node.inputs[1].type.size != 0 and all(is_weight(x, node) for x in node.inputs[1:])


def launch_matmul(
    lowering: CpuLowering, node: Node, epilogue: Epilogue, a: View, *weights: View
) -> None:
    b, scale, zero_point = weights
    depth, columns = fixed(b.shape)
    blocks = max(fixed((scale.shape[0], zero_point.shape[0])))
    block = node.attrs["block"] if blocks > 1 else depth
    width = panel_width(lowering.target, f32, columns)
    panels = -(-columns // width)
    per_byte, origin = _storage(elements_of(b), block)
    zeros = _narrowed(elements_of(zero_point).astype(f32) - origin)
    coding = Coding(per_byte, depth // per_byte, block // per_byte, zeros.dtype, uniform(zeros))

    def codes() -> Array:
        # Bytes wrap around, so this also makes i8 of u8.
        rows = elements_of(b).view(u8) - u8.type(origin % 256)
        rows = rows if per_byte == 1 else rows[::2] | rows[1::2] << 4
        return in_panels(rows.view(coding.dtype), (panels, coding.steps, width))

    def parameters(name: str, dtype: DType, read: Callable[[], Array]) -> View:
        shape = panels, blocks, width
        return lowering.derived(
            (name, weights, block),
            TensorType(dtype, shape),
            lambda: in_panels(np.broadcast_to(read(), (blocks, columns)), shape),
        )

    packed = TensorType(coding.dtype, (panels, coding.steps, width))
    scales = parameters("scales", f32, lambda: elements_of(scale))
    reads = [
        lowering.derived(("codes", b, per_byte), packed, codes),
        scales,
        parameters("zeros", zeros.dtype, lambda: zeros) if coding.zero is None else scales,
    ]
    product = as_product(node.output.shape, lowering.rows(a, columns), b)
    kernel = functools.partial(WeightOnlyContraction, coding=coding)
    contract(lowering, flops_of(node), epilogue, product, reads, kernel)


def _storage(codes: Array, block: int) -> tuple[int, int]:
    """The rows to a byte, and the code that is stored as 0. The IR has no 4-bit dtype, so weights
    take 4 bits whenever their range allows it."""
    least, most = int(codes.min()), int(codes.max())
    if most - least < 16 and len(codes) % 2 == block % 2 == 0:
        return 2, least
    return 1, int(extremes(codes.dtype)[0]) + 128


def _narrowed(numbers: Array) -> Array:
    fits = (np.clip(np.rint(numbers), *extremes(i8)) == numbers).all()
    return numbers.astype(i8) if fits else numbers
