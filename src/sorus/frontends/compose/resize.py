"""Resizing by interpolation, one axis at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.sampling import as_place, cubic_weight
from sorus.frontends.compose.terms import (
    cast,
    clamped,
    constant,
    counting,
    magnitude,
    reshaped,
    size_as,
    taken,
    where,
)
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, INTEGERS, DType, accumulator, extremes, f32, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

MODES = ("nearest", "linear", "cubic")
#: These and the roundings have the names that ONNX gives them.
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


class Method(NamedTuple):
    mode: str
    #: How a place in the result maps to one in the input.
    coordinates: str
    #: For "nearest". Beside `ROUNDINGS` there is "inward": down to enlarge, and up to shrink.
    rounding: str = "floor"
    cubic_a: float = -0.75
    #: Whether shrinking widens the filter, so that every element counts.
    antialias: bool = False
    #: Whether places beyond the ends are left out. Otherwise they copy the end.
    exclude_outside: bool = False
    #: What a crop gives beyond the ends.
    filler: float = 0.0


class Target(NamedTuple):
    """What becomes of one axis. Tensors are float scalars."""

    size: Dim
    #: The factor from which `size` was rounded, or None for the ratio of the sizes.
    scale: float | Value | None = None
    #: The start and the end of a crop, as shares of the axis.
    region: tuple[Value, Value] | None = None


def resized(ops: P.Ops, x: Value, targets: Mapping[int, Target], method: Method) -> Value:
    """`x` with the axes in `targets` resized. Integers are rounded and saturate."""
    axes = [_Axis(ops, axis, x.shape[axis], target, method) for axis, target in targets.items()]
    axes = sorted((axis for axis in axes if axis.changes), key=lambda axis: axis.urgency)
    if not axes:
        return x
    values = Term(ops, x)
    if method.mode != "nearest":
        values = cast(values, _computed_in(x.dtype))
    for axis in axes:
        values = axis.resample(values)
    if x.dtype in INTEGERS and method.mode != "nearest":
        least, greatest = extremes(x.dtype)
        greatest = min(greatest, float(np.nextafter(greatest + 1.0, 0)))
        values = clamped(apply(P.rint, values), float(least), float(greatest))
    return ops.cast(values.value, x.dtype)


def _computed_in(dtype: DType) -> DType:
    return accumulator(dtype) if dtype in FLOATS else f32 if dtype.itemsize < 4 else f64


class _Axis:
    def __init__(self, ops: P.Ops, number: int, size: Dim, target: Target, method: Method) -> None:
        self.ops, self.number, self.size = ops, number, size
        self.target, self.method = target, method
        self.changes = target.size != size or target.scale not in (None, 1) or bool(target.region)
        # Short rows are slow to look up, so their axes get the smallest tensor.
        shrinks = dims.typical(target.size) < dims.typical(size)
        self.urgency = (0, number) if shrinks else (1, -number)

    def resample(self, x: Term) -> Term:
        problem = ExecutionValueError, f"the empty axis {self.number} can't be resized"
        self.ops.require_zero(dims.ifzero(self.size, self.target.size, 0), problem)
        sources = self._sources()
        if self.method.mode == "nearest":
            result = taken(x, as_place(self._rounded(sources), self.size), self.number)
        else:
            places, weights = self._filter(sources)
            operands = x.value, cast(weights, x.value.dtype).value, places.value
            result = Term(self.ops, self.ops.emit(P.blend, *operands, axis=self.number))
        if self.target.region:
            is_outside = (sources < 0) | (sources > self._real(self.size - 1))
            shape = self.target.size, *(1,) * (x.value.rank - self.number - 1)
            result = where(reshaped(is_outside, shape), self.method.filler, result)
        return result

    def _real(self, size: Dim) -> Term:
        return size_as(self.ops, size, f64)

    def _scale(self) -> Term:
        scale = self.target.scale
        if scale is None:
            return self._real(self.target.size) / self._real(self.size)
        if isinstance(scale, Value):
            return cast(Term(self.ops, scale), f64)
        return constant(self.ops, scale, f64)

    def _unscaled(self, places: Term) -> Term:
        """Rounding must not move a place that is whole, or half way between two."""
        scale = self.target.scale
        if scale is None:
            return places * self._real(self.size) / self._real(self.target.size)
        quotient = places / self._scale()
        if self.method.mode == "nearest" and isinstance(scale, Value) and scale.dtype == f32:
            # In the precision of the scale, 3 / 0.6 is 5.
            return where(quotient < 2.0**21, cast(cast(quotient, f32), f64), quotient)
        return quotient

    def _sources(self) -> Term:
        """For each place in the result, the real place in the input."""
        kind, count = self.method.coordinates, self.target.size
        places, last = cast(counting(self.ops, count), f64), self._real(self.size - 1)
        gaps, is_single = self._real(dims.maximum(count - 1, 1)), self._real(count).equals(1)
        if kind == "align_corners":
            return places * last / gaps
        if kind == "tf_crop_and_resize":
            region = self.target.region or [self.ops.scalar(end, f64) for end in (0, 1)]
            start, end = (Term(self.ops, x) for x in region)
            offsets = where(is_single, 0.5, places) * cast(end - start, f64) * last / gaps
            return offsets + cast(start * cast(last, accumulator(start.value.dtype)), f64)
        if kind == "asymmetric":
            return self._unscaled(places)
        centres = self._unscaled(places + 0.5)
        if kind == "tf_half_pixel_for_nn":
            return where(self._scale().equals(1), places, centres)
        if kind == "half_pixel_symmetric" and self.target.scale is not None:
            return centres - 0.5 + (self._real(self.size) - self._real(count) / self._scale()) / 2
        return where(is_single, 0, centres - 0.5) if kind == "pytorch_half_pixel" else centres - 0.5

    def _rounded(self, sources: Term) -> Term:
        rounding = self.method.rounding
        if rounding == "inward":
            return where(self._scale() < 1, apply(P.ceil, sources), apply(P.floor, sources))
        op, shift = {
            "floor": (P.floor, 0),
            "ceil": (P.ceil, 0),
            "round_prefer_floor": (P.ceil, -0.5),
            "round_prefer_ceil": (P.floor, 0.5),
        }[rounding]
        return apply(op, sources + shift)

    def _reach(self) -> Dim:
        """How many elements on each side of a place may have a weight."""
        radius, count = 1 if self.method.mode == "linear" else 2, self.target.size
        if not self.method.antialias:
            return radius
        # A size that was rounded from a scale is at most a half too large.
        halves = dims.maximum(2 * count - (self.target.scale is not None), 1)
        reach = dims.ceildiv(2 * radius * self.size, halves)
        return dims.maximum(reach, radius)

    def _filter(self, sources: Term) -> tuple[Term, Term]:
        """The places that each result reads, and their weights, with a row for each tap."""
        method, reach = self.method, self._reach()
        steps = cast(counting(self.ops, 2 * reach, 1), f64) - self._real(reach - 1)
        places = apply(P.floor, sources) + steps
        distances = magnitude(places - sources)
        if method.antialias:
            distances = distances * apply(P.minimum, self._scale(), 1)
        if method.mode == "linear":
            weights = apply(P.maximum, 1 - distances, 0)
        else:
            weights = cubic_weight(distances, method.cubic_a)
        if method.exclude_outside:
            weights = where((places < 0) | (places >= self._real(self.size)), 0, weights)
        if method.antialias or method.exclude_outside:
            total = weights.emit(P.reduce_sum, axes=(0,))
            weights = weights / where(total.equals(0), 1, total)
        return as_place(places, self.size), weights
