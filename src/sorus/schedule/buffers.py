"""Pieces of memory."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from sorus.ir.dims import Dim
from sorus.ir.literal import Literal


class Home(enum.Enum):
    #: A place in the arena, which the memory plan chooses.
    ARENA = enum.auto()
    #: Memory that the caller owns: an input or an output.
    CALLER = enum.auto()
    WEIGHTS = enum.auto()


@dataclass(eq=False)
class Buffer:
    home: Home
    nbytes: Dim
    #: The contents of a weight.
    literal: Literal | None = None
    #: The buffer whose memory this one shares, once copies and in-place results are coalesced.
    merged_into: Buffer | None = None

    @property
    def root(self) -> Buffer:
        buffer = self
        while buffer.merged_into:
            buffer = buffer.merged_into
        if buffer is not self:
            self.merged_into = buffer
        return buffer
