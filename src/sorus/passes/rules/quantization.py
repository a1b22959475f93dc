"""Keep quantized tensors in 8 bits, and multiply them as they are.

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
from sorus.ir.dtypes import Array, accumulator, extremes, f32
from sorus.ir.graph import Node, Value
from sorus.passes.rules import folding
from sorus.passes.rules.common import filled_with, producer, unchecked
from sorus.primitives.quantization import BYTES
from sorus.primitives.shapes import with_size
from sorus.rewrite import Pattern, any_of, const, node, rule, var

#: No sum of so many products of two differences of bytes can overflow i32.
_MAX_DEPTH = (2**31 - 1) // 255**2
_LEAST_BLOCK = 8


class _Quantized(NamedTuple):
    """The operands of a `dequantize`."""

    codes: Value
    scale: Value
    zero_point: Value
    blocks: tuple[int, ...]

    @staticmethod
    def behind(value: Value) -> "_Quantized":
        codes, scale, zero_point = producer(value).inputs
        return _Quantized(codes, scale, zero_point, producer(value).attrs["blocks"])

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
        return is_simple and fits and is_integer and not _has(self.scale, _is_not_finite)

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


def _is_not_finite(numbers: Array) -> Array:
    return np.asarray(~np.isfinite(numbers))


def _has(value: Value, test: Callable[[Array], Array]) -> bool:
    """Whether `value` is a constant with an element that passes `test`."""
    literal = literal_of(value)
    return literal is not None and bool(test(literal.read()).any())


def _dequantized(name: str) -> Pattern:
    return node(P.dequantize, var().where(lambda x: x.dtype in BYTES), var(), var()).named(name)


def _on_codes(ops: P.Ops, root: Node, *inputs: Value) -> Value | None:
    """What `root` does, to other inputs. Its checks on sizes have been made."""
    moved = unchecked(ops, root.op, inputs, **root.attrs)
    return moved and (ops.fold(root.op, inputs, root.attrs, [moved.type]) or moved)


@rule(node(P.transpose, _dequantized("x")))
def transpose_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q, perm = _Quantized.behind(x), root.attrs["perm"]
    blocks = [q.blocks[axis] for axis in perm]
    return q.moved(ops, ops.transpose(q.codes, perm), lambda p: ops.transpose(p, perm), blocks)


@rule(node(P.reshape, _dequantized("x")))
def reshape_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    """The axes along which a parameter varies must stay whole."""
    q, shape = _Quantized.behind(x), root.output.shape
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


@rule(node(P.slice_, _dequantized("x")))
def slice_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = _Quantized.behind(x)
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


@rule(node(P.gather, _dequantized("x"), "indices"))
def gather_codes(ops: P.Ops, root: Node, x: Value, indices: Value) -> Value | None:
    """An embedding table stays small, and only the rows that are asked for become floats."""
    q, axis = _Quantized.behind(x), root.attrs["axis"]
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


@rule(node(P.pool, _dequantized("x"), reduction="max"))
def max_pool_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q, attrs = _Quantized.behind(x), root.attrs
    is_positive = literal_of(q.scale) and not _has(q.scale, lambda scale: ~(scale > 0))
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


@rule(node(P.pad, _dequantized("x"), filled_with(0.0)))
def pad_codes(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = _Quantized.behind(x)
    if not q.factors_out([]) or (scalar_of(q.scale) or 0) <= 0:
        return None
    return q.moved(ops, _on_codes(ops, root, q.codes, ops.reshape(q.zero_point, ())))


@rule(node(P.concat))
def concat_codes(ops: P.Ops, root: Node) -> Value | None:
    if any(x.node is None or x.node.op is not P.dequantize for x in root.inputs):
        return None
    parts = [_Quantized.behind(x) for x in root.inputs]
    first = parts[0]
    if first.axes or not all(_are_alike(part, first.scale, first.zero_point) for part in parts):
        return None
    return first.moved(ops, _on_codes(ops, root, *(part.codes for part in parts)))


def _is_same(a: Value, b: Value) -> bool:
    if scalar_of(a) is not None:
        return a.dtype == b.dtype and scalar_of(a) == scalar_of(b)
    return a is b or (literal_of(a) is not None and literal_of(a) == literal_of(b))


def _are_alike(a: _Quantized, scale: Value, zero_point: Value) -> bool:
    same = _is_same(a.scale, scale) and _is_same(a.zero_point, zero_point)
    return same and a.codes.dtype == zero_point.dtype


def _restores(user: object, q: _Quantized) -> bool:
    """Whether `user` is a `quantize` that gives back the codes of `q`."""
    if not isinstance(user, Node) or user.op is not P.quantize:
        return False
    x, scale, zero_point = user.inputs
    limits = np.finfo(scale.dtype)
    is_lossy = _has(scale, lambda s: ~((abs(s) >= limits.tiny) & (abs(s) <= limits.max / 256)))
    is_exact = literal_of(scale) is not None and not is_lossy and q.factors_out(range(x.rank))
    is_whole = (user.attrs["low"], user.attrs["high"]) == extremes(q.codes.dtype)
    return (
        is_exact and is_whole and user.output.shape == x.shape and _are_alike(q, scale, zero_point)
    )


@rule(node(P.quantize, _dequantized("x"), var(), var()))
def cancel_round_trip(ops: P.Ops, root: Node, x: Value) -> Value | None:
    q = _Quantized.behind(x)
    return q.codes if _restores(root, q) else None


@rule(node(P.quantize, node(P.relu, "x"), const("scale"), const("zero_point")))
def relu_by_saturating(
    ops: P.Ops, root: Node, x: Value, scale: Value, zero_point: Value
) -> Value | None:
    low = root.attrs["low"]
    if _has(scale, lambda s: ~(s > 0)) or _has(zero_point, lambda zero: zero != low):
        return None
    return ops.emit(P.quantize, x, scale, zero_point, **root.attrs)


def _scaled(ops: P.Ops, sums: Value | None, a_scale: Value, b_scale: Value) -> Value | None:
    if sums is None:
        return None
    dtype, wide = a_scale.dtype, accumulator(a_scale.dtype)
    factors = [ops.cast(scale, wide) for scale in (a_scale, b_scale)]
    # With a scale for each row and each column, their product would be as large as the result.
    if any(factor.type.size == 1 for factor in factors):
        factors = [ops.emit(P.mul, *factors)]
    result = ops.cast(sums, wide)
    for factor in factors:
        result = ops.emit(P.mul, result, factor)
    return ops.cast(result, dtype)


@rule(node(P.matmul, _dequantized("a"), _dequantized("b")))
def multiply_codes(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    left, right = _Quantized.behind(a), _Quantized.behind(b)
    depth = min(dims.bounds(a.shape[-1])[1], dims.bounds(b.shape[-2])[1])
    columns = [axis for axis in range(b.rank) if axis != b.rank - 2]
    if depth > _MAX_DEPTH or not (
        left.factors_out(range(a.rank - 1)) and right.factors_out(columns)
    ):
        return None
    inputs = [left.codes, right.codes, left.zero_point, right.zero_point]
    return _scaled(ops, unchecked(ops, P.integer_matmul, inputs), left.scale, right.scale)


@rule(node(P.conv, _dequantized("x"), _dequantized("w")))
def convolve_codes(ops: P.Ops, root: Node, x: Value, w: Value) -> Value | None:
    image, filters = _Quantized.behind(x), _Quantized.behind(w)
    depth = dims.bounds(dims.product(w.shape[1:]))[1]
    if depth > _MAX_DEPTH or not (image.factors_out([]) and filters.factors_out([0])):
        return None
    zeros = [
        ops.reshape(q.zero_point, q.zero_point.shape[: q.zero_point.type.size != 1])
        for q in (image, filters)
    ]
    sums = unchecked(ops, P.integer_conv, [image.codes, filters.codes, *zeros], **root.attrs)
    by_channel = with_size((1,) * x.rank, 1, filters.scale.type.size)
    return _scaled(ops, sums, image.scale, ops.reshape(filters.scale, by_channel))


_SUMS = node(P.cast, any_of(node(P.integer_matmul), node(P.integer_conv))).named("sums")
_SCALED = node(P.mul, _SUMS, const("factor")).used_once()
_BIASED = any_of(_SCALED, node(P.add, _SCALED, const("bias")).used_once())


@rule(node(P.quantize, _BIASED, const("scale"), "zero_point"))
def requantize_by_multiplying(
    ops: P.Ops,
    root: Node,
    sums: Value,
    factor: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
) -> Value | None:
    """A division costs as much as the rest of a product's epilogue."""
    if scalar_of(scale) in (None, 1):
        return None
    terms = [ops.emit(P.div, term, scale) for term in (factor, bias) if term]
    if any(_has(term, _is_not_finite) for term in terms):
        return None
    steps = ops.emit(P.mul, sums, terms[0])
    steps = ops.emit(P.add, steps, terms[1]) if bias else steps
    return ops.emit(P.quantize, steps, ops.scalar(1, scale.dtype), zero_point, **root.attrs)


