"""The module under construction, and the place in it where operations go."""

from __future__ import annotations

import abc
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sorus.errors import SorusError, UnsupportedError
from sorus.frontends.blame import place
from sorus.frontends.python.choices import Choices
from sorus.frontends.python.containers import is_library, is_traced_package
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph, Module, Node, Origin, Value
from sorus.ir.types import TensorType
from sorus.primitives import Ops

if TYPE_CHECKING:
    from sorus.frontends.python.flow.branches import Fork
    from sorus.frontends.python.flow.frames import Frame
    from sorus.frontends.python.flow.recursion import Recursion
    from sorus.frontends.python.flow.state import Snapshot
    from sorus.frontends.python.flow.templates import Conflict
    from sorus.frontends.python.text import Piece
    from sorus.frontends.python.tracer import Cell, Contents, Tracer

_Error = TypeVar("_Error", bound=SorusError)
_local = threading.local()


class UserGlobals(dict[str, Any]):
    """The globals of traced code. This is how its frames are told from ours."""


class Outside(NamedTuple):
    """The copy of one of the caller's containers that traced code works on."""

    holder: Any
    path: str
    initial: dict[Any, Any]
    #: For an object or a module, whose copy holds only what was written: how to get the rest.
    fetch: Callable[[Any], Any] | None = None
    #: What `fetch` has given so far.
    read: dict[Any, Any] | None = None


class Region:
    """A graph being traced: the main one, a branch, a loop body or a function."""

    def __init__(
        self,
        parent: Region | None,
        param_types: Iterable[TensorType] = (),
        *,
        base: Snapshot | None = None,
        condition: Value | None = None,
    ) -> None:
        self.parent = parent
        #: The Python state before it, if it may run any other number of times than once.
        self.base = base
        #: For an arm of a branch, what the branch tests.
        self.condition = condition
        self.graph = Graph(param_types)
        self.ops = Ops(self.graph)
        self.is_open = False
        #: The region that took over this one's nodes, if one has.
        self.heir: Region | None = None
        #: What each cell held before its first write in this region.
        self.overwritten: dict[Cell, Contents] = {}
        #: The computed integers that have been made sizes here.
        self.sizes: dict[Value, Dim] = {}
        #: For a transformed function: its arguments, each with the parameter that stands for it.
        self.arguments: list[tuple[Tracer, Tracer]] = []
        #: The symbols that mean nothing outside it.
        self.symbols: set[str] = set()
        #: Containers that must not change, by id: each with its entries, and the error if it does.
        self.frozen: dict[int, tuple[Any, dict[Any, Any], str]] = {}
        #: In the body of a counted loop: its index, which lies below its count.
        self.counter: tuple[Sym, Dim] | None = None

    @property
    def home(self) -> Region:
        return self.heir.home if self.heir else self

    @property
    def is_visible(self) -> bool:
        return self.home.is_open

    def discard(self) -> None:
        self.graph.results = ()
        for node in self.graph:
            node.erase()

    def lineage(self) -> Iterator[Region]:
        region: Region | None = self
        while region:
            yield region
            region = region.parent


