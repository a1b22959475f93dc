"""The LLVM module and function being written. Only this package sees LLVM's syntax."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from sorus.native.target import Target

T = TypeVar("T")


class Module:
    """A unit of compilation: functions, constant tables, and the symbols that they import."""

    def __init__(self, target: Target, visible_prefix: str = "") -> None:
        self.target = target
        #: A function whose name doesn't start with this stays internal, even if it is exported.
        self.visible_prefix = visible_prefix
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.defined: set[str] = set()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Make something the first time that `key` is seen, and share it afterwards."""
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def claim(self, name: str, *, exact: bool = False) -> str:
        """Reserve a global name. Names are the compiler's own, so anything odd is a bug."""
        if not (name.isascii() and name.isidentifier()) or (exact and name in self.defined):
            raise ValueError(f"{name!r} can't name a native symbol")
        name = name if exact else f"{name}.{len(self.defined)}"
        self.defined.add(name)
        return name

    def text(self) -> str:
        imports = [line for name, line in self.declarations.items() if name not in self.defined]
        return "\n".join([f'target triple = "{self.target.triple}"', *self.definitions, *imports])


class Body:
    """The instructions of one function."""

    def __init__(self, module: Module, returns: Any = None) -> None:
        self.module = module
        self.returns = returns
        self.stack_slots: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.open_scopes = 0
        self._names = 0

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def leave(self, terminator: str) -> None:
        """End the block. Whatever the kernel says next is unreachable, and LLVM drops it."""
        self.do(terminator)
        self.start(self.fresh("dead"))

    def call(self, name: str, returns: str, *arguments: tuple[str, str]) -> str:
        """Call a function by name, declaring it from the types of the arguments."""
        types = ", ".join(type_ for type_, _ in arguments)
        self.module.declarations.setdefault(name, f"declare {returns} @{name}({types})")
        return self.call_address(f"@{name}", returns, *arguments)

    def call_address(self, address: str, returns: str, *arguments: tuple[str, str]) -> str:
        call = f"call {returns} {address}({', '.join(' '.join(a) for a in arguments)})"
        if returns != "void":
            return self.assign(call)
        self.do(call)
        return ""


current_body: ContextVar[Body] = ContextVar("current_body")
body = current_body.get


def target() -> Target:
    """The target of the function being written."""
    return body().module.target


def current_module() -> Module:
    return body().module
