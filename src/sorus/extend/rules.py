"""Users' rewrite rules. They run while tracing, so what they build enters the cache's key."""

from __future__ import annotations

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sorus import rewrite
from sorus.compiled.dispatch import check_callable, compiled
from sorus.errors import InputError, InternalError, TypingError
from sorus.extend.patterns import Pattern
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.flow.lifting import called_from
from sorus.frontends.python.known import concrete
from sorus.frontends.python.trace import blamed, current, ops
from sorus.frontends.python.tracer import Tracer
from sorus.frontends.python.transforming.splicing import spliced
from sorus.frontends.python.transforming.subgraph import Subgraph, call, standing_for
from sorus.ir.dtypes import Array
from sorus.ir.graph import Node, Value
from sorus.primitives import Ops
from sorus.transforms.cloning import splice

Function = Callable[..., Any]
_local = threading.local()


class Rule:
    def __init__(self, pattern: Pattern, replace: Function) -> None:
        self._pattern, self._replace = pattern, replace
        self.name = getattr(replace, "__name__", "rule")
        #: The arrays that `parameter` has made, by name. Each call reads them anew.
        self.parameters: dict[str, Array] = {}
        #: The number of each match that has parameters: by its place, and its turn there.
        self._matches: dict[tuple[str, int], int] = {}

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def _compiled(self) -> rewrite.Rule:
        turns: Counter[str] = Counter()

        def replace(builder: Ops, root: Node, /, **named: Value) -> Value | None:
            def block(tracers: list[Tracer]) -> Any:
                return call(self._replace, **dict(zip(named, tracers, strict=True)))

            where = "".join(root.origin[:1])
            outer, _local.match = vars(_local).get("match"), (self, (where, turns[where]))
            try:
                found = spliced(builder, f"the rule {self.name!r}", list(named.values()), block)
            finally:
                _local.match = outer
            if set(found) - {""}:
                raise blamed(TypingError, f"the rule {self.name!r} must return one array, or None")
            turns[where] += bool(found)
            return found.get("")

        return rewrite.Rule(self.name, self._pattern._compiled, replace)


def rule(pattern: Pattern) -> Callable[[Function], Rule]:
    """Make a rule of a NumPy function, which takes the pattern's named values. It returns what
    replaces the match, with the same dtype and shape, or None to leave it."""
    if not isinstance(pattern, Pattern) or not pattern._is_rooted:
        raise InputError("a rule's pattern must be an op(...), or a one_of those")

    def decorate(function: Function) -> Rule:
        check_callable(function, "rule")
        return Rule(pattern, function)

    return decorate


def parameter(name: str, default: ArrayLike, *, shared: bool = False) -> Any:
    """Within a rule: an array that starts as `default`, and is kept in the rule's `parameters`.
    Each match has its own, named "name.0", "name.1" and so on, unless it is `shared`."""
    if not vars(_local).get("match"):
        raise blamed(InputError, "parameter() can only be called by a rule")
    owner, match = _local.match
    if not shared:
        name = f"{name}.{owner._matches.setdefault(match, len(owner._matches))}"
    if name not in owner.parameters:
        owner.parameters[name] = np.array(concrete(default, "for a parameter's first value"))
        # The trace may have seen the dict already, as an argument.
        raise Retrace
    return standing_for(current().captured(owner.parameters, f"{owner.name}.parameters")[name])


def rewritten(fn: Function, rules: Rule | Iterable[Rule]) -> Function:
    """`fn`, with the rules applied to all that it does until none matches.

    `grad(rewritten(fn, rules))` rewrites before differentiation, and `rewritten(grad(fn), rules)`
    after it.
    """
    check_callable(fn, "rewritten")
    listed = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if not all(isinstance(item, Rule) for item in listed):
        raise InputError("rewritten needs rules, which the decorator @rule(pattern) makes")
    return compiled(functools.partial(_rewritten, fn, listed), fn)


def _rewritten(fn: Function, rules: tuple[Rule, ...], /, *args: Any, **kwargs: Any) -> Any:
    graph = Subgraph("rewritten")
    graph.trace(lambda: (None, call(fn, *args, **kwargs)), fn, args, kwargs)
    graphs = [graph.graph, *(function.graph for function in called_from(graph.graph.walk()))]
    try:
        rewrite.rewrite_within(graphs, [item._compiled() for item in rules])
    except InternalError as error:
        # The driver blames a rule by name, and these rules are not ours.
        raise TypingError(str(error)) from None
    return graph.finish(splice(ops(), graph.graph))
