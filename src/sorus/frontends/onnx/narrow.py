"""Integers of 4 and 2 bits. The IR has no such dtypes, so they are widened to 8 bits, and only the
operators of quantization may read them."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir.core import literal_of
from sorus.ir.dtypes import Array, DType, i8, u8
from sorus.ir.graph import Value
from sorus.ir.literal import Literal

#: The dtype that each is widened to, and its bits.
NARROW_TYPES: dict[int, tuple[DType, int]] = {
    TensorProto.INT4: (i8, 4),
    TensorProto.UINT4: (u8, 4),
    TensorProto.INT2: (i8, 2),
    TensorProto.UINT2: (u8, 2),
}
_READERS = frozenset({"QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Identity"})


class NarrowLiteral(Literal):
    __slots__ = ("bits",)

    def __init__(
        self, dtype: DType, shape: Sequence[int], read: Callable[[], Array], bits: int
    ) -> None:
        super().__init__(dtype, shape, read)
        self.bits = bits


def unpacked(data: Array, dtype: DType, bits: int) -> Array:
    """The fields of each byte along the last axis, from the lowest bits up."""
    fields = [(data << (8 - bits - start)).view(dtype) >> (8 - bits) for start in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*data.shape[:-1], data.shape[-1] * len(fields))


def bits_of(value: Value) -> int:
    """The width that the model gave to a value."""
    literal, node = literal_of(value), value.node
    if isinstance(literal, NarrowLiteral):
        return literal.bits
    if node and node.op is P.quantize:
        return int(node.attrs["high"] - node.attrs["low"]).bit_length()
    return 8 * value.dtype.itemsize


def refuse_narrow(operands: Sequence[object], op_type: str = "") -> None:
    """Unless they are for an operator that knows of them."""
    for value in () if op_type in _READERS else operands:
        if isinstance(value, Value) and bits_of(value) < 8:
            name = f"{'u' * (value.dtype == u8)}int{bits_of(value)}"
            raise UnsupportedError(
                f"the dtype {name} is only supported on its way to be dequantized"
            )
