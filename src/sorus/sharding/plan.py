"""A chosen split, and what is predicted for it."""

import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sorus.ir.graph import Module
from sorus.sharding.costs import Arrangement
from sorus.sharding.emission import Emitter
from sorus.sharding.ledger import Ledger, Time
from sorus.sharding.placements import Mesh, Spread, region_of
from sorus.sharding.redistribution import Seat
from sorus.sharding.regions import Region
from sorus.sharding.schedule import Span, timeline


class Forecast(NamedTuple):
    """For a device of one stage, in seconds and bytes. Communication is taken not to overlap."""

    computing: float
    communicating: float
    memory: int
    #: Its passes over the micro-batches, and when it has finished the step.
    spans: list[Span]
    end: float


@dataclass(frozen=True)
class Plan:
    ledger: Ledger
    chosen: list[Arrangement]
    micro_batches: int

    @property
    def mesh(self) -> Mesh:
        return self.ledger.costs.mesh

    @property
    def seconds(self) -> float:
        return max(forecast.end for forecast in self.forecasts)

    @property
    def memory(self) -> int:
        return max(forecast.memory for forecast in self.forecasts)

    def module_for(self, rank: int) -> Module:
        return Emitter(self.ledger.staging, self.chosen, Seat(self.mesh, rank)).module

    def place_of(self, position: int) -> tuple[tuple[int, ...], Spread]:
        """The stages that hold an input, and its spread there."""
        number = self.ledger.outline.inputs[position].number
        return self.ledger.staging.homes[number], self.chosen[number][0]

    def regions_of(self, position: int) -> tuple[Region, ...]:
        """Each rank's part of an input."""
        (homes, spread), shape = self.place_of(position), self.ledger.outline.inputs[position].shape
        return tuple(
            region_of(shape, spread, self.mesh, device) if stage in homes else ((),) * len(shape)
            for stage in self.ledger.staging.everywhere
            for device in range(math.prod(self.mesh))
        )

    def weight_products(self, along: int) -> Counter[str]:
        """The arithmetic that reads a weight, by what an axis of the mesh splits in it."""
        outline, shares = self.ledger.outline, Counter[str]()
        weights = {outline.inputs[i] for i in outline.module.overwrites.values()}
        for work in (work for work in outline.works if work.kind.flops):
            way = [spread[along] for spread in self.chosen[self.ledger.variable_of(work)]]
            own = [y for x, y in zip(work.tensors, way, strict=True) if x and x.source in weights]
            if own:
                share = "weights" if any(own) else "data" if any(way) else "nothing"
                shares[share] += round(work.kind.flops * work.repeats)
        return shares

    def _phase(self, time: Time) -> str:
        staging, work = self.ledger.staging, time.work
        if segment := staging.segment_of(work):
            return "backward" if segment.is_backward else "forward"
        return "after" if work and staging.loop and work.number >= staging.loop.number else "before"

    @functools.cached_property
    def forecasts(self) -> list[Forecast]:
        staging = self.ledger.staging
        by_phase: dict[tuple[int, str], float] = defaultdict(float)
        by_kind: dict[tuple[int, bool], float] = defaultdict(float)
        for time, seconds in self.ledger.spent(self.chosen):
            for stage in time.stages if seconds else ():
                by_phase[stage, self._phase(time)] += seconds
                by_kind[stage, time.is_communication] += seconds
        passes = {
            (stage, phase == "backward"): by_phase[stage, phase] / staging.batches
            for stage in staging.everywhere
            for phase in ("forward", "backward")
        }
        ready = [by_phase[stage, "before"] for stage in staging.everywhere]
        rows = zip(
            self.ledger.peaks(self.chosen), timeline(ready, passes, staging.batches), strict=True
        )
        return [
            Forecast(
                by_kind[stage, False],
                by_kind[stage, True],
                peak + self.ledger.outline.constant_bytes,
                spans,
                spans[-1].end + by_phase[stage, "after"],
            )
            for stage, (peak, spans) in enumerate(rows)
        ]
