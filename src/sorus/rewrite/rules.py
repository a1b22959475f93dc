"""A rule is a pattern, and a function that builds what replaces a match."""

from collections.abc import Callable
from dataclasses import dataclass

from sorus.ir.graph import Value
from sorus.rewrite.patterns import Pattern

Replacer = Callable[..., Value | None]


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Pattern
    #: `(ops, root, **named values)` to a value of the root's type, or None to decline. `root` is
    #: the matched node, and `ops` builds just before it. A rule that declines leaves no trace.
    replace: Replacer


def rule(pattern: Pattern) -> Callable[[Replacer], Rule]:
    """Decorate a function to make a rule of it, under the function's name."""
    return lambda function: Rule(function.__name__, pattern, function)