class Trace(abc.ABC):
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.main = self.region = Region(None)
        self.main.is_open = True
        self.module = Module(self.main.graph, [], [])
        self.last_origin: Origin = ()
        #: What each `host` node calls.
        self.callbacks: list[Callable[..., Any]] = []
        #: The path of each input that is a Python number, and of each symbolic input size.
        self.number_paths: dict[Value, str] = {}
        self.size_paths: dict[str, list[str]] = {}
        #: The site of the loop or function that a native node, body or index came from.
        self.sites: dict[Node | Value | str, Hashable] = {}
        #: The arrays for which the result would differ if they were not row-major.
        self.relies_on_order: set[Cell] = set()
        #: The memory of the caller's arrays, and the copies of the caller's containers, by id.
        self.input_cells: set[Cell] = set()
        self.outside: dict[int, Outside] = {}

        self.frames: list[Frame] = []
        #: Whether the first of those is the function that is being compiled.
        self.has_rewritten_root = False
        #: The branches that stay open because one arm has jumped.
        self.forks: list[Fork] = []
        self.recursions: list[Recursion] = []
        #: How many copies the enclosing loops make of what is being traced.
        self.copies = 1
        #: Why each variable that a join has deleted could not be kept, by name.
        self.conflicts: dict[str, str] = {}
        #: The same by the id of its cell, which is kept. Later joins must not take it for one that
        #: was never assigned.
        self.lost: dict[int, tuple[Any, Conflict]] = {}
        #: For the id of a container that a join has frozen, all that it may be, by id.
        self.look_alikes: dict[int, dict[int, Any]] = {}
        #: The conditions and loops at which that happened.
        self.suspects: list[Value] = []
        self.suspect_loops: list[Hashable] = []
        #: The exceptions of the user's `raise` statements, each with its place.
        self.raised: list[tuple[BaseException, Origin]] = []
        #: The classes of those that are now raised at run time.
        self.run_time_errors: list[type[BaseException]] = []
        #: What each mark in a text stands for.
        self.pieces: list[Piece] = []

    @abc.abstractmethod
    def captured(self, x: Any, path: str) -> Any:
        """The traced copy of an object of the user's that came by way of a library."""

    def adopted(self, function: Any) -> Any:
        """The same for what may be a function of the user's."""
        if type(function) is MethodType:
            inner = self.adopted(function.__func__)
            return function if inner is function.__func__ else MethodType(inner, function.__self__)
        if type(function) is not FunctionType or is_library(function.__globals__.get("__name__")):
            return function
        return self.captured(function, function.__qualname__)

    @abc.abstractmethod
    def raise_at_run_time(self, error: BaseException) -> None:
        """Make the program stop here, and the call raise `error`."""

    @abc.abstractmethod
    def return_at_run_time(self, result: Any) -> None:
        """Make the program stop here, and the call return `result`."""

    @property
    def is_in_outermost_function(self) -> bool:
        """Whether a `return` here gives the result of the whole call."""
        return len(self.frames) == 1 and self.has_rewritten_root and not self.recursions

    def is_raised_by_user(self, error: BaseException) -> bool:
        return any(error is raised for raised, _ in self.raised)

    def explained(self, error: BaseException) -> BaseException:
        """A variable that a join has deleted shows up as a `NameError`."""
        if not isinstance(error, NameError) or error.name not in self.conflicts:
            return error
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        message = f"{place(frame.f_code.co_filename, line)}: {self.conflicts[error.name]}"
        return UnsupportedError(message).with_traceback(error.__traceback__)

    def progress(self) -> object:
        """Something that changes when a node is added."""
        return self.region, self.region.graph.last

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

    def dissolve(self) -> None:
        """Leave the region, and move all that it holds into its parent."""
        region = self.leave()
        heir = region.heir = self.region
        for node in region.graph:
            region.graph.unlink(node)
            heir.graph.insert(node)
        heir.overwritten = region.overwritten | heir.overwritten
        heir.sizes |= region.sizes
        heir.symbols |= region.symbols
        heir.frozen |= region.frozen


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
    builder.origin = origin()
    return builder


def origin() -> Origin:
    """The user's current line or, once their function has returned, their last one."""
    frame: FrameType | None = sys._getframe(1)
    trace = active_trace()
    if trace is None:
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "sorus":
            frame = frame.f_back
        return (place(frame.f_code.co_filename, frame.f_lineno),) if frame else ()
    while frame and not is_users(frame):
        frame = frame.f_back
    if frame:
        trace.last_origin = (place(frame.f_code.co_filename, frame.f_lineno),)
    return trace.last_origin


def is_users(frame: FrameType) -> bool:
    names = frame.f_globals
    return isinstance(names, UserGlobals) and not is_traced_package(names.get("__name__"))


def blamed(kind: type[_Error], message: str) -> _Error:
    """An error that names the user's current line."""
    return kind(": ".join((*origin(), message)))


def unsupported(message: str) -> UnsupportedError:
    return blamed(UnsupportedError, message)
