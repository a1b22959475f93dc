"""Resize and Upsample."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError
from sorus.frontends.compose.resize import COORDINATES, MODES, ROUNDINGS, Method, Target, resized
from sorus.frontends.compose.terms import cast, check, size_as, where
from sorus.frontends.onnx.node_ops import NodeOps, one_of
from sorus.frontends.onnx.registry import converts
from sorus.ir import core, dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import f32, f64, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

#: A size times a numerator up to this fits an index.
_MOST_NUMERATOR = 1 << 14


def _entries(ops: NodeOps, vector: Value, count: int, name: str) -> list[Value]:
    if vector.rank != 1:
        raise TypingError(f"{name} must be a vector, not {vector.type}")
    ops.require_zero(
        vector.shape[0] - count, (f"{name} needs {count} entries, not ", *vector.shape)
    )
    return [ops.element(vector, index) for index in range(count)]


def _floored(ops: NodeOps, length: Term) -> Dim:
    return ops.size_from(cast(apply(P.minimum, length, 2.0 * dims.MAX_SIZE), i64).value)


def _scaled(ops: NodeOps, size: Dim, scale: Value) -> Target:
    factor, known = cast(Term(ops, scale), f64), core.scalar_of(scale)
    problem = "a scale must be positive and finite"
    if known is None:
        check((factor > 0) & (factor < math.inf), ExecutionValueError, problem)
    elif not 0 < known < math.inf:
        raise ModelError(f"{problem}, not {known}")
    elif (ratio := known.as_integer_ratio())[0] <= _MOST_NUMERATOR >= ratio[1]:
        return Target(size * ratio[0] // ratio[1], 1 if known == 1 else scale)
    return Target(_floored(ops, size_as(ops, size, f64) * factor), scale)


def _in_proportion(
    ops: NodeOps, sizes: Sequence[Dim], wanted: Sequence[Dim], policy: str
) -> list[Target]:
    olds, news = ([size_as(ops, size, f64) for size in group] for group in (sizes, wanted))
    ratios = [where(old > 0, new / old, 1) for old, new in zip(olds, news, strict=True)]
    pick = P.minimum if policy == "not_larger" else P.maximum
    scale = functools.reduce(functools.partial(apply, pick), ratios)
    return [Target(_floored(ops, scale * old + 0.5), scale.value) for old in olds]


def _by_scales(ops: NodeOps, x: Value, scales: Value, mode: str) -> Value:
    """What Upsample and the first Resize do."""
    entries = _entries(ops, scales, x.rank, "scales")
    targets = [_scaled(ops, size, scale) for size, scale in zip(x.shape, entries, strict=True)]
    method = Method(one_of("mode", mode, MODES[:2]), "asymmetric", "inward")
    return resized(ops, x, dict(enumerate(targets)), method)


@converts("Upsample")
def upsample(
    ops: NodeOps, x: Value, given: Value | None = None, *, mode: str, scales: Sequence[float] = ()
) -> Value:
    return _by_scales(ops, x, given or ops.constant(np.array(scales, f32)), mode)


@converts("Resize")
def resize(
    ops: NodeOps,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "",
) -> Value:
    if ops.opset < 11 and roi:
        return _by_scales(ops, x, roi, mode)  # The second input was the scales.
    method = Method(
        one_of("mode", mode, MODES),
        one_of("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES),
        one_of("nearest_mode", nearest_mode, ROUNDINGS),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    policies = "stretch", "not_larger", "not_smaller"
    policy = one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies)
    chosen = [ops.axis(axis, x.rank) for axis in axes or range(x.rank)]
    if len(set(chosen)) < len(chosen):
        raise ModelError(f"an axis is given twice in {chosen}")
    roi, scales, sizes = (v if v and v.type.size != 0 else None for v in (roi, scales, sizes))
    olds, count = [x.shape[axis] for axis in chosen], len(chosen)
    if sizes:
        if scales:
            ops.require_zero(scales.type.size, ("only one of scales and sizes may be given",))
        news = [ops.size_from(entry) for entry in _entries(ops, sizes, count, "sizes")]
        ops.require_zero(dims.minimum(0, *news), ("a size is negative",))
        is_free = policy == "stretch"
        targets = list(map(Target, news)) if is_free else _in_proportion(ops, olds, news, policy)
    elif scales:
        entries = _entries(ops, scales, count, "scales")
        targets = [_scaled(ops, size, scale) for size, scale in zip(olds, entries, strict=True)]
    else:
        raise ModelError("it needs either scales or sizes")
    if roi and method.coordinates == "tf_crop_and_resize":
        ends = _entries(ops, roi, 2 * count, "roi")
        for i, region in enumerate(zip(ends[:count], ends[count:], strict=True)):
            if tuple(map(core.scalar_of, region)) != (0, 1):
                targets[i] = targets[i]._replace(region=region)
    return resized(ops, x, dict(zip(chosen, targets, strict=True)), method)
