"""Between floats and the small integers that stand for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sorus import kernel as kl
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import FLOATS, Array, accumulator, extremes, f32, f64, i8, i16, i32, u8, u16
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample, describe
from sorus.ir.types import TensorType
from sorus.primitives import elementwise, movement
from sorus.primitives.rules import zero_gradient
from sorus.primitives.shapes import implicit_broadcast
from sorus.primitives.windows import widened

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops

BYTES = frozenset({i8, u8})
CODES = BYTES | {i16, u16}


def _quantize_type(
    checks: Checks, x: TensorType, scale: TensorType, zero_point: TensorType, *, low: int, high: int
) -> TensorType:
    checks.that(zero_point.dtype in CODES, "the zero point must be an integer of 8 or 16 bits")
    least, most = extremes(zero_point.dtype)
    checks.that(least <= low <= high <= most, f"the zero point's dtype can't hold {low} to {high}")
    shape = implicit_broadcast(checks, x.shape, scale.shape, zero_point.shape)
    return TensorType(zero_point.dtype, shape)


def _quantize(x: Array, scale: Array, zero_point: Array, *, low: int, high: int) -> Array:
    codes = np.fmin(np.fmax(np.rint(x / scale) + zero_point, low), high)
    return np.asarray(codes, zero_point.dtype)


def _quantize_lanes(x: kl.Val, scale: kl.Val, zero_point: kl.Val, *, low: int, high: int) -> kl.Val:
    zero = kl.cast(zero_point, x.dtype)
    clamped = kl.lesser(kl.greater(x / scale, low - zero), high - zero)
    # This sum has no fraction, so it is rounded to even, and its low bits are the integer.
    rounded = clamped + 1.5 * 2.0 ** int(np.finfo(x.dtype).nmant)
    bits = kl.bitcast(rounded, f"i{x.dtype.itemsize}")
    return kl.cast(bits + kl.cast(zero_point, bits.dtype), zero_point.dtype)


#: `rint(x / scale) + zero_point`, held between `low` and `high`. NaN gives `low`.
quantize = Primitive(
    "quantize",
    ("x", "scale", "zero_point"),
    _quantize_type,
    _quantize,
    attrs=("low", "high"),
    dtypes=frozenset({f32, f64}),
    free_inputs=("zero_point",),
    fusion=Fusion.ELEMENTWISE,
    scalar=_quantize_lanes,
    gradient=zero_gradient,
    samples=[
        Sample([(3, 37), (), ()], {"low": 0, "high": 255}, {2: np.array(131, u8)}),
        Sample([(2, 21), (21,), (2, 1)], {"low": -8, "high": 7}, {2: np.array([[-3], [2]], i8)}),
    ],
)


def check_parameters(
    checks: Checks, x: TensorType, scale: TensorType, zero_point: TensorType, blocks: Sequence[int]
) -> None:
    """Along each axis, a parameter has one entry, or one for each block."""
    checks.that(x.dtype.kind in "iu", "the codes must be integers")
    checks.that(
        zero_point.dtype in (x.dtype, scale.dtype),
        "the zero point needs the dtype of the codes or of the scale",
    )
    checks.that(x.rank == scale.rank == zero_point.rank == len(blocks), "the ranks must be equal")
    checks.that(all(block > 0 for block in blocks), "a block can't be empty")
    for name, parameter in ("scale", scale), ("zero point", zero_point):
        for size, count, block in zip(x.shape, parameter.shape, blocks, strict=True):
            if count != 1:
                shapes = *describe(parameter.shape), ", which doesn't suit ", *describe(x.shape)
                checks.equal(count, dims.ceildiv(size, block), f"the {name} has shape ", *shapes)


def _dequantize_type(
    checks: Checks,
    x: TensorType,
    scale: TensorType,
    zero_point: TensorType,
    *,
    blocks: Sequence[int],
) -> TensorType:
    check_parameters(checks, x, scale, zero_point, blocks)
    return TensorType(scale.dtype, x.shape)


def _dequantize(x: Array, scale: Array, zero_point: Array, *, blocks: Sequence[int]) -> Array:
    def spread(parameter: Array) -> Array:
        for axis, block in enumerate(blocks):
            if block > 1 and parameter.shape[axis] != 1:
                parameter = parameter.take(np.arange(x.shape[axis]) // block, axis)
        return parameter

    wide = accumulator(scale.dtype)
    steps = x.astype(wide) - spread(zero_point).astype(wide)
    return np.asarray(steps * widened(spread(scale))).astype(scale.dtype, copy=False)


def spread_blocks(ops: Ops, parameter: Value, shape: Shape, blocks: Sequence[int]) -> Value:
    """A parameter for each block, as one that broadcasts to `shape`."""
    for axis, (size, block) in enumerate(zip(shape, blocks, strict=True)):
        if block > 1 and parameter.shape[axis] != 1:
            places = ops.apply(elementwise.floor_div, ops.emit(movement.iota, size=size), block)
            parameter = ops.emit(movement.gather, parameter, places, axis=axis)
        elif parameter.shape[axis] not in (1, size):
            parameter = ops.slice_axis(parameter, axis, 0, size)  # Only the spelling changes.
    return parameter


def _spell_out(
    ops: Ops, x: Value, scale: Value, zero_point: Value, *, blocks: Sequence[int]
) -> Value:
    wide = accumulator(scale.dtype)
    factor, zero = (
        spread_blocks(ops, ops.cast(p, wide), x.shape, blocks) for p in (scale, zero_point)
    )
    steps = ops.emit(elementwise.sub, ops.cast(x, wide), zero)
    return ops.cast(ops.emit(elementwise.mul, steps, factor), scale.dtype)


SAMPLE_CODES = (np.arange(7 * 19).reshape(7, 19) * 37).astype(u8)

#: `(x - zero_point) * scale`. All three have one rank, and along each axis `blocks` says how many
#: neighbours share an entry of a parameter, unless it has just one.
dequantize = Primitive(
    "dequantize",
    ("x", "scale", "zero_point"),
    _dequantize_type,
    _dequantize,
    attrs=("blocks",),
    dtypes=FLOATS,
    free_inputs=("x", "zero_point"),
    folds=False,
    decompose=_spell_out,
    samples=[
        Sample(
            [(7, 19), (1, 19), (1, 1)],
            {"blocks": (1, 1)},
            {0: SAMPLE_CODES, 2: SAMPLE_CODES[:1, 3:4]},
        ),
        Sample([(7, 19), (7, 3), (1, 3)], {"blocks": (1, 8)}, {0: SAMPLE_CODES.astype(i32)}),
    ],
)
