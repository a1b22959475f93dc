"""Finding a function's source, proving that it is the code that runs, and compiling its rewrite."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import weakref
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from sorus.frontends.python.syntax.expressions import RUNTIME
from sorus.frontends.python.syntax.statements import Statements

_Definition = ast.FunctionDef | ast.Lambda
_FUTURE = __future__.annotations.compiler_flag
_ENTRY = f"{RUNTIME}function"
#: These say how an interpreter arranges the work, which may differ for the same source.
_PLUMBING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "RESUME", "COPY_FREE_VARS", "CACHE"})
_rewritten: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType]] = weakref.WeakKeyDictionary()


def rewritten(code: CodeType, namespace: dict[str, Any]) -> CodeType | None:
    """Code that does the same with traced control flow, or None if the source can't be had. It
    has `RUNTIME` as one more free variable."""
    # Equal code objects may come from different files.
    by_file = _rewritten.setdefault(code, {})
    if code.co_filename not in by_file:
        definition = _definition(code, namespace)
        if definition is None:
            return None
        new = _compiled(Statements(code.co_filename).visit(definition), code)
        by_file[code.co_filename] = _renamed(new, code)
    return by_file[code.co_filename]


def _definition(code: CodeType, namespace: dict[str, Any]) -> _Definition | None:
    for is_fresh in (False, True):
        if is_fresh:
            linecache.checkcache(code.co_filename)
        source = "".join(linecache.getlines(code.co_filename, namespace))
        for candidate in _definitions(source).get(code.co_firstlineno, ()):
            definition = _bare(copy.deepcopy(candidate))
            try:
                compiled = _compiled(definition, code)
            except SyntaxError:
                continue
            if _is_same_code(compiled, code, definition):
                return definition
    return None


@functools.lru_cache(16)
def _definitions(source: str) -> dict[int, list[_Definition]]:
    """By the line on which each one's code starts."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, list[_Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(first, []).append(node)
    return found


def _bare(node: _Definition) -> _Definition:
    """Without the parts that were evaluated when the function was made."""
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = _ENTRY, [], None
        vars(node)["type_params"] = []
    return node


def _compiled(node: _Definition, original: CodeType) -> CodeType:
    """Compile it within a function that has its free variables, and within its class, if any, so
    that private names are mangled as they were."""
    outer: Any = ast.parse(f"def outer({', '.join([RUNTIME, *original.co_freevars])}): pass")
    body: list[Any] = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
    *owners, _ = original.co_qualname.split(".")
    classes = [a for a, b in zip(owners, [*owners[1:], ""], strict=False) if "<" not in a + b[:1]]
    if classes:
        # Only the leading underscore differs, so it mangles alike and hides no name.
        holder: Any = ast.parse(f"class _{classes[-1]}: pass").body[0]
        holder.body, body = body, [holder]
    outer.body[0].body = body
    ast.fix_missing_locations(outer)
    code = compile(outer, original.co_filename, "exec", original.co_flags & _FUTURE, True)
    for _ in range(2 + bool(classes)):
        (code,) = _nested(code)
    return code  # type: ignore[no-any-return]


def _nested(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if isinstance(item, CodeType)]


def all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in _nested(code):
        yield from all_code(inner)


def may_test_bool_identity(outermost: CodeType) -> bool:
    pairs = (p for code in all_code(outermost) for p in pairwise(dis.get_instructions(code)))
    return any(b.opname == "IS_OP" and type(a.argval) is bool for a, b in pairs)


def _renamed(code: CodeType, owner: CodeType) -> CodeType:
    """Name the generated closures after the user's function, for tracebacks."""
    if code.co_name.startswith(RUNTIME):
        code = code.replace(co_name=owner.co_name, co_qualname=owner.co_qualname)
    items = [_renamed(x, code) if isinstance(x, CodeType) else x for x in code.co_consts]
    return code.replace(co_consts=tuple(items))


def _is_same_code(compiled: CodeType, running: CodeType, definition: _Definition) -> bool:
    """The file may have been edited since it was imported. Pytest rewrites asserts, so in its
    modules their lines can't be compared, nor can the jumps around them."""
    skipped: set[int] | None = None
    if any("@pytest_ar" in code.co_names for code in all_code(running)):
        asserts = [node for node in ast.walk(definition) if isinstance(node, ast.Assert)]
        skipped = {n for node in asserts for n in range(node.lineno, (node.end_lineno or 0) + 1)}
    return _fingerprint(compiled, skipped) == _fingerprint(running, skipped)


def _fingerprint(outermost: CodeType, skipped: set[int] | None) -> set[Any]:
    count = outermost.co_argcount + outermost.co_kwonlyargcount
    found = {
        _sign_of(instruction, code, skipped)
        for code in all_code(outermost)
        for instruction in dis.get_instructions(code)
    }
    return {outermost.co_varnames[:count], *found} - {None}


def _sign_of(instruction: dis.Instruction, code: CodeType, skipped: set[int] | None) -> Any:
    """What an instruction says of the source, or None if that depends on the surroundings. Calls
    and attributes compile differently on a name that the same file imports."""
    name, argument, place = instruction.opname, instruction.argval, instruction.positions
    if name in _PLUMBING or not place or not place.end_col_offset:
        return None
    is_jump = instruction.opcode in dis.hasjrel
    is_plain = not is_jump and argument is not None and not isinstance(argument, CodeType)
    if skipped is not None and (place.lineno in skipped or not is_plain):
        return None
    if name == "KW_NAMES":
        return code.co_consts[instruction.arg or 0]
    if name.startswith(("CALL", "PRECALL", "LOAD_METHOD", "LOAD_ATTR")):
        return place.end_lineno, place.end_col_offset, repr(argument)
    if isinstance(argument, str) and "<locals>" in argument:
        return None
    shown = sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument
    return place.lineno, place.col_offset, name, repr(shown) if is_plain else None
