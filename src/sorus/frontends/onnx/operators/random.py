"""Operators that draw random numbers."""

import numpy as np
from onnx import TensorProto

from sorus.errors import ExecutionValueError, ModelError, TypingError
from sorus.frontends.compose import draws
from sorus.frontends.compose.terms import cast, check, constant, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir import core
from sorus.ir.dims import Shape
from sorus.ir.dtypes import FLOATS, DType, accumulator, boolean, i32, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


def _bits(seed: float | None) -> int | None:
    return None if seed is None else int(np.float64(seed).view(np.uint64))


def _float_dtype(data_type: int | None, like: Value | None = None) -> DType:
    dtype = like.dtype if like and data_type is None else dtype_of(data_type or 0)
    if dtype not in FLOATS:
        raise TypingError(f"the result must hold floats, not {dtype}")
    return dtype


def _uniform(
    ops: NodeOps, shape: Shape, dtype: DType, low: float, high: float, seed: float | None
) -> Value:
    fractions = draws.fractions(ops, shape, dtype, _bits(seed))
    # In halves, the distance between any two finite bounds is finite.
    x = cast((low / 2 + (high - low) / 2 * fractions) * 2, dtype)
    # Rounding may reach the upper bound.
    return where(x.equals(high), low, x).value


def _normal(
    ops: NodeOps, shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None
) -> Value:
    return cast(mean + scale * draws.normals(ops, shape, dtype, _bits(seed)), dtype).value


@converts("RandomUniform")
def random_uniform(
    ops: NodeOps, *, shape: Shape, dtype: int, low: float, high: float, seed: float | None = None
) -> Value:
    return _uniform(ops, shape, _float_dtype(dtype), low, high, seed)


@converts("RandomUniformLike")
def random_uniform_like(
    ops: NodeOps,
    x: Value,
    *,
    low: float,
    high: float,
    dtype: int | None = None,
    seed: float | None = None,
) -> Value:
    return _uniform(ops, x.shape, _float_dtype(dtype, x), low, high, seed)


@converts("RandomNormal")
def random_normal(
    ops: NodeOps, *, shape: Shape, dtype: int, mean: float, scale: float, seed: float | None = None
) -> Value:
    return _normal(ops, shape, _float_dtype(dtype), mean, scale, seed)


@converts("RandomNormalLike")
def random_normal_like(
    ops: NodeOps,
    x: Value,
    *,
    mean: float,
    scale: float,
    dtype: int | None = None,
    seed: float | None = None,
) -> Value:
    return _normal(ops, x.shape, _float_dtype(dtype, x), mean, scale, seed)


@converts("Bernoulli")
def bernoulli(
    ops: NodeOps, x: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    chances = cast(Term(ops, x), accumulator(x.dtype))
    hits = draws.fractions(ops, x.shape, x.dtype, _bits(seed)) < chances
    return ops.cast(hits.value, x.dtype if dtype is None else dtype_of(dtype))


@converts("Multinomial")
def multinomial(
    ops: NodeOps, x: Value, *, sample_size: int, dtype: int, seed: float | None = None
) -> Value:
    if x.rank != 2:
        raise TypingError(f"the input must be a matrix, not {x.type}")
    if dtype not in (TensorProto.INT32, TensorProto.INT64):
        raise ModelError("dtype must be int32 or int64")
    picked = draws.categories(Term(ops, x), sample_size, _bits(seed))
    return ops.cast(picked.value, i32 if dtype == TensorProto.INT32 else i64)


@converts("Dropout")
def dropout(
    ops: NodeOps,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    if training_mode is None or 0 in (
        core.scalar_of(training_mode),
        ratio and core.scalar_of(ratio),
    ):
        return [x, ops.broadcast(ops.scalar(1, boolean if ops.opset >= 10 else x.dtype), x.shape)]
    wide = accumulator(x.dtype)
    given = Term(ops, ops.as_scalar(ratio, "ratio")) if ratio else constant(ops, 0.5, wide)
    share = where(Term(ops, ops.as_scalar(training_mode, "training_mode")), cast(given, wide), 0)
    check((share >= 0) & (share < 1), ExecutionValueError, "ratio must be at least 0 and below 1")
    kept = draws.fractions(ops, x.shape, wide, seed) >= share
    result = cast(Term(ops, x), wide) * (cast(kept, wide) * (1 / (1 - share)))
    return [cast(result, x.dtype).value, kept.value]
