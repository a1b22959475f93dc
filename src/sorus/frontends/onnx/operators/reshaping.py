"""Operators that give the same elements another shape."""

import itertools
from collections.abc import Sequence

from sorus.frontends.onnx.node_ops import NodeOps, flags, lookup
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.ir.primitive import describe


@converts("Reshape")
def reshape(ops: NodeOps, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    entries = ops.integers(shape, "the shape")
    problem = "can't reshape ", *describe(x.shape), " to ", *describe(entries)
    # For each axis: whether its size is to be inferred, and if not, the size.
    inferred: list[Dim] = []
    stated: list[Dim] = []
    for axis, entry in enumerate(entries):
        ops.require_zero(dims.minimum(entry + 1, 0), (*problem, ": a size is negative"))
        if not allowzero and axis >= x.rank:
            ops.require_nonzero(entry, *problem, ": a 0 has no size to copy")
        copied = x.shape[axis] if not allowzero and axis < x.rank else 0
        if isinstance(entry, int) or ops.symbols.holds_operand(entry):
            inferred.append(dims.ifzero(entry + 1, 1, 0))
            stated.append(ops.settled(lookup(entry, [-1, 0], [1, copied], entry)))
        else:
            # Fusion needs simple sizes, so the special meanings are checked for, not spelled out.
            message = *problem, ": a computed size of 0 or -1 is only supported as a plain size"
            ops.require_zero(dims.ifzero(entry, copied, dims.minimum(entry, 0)), message)
            inferred.append(0)
            stated.append(entry)
    unknowns, known = dims.total(inferred), dims.product(stated)
    if unknowns == 0:
        return ops.reshape(x, stated)
    ops.require_zero(dims.maximum(unknowns - 1, 0), (*problem, ": only one size may be -1"))
    if known == 0 or ops.symbols.holds_operand(unknowns):
        ops.require_zero(dims.ifzero(known, unknowns, 0), (*problem, ": the -1 is ambiguous"))
    rest = dims.floordiv(x.type.size, known)
    pairs = zip(inferred, stated, strict=True)
    return ops.reshape(x, [ops.settled(dims.ifzero(flag, size, rest)) for flag, size in pairs])


@converts("Flatten")
def flatten(ops: NodeOps, x: Value, *, axis: int) -> Value:
    cut = axis if axis == x.rank else ops.axis(axis, x.rank)
    return ops.reshape(x, [dims.product(x.shape[:cut]), dims.product(x.shape[cut:])])


def _places(dropped: Sequence[Dim]) -> list[Dim]:
    """Where each axis lies among those that aren't dropped, or -1."""
    kept_before = itertools.accumulate((1 - flag for flag in dropped), initial=0)
    return [dims.ifzero(flag, n, -1) for flag, n in zip(dropped, kept_before, strict=False)]


def without_axes(ops: NodeOps, x: Value, axes: Sequence[Dim]) -> Value:
    """`x` without these axes, each of which has size 1."""
    for axis in axes:
        size = lookup(axis, range(x.rank), x.shape, 1)
        ops.require_zero(size - 1, ("can't squeeze axis ", axis, " of ", *describe(x.shape)))
    places = _places(flags(axes, x.rank))
    shape = [ops.settled(lookup(i, places, x.shape, 1)) for i in range(x.rank - len(axes))]
    return ops.reshape(x, shape)


@converts("Squeeze")
def squeeze(ops: NodeOps, x: Value, axes: Value | None = None) -> Value:
    if axes:
        return without_axes(ops, x, ops.axes(axes, x.rank))
    kept = [size for size in x.shape if size != 1]
    for size in kept:
        problem = "without axes, squeezing ", *describe(x.shape), " changes the rank at run time"
        ops.require_nonzero(size - 1, *problem)
    return ops.reshape(x, kept)


@converts("Unsqueeze")
def unsqueeze(ops: NodeOps, x: Value, axes: Value) -> Value:
    rank = x.rank + dims.bounds(axes.type.size)[0]
    added = ops.axes(axes, rank)
    sizes = (lookup(place, range(x.rank), x.shape, 1) for place in _places(flags(added, rank)))
    return ops.reshape(x, list(map(ops.settled, sizes)))


@converts("Transpose")
def transpose(ops: NodeOps, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(ops: NodeOps, x: Value, shape: Value) -> Value:
    return ops.broadcast(x, ops.common_shape(x.shape, ops.shape_from(shape)))
