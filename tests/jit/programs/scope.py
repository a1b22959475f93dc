"""What a statement being written can use, and the choices that hold for a whole program."""

import dataclasses
import enum
import random
from typing import NamedTuple

import numpy as np
from jit.programs.kinds import Term


class Sharing(enum.Enum):
    """A write to memory that is shared on some paths only may be refused. Most programs keep clear
    of that, in one of two ways."""

    #: Variables share memory freely, and nothing writes.
    NO_WRITES = enum.auto()
    #: A variable that is rebound always gets a new array, and has no named views.
    OWNED = enum.auto()
    ANY = enum.auto()


@dataclasses.dataclass
class Plan:
    """The first of any options is the simplest, which is the way that Hypothesis shrinks."""

    random: random.Random
    sharing: Sharing
    #: Only float64 and differentiable functions, with no effects.
    is_smooth: bool
    #: Whether expressions are little more than variables, so that many of them share memory.
    is_bare: bool = False
    dtypes: list[np.dtype] = dataclasses.field(default_factory=list)
    #: The names of the simple and of the nesting statements to pick from.
    mixes: list[list[str]] = dataclasses.field(default_factory=list)
    #: How many sets of sizes a term must be valid for.
    probes: int = 0
    #: How many more statements to write.
    budget: int = 0

    def between(self, low, high):
        return self.random.randint(low, high)

    def chance(self, percent):
        return self.between(0, 99) >= 100 - percent

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]


class Box(NamedTuple):
    """A container whose entries are all of one kind."""

    name: str
    style: str
    entries: tuple[Term, ...]
    can_rebind: bool


class Callee(NamedTuple):
    name: str
    #: Code for an argument that is always the same, or else a term whose kind it has.
    parameters: tuple[str | Term, ...]
    result: Term
    #: Whether a first argument limits its recursion.
    takes_depth: bool = False


@dataclasses.dataclass
class Scope:
    #: The start of the names of this function's variables.
    prefix: str
    variables: list[Term] = dataclasses.field(default_factory=list)
    boxes: list[Box] = dataclasses.field(default_factory=list)
    callees: list[Callee] = dataclasses.field(default_factory=list)
    #: A term like each of the function's results.
    results: list[Term] = dataclasses.field(default_factory=list)
    names: int = 0
    depth: int = 0
    in_loop: bool = False

    def inner(self, **changes):
        """What a block defines ends with it, so its siblings use the same names for other kinds."""
        lists = {key: list(getattr(self, key)) for key in ("variables", "boxes", "callees")}
        return dataclasses.replace(self, **{"depth": self.depth + 1, **lists, **changes})

    def new_name(self):
        self.names += 1
        return f"{self.prefix}{self.names}"

    def define(self, kind, *, can_write=False, can_rebind=False):
        can_write &= kind.is_array
        self.variables.append(Term(self.new_name(), kind, kind.is_array, can_write, can_rebind))
        return self.variables[-1]
