"""Branches on data. Both arms are traced from the same state, and their states are then joined.

If one arm jumps, what follows belongs to the other. So the branch stays open, tracing goes on
inside it, and `run` closes it where the jump lands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionError, ExecutionValueError, TypingError
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.flow import frames
from sorus.frontends.python.flow.join import Join, Key
from sorus.frontends.python.flow.jumps import CODE, NORMAL, RAISED, RESULT, Exit, Jump, Outcome
from sorus.frontends.python.flow.sharing import Sharing
from sorus.frontends.python.flow.state import Slot, Snapshot, Way
from sorus.frontends.python.flow.templates import (
    Conflict,
    Same,
    is_all_leaves,
    widened,
    widened_at,
)
from sorus.frontends.python.known import if_known
from sorus.frontends.python.trace import Region, blamed, current, ops, unsupported
from sorus.frontends.python.tracer import Tracer
from sorus.ir import dims
from sorus.ir.dtypes import boolean
from sorus.ir.graph import Value

Block = Callable[[], Any]
Dead = frozenset[int]
_MOST_OPEN_BRANCHES = 100


def truth(x: Any) -> bool | Value:
    """Python's `bool(x)`, as a scalar in the graph if it isn't known."""
    if not isinstance(x, Tracer):
        return bool(x)
    builder, size = ops(), dims.product(x.dims)
    problem = f"the truth value of {x.describe()} is ambiguous: use .any() or .all()"
    if isinstance(size, int) and size != 1:
        raise blamed(TypingError, problem)
    builder.require_zero(size - 1, (ExecutionValueError, problem))
    known = if_known(x)
    if not isinstance(known, Tracer):
        return bool(known)
    return builder.cast(builder.reshape(x.value, ()), boolean)


def run(block: Block, dead: Dead = frozenset(), *, is_region: bool = False) -> Outcome:
    """Trace a block to its end, on all paths. The variables in `dead` are not read after it."""
    trace = current()
    mark = len(trace.forks)
    try:
        block()
        outcome = NORMAL
    except Jump as jump:
        outcome = jump.outcome
    except ExecutionError as error:
        # A check that always fails here, such as x[0] of an empty array, may never be reached.
        may_be_skipped = any(region.base for region in trace.region.lineage())
        if not may_be_skipped or not (is_region or len(trace.forks) > mark):
            raise
        builder = P.Ops(trace.region.graph)
        message = type(error), str(error)
        builder.emit_all(P.assert_, [builder.scalar(False, boolean)], {"message": message})
        outcome = RAISED
    except BaseException as error:
        # Off any branch on data, the user's own exception is one that their code may yet catch.
        if not trace.is_raised_by_user(error) or not (is_region or len(trace.forks) > mark):
            raise
        trace.raise_at_run_time(error)
        outcome = RAISED
    while len(trace.forks) > mark:
        outcome = trace.forks.pop().close(outcome, dead)
    return outcome


def proceed(outcome: Outcome) -> None:
    """Go on with the next statement, on the paths where the last one ended normally."""
    is_normal = outcome.is_(Exit.NORMAL)
    if is_normal is False:
        raise Jump(outcome)
    if isinstance(is_normal, Value):
        fork = Fork(is_normal, ())
        fork.arms[1] = Way(fork.base, fork.open()), outcome.without(Exit.NORMAL)
        fork.suspend(0, fork.open())


def branch(
    condition: bool | Value,
    then: Block,
    otherwise: Block,
    dead: Dead = frozenset(),
    *,
    otherwise_is_rare: bool = False,
) -> None:
    """`otherwise_is_rare` lets the second arm's variables have other types, at the price of an
    error when that arm has run and one of them is read."""
    if isinstance(condition, bool):
        (then if condition else otherwise)()
        return
    fork = Fork(condition, (then, otherwise), otherwise_is_rare=otherwise_is_rare)
    for side, block in enumerate((then, otherwise)):
        region = fork.open()
        outcome = run(block, dead, is_region=True)
        fork.arms[side] = Way(fork.base, region), outcome
    for side in (0, 1):
        (way, outcome), (_, other) = fork.arms[side], fork.arms[1 - side]
        if outcome.exits == {Exit.NORMAL} and other.exits and Exit.NORMAL not in other.exits:
            way.reopen()
            fork.suspend(side, current().region)
            return
    proceed(fork.merge(dead))


def choose(condition: bool | Value, then: Block, otherwise: Block) -> Any:
    """The value of a conditional expression."""
    if isinstance(condition, bool):
        return then() if condition else otherwise()

    def returning(block: Block) -> Block:
        def arm() -> None:
            raise Jump(Outcome.of(Exit.RETURN, block()))

        return arm

    fork = Fork(condition, (then, otherwise), is_statement=False)
    for side, block in enumerate((then, otherwise)):
        region = fork.open()
        outcome = run(returning(block), is_region=True)
        fork.arms[side] = Way(fork.base, region), outcome
    return result_of(fork.merge(frozenset()))


def result_of(outcome: Outcome) -> Any:
    if not outcome.exits:
        raise Jump(RAISED)
    return outcome.result


@contextmanager
def ignoring(dead: Dead) -> Iterator[None]:
    """While a join is made, what only dead variables reach doesn't count."""
    innermost = current().frames[-1:]
    for frame in innermost:
        frame.dead = dead
    yield
    for frame in innermost:
        frame.dead = frozenset()