@rule(node(P.matmul, "a", _dequantized("b")))
def multiply_by_codes(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    q = _Quantized.behind(b)
    if b.rank != 2 or accumulator(b.dtype) != f32 or not all(map(literal_of, q[:3])):
        return None
    if (q.varies_along(1) and q.blocks[1] != 1) or _has(q.scale, _is_not_finite):
        return None
    # Parameters for every few rows would take more memory than the floats that they stand for.
    if q.varies_along(0) and q.blocks[0] < _LEAST_BLOCK:
        return None
    zero_point = q.zero_point if q.zero_point.dtype in BYTES else ops.cast(q.zero_point, f32)
    inputs = [ops.cast(a, f32), q.codes, ops.cast(q.scale, f32), zero_point]
    product = unchecked(ops, P.weight_only_matmul, inputs, block=q.blocks[0])
    return product and ops.cast(product, a.dtype)


@rule(node(P.dequantize, const(), const(), const()))
def dequantize_constants(ops: P.Ops, root: Node) -> Value | None:
    literals = [literal for literal in map(literal_of, root.inputs) if literal]
    return ops.fold_constants(root.op, literals, root.attrs, root.output.type)


#: Each list runs until it settles, before the next.
STAGES = [
    [
        transpose_codes,
        reshape_codes,
        slice_codes,
        gather_codes,
        max_pool_codes,
        pad_codes,
        concat_codes,
        cancel_round_trip,
        relu_by_saturating,
    ],
    [multiply_codes, convolve_codes, multiply_by_codes],
    [dequantize_constants, *folding.RULES, requantize_by_multiplying],
]
