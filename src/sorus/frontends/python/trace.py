"""The module under construction, and the place in it where operations go."""

from __future__ import annotations

import linecache
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from sorus.errors import SorusError, UnsupportedError
from sorus.frontends.python.choices import Choices
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph, Module, Node, Origin, Value
from sorus.ir.types import TensorType
from sorus.primitives import Ops

if TYPE_CHECKING:
    from sorus.frontends.python.tracer import Cell, Contents

_Error = TypeVar("_Error", bound=SorusError)
_local = threading.local()


class UserGlobals(dict[str, Any]):
    """The globals of traced code. This is how its frames are told from ours."""


class Region:
    """A graph being traced: the main one, a branch, a loop body or a function."""

    def __init__(self, parent: Region | None, param_types: Iterable[TensorType] = ()) -> None:
        self.parent = parent
        self.graph = Graph(param_types)
        self.ops = Ops(self.graph)
        self.is_open = False
        #: The region that took over this one's nodes, if one has.
        self.heir: Region | None = None
        #: What each cell held before its first write in this region.
        self.overwritten: dict[Cell, Contents] = {}
        #: The computed integers that have been made sizes here.
        self.sizes: dict[Value, Dim] = {}
        #: In the body of a counted loop: its index, which lies below its count.
        self.counter: tuple[Sym, Dim] | None = None

    @property
    def is_visible(self) -> bool:
        return self.heir.is_visible if self.heir else self.is_open

    def lineage(self) -> Iterator[Region]:
        region: Region | None = self
        while region:
            yield region
            region = region.parent


class Trace:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.main = self.region = Region(None)
        self.main.is_open = True
        self.module = Module(self.main.graph, [], [])
        #: What each `host` node calls.
        self.callbacks: list[Callable[..., Any]] = []
        #: The path of each input that is a Python number, and of each symbolic input size.
        self.number_paths: dict[Value, str] = {}
        self.size_paths: dict[str, list[str]] = {}
        #: The site of the loop or function that a native node, body or index came from.
        self.sites: dict[Node | Value | str, Hashable] = {}
        #: Whether the result would differ if an argument were not row-major.
        self.relies_on_order = False
        #: Makes text that stands for a run-time value, where text is only printed or raised.
        self.deferred_text: Callable[..., str] | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _local.trace = active_trace(), self
        try:
            yield
        finally:
            _local.trace = outer
            for region in self.region.lineage():
                region.is_open = False

    def enter(self, region: Region) -> Region:
        assert region.parent is self.region
        self.region, region.is_open = region, True
        return region

    def leave(self) -> Region:
        region = self.region
        assert region.parent is not None
        self.region, region.is_open = region.parent, False
        return region


def active_trace() -> Trace | None:
    return getattr(_local, "trace", None)


def current() -> Trace:
    trace = active_trace()
    if trace is None:
        raise UnsupportedError(
            "a traced array was used after its function had been compiled. Return the value "
            "from the function instead of storing it elsewhere"
        )
    return trace


def ops() -> Ops:
    """The builder for the current region, set to blame the user's current line."""
    builder = current().region.ops
    builder.origin = origin() or builder.origin
    return builder


def origin() -> Origin:
    frame: FrameType | None = sys._getframe(1)
    while frame and not isinstance(frame.f_globals, UserGlobals):
        frame = frame.f_back
    return (place(frame.f_code.co_filename, frame.f_lineno),) if frame else ()


def place(filename: str, line: int) -> str:
    text = linecache.getline(filename, line).strip()
    return f"{filename}, line {line}, in `{text}`" if text else f"{filename}, line {line}"


def blamed(kind: type[_Error], message: str) -> _Error:
    """An error that names the user's current line."""
    return kind(": ".join((*origin(), message)))


def unsupported(message: str) -> UnsupportedError:
    return blamed(UnsupportedError, message)
