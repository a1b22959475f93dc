"""Which names a function binds, and which of them are never read again after a statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NONE: Names = frozenset()


def in_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under these, but for the bodies of nested functions and classes."""
    work = list(roots)
    while work:
        node = work.pop()
        yield node
        body = getattr(node, "body", None) if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else None
        hidden = body if isinstance(body, list) else [body]
        work += [child for child in ast.iter_child_nodes(node) if child not in hidden]


def parameters(arguments: ast.arguments) -> list[str]:
    listed = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [arg.arg for arg in [*listed, arguments.vararg, arguments.kwarg] if arg]


def bound(body: Sequence[ast.AST]) -> Names:
    nodes = list(in_scope(body))
    private = {
        name
        for node in nodes
        if isinstance(node, ast.comprehension)
        for name in ast.walk(node.target)
    }
    found: set[str | None] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(None if node in private else node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
        elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.pattern):
            name = getattr(node, "name", None)
            found.add(name if isinstance(name, str) else None)
    return frozenset(filter(None, found))


def declared(body: Sequence[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return frozenset(n for node in in_scope(body) if isinstance(node, kind) for n in node.names)


def contains(roots: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(roots))


def mentioned(*roots: ast.AST | None) -> Names:
    nodes = (node for root in roots if root for node in ast.walk(root))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name))


def only_appended(loop: ast.For) -> Names:
    """The names whose one use in a loop's body is the statement `name.append(item)`."""
    nodes = [node for root in (loop.target, *loop.body) for node in ast.walk(root)]
    receivers = set()
    for node in nodes:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as receiver, "append"))):
                receivers.add(receiver)
    others = {node.id for node in nodes if isinstance(node, ast.Name) and node not in receivers}
    return frozenset(receiver.id for receiver in receivers) - others


class _Targets(NamedTuple):
    """What is live where each kind of jump lands."""

    always: Names = _NONE
    after_loop: Names = _NONE
    loop_head: Names = _NONE


class Liveness:
    """`at[statement]` is what may be read after an `if`, or at the head or the end of a loop."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.at: dict[ast.stmt, Names] = {}
        lazy = (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
        #: What a nested function may read at any time.
        self.captured = mentioned(*(node for node in in_scope(body) if isinstance(node, lazy)))
        if mentioned(*body) & {"locals", "vars", "eval", "exec"}:
            self.captured = mentioned(*body)
        self._block(body, _NONE, _Targets(self.captured))

    def _block(self, body: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(body):
            live = self._before(statement, live, targets) | targets.always
        return live

    def _before(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        if isinstance(node, ast.If):
            jumps = contains([node], ast.Break, ast.Continue)
            landing = targets.after_loop | targets.loop_head if jumps else _NONE
            self.at[node] = live | landing | targets.always
            arms = self._block(node.body, live, targets) | self._block(node.orelse, live, targets)
            return arms | mentioned(node.test)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, targets)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            stores = node.targets if isinstance(node, ast.Assign) else [node.target]
            return _through_store(stores, live) | mentioned(node.value)
        if isinstance(node, ast.Return | ast.Raise):
            return mentioned(node)
        if isinstance(node, ast.Break | ast.Continue):
            return targets.after_loop if isinstance(node, ast.Break) else targets.loop_head
        blocks = [] if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else list(_blocks_of(node))
        if not blocks:
            return live | mentioned(node)
        # In try, with and match, control may go anywhere from anywhere.
        everything = live.union(mentioned(node), *targets)
        for block in blocks:
            self._block(block, everything, targets._replace(always=everything))
        return everything

    def _loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        head = self._block(node.orelse, live, targets) | targets.always
        head |= mentioned(node.test) if isinstance(node, ast.While) else _NONE
        # One pass finds all that an iteration reads first, and the next records it inside.
        for _ in range(2):
            entering = self._block(node.body, head, _Targets(targets.always, live, head))
            head |= (
                _through_store([node.target], entering) if isinstance(node, ast.For) else entering
            )
        self.at[node] = head | live
        return head | mentioned(node.iter) if isinstance(node, ast.For) else head


def _through_store(stores: Sequence[ast.expr], live: Names) -> Names:
    names = [node for store in stores for node in ast.walk(store) if isinstance(node, ast.Name)]
    killed = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    is_certain = not contains(stores, ast.NamedExpr, *_COMPREHENSIONS)
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return (live - killed if is_certain else live) | read


def _blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody"):
        if getattr(node, field, None):
            yield getattr(node, field)
    for part in [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
        yield part.body
