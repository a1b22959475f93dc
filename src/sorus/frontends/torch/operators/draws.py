"""Random operators. Each has a key of its own, derived from the one seed of the call."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose import draws
from sorus.frontends.compose.ordering import top_k
from sorus.frontends.compose.terms import cast, check, counting, is_finite, reshaped, size_as, where
from sorus.frontends.torch.node_ops import NodeOps, Operand, example_of
from sorus.frontends.torch.operators.elementwise import operand
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, f32, f64, finfo, i64
from sorus.ir.graph import Value
from sorus.primitives.draws import U32, U64
from sorus.primitives.rules import Term, apply

_drawing = functools.partial(converts, draws=True)
_BYTE = np.dtype(np.uint8)


def _seed(ops: NodeOps) -> draws.Seed:
    return lambda: [Term(ops, word) for word in ops.scope.next_key(ops)]


def _fractions(ops: NodeOps, shape: Sequence[Dim], dtype: DType) -> Term:
    return draws.fractions(ops, tuple(shape), dtype, _seed(ops))


@_drawing("rand rand.generator")
def rand(ops: NodeOps, size: Sequence[Dim]) -> Value:
    """Cut to the digits of the result, since rounding could reach 1."""
    x, steps = _fractions(ops, size, ops.dtype), 2.0 / float(finfo(ops.dtype).eps)
    return (x if x.value.dtype == ops.dtype else apply(P.floor, x * steps) / steps).value


@_drawing("randn randn.generator")
def randn(ops: NodeOps, size: Sequence[Dim]) -> Value:
    return draws.normals(ops, tuple(size), ops.dtype, _seed(ops)).value


@_drawing("randint.low")
def randint(ops: NodeOps, low: Dim, high: Dim, size: Sequence[Dim]) -> Value:
    first, width = size_as(ops, low), size_as(ops, high - low, U64)
    check(first < size_as(ops, high), ExecutionValueError, "randint needs low < high")
    bits = draws.integers(ops, tuple(size), _seed(ops))
    return (cast(apply(P.remainder, bits, width), i64) + first).value


_drawing("rand_like")(lambda ops, x: rand(ops, x.shape))
_drawing("randn_like")(lambda ops, x: randn(ops, x.shape))
_drawing("randint.default")(lambda ops, high, size: randint(ops, 0, high, size))
_drawing("randint_like.default")(lambda ops, x, high: randint(ops, 0, high, x.shape))
_drawing("randint_like.low_dtype")(lambda ops, x, low, high: randint(ops, low, high, x.shape))


@_drawing("randperm")
def randperm(ops: NodeOps, count: Dim) -> Value:
    return draws.integers(ops, (count,), _seed(ops)).emit(P.argsort, axis=0).value


@_drawing("uniform")
def uniform(ops: NodeOps, x: Value, low: float, high: float) -> Value:
    return (Term(ops, rand(ops, x.shape)) * (high - low) + low).value


@_drawing("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def normal(ops: NodeOps, mean: Operand, deviation: Operand, size: Sequence[Dim] = ()) -> Value:
    centre, scale = operand(ops, mean), operand(ops, deviation)
    check(scale >= 0, ExecutionValueError, "a standard deviation is negative")
    shape = ops.common_shape(tuple(size), centre.value.shape, scale.value.shape)
    return (Term(ops, randn(ops, shape)) * scale + centre).value


_drawing("normal_functional")(lambda ops, x, mean, deviation: normal(ops, mean, deviation, x.shape))


def _exponentials(ops: NodeOps, shape: Sequence[Dim], dtype: DType) -> Term:
    """They are never zero, so that dividing by one is safe."""
    return -apply(P.log1p, -apply(P.maximum, _fractions(ops, shape, dtype), 2.0**-60))


_drawing("exponential")(lambda ops, x, rate: (_exponentials(ops, x.shape, ops.dtype) / rate).value)


@_drawing("bernoulli bernoulli.p")
def bernoulli(ops: NodeOps, x: Value, p: Operand | None = None) -> Value:
    given = x if p is None else p
    chances = ops.term(given, f64 if isinstance(given, Value) and given.dtype == f64 else f32)
    check((chances >= 0) & (chances <= 1), ExecutionValueError, "a probability is not in [0, 1]")
    return (_fractions(ops, x.shape, chances.value.dtype) < chances).value


@_drawing("native_dropout")
def dropout(ops: NodeOps, x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    p = 0 if train is False else p
    is_kept = _fractions(ops, x.shape, f32) >= p
    # A product, as in PyTorch, where a dropped NaN stays NaN.
    factors = where(is_kept, ops.term(0 if p == 1 else 1 / (1 - p)), 0)
    return (ops.term(x) * factors).value, is_kept.value


@_drawing("multinomial")
def multinomial(ops: NodeOps, x: Value, count: Dim, replacement: bool) -> Value:
    weights = reshaped(ops.term(x, f64), (dims.product(x.shape[:-1]), x.shape[-1]))
    is_valid = is_finite(weights) & (weights >= 0) & (weights.emit(P.reduce_max, axes=(1,)) > 0)
    problem = "probabilities must be finite, not negative, and not all zero"
    check(is_valid, ExecutionValueError, problem)
    if replacement:
        return draws.categories(weights.emit(P.log), count, _seed(ops)).value
    # A race in which each class runs at the speed of its weight.
    speeds = weights / _exponentials(ops, weights.value.shape, f64)
    return top_k(ops, speeds.value, count, 1)[1]


def _drawn_with(ops: NodeOps, key: Sequence[Value], target: Any, *arguments: Any) -> Any:
    """PyTorch leaves a wrapped draw without an example of its result, so this makes one."""
    scope, keywords = ops.scope.inner(ops.scope.source, ops.graph, key), ops.node.kwargs
    scope.values = ops.scope.values
    examples, named = fx.map_arg(arguments, example_of), fx.map_arg(keywords, example_of)
    with detect_fake_mode(examples) or FakeTensorMode():
        example = target(*examples, **named)
    inner = NodeOps(scope, ops.node, ops.origin, example)
    found = scope.convert(inner, target, arguments, keywords)
    if isinstance(example, torch.Tensor):
        return scope.conformed(ops, found, example)
    return [scope.conformed(ops, *pair) for pair in zip(found, example, strict=True)]


def _shifts(ops: NodeOps) -> Term:
    return cast(counting(ops, 4) * 8, U32)


@_drawing("higher_order::run_and_save_rng_state")
def draw_and_save(ops: NodeOps, *call: Any, **keywords: Any) -> tuple[Value, Any]:
    """Checkpointing repeats a draw from the generator's state, which here holds just the key."""
    key, state = ops.scope.next_key(ops), example_of(next(iter(ops.node.users)))
    parts = [cast(apply(P.shift_right, Term(ops, word), _shifts(ops)), _BYTE).value for word in key]
    filler = ops.broadcast(ops.scalar(0, _BYTE), (ops.scope.sizes.learn(state.shape[0], 8) - 8,))
    return ops.emit(P.concat, *parts, filler, axis=0), _drawn_with(ops, key, *ops.node.args)


@converts("higher_order::run_with_rng_state")
def draw_again(ops: NodeOps, state: Value, *call: Any, **keywords: Any) -> Any:
    parts = (cast(Term(ops, ops.slice_axis(state, 0, start, 4)), U32) for start in (0, 4))
    words = (apply(P.shift_left, x, _shifts(ops)).emit(P.reduce_sum, axes=(0,)) for x in parts)
    return _drawn_with(ops, [reshaped(word, ()).value for word in words], *ops.node.args[1:])
