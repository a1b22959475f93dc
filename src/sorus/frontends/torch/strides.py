"""How PyTorch lays tensors out. Values in the IR have no strides, so this matters only where
memory shows: at inputs and outputs, and in `as_strided`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from sorus import primitives as P
from sorus.frontends.compose.indexing import flattened
from sorus.frontends.torch.sizes import formula_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Value
from sorus.primitives.strided import places


def dense_order(example: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from the outermost to the innermost, if the elements fill their memory."""
    return _dense_order(*(tuple(map(formula_of, x)) for x in (example.shape, example.stride())))


@functools.lru_cache(1024)
def _dense_order(shape: tuple[Any, ...], strides: tuple[Any, ...]) -> tuple[int, ...] | None:
    waiting = [axis for axis, size in enumerate(shape) if size != 1 and 0 not in shape]
    found: list[int] = []
    step = 1
    while waiting:
        inner = next((axis for axis in waiting[::-1] if _same_stride(strides[axis], step)), None)
        if inner is None:
            return None
        waiting.remove(inner)
        found.append(inner)
        step *= shape[inner]
    long = set(found)
    return tuple(found.pop() if axis in long else axis for axis in range(len(shape)))


def _same_stride(a: Any, b: Any) -> bool:
    """A stride counts a size as `Max(1, size)`, which differs only if there are no elements."""
    gap = a - b
    if isinstance(gap, int) or gap == 0:
        return bool(gap == 0)
    unclamped = gap.replace(
        lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and 1 in part.args,
        lambda part: next(size for size in part.args if size != 1),
    )
    return bool(unclamped.expand() == 0)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    inner = {axis: order[place + 1 :] for place, axis in enumerate(order)}
    return tuple(dims.product(shape[i] for i in inner[axis]) for axis in range(len(shape)))


def owner_of(node: fx.Node) -> fx.Node:
    """The node whose memory this one is a view of, or else itself."""
    while True:
        source: Any = node.args[0] if node.target is operator.getitem else node
        is_view = getattr(source.target, "is_view", False)
        if not is_view and source.target is not torch.ops.aten._unsafe_view.default:
            return node
        node = source.args[0]


def written(ops: P.Ops, memory: Value, x: Value, strides: Shape, offset: Dim = 0) -> Value:
    """The vector `memory`, with `x` in the place of a view of it."""
    where = places(ops, shape=x.shape, strides=strides, offset=offset)
    return ops.emit(P.scatter, memory, flattened(ops, where), flattened(ops, x), axis=0, add=False)
