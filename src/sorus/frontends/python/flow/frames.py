"""The variables of the functions being traced. Rewriting puts each in a closure cell."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

from sorus.frontends.python.trace import current


def cells_of(function: Callable[..., Any]) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


class Frame:
    def __init__(
        self, variables: Callable[[], Any], body: Callable[..., Any], dead_at_return: Iterable[str]
    ) -> None:
        #: The function's own variables, and those of the functions around it.
        self.variables = cells_of(variables)
        self.free = [cell for name, cell in cells_of(body).items() if name not in self.variables]
        self.body, self.name = body, body.__code__.co_name
        #: Equal for the calls of one closure.
        self.identity = id(body.__code__), *map(id, self.free)
        self.region = current().region
        self.dead_at_return = self.cell_ids(dead_at_return)
        #: The cells of the variables that nothing reads after the join being made.
        self.dead: frozenset[int] = frozenset()
        #: What its running loops take their items from, which no variable may hold any more.
        self.iterated: list[Any] = []

    def cell_ids(self, names: Iterable[str]) -> frozenset[int]:
        return frozenset(id(self.variables[name]) for name in names if name in self.variables)


@contextmanager
def entered(frame: Frame) -> Iterator[None]:
    stack = current().frames
    stack.append(frame)
    try:
        yield
    finally:
        stack.pop()


def roots() -> list[Any]:
    """All that the rest of the current function can reach, and all that its callers can."""
    return [x for frame in current().frames for x in (frame.body, *frame.variables.values())]


def live_objects() -> list[Any]:
    stack = current().frames
    cells = [(frame, cell) for frame in stack for cell in frame.variables.values()]
    live = [cell for frame, cell in cells if id(cell) not in frame.dead]
    return [*live, *(x for frame in stack for items in frame.iterated for x in _sources(items))]


def _sources(x: Any) -> list[Any]:
    """The containers behind an iterator such as `enumerate(zip(a, b))`."""
    if not isinstance(x, Iterator | tuple):
        return [x]
    return [source for inner in gc.get_referents(x) for source in _sources(inner)]


def variable_name(cell_id: int) -> str:
    for frame in reversed(current().frames):
        for name, cell in (cells_of(frame.body) | frame.variables).items():
            if id(cell) == cell_id:
                return name
    return "a variable"
