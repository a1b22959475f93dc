"""What stays known of an operand where paths meet."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from sorus.errors import TypingError, UnsupportedError
from sorus.frontends.onnx import sequences
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Listed, Nothing, Operand, Packed, Sizes
from sorus.ir import dims
from sorus.ir.dtypes import DType, i64
from sorus.ir.graph import Graph, Value
from sorus.passes.flow import bound_by


def bound_in(graph: Graph) -> set[str]:
    """The symbols that its results may use, and that mean nothing outside it."""
    return {name for node in graph for name in bound_by(node)}


def visible(sizes: Sizes, hidden: Set[str]) -> Sizes:
    return tuple(None if n is None or dims.symbols_of([n]) & hidden else n for n in sizes)


@dataclass(frozen=True)
class Outline:
    #: None for an empty optional.
    dtype: DType | None
    #: Those of a tensor, or of a sequence's tensors. None if there are known to be no tensors.
    sizes: Sizes | None
    is_sequence: bool = False

    @staticmethod
    def of(x: Operand, hidden: Set[str] = frozenset()) -> Outline:
        if isinstance(x, Nothing):
            return Outline(None, None)
        if isinstance(x, Value):
            return Outline(x.dtype, visible(x.shape, hidden))
        sizes = sequences.sizes_of(x)
        return Outline(x.dtype, sizes and visible(sizes, hidden), is_sequence=True)

    def joined(self, other: Outline) -> Outline:
        if (self.dtype is None) != (other.dtype is None):
            raise UnsupportedError("an optional is empty or not depending on the run")
        if (self.dtype, self.is_sequence) != (other.dtype, other.is_sequence):
            raise TypingError(f"a value is {self} on one path and {other} on another")
        if self.sizes is None or other.sizes is None:
            return other if self.sizes is None else self
        return replace(self, sizes=sequences.common_sizes(self.sizes, other.sizes))

    def parts(self) -> list[tuple[DType, Sizes]]:
        """The tensors that stand for such an operand."""
        if self.dtype is None or self.sizes is None:
            return []
        if self.is_sequence:
            return [(self.dtype, (None,)), (i64, (None, len(self.sizes)))]
        return [(self.dtype, self.sizes)]

    def taken_apart(self, ops: NodeOps, x: Operand) -> list[Value]:
        if isinstance(x, Nothing) or self.sizes is None:
            return []
        if isinstance(x, Value):
            return [x]
        whole = sequences.packed(ops, x, self.sizes)
        return [whole.elements, whole.shapes]

    def rebuilt(self, parts: Iterator[Value]) -> Operand:
        if self.dtype is None:
            return Nothing()
        if self.sizes is None:
            return Listed(self.dtype, ())
        return Packed(next(parts), next(parts), self.sizes) if self.is_sequence else next(parts)

    def __str__(self) -> str:
        return f"a sequence of {self.dtype}" if self.is_sequence else f"a tensor of {self.dtype}"
