"""All that a program costs on a mesh, in time and in memory, by the choices that it depends on."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus.sharding.costs import Arrangement, Costs, Size, size_of, traffic_of
from sorus.sharding.domains import Domain
from sorus.sharding.outline import Handover, Outline, Tensor, Work
from sorus.sharding.placements import Spread, communicates
from sorus.sharding.search.problem import Problem, Table, Term, Usage
from sorus.sharding.stages import Staging


class Price:
    """A number for each choice of one variable, or of two. Repeated layers share theirs."""

    def __init__(self, function: Callable[..., float], factor: float, *arguments: Any) -> None:
        self.at = functools.cache(lambda *chosen: factor * function(*arguments, *chosen))
        self.table = functools.cache(self._table)

    def _table(self, first: Domain, second: Domain | None = None) -> Table | None:
        if second is None:
            table = np.array([self.at(a) for a in first.options], float)
        else:
            table = np.array(
                [[self.at(a, b) for b in second.options] for a in first.options], float
            )
        return table if table.any() else None


class Time(NamedTuple):
    price: Price
    variables: tuple[int, ...]
    #: The node that it is spent at, if it is spent at one, and the stages that spend it.
    work: Work | None
    stages: tuple[int, ...]
    is_communication: bool


class Memory(NamedTuple):
    price: Price
    variables: tuple[int, ...]
    #: The stages' moments lie side by side, so that one limit holds for each of them.
    first: int
    last: int


class Ledger:
    """There is a variable for each tensor: the spread in which it is kept. A node's result goes
    there at once, and each reader takes it from there. The nodes' variables follow."""

    def __init__(
        self,
        outline: Outline,
        staging: Staging,
        costs: Costs,
        may_move: Callable[[Tensor, tuple[Work, ...] | None], bool] = lambda tensor, within: True,
    ) -> None:
        """`may_move` says whether a tensor may take a collective where it is read, within some
        nodes, or where it is made, which is None."""
        self.outline, self.staging, self.costs, self._may_move = outline, staging, costs, may_move
        self.times: list[Time] = []
        self.memories: list[Memory] = []
        self._price = functools.cache(Price)
        self._sizes = list(map(size_of, outline.tensors))
        for work, traffic in zip(outline.works, traffic_of(outline), strict=True):
            price = self._price(costs.work, work.repeats, work.kind, traffic)
            stages = staging.runners[work.number]
            self.times.append(Time(price, (self.variable_of(work),), work, stages, False))
            self._edges(work, stages)
        for tensor in outline.tensors:
            self._keep(tensor)
        for handover in outline.handovers:
            self._hand_over(handover)

    def variable_of(self, work: Work) -> int:
        return len(self.outline.tensors) + work.number

    def _hold(
        self, price: Price, variables: tuple[int, ...], stages: Sequence[int], first: int, last: int
    ) -> None:
        for start in (stage * (self.outline.end + 1) for stage in stages):
            self.memories.append(Memory(price, variables, start + first, start + last))

    def _edges(self, work: Work, stages: tuple[int, ...]) -> None:
        own, now = self.variable_of(work), work.number
        for i, tensor in enumerate(work.tensors):
            if tensor is None:
                continue
            size, is_input = self._sizes[tensor.number], i < work.kind.input_count
            pair, ends = (
                ((tensor.number, own), (0, i)) if is_input else ((own, tensor.number), (i, 0))
            )
            may_move = self._may_move(tensor, work.within if is_input else None)
            moving = self._price(self._moving, work.repeats, size, ends, may_move, not is_input)
            self.times.append(Time(moving, pair, work, stages, True))
            # On the node's side, a tensor that moves has a second copy.
            last = work.results[0].last if is_input and work.is_view else now
            if is_input or not work.is_view:
                copy = self._price(self._moved_bytes, 1, size, ends, int(is_input))
                self._hold(copy, pair, stages, now, last)

    def _keep(self, tensor: Tensor) -> None:
        size, staging, work = self._sizes[tensor.number], self.staging, tensor.producer
        homes, senders = staging.homes[tensor.number], staging.senders.get(tensor, {})
        for stage in (*homes, *senders):
            copies, first, last = staging.lifetime(tensor, stage)
            if tensor.is_stored or stage in senders:
                price = self._price(self._bytes, copies, size)
                self._hold(price, (tensor.number,), [stage], first, last)
            elif work and not work.node.regions:
                price = self._price(
                    self._moved_bytes, copies, size, (work.tensors.index(tensor), 0), 1
                )
                self._hold(price, (self.variable_of(work), tensor.number), [stage], first, last)
        for pair in senders.items():
            price = self._price(self._transfer, work.repeats if work else 1, size, pair)
            self.times.append(Time(price, (tensor.number,), work, pair[1:], True))

    def _hand_over(self, handover: Handover) -> None:
        source, target, within, moment, repeats = handover
        if source is target:
            return
        size, may_move = self._sizes[source.number], self._may_move(source, within)
        stages = self.staging.takers(handover)
        variables = (source.number, target.number) if target else (source.number,)
        price = self._price(self._moving, repeats, size, (0, 0), may_move, False)
        self.times.append(Time(price, variables, source.producer, stages, True))
        # In place of its target it needs no memory, but on the way there it does.
        price = self._price(self._moved_bytes, 1, size, (0, 0), int(target is None))
        moment = source.first if target else moment
        self._hold(price, variables, stages, moment, moment)

    def _bytes(self, size: Size, kept: Arrangement) -> float:
        return self.costs.nbytes(size, kept[0])

    def _transfer(self, size: Size, stages: tuple[int, int], kept: Arrangement) -> float:
        return self.costs.transfer(size, stages, kept[0])

    def _moved_bytes(
        self, size: Size, ends: tuple[int, int], end: int, *pair: Arrangement
    ) -> float:
        spreads = _spreads(ends, *pair)
        return self.costs.nbytes(size, spreads[end]) if communicates(*spreads) else 0

    def _moving(
        self, size: Size, ends: tuple[int, int], may_move: bool, is_kept: bool, *pair: Arrangement
    ) -> float:
        source, target = _spreads(ends, *pair)
        if communicates(source, target):
            return self.costs.route(size, source, target) if may_move else math.inf
        # A slice would keep all of its tensor in memory, and any reader can take it for nothing.
        return math.inf if is_kept and source != target else 0

    def problem(self, domains: Sequence[Domain]) -> Problem:
        def terms(entries: Sequence[Any]) -> Iterator[tuple[Term, Any]]:
            for entry in entries:
                table = entry.price.table(*[domains[i] for i in entry.variables])
                if table is not None:
                    yield Term(entry.variables, table), entry

        return Problem(
            [len(domain.options) for domain in domains],
            [term for term, _ in terms(self.times)],
            [Usage(term, entry.first, entry.last) for term, entry in terms(self.memories)],
        )

    def spent(self, chosen: Sequence[Arrangement]) -> Iterator[tuple[Time, float]]:
        return ((x, x.price.at(*[chosen[i] for i in x.variables])) for x in self.times)

    def peaks(self, chosen: Sequence[Arrangement]) -> list[int]:
        """The most bytes that a device of each stage holds, besides the constants."""
        changes: dict[int, float] = defaultdict(float)
        for price, variables, first, last in self.memories:
            held = price.at(*[chosen[i] for i in variables])
            changes[first] += held
            changes[last + 1] -= held
        held_at = np.cumsum(
            [changes[i] for i in range(self.staging.count * (self.outline.end + 1))]
        )
        return [int(peak) for peak in held_at.reshape(self.staging.count, -1).max(1)]


def _spreads(
    ends: tuple[int, int], source: Arrangement, target: Arrangement | None = None
) -> tuple[Spread, Spread]:
    spread = source[ends[0]]
    return spread, target[ends[1]] if target else (None,) * len(spread)
