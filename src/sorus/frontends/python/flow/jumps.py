"""How a block ends: normally, or by `continue`, `break`, `return` or `raise`."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.frontends.python.choices import Signal
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import python_number
from sorus.ir.dtypes import i64
from sorus.ir.graph import Value

#: The names under which an outcome passes through a join.
CODE, RESULT = "the way that the block ends", "the result"


class Exit(enum.IntEnum):
    NORMAL = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


class Outcome(NamedTuple):
    #: The ways that it may end. There are none if it always raises.
    exits: frozenset[Exit]
    #: Which of them it is: an int, which is traced if there are several.
    code: Any = 0
    result: Any = UNBOUND

    @staticmethod
    def of(exit_: Exit, result: Any = UNBOUND) -> Outcome:
        return Outcome(frozenset({exit_}), int(exit_), result)

    @staticmethod
    def among(exits: frozenset[Exit], code: Any, result: Any) -> Outcome:
        return Outcome(exits, int(min(exits)) if len(exits) == 1 else code, result)

    @staticmethod
    def either(condition: bool | Value, if_true: Exit, if_false: Exit) -> Outcome:
        if isinstance(condition, bool):
            return Outcome.of(if_true if condition else if_false)
        builder = ops()
        code = builder.apply(P.where, condition, builder.scalar(if_true, i64), int(if_false))
        return Outcome(frozenset({if_true, if_false}), python_number(code))

    def passed(self) -> Mapping[Any, Any]:
        return {CODE: self.code, RESULT: self.result}

    def is_(self, exit_: Exit) -> bool | Value:
        if exit_ not in self.exits or len(self.exits) == 1:
            return exit_ in self.exits
        return ops().apply(P.equal, self.code.value, int(exit_))

    def without(self, exit_: Exit) -> Outcome:
        """The outcome where it is known to be something else."""
        return Outcome.among(self.exits - {exit_}, self.code, self.result)

    def absorbing(self, exit_: Exit) -> Outcome:
        """The outcome past the place that a jump goes to."""
        if exit_ not in self.exits:
            return self
        exits = self.exits - {exit_} | {Exit.NORMAL}
        if len(exits) == 1:
            return NORMAL
        here = self.is_(exit_)
        code = ops().apply(P.where, here, int(Exit.NORMAL), self.code.value)
        return Outcome(exits, python_number(code), self.result)


NORMAL = Outcome.of(Exit.NORMAL)
RAISED = Outcome(frozenset())


class Jump(Signal):
    """Leaves the statements that an outcome skips."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
