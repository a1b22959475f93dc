"""The variables of the functions being traced. Rewriting puts each in a closure cell."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.flow.state import Snapshot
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
        #: What may be in use though no variable holds it any more, such as a loop's iterator.
        self.held: list[Any] = []

    def cell_ids(self, names: Iterable[str]) -> frozenset[int]:
        return frozenset(id(self.variables[name]) for name in names if name in self.variables)


@contextmanager
def entered(frame: Frame) -> Iterator[None]:
    stack = current().frames
    stack.append(frame)
    try:
        if frame.body.__code__ in current().choices.watched:
            hold_everything()
        yield
    finally:
        stack.pop()


def hold_everything() -> None:
    """Take each container that exists now to be in use until the current function returns."""
    frame = current().frames[-1]
    own = frame.cell_ids(frame.variables)
    frame.held += [x for key, (x, _) in Snapshot(roots()).saved.items() if key not in own]


def watch_caller() -> None:
    """A half-evaluated expression, such as `(d, f())`, may hold any container that is older than
    the call. Finding those at every call would be slow, so the trace starts again when it matters.
    """
    stack, watched = current().frames, current().choices.watched
    if len(stack) > 1 and stack[-1].body.__code__ not in watched:
        watched.add(stack[-1].body.__code__)
        raise Retrace


def roots() -> list[Any]:
    """All that the rest of the current function can reach, and all that its callers can."""
    return [x for frame in current().frames for x in (frame.body, *frame.variables.values())]


def live_objects() -> list[Any]:
    stack = current().frames
    cells = [(frame, cell) for frame in stack for cell in frame.variables.values()]
    live = [cell for frame, cell in cells if id(cell) not in frame.dead]
    return [*live, *(x for frame in stack for x in frame.held)]


def variable_name(cell_id: int) -> str:
    for frame in reversed(current().frames):
        for name, cell in (cells_of(frame.body) | frame.variables).items():
            if id(cell) == cell_id:
                return name
    return "a variable"
