"""What memory the arrays that come out of a join may share, with each other and with older ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sorus.frontends.python.trace import current, ops
from sorus.frontends.python.tracer import Cell
from sorus.ir.dtypes import boolean
from sorus.ir.graph import Value
from sorus.ir.types import TensorType

#: The position of a leaf, and an earlier position or an older cell.
Pair: TypeAlias = tuple[int, Cell | int]


class Packed(NamedTuple):
    """What one path gives to a join."""

    values: list[Value]
    #: For each leaf, the memory that it is a view of, if it is an array.
    memories: list[Cell | None]
    #: The positions of the leaves that are the whole of their memory.
    wholes: set[int]


class Sharing:
    """If two arrays are on each path either the same or apart, a flag can pass through the join
    to say which. That costs time, so it is done only for a program that would else be refused."""

    def __init__(self, *paths: Packed) -> None:
        #: Those that may share, and whether a flag can tell.
        self.pairs: dict[Pair, bool] = {}
        self._assuming_order: set[int] = set()
        for path in paths:
            self.add(path)

    def add(self, path: Packed) -> bool:
        """Cover one more path, which has ended, and say whether that took a change."""
        before, has_flags = dict(self.pairs), current().choices.flags_sharing
        positions: dict[Cell | None, list[int]] = defaultdict(list)
        for position, memory in enumerate(path.memories):
            positions[memory].append(position)
        for position, memory in enumerate(path.memories):
            if memory is None:
                continue
            for other in [memory, *memory.partners]:
                is_plain = position in path.wholes and (other is memory or other in memory.is_same)
                found: dict[Cell | int, bool] = {other: True} if other.born.is_visible else {}
                found |= {p: p in path.wholes for p in positions[other] if p < position}
                for partner, is_whole in found.items():
                    can_tell = self.pairs.get((position, partner), has_flags)
                    self.pairs[position, partner] = can_tell and is_plain and is_whole
                if other.assumes_order:
                    self._assuming_order.add(position)
        return self.pairs != before

    @property
    def _flagged(self) -> list[Pair]:
        return [pair for pair, can_tell in self.pairs.items() if can_tell]

    def flag_types(self) -> list[TensorType]:
        return [TensorType(boolean)] * len(self._flagged)

    def flags_on(self, path: Packed) -> list[Value]:
        flags = []
        for position, partner in self._flagged:
            memory = path.memories[position]
            other = path.memories[partner] if isinstance(partner, int) else partner
            flag = memory.is_same.get(other) if memory and other else None
            flags.append(flag or ops().constant(np.bool_(memory is not None and memory is other)))
        return flags

    def by_pair(self, flags: Sequence[Value]) -> dict[Pair, Value]:
        return dict(zip(self._flagged, flags, strict=True))

    def apply(
        self, made: Sequence[Cell], reason: str, flags: Mapping[Pair, Value] | None = None
    ) -> None:
        """`made` has the cell that the join has made for each leaf."""
        for position, other in self.pairs:
            partner = made[other] if isinstance(other, int) else other
            made[position].entangle(partner, reason, (flags or {}).get((position, other)))
        for position in self._assuming_order:
            made[position].assumes_order = True
