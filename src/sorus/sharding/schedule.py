"""The order in which a pipeline's stages take the micro-batches."""

from collections.abc import Mapping
from typing import NamedTuple


class Task(NamedTuple):
    is_backward: bool
    batch: int


class Span(NamedTuple):
    task: Task
    start: float
    end: float


def in_flight(stage: int, stages: int, batches: int) -> int:
    """How many micro-batches a stage has begun and not finished, at most."""
    return min(stages - stage, batches)


def tasks_of(stage: int, stages: int, batches: int) -> list[Task]:
    """Enough forward passes to fill the later stages, and then one backward and one forward."""
    ahead = in_flight(stage, stages, batches)
    tasks = [Task(False, batch) for batch in range(ahead)]
    for batch in range(batches):
        tasks += [Task(True, batch), Task(False, batch + ahead)][: 1 + (batch + ahead < batches)]
    return tasks


def timeline(
    ready: list[float], durations: Mapping[tuple[int, bool], float], batches: int
) -> list[list[Span]]:
    """When each stage runs its tasks, given when it is ready and how long each pass takes."""
    stages, clocks = len(ready), list(ready)
    waiting = [tasks_of(stage, stages, batches)[::-1] for stage in range(stages)]
    spans: list[list[Span]] = [[] for _ in ready]
    ends: dict[tuple[int, Task], float] = {}
    while any(waiting):
        for stage, tasks in enumerate(waiting):
            if not tasks:
                continue
            task = tasks[-1]
            source = stage + 1 if task.is_backward else stage - 1
            if (arrival := ends.get((source, task)) if 0 <= source < stages else 0) is not None:
                start = max(clocks[stage], arrival)
                clocks[stage] = ends[stage, task] = start + durations[stage, task.is_backward]
                spans[stage].append(Span(tasks.pop(), start, clocks[stage]))
    return spans
