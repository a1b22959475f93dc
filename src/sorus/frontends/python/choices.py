"""What tracing learns the hard way. A trace that meets a wrong guess fixes it and starts again."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field


class Signal(BaseException):
    """Passes through the user's code, whose `except` clauses never see it."""


class Retrace(Signal):
    """The choices have changed, so the trace must start again."""


@dataclass
class Choices:
    """Inputs are named by their path from the call, and loops and functions by their site."""

    #: Numbers and symbolic sizes whose values the program needs at compile time.
    fixed: set[str] = field(default_factory=set)
    #: Whether all bools are fixed, for code with no source that may test `flag is True`.
    fixes_flags: bool = False
    #: Integers that decide a shape.
    sizing: set[str] = field(default_factory=set)
    #: Loops and recursive functions that become native control flow.
    native: set[Hashable] = field(default_factory=set)
    #: Those that must be copied out instead.
    unrolled: set[Hashable] = field(default_factory=set)
    #: How many iterations run ahead of a native loop, until its variables' types settle.
    peeled: Counter[Hashable] = field(default_factory=Counter)
    #: Whether each `return` on data ends the program itself, since their results have no one type.
    returns_apart: bool = False
    #: Whether joins record at run time which arrays are the same, so that writes can follow that.
    flags_sharing: bool = False
    #: Functions that note, when they are called, which containers their caller may be holding.
    watched: set[Hashable] = field(default_factory=set)
    #: Why each is not native, or is fixed. This is the error to show if that fails too.
    failures: dict[Hashable, BaseException] = field(default_factory=dict)
