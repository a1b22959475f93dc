"""Operators that make a tensor from attributes or sizes."""

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir import core, dims
from sorus.ir.dtypes import FLOATS, accumulator, f32, f64, i64
from sorus.ir.graph import Value


@converts("Constant")
def constant(
    ops: NodeOps,
    *,
    value: TensorProto | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Value:
    given = [ops.tensor(value)] if value is not None else []
    given += [ops.constant(x, f32) for x in (value_float, value_floats) if x is not None]
    given += [ops.constant(x, i64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ModelError(f"it needs exactly one value attribute, and has {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(ops: NodeOps, shape: Value, *, value: TensorProto | None = None) -> Value:
    filler = ops.scalar(0, f32) if value is None else ops.as_scalar(ops.tensor(value), "the value")
    return ops.broadcast(filler, ops.shape_from(shape))


@converts("Shape")
def shape(ops: NodeOps, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.sizes(x.shape[start:end])


@converts("Size")
def size(ops: NodeOps, x: Value) -> Value:
    return ops.sizes([x.type.size], ())


@converts("Range")
def range_(
    ops: NodeOps, start: Value, limit: Value, delta: Value, *, stash_type: int = TensorProto.FLOAT
) -> Value:
    dtype = start.dtype
    if stash_type != TensorProto.FLOAT and accumulator(dtype) != dtype:
        raise UnsupportedError(f"stash_type={stash_type} is not supported")
    wide = f64 if dtype in FLOATS else i64
    start, limit, delta = (
        ops.cast(ops.as_scalar(x, "each input"), wide) for x in (start, limit, delta)
    )
    ops.require_true(ops.apply(P.not_equal, delta, 0), "delta is zero")
    result = ops.cast(ops.emit(P.iota, size=_range_length(ops, start, limit, delta)), wide)
    if core.scalar_of(delta) != 1:
        result = ops.apply(P.mul, result, delta)
    if core.scalar_of(start) != 0:
        result = ops.apply(P.add, result, start)
    return ops.cast(result, dtype)


def _range_length(ops: NodeOps, start: Value, limit: Value, delta: Value) -> dims.Dim:
    distance = ops.apply(P.sub, limit, start)
    if distance.dtype in FLOATS:
        length = ops.apply(P.maximum, ops.apply(P.ceil, ops.apply(P.div, distance, delta)), 0)
        fits = ops.apply(P.less_equal, length, dims.MAX_SIZE)
        ops.require_true(fits, "the range is too long, or its length is NaN")
        return ops.size_from(ops.cast(length, i64))
    to_last = ops.apply(P.sub, distance, ops.apply(P.sign, delta))
    length = ops.apply(P.add, ops.apply(P.floor_div, to_last, delta), 1)
    return ops.size_from(ops.apply(P.maximum, length, 0))
