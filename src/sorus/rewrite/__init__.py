"""The pattern language, and the driver that applies rules written in it."""

from sorus.rewrite.driver import Budget, rewrite, rewrite_within
from sorus.rewrite.patterns import Pattern, any_of, const, node, scalar, var
from sorus.rewrite.rules import Rule, rule

__all__ = [
    "Budget",
    "Pattern",
    "Rule",
    "any_of",
    "const",
    "node",
    "rewrite",
    "rewrite_within",
    "rule",
    "scalar",
    "var",
]
