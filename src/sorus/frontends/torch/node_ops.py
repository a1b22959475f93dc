"""The builder that a converter gets for one node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from torch import fx

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.torch.tensors import checked_dtype
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType, accumulator
from sorus.ir.graph import Graph, Origin, Value
from sorus.primitives.rules import Term, zeros
from sorus.transforms import linearize

if TYPE_CHECKING:
    from sorus.frontends.torch.scope import Scope

#: A tensor or a number.
Operand: TypeAlias = Value | float
Axes: TypeAlias = tuple[int, ...]


def example_of(argument: Any) -> Any:
    """What PyTorch traced with: a tensor that has no data, or a number that may be symbolic."""
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def as_value(ops: P.Ops, x: Operand) -> Value:
    return x if isinstance(x, Value) else ops.scalar(x, checked_dtype(x))


def exactly(ops: P.Ops, x: Value, shape: Sequence[Dim]) -> Value:
    """`x` with its shape spelled in this way."""
    return x if x.shape == tuple(shape) else with_shape(ops, x, shape, "a tensor")


def fixed(size: Dim) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"the size {size} is symbolic, and must be a fixed number here")
    return size


class NodeOps(P.Ops):
    """PyTorch has worked out the result's dtype and shape, so promotion is not repeated."""

    def __init__(self, scope: Scope, node: fx.Node, origin: Origin, example: Any) -> None:
        super().__init__(scope.graph, origin=origin)
        self.scope = scope
        self.node = node
        #: That of the result, or of the first one.
        self.example: Any = example[0] if isinstance(example, tuple | list) and example else example

    @property
    def dtype(self) -> DType:
        return checked_dtype(self.example)

    def result_shape(self, own: Sequence[Dim]) -> Shape:
        """In PyTorch's spelling, or else as the converter found it."""
        found = map(self.scope.sizes.find, self.example.shape)
        return tuple(a if b is None else b for a, b in zip(own, found, strict=True))

    def wants(self, position: int) -> bool:
        """Whether anything reads this one of several results."""
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users)
            for user in self.node.users
        )

    def value(self, x: Operand, dtype: DType | None = None) -> Value:
        """In a dtype, by default the result's."""
        dtype = self.dtype if dtype is None else dtype
        return self.cast(x, dtype) if isinstance(x, Value) else self.scalar(x, dtype)

    def term(self, x: Operand, dtype: DType | None = None) -> Term:
        """As `value`, but in the precision that arithmetic is done in."""
        dtype = self.dtype if dtype is None else dtype
        rounded = self.cast(x, dtype) if isinstance(x, Value) and x.rank else x
        return Term(self, self.value(rounded, accumulator(dtype)))

    def wide(self, x: Value) -> Term:
        return self.term(x, x.dtype)

    def fitted(self, x: Value, shape: Shape | None = None) -> Value:
        """`x`, ready to broadcast to a shape, by default the result's. In PyTorch's graphs only a
        size that is literally 1 stretches."""
        if shape is None and x.rank:
            shape = self.scope.sizes.find_all(self.example.shape)
        if shape is None:
            return x
        pairs = zip(x.shape, shape[len(shape) - x.rank :], strict=True)
        return exactly(self, x, [1 if have == 1 else want for have, want in pairs])

    def stretched(self, x: Value, shape: Shape) -> Value:
        """Broadcast as an assignment does, which may drop leading axes of size 1."""
        x = self.reshape(x, x.shape[max(x.rank - len(shape), 0) :])
        return self.broadcast(self.fitted(x, shape), shape)

    def along(self, x: Value, dim: int) -> tuple[Value, int]:
        """`x` and an axis of it. A scalar counts as a vector."""
        return self.reshape(x, x.shape or (1,)), self.axis(dim, max(x.rank, 1))

    def along_each(self, x: Value, dim: Sequence[int] | None) -> tuple[Value, Axes]:
        """As `along`, where no axes mean all."""
        x, _ = self.along(x, 0)
        return x, tuple(sorted(self.axis(axis, x.rank) for axis in dim or range(x.rank)))

    def gradients(self, function: Callable[..., Value], g: Value, *inputs: Value) -> list[Value]:
        """The cotangents of the inputs of `function(ops, *inputs)`, by Sorus's own rules."""
        graph = Graph(x.type for x in inputs)
        graph.results = [function(P.Ops(graph, origin=self.origin), *graph.params)]
        module, active = self.scope.sizes.module, [True] * len(inputs)
        (result,), pullback = linearize(self, module, graph, inputs, active, [True])
        found = pullback(self, [exactly(self, self.cast(g, result.dtype), result.shape)])
        return [by_x or zeros(self, x.type) for by_x, x in zip(found, inputs, strict=True)]
