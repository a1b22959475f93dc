"""Where a pipeline's stages begin.

A micro-batch goes up through the stages and comes back down, so each cut in the forward pass has a
mirror image in the backward pass: the place at which the fewest bytes cross the pair of them."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from sorus.errors import InputError
from sorus.sharding.costs import Costs, traffic_of
from sorus.sharding.outline import Outline, Tensor, Work
from sorus.sharding.stages import Segment

#: The sum of the stages' times to this power is nearly their maximum, and has no ties.
_POWER = 8


class Cutter:
    def __init__(self, outline: Outline, loop: Work, costs: Costs) -> None:
        """`costs` are those of one device that does all of a stage."""
        self._costs = costs
        self._works: list[Work] = []
        seconds, traffic = [0.0], list(traffic_of(outline))
        touches: dict[Tensor, list[int]] = defaultdict(list)
        for work in outline.works[loop.number + 1 : loop.end + 1]:
            if work.within == (loop,):
                self._works.append(work)
                seconds.append(seconds[-1])
            whole = ((None,),) * len(work.tensors)
            seconds[-1] += costs.work(work.kind, traffic[work.number], whole) * work.repeats
            for value in (*work.node.inputs, *work.node.outputs):
                if tensor := outline.tensor_of.get(value):
                    touches[tensor.source].append(len(self._works) - 1)
        self._seconds = np.array(seconds) / loop.node.attrs["count"]
        #: Where each array among the inputs is first used.
        self._first_uses = {
            position: touches[tensor][0]
            for position, tensor in enumerate(outline.inputs)
            if tensor in touches and tensor.value.type.size != 1
        }
        self._turn = max(self._first_uses.values(), default=0) + 1
        self._mirrors, self._crossing = self._mirrored(touches)

    def _mirrored(self, touches: dict[Tensor, list[int]]) -> tuple[list[int], list[int]]:
        """For each cut before the turn: its mirror image, and the bytes that cross the two."""
        count, places = len(self._works), list(touches.values())
        nbytes = np.array([tensor.nbytes for tensor in touches], float)
        firsts, lasts = (np.array([own[end] for own in places]) for end in (0, -1))
        touched_at = defaultdict(list)
        for item, own in enumerate(places):
            for place in own:
                touched_at[place].append(item)
        following, mirrors, crossing = firsts.copy(), [], []
        for cut in range(self._turn):
            # Once the inside reaches a tensor it crosses, until the inside holds all of its uses.
            changes = np.bincount(following + 1, nbytes, count + 2)
            changes -= np.bincount(lasts + 1, nbytes * (firsts >= cut), count + 2)
            crossed = changes.cumsum()[self._turn : count + 1]
            mirrors.append(self._turn + int(crossed.argmin()))
            crossing.append(int(crossed.min()))
            for item in touched_at[cut]:
                own = places[item]
                following[item] = (*own, count)[bisect.bisect_right(own, cut)]
        return [count, *mirrors[1:]], [0, *crossing[1:]]

    def balanced(self, stages: int, devices_per_stage: int) -> dict[Work, Segment]:
        if stages > self._turn:
            raise InputError(f"the step is too short for {stages} stages")
        cluster = self._costs.cluster
        spans_hosts = stages * devices_per_stage > cluster.devices_per_host
        link = cluster.between_hosts if spans_hosts else cluster.within_host
        inside = np.append(self._seconds[self._mirrors] - self._seconds[: self._turn], 0)
        sending = np.append(self._crossing, 0) / link.bandwidth
        times = ((inside + sending)[:, None] - (inside - sending)) / (inside[0] or 1)
        scores = np.where(np.tri(len(times), dtype=bool), np.inf, np.maximum(times, 0) ** _POWER)
        best, previous = scores[0], []
        for _ in range(stages - 1):
            totals = best[:, None] + scores
            best = totals.min(0)
            previous.append(totals.argmin(0))
        cuts = [self._turn]
        for choices in reversed(previous):
            cuts.append(int(choices[cuts[-1]]))
        return self._segments(cuts[:0:-1])

    def placed(self, starts: Sequence[tuple[str, Collection[int]]]) -> dict[Work, Segment]:
        """Each later stage starts at the narrowest place before it first uses some inputs."""
        cuts = [0]
        for name, positions in starts:
            first = min(
                (self._first_uses[i] for i in positions if i in self._first_uses), default=0
            )
            earliest = 1 + max((x for x in self._first_uses.values() if x < first), default=first)
            if not cuts[-1] < earliest <= first:
                raise InputError(
                    f"a stage can't start at {name!r}: the step must first use it after the "
                    "arrays of the stage before"
                )
            cuts.append(min(range(earliest, first + 1), key=self._crossing.__getitem__))
        return self._segments(cuts[1:])

    def _segments(self, cuts: Sequence[int]) -> dict[Work, Segment]:
        mirrors = list(itertools.accumulate((self._mirrors[cut] for cut in cuts), min))
        return {
            work: Segment(bisect.bisect_right(cuts, i), False)
            if i < self._turn
            else Segment(sum(i < mirror for mirror in mirrors), True)
            for i, work in enumerate(self._works)
        }
