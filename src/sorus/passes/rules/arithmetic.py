"""Algebra that holds for every input, NaN, infinity and signed zero included."""

from sorus import primitives as P
from sorus.ir.dtypes import FLOATS, DType, boolean, extremes, finfo
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import filled_with
from sorus.rewrite import any_of, node, rule

_ONE = filled_with(1)


@rule(
    any_of(
        node(P.mul, "x", _ONE),
        node(P.div, "x", _ONE),
        node(P.floor_div, "x", _ONE),
        node(P.trunc_div, "x", _ONE),
        node(P.pow_, "x", _ONE),
        node(P.sub, "x", filled_with(0.0)),
        # Adding 0.0 turns -0.0 into 0.0. An integer has only the one zero.
        node(P.add, "x", filled_with(-0.0)),
    )
)
def drop_neutral_operand(ops: P.Ops, root: Node, x: Value) -> Value:
    return ops.broadcast(x, root.output.shape)


@rule(node(P.pow_, "x", filled_with(2)))
def square_by_multiplying(ops: P.Ops, root: Node, x: Value) -> Value:
    return ops.broadcast(ops.emit(P.mul, x, x), root.output.shape)


@rule(node(P.pow_, "x", filled_with(3)))
def cube_by_multiplying(ops: P.Ops, root: Node, x: Value) -> Value:
    return ops.broadcast(ops.emit(P.mul, ops.emit(P.mul, x, x), x), root.output.shape)


@rule(node(P.cast, "x"))
def drop_cast_to_same_dtype(ops: P.Ops, root: Node, x: Value) -> Value | None:
    return x if x.dtype == root.output.dtype else None


@rule(node(P.cast, node(P.cast, "x").named("middle")))
def merge_casts(ops: P.Ops, root: Node, x: Value, middle: Value) -> Value | None:
    target = root.output.dtype
    if not _holds(middle.dtype, x.dtype):
        return None
    # An integer that is too large for the target wraps around, but not by way of a float.
    through_float = middle.dtype in FLOATS and x.dtype not in FLOATS
    if through_float and target.kind in "iu" and not _holds(target, x.dtype):
        return None
    return ops.cast(x, target)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`. NumPy's `can_cast` claims that of
    int64 and float64."""
    if narrow == boolean:
        return True
    low, high = extremes(narrow)
    if wide not in FLOATS:
        return extremes(wide)[0] <= low and high <= extremes(wide)[1]
    room = finfo(wide)
    if narrow not in FLOATS:
        return bool(max(-low, high) <= 2 ** (room.nmant + 1))
    needed = finfo(narrow)
    return bool(needed.nmant <= room.nmant and needed.maxexp <= room.maxexp)


RULES = [
    drop_neutral_operand,
    square_by_multiplying,
    cube_by_multiplying,
    drop_cast_to_same_dtype,
    merge_casts,
]
