"""Products of quantized operands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.ir.dtypes import Array, f32, f64, i8, i32, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.contraction import matmul, product_shape
from sorus.primitives.convolution import conv
from sorus.primitives.quantization import BYTES, SAMPLE_CODES, check_parameters, dequantize
from sorus.primitives.shapes import implicit_broadcast, with_size
from sorus.primitives.windows import SLIDING, sliding

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def _centered(x: Array, zero_point: Array) -> Array:
    """In float64, which holds every sum exactly, and which NumPy multiplies quickly."""
    return np.asarray(x.astype(f64) - zero_point)


def _wrapped(sums: Array) -> Array:
    return sums.astype(i64).astype(i32)


def _check_right(checks: Checks, codes: TensorType, zero_point: TensorType) -> None:
    is_sound = codes.dtype in BYTES and zero_point.dtype == codes.dtype
    checks.that(is_sound, "an operand and its zero point must both be i8, or both u8")


def _matmul_type(
    checks: Checks, a: TensorType, b: TensorType, a_zero: TensorType, b_zero: TensorType
) -> TensorType:
    _check_right(checks, b, b_zero)
    shape = product_shape(checks, a.shape, b.shape)
    for x, zero, depth in (a, a_zero, a.rank - 1), (b, b_zero, b.rank - 2):
        lines = with_size(x.shape, depth, 1)
        fits = implicit_broadcast(checks, lines, zero.shape) == lines
        checks.that(fits, "a zero point is for a whole row of a, or a whole column of b")
    return TensorType(i32, shape)


_SIGNED = SAMPLE_CODES.view(i8)

#: `(a - a_zero) @ (b - b_zero)` in i32. No sum saturates: one that is too large wraps around.
integer_matmul = Primitive(
    "integer_matmul",
    ("a", "b", "a_zero", "b_zero"),
    _matmul_type,
    lambda a, b, a_zero, b_zero: _wrapped(_centered(a, a_zero) @ _centered(b, b_zero)),
    dtypes=BYTES,
    free_inputs=("b", "b_zero"),
    fusion=Fusion.ANCHOR,
    flops=lambda a, b, a_zero, b_zero, result: 2 * result.size * a.shape[-1],
    samples=[
        Sample([(2, 5, 7), (7, 19), (5, 1), (19,)], given={1: _SIGNED, 3: _SIGNED[2]}),
        Sample([(4, 0), (0, 4), (), ()], given={1: np.zeros((0, 4), i8), 3: np.array(3, i8)}),
    ],
)


def _conv_type(
    checks: Checks,
    x: TensorType,
    w: TensorType,
    x_zero: TensorType,
    w_zero: TensorType,
    **attrs: Any,
) -> TensorType:
    _check_right(checks, w, w_zero)
    result = conv.type_rule(checks, x, w, **attrs)
    assert isinstance(result, TensorType)
    checks.that(x_zero.rank == 0, "the input's zero point must be a scalar")
    checks.that(w_zero.shape in ((), w.shape[:1]), "each filter needs one zero point")
    return TensorType(i32, result.shape)


def _conv(x: Array, w: Array, x_zero: Array, w_zero: Array, **attrs: Any) -> Array:
    filters = _centered(w, np.expand_dims(w_zero, tuple(range(w_zero.ndim, w.ndim))))
    return _wrapped(conv.reference(_centered(x, x_zero), filters, **attrs))


def _conv_flops(x: TensorType, w: TensorType, *rest: TensorType, **attrs: Any) -> Any:
    assert conv.flops is not None
    return conv.flops(x, w, rest[-1])


#: `conv(x - x_zero, w - w_zero)`, summed as `integer_matmul` sums.
integer_conv = Primitive(
    "integer_conv",
    ("x", "w", "x_zero", "w_zero"),
    _conv_type,
    _conv,
    attrs=(*SLIDING, "groups"),
    dtypes=BYTES,
    free_inputs=("w", "w_zero"),
    fusion=Fusion.ANCHOR,
    flops=_conv_flops,
    samples=[
        Sample(
            [(2, 6, 9), (4, 3, 3), (), (4,)],
            sliding(1, 2, 1, 1, 2) | {"groups": 2},
            {1: _SIGNED[:4, :9].reshape(4, 3, 3), 3: _SIGNED[5, :4]},
        )
    ],
)


def _weight_only_type(
    checks: Checks, a: TensorType, b: TensorType, scale: TensorType, zero: TensorType, *, block: int
) -> TensorType:
    checks.that(b.rank == 2 and b.dtype in BYTES, "the weights must be a matrix of i8 or u8")
    check_parameters(checks, b, scale, zero, (block, 1))
    return TensorType(a.dtype, product_shape(checks, a.shape, b.shape))


def _dequantized_first(ops: Ops, a: Value, *weights: Value, block: int) -> Value:
    return ops.emit(matmul, a, ops.emit(dequantize, *weights, blocks=(block, 1)))


#: `a @ dequantize(b, scale, zero_point)`, where `block` rows of `b` share their parameters.
weight_only_matmul = Primitive(
    "weight_only_matmul",
    ("a", "b", "scale", "zero_point"),
    _weight_only_type,
    lambda a, *weights, block: a @ dequantize.reference(*weights, blocks=(block, 1)),
    attrs=("block",),
    dtypes=frozenset({f32, f64}),
    free_inputs=("b", "zero_point"),
    fusion=Fusion.ANCHOR,
    decompose=_dequantized_first,
    flops=lambda a, b, scale, zero, result, block: 2 * result.size * a.shape[-1],
    samples=[
        Sample([(3, 7), (7, 19), (2, 19), (2, 19)], {"block": 4}, {1: _SIGNED, 3: _SIGNED[:2]})
    ],
)
