"""Steps that all ranks take together, so that a mistake on one of them is an error on each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from sorus.errors import SorusError
from sorus.mpi import world

_T = TypeVar("_T")


def from_each(function: Callable[[], _T]) -> list[_T]:
    """What `function` returns on each rank. If it raises a `SorusError` on any, all raise that."""
    if world.size() == 1:
        return [function()]
    outcome: _T | SorusError
    try:
        outcome = function()
    except SorusError as error:
        outcome = error
    outcomes: list[Any] = world.gather(outcome)
    errors = {rank: x for rank, x in enumerate(outcomes) if isinstance(x, SorusError)}
    for rank, first in errors.items():
        is_common = len(errors) == len(outcomes) and len(set(map(str, errors.values()))) == 1
        raise first if is_common else type(first)(f"on rank {rank}: {first}")
    return outcomes


def on_each(function: Callable[[], _T]) -> _T:
    """The same, but each rank keeps its own result."""
    own: list[_T] = []
    from_each(lambda: own.append(function()))
    return own[0]


def from_first(function: Callable[[], _T]) -> _T:
    """The same, but only rank 0 calls `function`, and all get its result."""
    return from_each(lambda: [function()] if world.rank() == 0 else [])[0][0]


def difference(descriptions: Sequence[Mapping[str, str]]) -> str | None:
    """The first thing that the ranks describe differently, in words."""
    first = descriptions[0]
    for rank, other in enumerate(descriptions):
        for name in {**first, **other}:
            if (a := first.get(name, "missing")) != (b := other.get(name, "missing")):
                return f"{name or 'the array'} is {a} on rank 0, and {b} on rank {rank}"
    return None
