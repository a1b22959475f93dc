"""What a program does, in order: kernel launches, checks and control flow, over buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Node, Origin
from sorus.ir.primitive import Message
from sorus.schedule.buffers import Buffer
from sorus.schedule.views import View


@dataclass(eq=False, kw_only=True)
class Step:
    origin: Origin = ()
    #: The node that it helps to compute, for reports.
    node: Node | None = None
    reads: Sequence[View] = ()
    writes: Sequence[View] = ()
    blocks: Sequence[Block] = ()

    @property
    def may_stop(self) -> bool:
        """Whether the program's own checks, or its host, can end the call here."""
        if isinstance(self, Launch):
            return self.may_fail
        inner = (step.may_stop for block in self.blocks for step in block.steps)
        return isinstance(self, Check | Bind | Call | Host) or any(inner)

    def touched(self) -> Iterator[Buffer]:
        yield from (view.buffer.root for view in (*self.reads, *self.writes))
        for block in self.blocks:
            for step in block.steps:
                yield from step.touched()


@dataclass(eq=False, kw_only=True)
class Launch(Step):
    #: The backend's description of the code to run.
    kernel: Hashable
    name: str
    flops: Dim = 0
    #: Pairs (written, read) that the kernel would let share memory.
    may_share: Sequence[tuple[Buffer, Buffer]] = ()
    #: Whether sharing memory, if it may, would leave it nothing to do.
    is_copy: bool = False
    may_fail: bool = False
    #: Whether the backend writes its code in place of a call to it.
    is_inline: bool = False
    scratch: Buffer | None = None


@dataclass(eq=False, kw_only=True)
class Check(Step):
    """Fail unless a size is zero."""

    zero: Dim
    message: Message


@dataclass(eq=False, kw_only=True)
class Limit(Step):
    """Fail if a shape has too many elements. After this, its addresses can't overflow."""

    shape: Shape


@dataclass(eq=False, kw_only=True)
class Bind(Step):
    """Give a symbol the value of the scalar that is read."""

    symbol: str


class Branch(Step):
    """Run the first block if the scalar that is read is true, and the second otherwise."""


class Loop(Step):
    """Run the block for as long as the scalar that is read is true."""


@dataclass(eq=False, kw_only=True)
class Repeat(Step):
    """Run the block `count` times, with a symbol that counts from 0."""

    count: Dim
    symbol: str


@dataclass(eq=False, kw_only=True)
class Host(Step):
    """Hand the row-major views that are read to the host's callback of this number."""

    number: int


@dataclass(eq=False, kw_only=True)
class Stash(Step):
    """Copy the row-major view that is read into a stash, from the element that is read second."""

    number: int


@dataclass(eq=False, kw_only=True)
class Unstash(Step):
    """Fill the row-major view that is written from a stash."""

    number: int


class Keep(Step):
    """Do nothing, but keep what is read from being overwritten any earlier."""


@dataclass(eq=False, kw_only=True)
class Call(Step):
    """Run a routine, whose inputs are the views read and whose outputs are the views written."""

    callee: Routine


@dataclass(eq=False, kw_only=True)
class Publish(Step):
    """Tell the caller the shape and address of an output whose size depends on data."""

    output: int


@dataclass(eq=False)
class Block:
    steps: list[Step] = field(default_factory=list)
    #: The arena buffers that live no longer than one run of this block.
    locals: list[Buffer] = field(default_factory=list)

    def walk(self) -> Iterator[Block]:
        yield self
        for step in self.steps:
            for block in step.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Routine:
    inputs: list[View] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    #: The inputs that it writes to.
    overwritten: list[View] = field(default_factory=list)
    body: Block = field(default_factory=Block)


@dataclass(eq=False)
class Schedule:
    main: Routine
    callees: list[Routine]
    input_symbols: list[str]

    @property
    def routines(self) -> list[Routine]:
        return [self.main, *self.callees]

    def blocks(self) -> Iterator[Block]:
        for routine in self.routines:
            yield from routine.body.walk()

    def launches(self) -> Iterator[Launch]:
        for block in self.blocks():
            yield from (step for step in block.steps if isinstance(step, Launch))
