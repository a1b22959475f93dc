"""Rewriting functions. Each block under an `if` or a loop becomes a closure, so that it can be
traced any number of times, and each jump becomes an exception.

    def f(x):                  def f(x):
        if x > 0:                  def body():
            return x                   def then():
        return -x                          raise _sorus_.return_(x)
                                       _sorus_.if_(x > 0, then, None, dead)
                                       raise _sorus_.return_(-x)
                                   return _sorus_.function(site, lambda: (x,), body, ("x",), dead)
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sorus.frontends.python.syntax import scopes
from sorus.frontends.python.syntax.expressions import (
    RUNTIME,
    Expressions,
    can_wait,
    constant,
    invoke,
    load,
    placed,
    runtime,
    signature,
    thunk,
    tuple_of,
)

_PLAIN_MANAGERS = ("errstate", "catch_warnings", "printoptions", "nullcontext")


class _Scope:
    def __init__(self, parameters: Sequence[str], body: Sequence[ast.stmt]) -> None:
        self.globals = scopes.declared(body, ast.Global)
        self.nonlocals = scopes.declared(body, ast.Nonlocal)
        self.own = (scopes.bound(body) | {*parameters}) - self.globals - self.nonlocals
        self.liveness = scopes.Liveness(body)

    def dead(self, live: Iterable[str]) -> ast.expr:
        return constant(tuple(sorted(self.own.difference(live))))

    def declarations(self) -> list[ast.stmt]:
        outer = sorted(self.own | self.nonlocals)
        found: list[ast.stmt] = [ast.Nonlocal(outer)] if outer else []
        return [*found, ast.Global(sorted(self.globals))] if self.globals else found


class Statements(Expressions):
    def __init__(self, filename: str) -> None:
        super().__init__(filename)
        #: None in a generator, which can't be cut into closures. Its statements stay as they are.
        self.scope: _Scope | None = None
        self.numbers = itertools.count()

    @contextmanager
    def _entering(self, scope: _Scope | None, receiver: str | None) -> Iterator[None]:
        outer = self.scope, self.receiver, self.in_message
        self.scope, self.receiver, self.in_message = scope, receiver, False
        yield
        self.scope, self.receiver, self.in_message = outer

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement, following in itertools.zip_longest(body, body[1:]):
            if isinstance(statement, ast.Assign) and _is_message_for(statement, following):
                value = invoke("deferring", thunk(self.message(statement.value)))
                statement.value = placed(value, statement.value)
                result.append(statement)
                continue
            rewritten = self.visit(statement)
            result += rewritten if isinstance(rewritten, list) else [rewritten]
        return result

    def _closure(self, body: list[ast.stmt], at: ast.AST, *parameters: str) -> tuple[Any, ast.expr]:
        """The definition, and its name."""
        assert self.scope is not None
        name = f"{RUNTIME}{next(self.numbers)}"
        definition = ast.parse(f"def {name}(): pass").body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.args = signature(*parameters)
        definition.body = [*self.scope.declarations(), *body]
        return placed(definition, at), load(name)

    def _optional(self, body: list[ast.stmt], at: ast.AST) -> tuple[list[ast.stmt], ast.expr]:
        if not body:
            return [], constant(None)
        definition, name = self._closure(self.block(body), at)
        return [definition], name

    def _run(self, node: Any, body: ast.expr, parameters: Sequence[str], scope: _Scope) -> ast.expr:
        variables = thunk(tuple_of(map(load, sorted(scope.own))))
        names, dead = constant(tuple(parameters)), scope.dead(scope.liveness.captured)
        return invoke("function", self.site(node), variables, body, names, dead)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        node.args = self.visit(node.args)
        parameters = scopes.parameters(node.args)
        is_generator = scopes.contains(node.body, ast.Yield, ast.YieldFrom)
        scope = None if is_generator else _Scope(parameters, node.body)
        with self._entering(scope, parameters[0] if parameters else self.receiver):
            body = self.block(node.body)
            if scope is None:
                node.body = body
                return node
            definition, name = self._closure(body, node)
        # An assignment that never runs makes each variable this function's own.
        stores: list[ast.expr] = [ast.Name(n, ast.Store()) for n in sorted(scope.own)]
        claim = (
            [ast.If(constant(False), [ast.Assign(stores, constant(None))], [])] if stores else []
        )
        finish = ast.Return(self._run(node, name, parameters, scope))
        node.body = [placed(statement, node) for statement in (*claim, definition, finish)]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.args = self.visit(node.args)
        parameters, is_plain = scopes.parameters(node.args), can_wait(node.body)
        scope = _Scope(parameters, [ast.Expr(node.body)])
        with self._entering(None, self.receiver):
            node.body = self.visit(node.body)
        if is_plain:
            node.body = placed(self._run(node, thunk(node.body), parameters, scope), node)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """A lambda can't see a class's variables, so only the methods are rewritten."""
        node.body = [self.visit(s) if isinstance(s, ast.FunctionDef) else s for s in node.body]
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        return placed(ast.Pass(), node) if self.scope else node

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """A nonlocal name can't be annotated."""
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_If(self, node: ast.If) -> Any:
        if not self.scope:
            return self.generic_visit(node)
        dead = self.scope.dead(self.scope.liveness.at.get(node, self.scope.own))
        then, first = self._optional(node.body, node)
        otherwise, second = self._optional(node.orelse, node)
        branch = invoke("if_", self.condition(node.test), first, second, dead)
        return [*then, *otherwise, placed(ast.Expr(branch), node)]

    def visit_While(self, node: ast.While) -> Any:
        if not self.scope:
            return self.generic_visit(node)
        test, test_name = self._closure([ast.Return(self.condition(node.test))], node)
        body, body_name = self._closure(self.block(node.body), node)
        orelse, orelse_name = self._optional(node.orelse, node)
        dead = self.scope.dead(self.scope.liveness.at[node])
        loop = invoke("while_", self.site(node), test_name, body_name, orelse_name, dead)
        return [test, body, *orelse, placed(ast.Expr(loop), node)]

    def visit_For(self, node: ast.For) -> Any:
        if not self.scope:
            return self.generic_visit(node)
        appended = constant(tuple(sorted(scopes.only_appended(node) & self.scope.own)))
        item = f"{RUNTIME}item"
        assign = ast.Assign([self.visit(node.target)], load(item))
        body, name = self._closure([assign, *self.block(node.body)], node, item)
        orelse, orelse_name = self._optional(node.orelse, node)
        dead, items = self.scope.dead(self.scope.liveness.at[node]), self.visit(node.iter)
        loop = invoke("for_", self.site(node), items, name, orelse_name, dead, appended)
        return [body, *orelse, placed(ast.Expr(loop), node)]

    def _jump(self, node: ast.stmt, name: str, *arguments: ast.expr) -> Any:
        return placed(ast.Raise(invoke(name, *arguments)), node) if self.scope else node

    def visit_Return(self, node: ast.Return) -> Any:
        self.generic_visit(node)
        return self._jump(node, "return_", node.value or constant(None))

    def visit_Break(self, node: ast.Break) -> Any:
        return self._jump(node, "break_")

    def visit_Continue(self, node: ast.Continue) -> Any:
        return self._jump(node, "continue_")

    def visit_Raise(self, node: ast.Raise) -> Any:
        if node.exc and can_wait(node.exc):
            node.exc = placed(invoke("raised", thunk(self.message(node.exc))), node)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        failed = ast.BoolOp(ast.And(), [load("__debug__"), ast.UnaryOp(ast.Not(), node.test)])
        return self.visit(placed(ast.If(failed, [ast.Raise(error)], []), node))

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = placed(invoke("subject", self.visit(node.subject)), node.subject)
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
        return node

    def _guarded(self, node: Any, handled: ast.expr, is_plain: bool = False) -> str:
        name, statement = f"{RUNTIME}{next(self.numbers)}", type(node).__name__.lower()
        guard = invoke("guard", constant(statement), handled, constant(is_plain))
        item = ast.withitem(guard, ast.Name(name, ast.Store()))
        node.body = [placed(ast.With([item], self.block(node.body)), node)]
        return name

    def visit_With(self, node: ast.With) -> Any:
        if not self.scope:
            return self.generic_visit(node)
        managers = [getattr(item.context_expr, "func", None) for item in node.items]
        names = [getattr(m, "attr", None) or getattr(m, "id", None) for m in managers]
        node.items = [self.visit(item) for item in node.items]
        guard = self._guarded(node, constant(None), all(n in _PLAIN_MANAGERS for n in names))
        resume = ast.Call(ast.Attribute(load(guard), "resume", ast.Load()), [], [])
        return [node, placed(ast.Expr(resume), node)]

    def visit_Try(self, node: ast.Try) -> Any:
        if node.handlers and node.finalbody:
            inner = placed(ast.Try(node.body, node.handlers, node.orelse, []), node)
            node.body, node.handlers, node.orelse = [inner], [], []
        caught = [handler.type or load("BaseException") for handler in node.handlers]
        if self.scope:
            self._guarded(node, thunk(tuple_of(caught)) if caught else constant(None))
        else:
            node.body = self.block(node.body)
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        if node.handlers:
            passing = ast.ExceptHandler(runtime("OURS"), None, [ast.Raise()])
            node.handlers.insert(0, placed(passing, node))
        node.orelse, node.finalbody = self.block(node.orelse), self.block(node.finalbody)
        return node


def _is_message_for(statement: ast.stmt, following: ast.stmt | None) -> bool:
    """Whether a statement names some text that the next one raises or prints."""
    match statement, following:
        case (
            ast.Assign([ast.Name(name)], value),
            ast.Raise() | ast.Expr(ast.Call(ast.Name("print"))),
        ) if can_wait(value) and name in scopes.mentioned(following):
            texts = [n.value for n in ast.walk(value) if isinstance(n, ast.Constant)]
            return any(isinstance(text, str) for text in texts)
    return False
