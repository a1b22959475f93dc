"""Adding operators and rewrite rules. docs/extending.md has worked examples."""

from sorus.extend import kernel
from sorus.extend.operators import Operator, Type
from sorus.extend.patterns import anything, constant, none_of, one_of, op
from sorus.extend.rules import parameter, rewritten, rule

__all__ = [
    "Operator",
    "Type",
    "anything",
    "constant",
    "kernel",
    "none_of",
    "one_of",
    "op",
    "parameter",
    "rewritten",
    "rule",
]
