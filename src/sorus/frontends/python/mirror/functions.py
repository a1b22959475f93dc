"""Copies of the user's functions, with rewritten code, and of the modules that they live in."""

from __future__ import annotations

import builtins
import functools
import sys
import types
from typing import TYPE_CHECKING, Any

from sorus.frontends.python import containers, overrides
from sorus.frontends.python.choices import Retrace
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.mirror.guard import Source
from sorus.frontends.python.syntax import runtime, sources
from sorus.frontends.python.syntax.expressions import RUNTIME
from sorus.frontends.python.trace import UserGlobals

if TYPE_CHECKING:
    from sorus.frontends.python.mirror.objects import Mirror

#: A compiled function has this attribute: the pair of itself and what it compiles.
TARGET = "_sorus_target"
#: The interpreter reads these straight from a module's dict.
_DIRECT = ("__name__", "__package__", "__spec__", "__file__", "__loader__")


class Globals(UserGlobals):
    """It stores only what traced code assigns. The rest is copied when it is first read."""

    def __init__(self, functions: Functions, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _DIRECT if name in real})
        self["__builtins__"] = {"__import__": functions.import_, **_STATEMENT_BUILTINS}
        self._functions, self._real = functions, real
        self.read: dict[str, Any] = {}
        self.source = Source(functions.mirror.guard.constant(real), str(real.get("__name__")))

    def fetch(self, name: str) -> Any:
        mirror = self._functions.mirror
        if name not in self.read and name in self._real:
            source = mirror.guard.item(self.source, name, f".{name}")
            self.read[name] = mirror.copy(self._real[name], source)
        elif name not in self.read:
            mirror.guard.miss_if(f"{mirror.guard.constant(name)} in {self.source.code}")
            self.read[name] = UNBOUND
        return self.read[name]

    def get(self, name: str, default: Any = None, /) -> Any:
        return default if name not in self else self.__getitem__(name)

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(name) or self.fetch(name) is not UNBOUND

    def __missing__(self, name: str) -> Any:
        found = self.fetch(name)
        return self._functions.as_seen(vars(builtins)[name] if found is UNBOUND else found)


_STATEMENT_BUILTINS = {"__build_class__": builtins.__build_class__}


class Module:
    def __init__(self, functions: Functions, real: types.ModuleType) -> None:
        vars(self).update(_functions=functions, _real=real, __name__=real.__name__)

    def __getattr__(self, name: str) -> Any:
        functions, real = self._functions, self._real
        if containers.is_library(real.__name__) or name not in vars(real):
            found, path = getattr(real, name), f"{real.__name__}.{name}"
            # A stream, such as sys.stdout, may be replaced between calls.
            if containers.is_library(real.__name__) and not hasattr(found, "write"):
                return functions.as_seen(functions.mirror.constant_of_library(found, path))
            guard = functions.mirror.guard
            code = f"getattr({guard.constant(real)}, {guard.constant(name)})"
            return functions.mirror.copy(found, Source(code, path))
        written = functions.globals_of(vars(real))
        return functions.as_seen(written[name])

    def __setattr__(self, name: str, value: Any) -> None:
        self._functions.globals_of(vars(self._real))[name] = value


