"""The launch plan: all that the host does in a call, as instructions over a frame of integers.

A frame's words hold sizes and addresses. The user's names and text never enter a formula.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

#: A Python expression over the frame `w`.
Formula: TypeAlias = str

#: The words that every frame starts with. The input sizes follow, and a callee inherits all those.
WEIGHTS, ERROR, FOUND, DEPTH, FIRST_SIZE = range(5)
#: The int64 words at `ERROR`: the number of the first launch that failed, and one number of its.
FAILED_LAUNCH, FAILED_VALUE = range(2)
#: Of every input, output, weight and slot, in bytes: the widest load that a thread can make.
ALIGNMENT = 16
KERNEL_NAME = "kernel"


class Kernel(NamedTuple):
    #: A Python module that defines the Triton function `KERNEL_NAME`.
    text: str
    #: Triton's name for the type of each parameter. All take 64 bits.
    types: Sequence[str]
    #: A power of two that divides each parameter.
    divisors: Sequence[int]
    warps: int
    stages: int


class Message(NamedTuple):
    kind: str
    #: For `str.format`.
    template: str
    values: Formula


class Launch(NamedTuple):
    kernel: int
    #: Its place in the interface's list.
    number: int
    #: The number of programs, which may be 0, and then the kernel's arguments.
    arguments: Formula
    #: Those that `arguments` reads.
    words: list[int]
    #: The earlier launches of its region that it must wait for.
    after: list[int]


class Region(NamedTuple):
    """Launches with nothing for the host to decide between them."""

    launches: list[Launch]
    #: The words of its sizes, but for loops' indices. Each set of values gets a graph of its own.
    sizes: list[int]
    may_fail: bool


class Settle(NamedTuple):
    """If a kernel may have failed since the last time, wait and see."""


class Check(NamedTuple):
    fails: Formula
    message: Message


class Assign(NamedTuple):
    word: int
    value: Formula


class Draw(NamedTuple):
    word: int
    counted: bool


class Fetch(NamedTuple):
    """Wait for an integer in the device's memory."""

    word: int
    address: Formula
    nbytes: int


class Jump(NamedTuple):
    #: From the next instruction.
    distance: int
    condition: Formula = "True"


class Reserve(NamedTuple):
    """Take a stage's memory. The slots of fixed size come first, at offsets from `word`, and each
    other slot has one of the words after that. Stages of one `level` are never needed at once."""

    level: int
    word: int
    fixed_bytes: int
    sizes: Formula


class Outputs(NamedTuple):
    """Allocate the outputs whose shapes follow from the inputs'."""

    positions: list[int]
    words: list[int]
    shapes: Formula


class Publish(NamedTuple):
    """Copy an output whose shape depends on data."""

    position: int
    #: Its address and its shape.
    tensor: Formula


class Call(NamedTuple):
    routine: int
    #: How many levels of the arena are in use.
    levels: int
    addresses: Formula


class Host(NamedTuple):
    #: Its place in the interface's list.
    number: int
    tensors: Formula


class Stash(NamedTuple):
    number: int
    #: An address, the bytes there, and how many of the stash's own to keep.
    extent: Formula


class Unstash(NamedTuple):
    number: int
    #: An address and the bytes there.
    extent: Formula


class Transfer(NamedTuple):
    """Start a collective, or pass a message."""

    ticket: int
    #: "send", "receive", or a method of `transfers.Group`.
    kind: str
    peers: Sequence[int]
    arguments: Formula
    #: The arguments that follow those.
    details: Sequence[str | int]


class Await(NamedTuple):
    ticket: int


Instruction: TypeAlias = (
    Region
    | Settle
    | Check
    | Assign
    | Draw
    | Fetch
    | Jump
    | Reserve
    | Outputs
    | Publish
    | Call
    | Host
    | Stash
    | Unstash
    | Transfer
    | Await
)


class Routine(NamedTuple):
    words: int
    #: The addresses of its inputs start here. A callee's outputs follow them.
    first_argument: int
    instructions: list[Instruction]


class Plan(NamedTuple):
    kernels: list[Kernel]
    #: The first is the main one.
    routines: list[Routine]
    #: By the number that a launch reports, less one.
    failures: list[Message]

    def to_json(self) -> bytes:
        return json.dumps(_tagged(self)).encode()

    @staticmethod
    def from_json(text: bytes) -> Plan:
        plan: Plan = json.loads(text, object_hook=_record)
        return plan


def _tagged(x: Any) -> Any:
    if isinstance(x, list | tuple):
        items = list(map(_tagged, x))
        return {type(x).__name__: items} if hasattr(x, "_fields") else items
    return x


def _record(tagged: dict[str, list[Any]]) -> Any:
    ((name, fields),) = tagged.items()
    return globals()[name](*fields)


class Formulas(dict[Formula, Callable[[list[int]], Any]]):
    """Each as a function of the frame, which is made when it is first needed."""

    def __missing__(self, formula: Formula) -> Callable[[list[int]], Any]:
        self[formula] = eval(f"lambda w: {formula}", {"floordiv": _floordiv})
        return self[formula]


def _floordiv(a: int, b: int) -> int:
    return a // b if b else 0
