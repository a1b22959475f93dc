"""Timing calls, alone and against each other."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Call = Callable[[], object]
Progress = Callable[[str], None]

ROUNDS = 7
BLOCK_SECONDS = 0.3
#: An engine's threads spin for a while after a call, and would steal a core from the next engine.
PAUSE_SECONDS = 0.3


class Pace(NamedTuple):
    block_seconds: float
    pause_seconds: float
    clock: Callable[[], float] = time.perf_counter


class Race(NamedTuple):
    seconds: float
    rival_seconds: float
    #: For each round, the rival's time over ours: above 1, we were faster.
    speedups: list[float]

    @staticmethod
    def of(ours: Sequence[float], theirs: Sequence[float]) -> "Race":
        """From the seconds that each took in each round."""
        speedups = [their / our for our, their in zip(ours, theirs, strict=True)]
        return Race(statistics.median(ours), statistics.median(theirs), speedups)

    @property
    def speedup(self) -> float:
        return statistics.median(self.speedups)


def _quiet(stage: str) -> None:
    pass


def _usual_pace() -> Pace:
    return Pace(BLOCK_SECONDS, PAUSE_SECONDS)


def block(call: Call, pace: Pace | None = None) -> list[float]:
    """The seconds that each call took, in a block of at least one."""
    times: list[float] = []
    seconds, _, clock = pace or _usual_pace()
    end = clock() + seconds
    while (start := clock()) < end or not times:
        call()
        times.append(clock() - start)
    return times


def repeat(call: Call, rounds: int = ROUNDS, progress: Progress = _quiet) -> list[float]:
    """The seconds that each call took, in all rounds."""
    return [seconds for _ in _announced(rounds, progress) for seconds in block(call)]


def race(
    call: Call,
    rivals: Sequence[Call],
    rounds: int = ROUNDS,
    progress: Progress = _quiet,
    pace: Pace | None = None,
) -> list[Race]:
    """One result for each rival. All take turns in blocks, so that a machine whose speed drifts
    treats them alike."""
    contenders, pace = [call, *rivals], pace or _usual_pace()
    medians: list[list[float]] = [[] for _ in contenders]
    for _ in _announced(rounds, progress):
        for contender, own in zip(contenders, medians, strict=True):
            time.sleep(pace.pause_seconds)
            own.append(statistics.median(block(contender, pace)))
    return [Race.of(medians[0], theirs) for theirs in medians[1:]]


def _announced(rounds: int, progress: Progress) -> Iterator[None]:
    for number in range(rounds):
        progress(f"timing, round {number + 1} of {rounds}")
        yield