class Functions:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self._globals: dict[int, Globals] = {}
        self._modules: dict[int, Module] = {}
        self._cells: dict[int, tuple[types.CellType, types.CellType, Source]] = {}
        self._without_source: set[types.CodeType] = set()

    def globals_of(self, real: dict[str, Any]) -> Globals:
        if id(real) not in self._globals:
            copy = self._globals[id(real)] = Globals(self, real)
            self.mirror.sources[id(copy)] = copy.source
            self.mirror.hold(copy, copy.source, copy.fetch, copy.read)
        return self._globals[id(real)]

    def module(self, real: types.ModuleType, source: Source | None = None) -> Module:
        if source:
            self.mirror.guard.identical(source.code, real)
        return self._modules.setdefault(id(real), Module(self, real))

    def import_(self, name: str, namespace: Any, scope: Any, names: Any, level: int) -> Module:
        return self.module(builtins.__import__(name, namespace, None, names, level))

    def from_library(self, function: Any) -> Any:
        return overrides.named(function, has_source=True)

    def as_seen(self, x: Any) -> Any:
        """What the code that is looking a name up gets for it."""
        if not isinstance(x, type | types.BuiltinFunctionType):
            return x
        return overrides.named(x, sys._getframe(2).f_code not in self._without_source)

    def copy(self, real: types.FunctionType, source: Source) -> Any:
        mirror, guard, code = self.mirror, self.mirror.guard, source.code
        if isinstance(real.__globals__, UserGlobals):
            return real
        if vars(real).get(TARGET, [None])[0] is real:
            guard.identical(f"{code}.__code__", real.__code__)
            return mirror.copy(vars(real)[TARGET][1], source._replace(code=f"{code}.{TARGET}[1]"))
        is_library = containers.is_library(real.__globals__.get("__name__"))
        if is_library and {"dispatch", "registry"} <= vars(real).keys():
            guard.identical(code, real)
            return functools.partial(self._dispatch, real)
        if is_library and not _wraps_user_code(real):
            guard.identical(code, real)
            return self.from_library(real)
        guard.identical(f"{code}.__code__", real.__code__)
        guard.identical(f"{code}.__globals__", real.__globals__)
        rewritten = None if is_library else sources.rewritten(real.__code__, real.__globals__)
        if rewritten is None:
            self._without_source.update(sources.all_code(real.__code__))
            if (
                sources.may_test_bool_identity(real.__code__)
                and not mirror.trace.choices.fixes_flags
            ):
                mirror.trace.choices.fixes_flags = True
                raise Retrace
        new_code = rewritten or real.__code__
        names = real.__code__.co_freevars
        unfilled: list[tuple[types.CellType, types.CellType, Source]] = []
        cells = {RUNTIME: types.CellType(runtime)}
        for index, (name, cell) in enumerate(zip(names, real.__closure__ or (), strict=True)):
            where = Source(f"{code}.__closure__[{index}]", f"{source.path}.{name}")
            cells[name] = self._cell(cell, guard.fetch(where), unfilled)
        namespace = real.__globals__ if is_library else self.globals_of(real.__globals__)
        closure = tuple(cells.get(name, types.CellType()) for name in new_code.co_freevars)
        copy = types.FunctionType(new_code, namespace, real.__name__, None, closure)
        mirror.remember(real, copy, source)
        for cell, cell_copy, where in unfilled:
            for contents in (containers.entries(cell) or {}).values():
                inner = where._replace(code=f"{where.code}.cell_contents")
                cell_copy.cell_contents = mirror.copy(contents, inner)
            mirror.hold(cell_copy, where)
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(real, name):
                where = Source(f"{code}.{name}", f"{source.path}.{name}")
                setattr(copy, name, mirror.copy(getattr(real, name), where))
        return copy

    def _dispatch(self, generic: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`singledispatch`, by the type that the argument has in plain Python."""
        kind = self.mirror.classes.original(overrides.type_of(first))
        code = f"{self.mirror.guard.constant(generic)}.dispatch({self.mirror.guard.constant(kind)})"
        chosen = self.mirror.copy(generic.dispatch(kind), Source(code, generic.__qualname__))
        return chosen(first, *args, **kwargs)

    def _cell(self, real: types.CellType, source: Source, unfilled: list[Any]) -> types.CellType:
        if id(real) not in self._cells:
            self._cells[id(real)] = real, types.CellType(), source
            self.mirror.sources[id(self._cells[id(real)][1])] = source
            unfilled.append(self._cells[id(real)])
        _, copy, first = self._cells[id(real)]
        if first is not source:
            self.mirror.guard.miss_if(f"{source.code} is not {first.code}")
        return copy


def _wraps_user_code(function: types.FunctionType) -> bool:
    """Whether it is a library's wrapper, such as `contextmanager` makes, of the user's function."""
    inner = vars(function).get("__wrapped__")
    if not isinstance(inner, types.FunctionType):
        return False
    return not containers.is_library(inner.__globals__.get("__name__")) or _wraps_user_code(inner)
