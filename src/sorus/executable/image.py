"""A compiled program as bytes: its object code, its interface and its packed weights."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sorus.errors import ExecutionError
from sorus.executable import limits
from sorus.executable.arguments import Array
from sorus.executable.interface import Interface
from sorus.native import abi


class Image(NamedTuple):
    code: bytes
    interface: Interface
    #: Bytes, aligned to a cache line.
    weights: Array

    @staticmethod
    def of(sections: Sequence[Array]) -> "Image":
        weights, code, interface = sections[:3]
        return Image(code.tobytes(), Interface.from_json(interface.tobytes()), weights)


class Unpacked(NamedTuple):
    """What the compiler gives. Each weight is only computed when it is about to be stored."""

    code: bytes
    interface: Interface
    weights: Sequence[Callable[[], Array]]

    def sections(self) -> list[Iterator[memoryview | bytes]]:
        """The contents of the sections that `Image.of` takes, in pieces."""
        weights = aligned_pieces(self.weights, self.interface.weight_bytes)
        return [weights, iter([self.code]), iter([self.interface.to_json()])]


def aligned_pieces(
    weights: Sequence[Callable[[], Array]], nbytes: int
) -> Iterator[memoryview | bytes]:
    """The bytes of each weight in turn, padded to a cache line. `nbytes` is their total."""
    problem = ExecutionError(f"out of memory: the weights need {nbytes:,} bytes")
    if nbytes > limits.available_memory():
        raise problem
    for read in weights:
        try:
            piece = np.ascontiguousarray(read()).reshape(-1).view(np.uint8)
        except MemoryError:
            raise problem from None
        yield piece.data
        yield bytes(abi.aligned_size(piece.size) - piece.size)
        del piece
