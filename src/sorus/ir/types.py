"""The types of values."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from sorus.ir.dims import Dim, Shape, product
from sorus.ir.dtypes import DType, short_name

#: Channels in a block: a cache line of float32, and a whole number of vectors on every target.
CHANNEL_BLOCK = 16
MAX_RANK = 32


class Layout(enum.Enum):
    """The order of a tensor in memory. It never changes the tensor's shape or meaning."""

    #: Row-major.
    PLAIN = "plain"
    #: Axis 1 innermost: N, H, W, C.
    CHANNELS_LAST = "channels_last"
    #: Axis 1 cut into blocks, with the place in the block innermost: N, C/16, H, W, 16.
    BLOCKED = "blocked"

    def suits(self, shape: Shape) -> bool:
        if self is Layout.PLAIN:
            return True
        if len(shape) < 3:
            return False
        whole_blocks = isinstance(shape[1], int) and shape[1] > 0 and shape[1] % CHANNEL_BLOCK == 0
        return whole_blocks or self is Layout.CHANNELS_LAST


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape = ()
    layout: Layout = Layout.PLAIN

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def with_layout(self, layout: Layout) -> TensorType:
        return TensorType(self.dtype, self.shape, layout)

    def agrees_with(self, other: TensorType) -> bool:
        """Whether the two are the same but for their layouts."""
        return self.dtype == other.dtype and self.shape == other.shape

    def __str__(self) -> str:
        layout = "" if self.layout is Layout.PLAIN else f"@{self.layout.value}"
        return f"{short_name(self.dtype)}[{', '.join(map(str, self.shape))}]{layout}"
