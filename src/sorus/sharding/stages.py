"""Which stages of a pipeline run each node, and which tensors pass between them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from sorus.ir.primitive import Effect
from sorus.sharding.outline import Handover, Outline, Tensor, Work
from sorus.sharding.schedule import in_flight

Stages: TypeAlias = tuple[int, ...]


class Segment(NamedTuple):
    """A run of the nodes that each micro-batch goes through."""

    stage: int
    is_backward: bool


class Staging:
    """Without a loop over micro-batches, there is one stage.

    Outside that loop, what descends from a distributed array runs where that array lives. The
    rest, such as a learning rate's schedule, is computed by each stage that needs it."""

    def __init__(
        self,
        outline: Outline,
        loop: Work | None = None,
        segments: Mapping[Work, Segment] = {},
        distributed: Collection[int] = (),
    ) -> None:
        """`segments` has each node of the loop's body."""
        self.outline, self.loop, self.segments = outline, loop, segments
        self.count = 1 + max((segment.stage for segment in segments.values()), default=0)
        self.batches: int = loop.node.attrs["count"] if loop else 1
        self.everywhere = tuple(range(self.count))
        #: The stages that run each node, and those that have each tensor without receiving it.
        self.runners: list[Stages] = [self.everywhere] * len(outline.works)
        self.homes: list[Stages] = [self.everywhere] * len(outline.tensors)
        #: For each other stage that reads a tensor, the stage that sends it there.
        self.senders: dict[Tensor, dict[int, int]] = {}
        self._fixed: dict[Work | Tensor, int] = {}
        if self.count > 1:
            self._fix([outline.inputs[i] for i in sorted(distributed)])
            self._settle()

    def segment_of(self, work: Work | None) -> Segment | None:
        return self.segments.get((*work.within, work)[:2][-1]) if work else None

    def takers(self, handover: Handover) -> Stages:
        if handover.target:
            return self.homes[handover.target.number]
        return self.runners[handover.within[-1].number] if handover.within else self.everywhere

    def lifetime(self, tensor: Tensor, stage: int) -> tuple[int, int, int]:
        """How many copies a stage holds, from which moment and to which."""
        loop, born = self.loop, self.segment_of(tensor.producer)
        if loop and born and not born.is_backward and self.count > 1:
            dies = self.segment_of(self.outline.works[min(tensor.last, loop.end)])
            if dies and dies.is_backward:
                return in_flight(stage, self.count, self.batches), tensor.first, tensor.last
        return 1, tensor.first, tensor.last

    def _fix(self, arrays: list[Tensor]) -> None:
        """Find the one stage of each node and tensor that has only one."""
        outline, fixed = self.outline, self._fixed
        assert self.loop is not None
        for work in outline.works:
            if segment := self.segment_of(work):
                fixed[work] = segment.stage
                fixed.update((x, segment.stage) for x in self._defined(work))
        turning = (x for x in outline.handovers if x.within == (self.loop,))
        sums = {x.target: x.source for x in turning if x.target and x.target.producer is self.loop}
        fixed.update((total, fixed[term]) for total, term in sums.items())
        families = _Families([*arrays, *sums])
        outside = [work for work in outline.works if work not in fixed]
        relatives = {work: families.join(work) for work in outside}
        for source, target, *_ in outline.handovers:
            if target and source in families and (target.producer or target in families):
                families.merge(target, source)
        # A weight lives where it is first used, and its optimizer's state follows it.
        homes: dict[Tensor, int] = {}
        for work in outline.works:
            for tensor in work.inputs if work in fixed else ():
                if tensor in families and tensor not in sums:
                    homes.setdefault(families.head(tensor), fixed[work])
        for array in arrays:
            homes.setdefault(families.head(array), -1)
        for total in sums:
            if homes.get(families.head(total)) == -1:
                homes[families.head(total)] = fixed[total]
        for tensor in families:
            if (home := homes.get(families.head(tensor))) is not None:
                fixed.setdefault(tensor, max(home, 0))
        for work, relative in relatives.items():
            if relative and (home := homes.get(families.head(relative))) is not None:
                fixed[work] = max(home, 0)

    def _defined(self, work: Work) -> list[Tensor]:
        return [self.outline.tensor_of[value] for value in work.node.outputs]

    def _settle(self) -> None:
        """Go backward, so that a node runs on the stages that turn out to read it."""
        outline, fixed = self.outline, self._fixed
        needs: dict[Tensor, set[int]] = defaultdict(set)
        for tensor in outline.tensors:
            if tensor in fixed:
                self.homes[tensor.number] = (fixed[tensor],)
        for work in outline.works:
            if work in fixed:
                self.runners[work.number] = (fixed[work],)
        for handover in outline.handovers:
            needs[handover.source].update(self.takers(handover))
        for work in reversed(outline.works):
            if not work.node.regions:
                if work not in fixed and work.node.op.effect is Effect.NONE:
                    wanted = {stage for tensor in work.results for stage in needs[tensor]}
                    self.runners[work.number] = tuple(sorted(wanted))
                for tensor in work.results:
                    self.homes[tensor.number] = self.runners[work.number]
            for tensor in work.inputs:
                needs[tensor].update(self.runners[work.number])
        for tensor in outline.tensors:
            homes = self.homes[tensor.number]
            if others := sorted(needs[tensor].difference(homes)):
                self.senders[tensor] = dict.fromkeys(others, homes[0])


class _Families(dict[Tensor, Tensor]):
    """Sets of tensors that are too large to send when they needn't be: a union-find."""

    def __init__(self, founders: Iterable[Tensor]) -> None:
        super().__init__((tensor, tensor) for tensor in founders)

    def head(self, tensor: Tensor) -> Tensor:
        while self[tensor] is not tensor:
            self[tensor], tensor = self[self[tensor]], self[tensor]
        return tensor

    def merge(self, tensor: Tensor, relative: Tensor) -> None:
        self.setdefault(tensor, tensor)
        self[self.head(tensor)] = self.head(relative)

    def join(self, work: Work) -> Tensor | None:
        """Relate a node's largest tensors, if one of them has a family, and give that one."""
        tensors = list(filter(None, work.tensors))
        size = max((math.prod(tensor.shape) for tensor in tensors), default=0)
        largest = [tensor for tensor in tensors if math.prod(tensor.shape) == size > 1]
        relative = next((tensor for tensor in largest if tensor in self), None)
        if relative is None or work.node.op.effect is not Effect.NONE:
            return None
        for tensor in largest:
            if tensor in self or tensor.producer is work:
                self.merge(tensor, relative)
        return relative