class Fork:
    def __init__(
        self,
        condition: Value,
        blocks: Sequence[Block],
        *,
        is_statement: bool = True,
        otherwise_is_rare: bool = False,
    ) -> None:
        self.condition, self.otherwise_is_rare = condition, otherwise_is_rare
        self.origin = ops().origin
        self.base = Snapshot([*frames.roots(), *blocks])
        self.join = Join(self.base, "branch", is_statement=is_statement)
        self.arms: dict[int, tuple[Way, Outcome]] = {}

    def open(self) -> Region:
        region = Region(current().region, base=self.base, condition=self.condition)
        return current().enter(region)

    def suspend(self, side: int, region: Region) -> None:
        self._open_arm = side, region
        current().forks.append(self)
        if len(current().forks) > _MOST_OPEN_BRANCHES:
            raise unsupported(
                f"more than {_MOST_OPEN_BRANCHES} jumps on data follow one another. Loop over a "
                "range or an array, so that the loop needn't be copied out"
            )

    def close(self, outcome: Outcome, dead: Dead) -> Outcome:
        side, region = self._open_arm
        self.arms[side] = Way(self.base, region), outcome
        return self.merge(dead)

    def merge(self, dead: Dead) -> Outcome:
        for side in (0, 1):
            if not self.arms[side][1].exits:
                return self._without_arm(side)
        (first, one), (second, other) = self.arms[0], self.arms[1]
        join, trace = self.join, current()
        given: list[dict[Key, Any]] = [dict(one.passed()), dict(other.passed())]
        for key in (CODE, RESULT):
            join.templates[key] = widened(Same(given[0][key], first), given[1][key], second)
        for slot in [*join.live_slots(first, dead), *join.live_slots(second, dead)]:
            join.templates[slot] = self._template(slot, given[1])
        if any(isinstance(template, Conflict) for template in join.templates.values()):
            trace.suspects.append(self.condition)
        for way in (first, second):
            join.add_cells(way)
        packed = [join.pack(way, g) for way, g in zip((first, second), given, strict=True)]
        sharing = Sharing(*packed)
        for way, path in zip((first, second), packed, strict=True):
            with way.resumed():
                trace.region.graph.results = [*path.values, *sharing.flags_on(path)]
        results, count = self._emit(), len(packed[0].values)
        with ignoring(dead):
            passed, made = join.unpack(results[:count])
        sharing.apply(made, join.uncertainty, sharing.by_pair(results[count:]))
        for way in (first, second):
            way.pass_on_frozen()
        return Outcome.among(one.exits | other.exits, passed[CODE], passed[RESULT])

    def _template(self, slot: Slot, second_given: dict[Key, Any]) -> Any:
        first, second = self.arms[0][0], self.arms[1][0]
        template, kept = widened_at(slot, None, first, second), first.get(slot)
        may_drop = self.otherwise_is_rare and self.base.is_variable(slot) and kept is not UNBOUND
        if isinstance(template, Conflict) and may_drop:
            second_given[slot] = UNBOUND
            # Only an array or a number has a flag to say that it is missing.
            partial = widened(Same(kept, first), UNBOUND, second)
            return partial if is_all_leaves(partial) else template
        return template

    def _emit(self) -> tuple[Value, ...]:
        builder = current().region.ops
        builder.origin = self.origin
        regions = [way.region.graph for way, _ in (self.arms[0], self.arms[1]) if way.region]
        return builder.emit_all(P.if_, [self.condition], {}, regions)

    def _without_arm(self, raising: int) -> Outcome:
        """One arm always raises, so the other's nodes can simply follow the branch."""
        way, outcome = self.arms[1 - raising]
        self.arms[1 - raising] = Way(self.base, self.open()), NORMAL
        self._emit()
        way.reopen()
        current().dissolve()
        return outcome
