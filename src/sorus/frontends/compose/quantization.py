"""Linear quantization, as ONNX defines it.

A scale, and a zero point like it, is one number, or a vector along `axis`. With a `block_size`, it
has the rank of `x`, and an entry for each block along `axis`.
"""

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.ir.dtypes import accumulator, extremes, u8
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks
from sorus.ir.types import TensorType
from sorus.primitives.quantization import check_parameters, spread_blocks
from sorus.primitives.shapes import with_size


def quantize(
    ops: P.Ops,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    *,
    block_size: int = 0,
    limits: tuple[int, int] | None = None,
) -> Value:
    """The division is in the scale's dtype. The result has the zero point's, u8 by default, and
    saturates at `limits`, which by default are that dtype's."""
    zero_point = zero_point or ops.scalar(0, u8)
    scale, zero_point, blocks = _parameters(ops, x, scale, zero_point, axis, block_size)
    checks = Checks()
    codes = TensorType(zero_point.dtype, x.shape)
    check_parameters(checks, codes, scale.type, zero_point.type, blocks)
    ops.enforce(checks)
    scale, zero_point = (spread_blocks(ops, p, x.shape, blocks) for p in (scale, zero_point))
    x, wide = ops.cast(x, scale.dtype), accumulator(scale.dtype)
    if wide != scale.dtype:
        x, scale = ops.cast(ops.emit(P.div, x, scale), wide), ops.scalar(1, wide)
    low, high = map(int, limits or extremes(zero_point.dtype))
    return ops.emit(P.quantize, x, scale, zero_point, low=low, high=high)


def dequantize(
    ops: P.Ops,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int = 1,
    *,
    block_size: int = 0,
) -> Value:
    """The result has the scale's dtype."""
    zero_point = zero_point or ops.scalar(0, x.dtype)
    scale, zero_point, blocks = _parameters(ops, x, scale, zero_point, axis, block_size)
    return ops.emit(P.dequantize, x, scale, zero_point, blocks=blocks)


def _parameters(
    ops: P.Ops, x: Value, scale: Value, zero_point: Value, axis: int, block_size: int
) -> tuple[Value, Value, tuple[int, ...]]:
    """Both with the rank of `x`, and the size of a block along each axis."""
    if block_size < 0:
        raise ops.blamed(TypingError(f"the block size is {block_size}, and can't be negative"))
    ones = (1,) * x.rank

    def shaped(parameter: Value, name: str) -> Value:
        if parameter.type.size == 1:
            return ops.reshape(parameter, ones)
        if parameter.rank != (x.rank if block_size else 1):
            wanted = f"a tensor of {x.rank} axes" if block_size else "a vector"
            message = f"the {name} must be one number or {wanted}, not {parameter.type}"
            raise ops.blamed(TypingError(message))
        if block_size:
            return parameter
        return ops.reshape(parameter, with_size(ones, ops.axis(axis, x.rank), parameter.shape[0]))

    blocked = ops.axis(axis, x.rank) if block_size else None
    blocks = tuple(block_size if each == blocked else 1 for each in range(x.rank))
    return shaped(scale, "scale"), shaped(zero_point, "zero point"), blocks
