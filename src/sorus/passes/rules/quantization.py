"""Keep quantized tensors in 8 bits.

Whatever only moves or picks elements goes before `dequantize`, where it works on the codes. That
brings each `dequantize` up to the product or the `quantize` that reads it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of, scalar_of
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array, extremes
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import filled_with, producer, unchecked
from sorus.primitives.quantization import BYTES
from sorus.rewrite import Pattern, const, node, rule, var


class Quantized(NamedTuple):
    """The operands of a `dequantize`."""

    codes: Value
    scale: Value
    zero_point: Value
    blocks: tuple[int, ...]

    @staticmethod
    def behind(value: Value) -> "Quantized":
        codes, scale, zero_point = producer(value).inputs
        return Quantized(codes, scale, zero_point, producer(value).attrs["blocks"])

    def varies_along(self, axis: int) -> bool:
        return self.scale.shape[axis] != 1 or self.zero_point.shape[axis] != 1

    @property
    def axes(self) -> list[int]:
        """Those along which a parameter varies."""
        return [axis for axis in range(self.codes.rank) if self.varies_along(axis)]

    def factors_out(self, axes: Sequence[int]) -> bool:
        """Whether the parameters vary only along `axes`, and can be applied after an integer sum
        over the others."""
        is_simple = all(axis in axes and self.blocks[axis] == 1 for axis in self.axes)
        fits = all(p.shape[i] in (1, n) for p in self[1:3] for i, n in enumerate(self.codes.shape))
        is_integer = self.zero_point.dtype == self.codes.dtype
        return is_simple and fits and is_integer and not has(self.scale, is_not_finite)

    def moved(
        self,
        ops: P.Ops,
        codes: Value | None,
        move: Callable[[Value], Value] = lambda parameter: parameter,
        blocks: Sequence[int] | None = None,
    ) -> Value | None:
        """The `dequantize` of other codes. A parameter with several entries goes through `move`."""
        if codes is None:
            return None
        ones = (1,) * codes.rank
        parameters = (ops.reshape(p, ones) if p.type.size == 1 else move(p) for p in self[1:3])
        blocks = self.blocks if blocks is None else blocks
        return unchecked(ops, P.dequantize, [codes, *parameters], blocks=tuple(blocks))


def is_not_finite(numbers: Array) -> Array:
    return np.asarray(~np.isfinite(numbers))


def has(value: Value, test: Callable[[Array], Array]) -> bool:
    """Whether `value` is a constant with an element that passes `test`."""
    literal = literal_of(value)
    return literal is not None and bool(test(literal.read()).any())


def dequantized(name: str) -> Pattern:
    return node(P.dequantize, var().where(lambda x: x.dtype in BYTES), var(), var()).named(name)


def _on_codes(ops: P.Ops, root: Node, *inputs: Value) -> Value | None:
    """What `root` does, to other inputs. Its checks on sizes have been made."""
    moved = unchecked(ops, root.op, inputs, **root.attrs)
    return moved and (ops.fold(root.op, inputs, root.attrs, [moved.type]) or moved)


@rule(node(P.transpose, dequantized("x")))
def transpose_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q, perm = Quantized.behind(x), root.attrs["perm"]
    blocks = [q.blocks[axis] for axis in perm]
    return q.moved(ops, ops.transpose(q.codes, perm), lambda p: ops.transpose(p, perm), blocks)


@rule(node(P.reshape, dequantized("x")))
def reshape_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    """The axes along which a parameter varies must stay whole."""
    q, shape = Quantized.behind(x), root.output.shape
    places = {_same_axis(x.shape, axis, shape): axis for axis in q.axes}
    if None in places or len(places) != len(q.axes):
        return None
    axes = [places.get(axis) for axis in range(len(shape))]
    return q.moved(
        ops,
        _on_codes(ops, root, q.codes),
        lambda p: ops.reshape(p, [1 if axis is None else p.shape[axis] for axis in axes]),
        [1 if axis is None else q.blocks[axis] for axis in axes],
    )


def _same_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    def sides(shape: Shape, axis: int) -> tuple[Dim, ...]:
        return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])

    return next((i for i in range(len(other)) if sides(other, i) == sides(shape, axis)), None)


@rule(node(P.slice_, dequantized("x")))
def slice_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = Quantized.behind(x)
    cuts = list(zip(*(root.attrs[name] for name in ("starts", "shape", "steps")), strict=True))
    cut_axes = [axis for axis in q.axes if cuts[axis] != (0, x.shape[axis], 1)]
    if any(q.blocks[axis] != 1 for axis in cut_axes):
        return None

    def cut(parameter: Value) -> Value:
        for axis in cut_axes:
            if parameter.shape[axis] != 1:
                parameter = ops.slice_axis(parameter, axis, *cuts[axis])
        return parameter

    return q.moved(ops, _on_codes(ops, root, q.codes), cut)


@rule(node(P.gather, dequantized("x"), "indices"))
def gather_codes(ops: P.Ops, root: Node, x: Value, indices: Value) -> Value | None:
    """An embedding table stays small, and only the rows that are asked for become floats."""
    q, axis = Quantized.behind(x), root.attrs["axis"]
    if q.varies_along(axis) and q.blocks[axis] != 1:
        return None
    ones = (1,) * indices.rank

    def pick(parameter: Value) -> Value:
        if parameter.shape[axis] != 1:
            return ops.emit(P.gather, parameter, indices, axis=axis)
        return ops.reshape(
            parameter, (*parameter.shape[:axis], *ones, *parameter.shape[axis + 1 :])
        )

    blocks = (*q.blocks[:axis], *ones, *q.blocks[axis + 1 :])
    return q.moved(ops, _on_codes(ops, root, q.codes, indices), pick, blocks)


@rule(node(P.pool, dequantized("x"), reduction="max"))
def max_pool_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q, attrs = Quantized.behind(x), root.attrs
    is_positive = literal_of(q.scale) and not has(q.scale, lambda scale: ~(scale > 0))
    # A window of nothing but padding gives -inf, which no code stands for.
    sides = zip(attrs["window"], attrs["dilations"], attrs["low"], attrs["high"], strict=True)
    meets_input = all(dims.bounds(size)[0] > 0 for size in x.shape[2:]) and all(
        max(dims.bounds(low)[1], dims.bounds(high)[1]) < (size if dilation == 1 else 1)
        for size, dilation, low, high in sides
    )
    is_sound = meets_input or all(_restores(user, q) for user in root.output.users)
    if not (is_positive and is_sound and q.factors_out([0, 1])):
        return None
    return q.moved(ops, _on_codes(ops, root, q.codes))


@rule(node(P.pad, dequantized("x"), filled_with(0.0)))
def pad_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = Quantized.behind(x)
    if not q.factors_out([]) or (scalar_of(q.scale) or 0) <= 0:
        return None
    return q.moved(ops, _on_codes(ops, root, q.codes, ops.reshape(q.zero_point, ())))


@rule(node(P.concat))
def concat_codes(ops: P.Ops, root: Node) -> Value | None:
    if any(x.node is None or x.node.op is not P.dequantize for x in root.inputs):
        return None
    parts = [Quantized.behind(x) for x in root.inputs]
    first = parts[0]
    if first.axes or not all(_are_alike(part, first.scale, first.zero_point) for part in parts):
        return None
    return first.moved(ops, _on_codes(ops, root, *(part.codes for part in parts)))


def _is_same(a: Value, b: Value) -> bool:
    if scalar_of(a) is not None:
        return a.dtype == b.dtype and scalar_of(a) == scalar_of(b)
    return a is b or (literal_of(a) is not None and literal_of(a) == literal_of(b))


def _are_alike(a: Quantized, scale: Value, zero_point: Value) -> bool:
    same = _is_same(a.scale, scale) and _is_same(a.zero_point, zero_point)
    return same and a.codes.dtype == zero_point.dtype


def _restores(user: object, q: Quantized) -> bool:
    """Whether `user` is a `quantize` that gives back the codes of `q`."""
    if not isinstance(user, Node) or user.op is not P.quantize:
        return False
    x, scale, zero_point = user.inputs
    limits = np.finfo(scale.dtype)
    is_lossy = has(scale, lambda s: ~((abs(s) >= limits.tiny) & (abs(s) <= limits.max / 256)))
    is_exact = literal_of(scale) is not None and not is_lossy and q.factors_out(range(x.rank))
    is_whole = (user.attrs["low"], user.attrs["high"]) == extremes(q.codes.dtype)
    return (
        is_exact and is_whole and user.output.shape == x.shape and _are_alike(q, scale, zero_point)
    )


@rule(node(P.quantize, dequantized("x"), var(), var()))
def cancel_round_trip(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = Quantized.behind(x)
    return q.codes if _restores(root, q) else None


@rule(node(P.quantize, node(P.relu, "x"), const("scale"), const("zero_point")))
def relu_by_saturating(
    ops: P.Ops, root: Node, x: Value, scale: Value, zero_point: Value
) -> Value | None:
    low = root.attrs["low"]
    if has(scale, lambda s: ~(s > 0)) or has(zero_point, lambda zero: zero != low):
        return None
    return ops.emit(P.quantize, x, scale, zero_point, **root.attrs)


RULES = [
    transpose_codes,
    reshape_codes,
    slice_codes,
    gather_codes,
    max_pool_codes,
    pad_codes,
    concat_codes,
    cancel_round_trip,
    relu_by_saturating,
]
