"""Rewriting expressions: calls, `and`, `or`, `not`, conditionals and list comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from sorus.frontends.python.syntax import scopes

#: The free variable through which rewritten code reaches `runtime`.
RUNTIME = "_sorus_"
#: A generator expression that is the one argument of these may as well be a list.
_CONSUMERS = ("sum", "min", "max", "list", "tuple", "sorted")


def runtime(name: str) -> ast.expr:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def invoke(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(arguments), [])


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(signature(*names), body)


def constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def tuple_of(items: Iterable[ast.expr]) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def placed(new: Any, old: ast.AST) -> Any:
    """Put generated code on the first line of what it replaces, for errors to point at."""
    ast.copy_location(new, old)
    new.end_lineno, new.end_col_offset = new.lineno, new.col_offset
    return ast.fix_missing_locations(new)


def can_wait(*nodes: ast.AST) -> bool:
    """Whether code means the same inside a lambda."""
    return not scopes.contains(nodes, ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr)


class Expressions(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self.filename = filename
        #: The first parameter of the enclosing function, for `super()`.
        self.receiver: str | None = None
        self.in_message = False

    def site(self, node: ast.stmt | ast.expr) -> ast.expr:
        return constant((self.filename, node.lineno, node.col_offset))

    def condition(self, node: ast.expr) -> ast.expr:
        """Where only truth matters, the operands of `and` and `or` needn't share a type."""
        if not isinstance(node, ast.BoolOp) or not can_wait(*node.values[1:]):
            rewritten: ast.expr = self.visit(node)
            return rewritten
        return self._chain(node, [invoke("as_bool", self.condition(x)) for x in node.values])

    def message(self, node: ast.expr) -> ast.expr:
        outer, self.in_message = self.in_message, True
        rewritten: ast.expr = self.visit(node)
        self.in_message = outer
        return rewritten

    def _chain(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        result = values.pop()
        for left in reversed(values):
            result = invoke("and_" if isinstance(node.op, ast.And) else "or_", left, thunk(result))
        placed(result, node)
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not can_wait(*node.values[1:]):
            return self.generic_visit(node)
        return self._chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return placed(invoke("not_", self.condition(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        arms = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return placed(invoke("choose", self.condition(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        match node.ops:
            case [ast.In() | ast.NotIn() | ast.Is() | ast.IsNot() as op]:
                name = "contains" if isinstance(op, ast.In | ast.NotIn) else "is_"
                test = invoke(name, self.visit(node.left), self.visit(node.comparators[0]))
                is_negated = isinstance(op, ast.NotIn | ast.IsNot)
                return placed(invoke("not_", test) if is_negated else test, node)
        if len(node.ops) == 1 or not can_wait(*node.comparators):
            return self.generic_visit(node)
        links = [
            tuple_of([thunk(ast.Compare(load("a"), [op], [load("b")]), "a", "b"), thunk(operand)])
            for op, operand in zip(node.ops, map(self.visit, node.comparators), strict=True)
        ]
        return placed(invoke("compare", self.visit(node.left), *links), node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if self.in_message and isinstance(node.op, ast.Mod):
            return placed(invoke("percent", node.left, node.right), node)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self.receiver:
            node.args = [placed(load(n), node) for n in ("__class__", self.receiver)]
        match node.args:
            case [only] if name == "sum" and _is_filter(only) and not node.keywords:
                return placed(invoke("summed", node.func, *self._filter(only)), node)
            case [ast.GeneratorExp(element, loops) as only] if name in _CONSUMERS:
                node.args = [ast.copy_location(ast.ListComp(element, loops), only)]
            case [ast.GeneratorExp(element, [loop]) as only] if name in ("any", "all"):
                if _is_simple(only) and not node.keywords:
                    as_list = ast.copy_location(ast.ListComp(element, [loop]), only)
                    return placed(invoke("searched", node.func, *self._loop(as_list)), node)
        if name == "print" and not self.in_message and can_wait(node):
            return placed(invoke("deferring", thunk(self.message(node))), node)
        self.generic_visit(node)
        node.func = placed(invoke("call", node.func), node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if not _is_simple(node):
            return self.generic_visit(node)
        return placed(invoke("listed", *self._loop(node)), node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        tests, node.ifs = node.ifs, []
        self.generic_visit(node)
        node.ifs = [placed(invoke("kept", self.condition(test)), test) for test in tests]
        return node

    def _filter(self, node: Any) -> list[ast.expr]:
        """As `_loop`, but the function takes one more, which it gives the element if it is kept."""
        (loop,), take = node.generators, f"{RUNTIME}take"
        element: ast.expr = ast.Call(load(take), [node.elt], [])
        for test in reversed(loop.ifs):
            element = ast.IfExp(test, element, constant(None))
        loop.ifs = []
        return self._loop(placed(ast.ListComp(element, [loop]), node), take)

    def _loop(self, node: ast.ListComp, *parameters: str) -> list[ast.expr]:
        """Its site, its items, and a function from an item to its element."""
        self.generic_visit(node)
        (loop,), item = node.generators, f"{RUNTIME}item"
        items, loop.iter = loop.iter, placed(tuple_of([load(item)]), node)
        element = ast.Subscript(node, constant(0), ast.Load())
        return [self.site(node), items, thunk(element, item, *parameters)]


def _is_separable(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether each item can have a call of its own. A closure in the element would notice."""
    first, *others = node.generators
    has_closure = scopes.contains([node.elt], ast.Lambda, ast.GeneratorExp)
    return can_wait(node) and not (has_closure or others or first.is_async)


def _is_simple(node: ast.ListComp | ast.GeneratorExp) -> bool:
    return _is_separable(node) and not node.generators[0].ifs


def _is_filter(node: ast.expr) -> bool:
    if not isinstance(node, ast.ListComp | ast.GeneratorExp):
        return False
    return _is_separable(node) and bool(node.generators[0].ifs)
