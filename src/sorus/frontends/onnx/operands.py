"""What a name in an ONNX graph stands for. The IR has only tensors, so the rest ends here."""

from dataclasses import dataclass
from typing import TypeAlias

from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.ir.graph import Value

#: A shape, with None for each size that is not the same in all the tensors that it describes.
Sizes: TypeAlias = tuple[Dim | None, ...]


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    dtype: DType
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Packed:
    """A sequence of tensors of one rank, whose length is only known when the program runs."""

    #: Those of all the tensors, end to end.
    elements: Value
    #: int64, with a row for each tensor.
    shapes: Value
    sizes: Sizes

    @property
    def dtype(self) -> DType:
        return self.elements.dtype


@dataclass(frozen=True)
class Nothing:
    """An empty optional. One that is not empty is simply what it holds."""


TensorSequence: TypeAlias = Listed | Packed
Operand: TypeAlias = Value | TensorSequence | Nothing
