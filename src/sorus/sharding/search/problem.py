"""Choose one option for each variable, at the least cost, so that memory never exceeds a limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Table: TypeAlias = NDArray[np.float64]
#: The option of each variable.
Choices: TypeAlias = Sequence[int]


class Term(NamedTuple):
    """A number for each option of one variable, or for each pair of options of two."""

    variables: tuple[int] | tuple[int, int]
    #: Never negative and never changed, so many terms may share one. A cost may be infinite.
    table: Table

    def at(self, choices: Choices) -> float:
        return float(self.table[tuple(choices[variable] for variable in self.variables)])


class Usage(NamedTuple):
    """Bytes that are held from the moment `first` to the moment `last`, both included."""

    term: Term
    first: int
    last: int


@dataclass
class Problem:
    #: How many options each variable has.
    options: list[int] = field(default_factory=list)
    costs: list[Term] = field(default_factory=list)
    usages: list[Usage] = field(default_factory=list)

    def cost(self, choices: Choices) -> float:
        return sum(term.at(choices) for term in self.costs)

    def memory(self, choices: Choices) -> Table:
        """The bytes that are held at each moment."""
        changes = np.zeros(max((usage.last for usage in self.usages), default=0) + 2)
        for term, first, last in self.usages:
            held = term.at(choices)
            changes[first] += held
            changes[last + 1] -= held
        return changes.cumsum()[:-1]
