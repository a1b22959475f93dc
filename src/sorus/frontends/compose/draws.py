"""Random tensors for programs that have no generator to pass around. Each draw is an effect."""

from collections.abc import Callable
from typing import TypeAlias

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.terms import cast, check, constant, counting, reshaped
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, f32, f64, i32, i64
from sorus.primitives.draws import U32, U64
from sorus.primitives.rules import Term, apply

#: A number, or none, or a function that gives two words of a new key at each call.
Seed: TypeAlias = int | Callable[[], list[Term]] | None


def _halves(x: Term) -> list[Term]:
    return [cast(x, U32), cast(apply(P.shift_right, x, 32), U32)]


def _threefry(*inputs: Term) -> list[Term]:
    ops, values = inputs[0].ops, [x.value for x in inputs]
    return [Term(ops, ops.emit(P.threefry, *values, word=word)) for word in (0, 1)]


def _words(ops: P.Ops, shape: Shape, seed: Seed) -> list[Term]:
    """Two tensors of 32 random bits. With a seed, they depend only on it and on how many seeded
    draws the program has made."""
    if callable(seed):
        key = seed()
    else:
        nonce = Term(ops, ops.emit(P.nonce, counted=seed is not None))
        key = _threefry(*_halves(constant(ops, (seed or 0) % 2**64, U64)), *_halves(nonce))
    return _threefry(*key, *_halves(reshaped(counting(ops, dims.product(shape)), shape)))


def _joined(high: Term, low: Term) -> Term:
    return apply(P.shift_left, cast(high, U64), 32) | cast(low, U64)


def integers(ops: P.Ops, shape: Shape, seed: Seed) -> Term:
    """64 random bits each, unsigned."""
    return _joined(*_words(ops, shape, seed))


def fractions(ops: P.Ops, shape: Shape, dtype: DType, seed: Seed) -> Term:
    """Evenly spaced numbers in [0, 1): in float64 if `dtype` is, and otherwise in float32."""
    words = _words(ops, shape, seed)
    if dtype == f64:
        return cast(cast(apply(P.shift_right, _joined(*words), 11), i64), f64) * 2.0**-53
    return cast(cast(apply(P.shift_right, words[0], 8), i32), f32) * 2.0**-24


def normals(ops: P.Ops, shape: Shape, dtype: DType, seed: Seed) -> Term:
    """Standard normal numbers, in the dtype that `fractions` would have."""
    if dtype == f64:
        return apply(P.box_muller, *(integers(ops, shape, seed) for _ in range(2)))
    return apply(P.box_muller, *_words(ops, shape, seed))


def categories(logits: Term, count: Dim, seed: Seed) -> Term:
    """For each row, `count` indices drawn with the probabilities `softmax(logits)`."""
    ops, (rows, classes) = logits.ops, logits.value.shape
    ops.require_zero(dims.ifzero(classes, rows, 0), ("there are no classes to draw from",))
    weights = cast(logits, f64).emit(P.softmax, axes=(1,))
    check(weights >= 0, ExecutionValueError, "a row of log-probabilities has no finite maximum")
    totals = weights.emit(P.cumulative, axis=1, reduction="sum")
    # Dividing makes the last total exactly 1, which no fraction reaches.
    table = totals / totals.emit(P.reduce_max, axes=(1,))
    picks = fractions(ops, (rows, count), f64, seed)
    return Term(ops, ops.emit(P.searchsorted, table.value, picks.value, right=True))
