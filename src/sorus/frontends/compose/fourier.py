"""Discrete Fourier transforms of the rows of a matrix, as products with small matrices.

A complex matrix is a list of its real and imaginary parts, and a real one a list of one part.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from sorus import primitives as P
from sorus.frontends.compose.control import Fresh, as_size
from sorus.frontends.compose.terms import cast, counting, reshaped, size_as, taken, where
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, f64, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

Parts: TypeAlias = Sequence[Term]

#: A transform is split into steps of about the usual length, and of at most the longest.
_USUAL_STEP, _LONGEST_STEP = 32, 64


def _steps(length: int) -> list[Dim] | None:
    """Factors of about equal size, or None if a prime one is too large."""
    found = []
    while length > _LONGEST_STEP:
        ideal = length ** (1 / math.ceil(math.log2(length) / math.log2(_USUAL_STEP)))
        divisors = [n for n in range(2, _LONGEST_STEP + 1) if length % n == 0]
        if not divisors:
            return None
        found.append(min((abs(math.log(n / ideal)), n) for n in divisors)[1])
        length //= found[-1]
    return [*sorted([*found, length])]


def _roots(exponents: Term, order: Dim, sign: int, dtype: DType) -> Parts:
    """exp(sign * 2πi * exponents / order). Whole turns are dropped exactly, in integers."""
    ops = exponents.ops
    turns = cast(apply(P.remainder, exponents, size_as(ops, order)), f64) / size_as(ops, order, f64)
    return [cast((turns * (sign * 2 * math.pi)).emit(op), dtype) for op in (P.cos, P.sin)]


def _times(a: Parts, b: Parts) -> Parts:
    """`b` must be complex."""
    if len(a) == 1:
        return [a[0] * b[0], a[0] * b[1]]
    return [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]


def _joined(parts: Parts, axis: int) -> Term:
    ops, values = parts[0].ops, [part.value for part in parts]
    return Term(ops, ops.emit(P.concat, *values, axis=axis)) if len(parts) > 1 else parts[0]


def _halves(ops: P.Ops, x: Value, size: Dim) -> Parts:
    return [Term(ops, ops.slice_axis(x, 1, start, size)) for start in (0, size)]


def _matrix(x: Parts, length: Dim, sign: int) -> Value:
    """The real matrix from the parts of `x`, end to end, to those of its transform."""
    ops = x[0].ops
    exponents = counting(ops, length, 1) * counting(ops, length)
    cosine, sine = _roots(exponents, length, sign, x[0].value.dtype)
    rows = [[cosine, sine], [-sine, cosine]][: len(x)]
    return _joined([_joined(row, 1) for row in rows], 0).value


def _in_steps(x: Parts, steps: Sequence[Dim], sign: int) -> Parts:
    """Cooley and Tukey's algorithm, for a length that is the product of `steps`."""
    ops, (rows, length), first = x[0].ops, x[0].value.shape, steps[0]
    matrix = _matrix(x, first, sign)
    if len(steps) == 1:
        return _halves(ops, ops.matmul(_joined(x, 1).value, matrix), first)
    rest = dims.product(steps[1:])
    columns = _joined([reshaped(part, (rows, first, rest)) for part in x], 1).value
    x = _halves(ops, ops.matmul(ops.swap_last_axes(matrix), columns), first)
    exponents = counting(ops, first, 1) * counting(ops, rest)
    x = _times(x, _roots(exponents, length, sign, matrix.dtype))
    x = _in_steps([reshaped(part, (rows * first, rest)) for part in x], steps[1:], sign)
    grids = (ops.reshape(part.value, (rows, first, rest)) for part in x)
    return [Term(ops, ops.reshape(ops.swap_last_axes(grid), (rows, length))) for grid in grids]


def resized(x: Term, length: Dim) -> Term:
    """With each row cut off, or padded with zeros."""
    ops, have = x.ops, x.value.shape[1]
    kept = dims.minimum(have, length)
    value = ops.slice_axis(x.value, 1, 0, kept)
    if kept != length:
        zero = ops.scalar(0, value.dtype)
        value = ops.emit(P.pad, value, zero, low=(0, 0), high=(0, length - kept))
    return Term(ops, value)


def _as_convolution(x: Parts, sign: int, fresh: Fresh) -> Parts:
    """Bluestein's algorithm, for any length. Its three long transforms are done in float64."""
    ops, length, dtype = x[0].ops, x[0].value.shape[1], x[0].value.dtype
    steps = _steps(1 << (2 * length).bit_length()) if isinstance(length, int) else None
    if steps is None:
        side = size_as(ops, 2 * length, f64).emit(P.sqrt).emit(P.ceil)
        steps = [as_size(cast(side, i64), fresh)] * 2
    room = dims.product(steps)
    place = counting(ops, length)
    chirp = _roots(place * place, 2 * length, sign, f64)
    signal = [resized(part, room) for part in _times([cast(part, f64) for part in x], chirp)]
    place = reshaped(counting(ops, room), (1, room))
    lag = apply(P.minimum, place, size_as(ops, room) - place)
    kernel = _roots(lag * lag, 2 * length, -sign, f64)
    spectrum = _times(_in_steps(signal, steps, -1), _in_steps(kernel, steps, -1))
    x = [
        Term(ops, ops.slice_axis(part.value, 1, 0, length))
        for part in _in_steps(spectrum, steps, 1)
    ]
    return [cast(part / size_as(ops, room, f64), dtype) for part in _times(x, chirp)]


def transform(x: Parts, fresh: Fresh, *, inverse: bool = False) -> Parts:
    """The rows must not be empty. The inverse is divided by their length."""
    ops, length, sign = x[0].ops, x[0].value.shape[1], 1 if inverse else -1
    steps = _steps(length) if isinstance(length, int) else None
    x = _in_steps(x, steps, sign) if steps else _as_convolution(x, sign, fresh)
    return [part / size_as(ops, length, part.value.dtype) for part in x] if inverse else x


def two_sided(x: Parts, length: Dim) -> Parts:
    """The spectrum of a real signal of `length`, from its first half."""
    ops = x[0].ops
    place = counting(ops, length)
    source = apply(P.minimum, place, size_as(ops, length) - place)
    real, *imaginary = (taken(resized(part, length // 2 + 1), source, 1) for part in x)
    return [real, *(where(source < place, -part, part) for part in imaginary)]
