"""What is to be exported, as the frontends leave it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sorus.ir.dtypes import Array
from sorus.ir.graph import Module
from sorus.native.abi import aligned_size


class Stored(NamedTuple):
    """A tensor of the state."""

    #: As checkpoints have it.
    name: str
    #: The same for C, where the learning rate goes by its public name.
    public_name: str
    value: Array
    is_python_number: bool = False


class Shown(NamedTuple):
    """A scalar in a message: which 64-bit operand holds it, and NumPy's letter for its kind."""

    operand: int
    kind: str


@dataclass
class EntryPoint:
    """The parameters of `module` are the caller's inputs, and then the state that it uses."""

    name: str
    module: Module
    #: For each of those last, its place in the plan's state.
    state: list[int] = field(default_factory=list)
    #: The inputs that C passes as an integer, and the module takes as the size of an empty array.
    sizing: set[int] = field(default_factory=set)
    #: The user's name for each symbol that has another in the module.
    symbol_names: dict[str, str] = field(default_factory=dict)
    #: For each callback of a `host` node, the message of its error.
    raises: dict[int, list[str | Shown]] = field(default_factory=dict)


class Plan(NamedTuple):
    entries: Sequence[EntryPoint]
    state: Sequence[Stored] = ()

    @property
    def state_offsets(self) -> list[int]:
        """Where each tensor starts in the state's memory, and then where the last ends."""
        sizes = (aligned_size(stored.value.nbytes) for stored in self.state)
        return list(itertools.accumulate(sizes, initial=0))
