"""The ways in which each node might be shared along one axis of a mesh.

Each node proposes to cut its own loops. A cut then travels through the tensors to the neighbours,
so that it is on offer wherever it could be kept: six sequences of 16 tokens are cut into six units,
and so are the 96 rows that they are reshaped to."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from sorus.primitives.sharding import Along, Loop
from sorus.sharding.outline import Kind, Outline, Tensor, Work
from sorus.sharding.placements import Placement, Split

#: A placement for each input and result of a node.
Way: TypeAlias = tuple[Placement, ...]
#: Reshapes could otherwise go on making new cuts.
_MOST_PLACEMENTS = 12


class Offers:
    """The first offer of each node and tensor is to leave it whole."""

    def __init__(
        self, outline: Outline, devices: int, seeds: Iterable[tuple[Tensor, Split]] | None = None
    ) -> None:
        """With `seeds`, only those cuts are spread."""
        self.ways: list[dict[Way, None]] = [{(None,) * len(x.tensors): None} for x in outline.works]
        self.placements: list[dict[Placement, None]] = [{None: None} for _ in outline.tensors]
        self._pending: list[tuple[Tensor, Placement]] = []
        self._ways_with = functools.cache(_ways_with)
        if seeds is None:
            proposals = functools.cache(lambda kind: list(_proposals(kind, devices)))
            for work in outline.works:
                self._offer_ways(work, proposals(work.kind))
            seeds = [(x, cut) for x in outline.inputs for cut in cuts_of(x, devices)]
        for tensor, cut in seeds:
            self._offer(tensor, cut)
        self._spread(outline)

    def _offer(self, tensor: Tensor, placement: Placement) -> None:
        known = self.placements[tensor.number]
        if placement not in known and len(known) < _MOST_PLACEMENTS:
            known[placement] = None
            self._pending.append((tensor, placement))

    def _offer_ways(self, work: Work, ways: Iterable[Way]) -> None:
        known = self.ways[work.number]
        for way in ways:
            if way not in known:
                known[way] = None
                for i, (tensor, placement) in enumerate(zip(work.tensors, way, strict=True)):
                    # Nothing is gained by making a term of a tensor before it is needed as one.
                    if tensor and (i >= work.kind.input_count or isinstance(placement, Split)):
                        self._offer(tensor, placement)

    def _spread(self, outline: Outline) -> None:
        targets, sources = defaultdict(list), defaultdict(list)
        for source, target, *_ in outline.handovers:
            if target:
                targets[source].append(target)
                sources[target].append(source)
        for tensor, placement in self._pending:
            is_split = isinstance(placement, Split)
            for other in targets.get(tensor, ()):
                if is_split or other.producer:
                    self._offer(other, placement)
            for other in sources.get(tensor, ()) if is_split else ():
                self._offer(other, placement)
            producers = [tensor.producer] if is_split and tensor.producer else []
            for work in (*producers, *tensor.readers):
                for position, other_tensor in enumerate(work.tensors):
                    if other_tensor is tensor:
                        self._offer_ways(work, self._ways_with(work.kind, position, placement))


def _units(turns: int, devices: int) -> int:
    return turns if turns % devices else devices


def cuts_of(tensor: Tensor, devices: int) -> list[Split]:
    sizes = enumerate(tensor.shape if tensor.nbytes else ())
    return [Split(axis, 1, _units(size, devices)) for axis, size in sizes if size >= devices]


def _way(loop: Loop, outer: int, units: int) -> Way:
    places = loop.places
    return tuple(
        Split(x.axis, x.outer * outer, units) if isinstance(x, Along) else x for x in places
    )


def _proposals(kind: Kind, devices: int) -> Iterator[Way]:
    """A cut that has runs is only worth having where a neighbour asks for it."""
    for loop in kind.loops:
        has_runs = any(isinstance(x, Along) and x.outer > 1 for x in loop.places)
        if loop.turns >= devices and not has_runs:
            yield _way(loop, 1, _units(loop.turns, devices))


def _ways_with(kind: Kind, position: int, placement: Placement) -> list[Way]:
    if not isinstance(placement, Split):
        return [(placement,) * len(kind.types)] if placement in kind.passes else []
    ways = []
    for loop in kind.loops:
        along = loop.places[position]
        if isinstance(along, Along) and along.axis == placement.axis:
            outer, rest = divmod(placement.outer, along.outer)
            if not rest and loop.turns % (outer * placement.units) == 0:
                ways.append(_way(loop, outer, placement.units))
    return ways
