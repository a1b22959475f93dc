"""The end of a call: Python code that makes the result or the exception from the program's
outputs, and that repeats on the caller's objects what was done to their copies."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.python import containers, text
from sorus.frontends.python.containers import UNBOUND, Entries
from sorus.frontends.python.flow import state
from sorus.frontends.python.mirror.inputs import Input
from sorus.frontends.python.trace import Outside, unsupported
from sorus.frontends.python.tracer import Tracer, as_tracer
from sorus.ir.graph import Value

if TYPE_CHECKING:
    from sorus.frontends.python.mirror.objects import Mirror

_CONSTANTS = (str, bytes, int, float, complex, type(None), enum.Enum, np.dtype, np.generic, range)
#: How objects of our own leave a program: from one of them and an `Ending` to an expression.
DELIVERIES: dict[type, Callable[[Any, Ending], str]] = {}


class Ending:
    """The outputs are in the tuple `r`."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.constant = mirror, mirror.guard.constant
        self.values: list[Value] = []
        self.forms: list[Form] = []
        self.lines: list[str] = []
        self._names: dict[int, tuple[Any, str | None]] = {}

    def expression(self, x: Any) -> str:
        is_immutable = isinstance(x, Tracer) and x.form is not Form.ARRAY
        if id(x) in self.mirror.sources and not is_immutable:
            return self.mirror.sources[id(x)].code
        if id(x) not in self._names:
            self._names[id(x)] = x, None
            code = self._build(x)
            if not isinstance(x, (Tracer, *_CONSTANTS)):
                self.lines.append(f"o{len(self.lines)} = {code}")
                code = f"o{len(self.lines) - 1}"
            self._names[id(x)] = x, code
        name = self._names[id(x)][1]
        if name is None:
            raise unsupported(f"a {type(x).__name__} that contains itself can't leave jit")
        return name

    def output(self, value: Value, form: Form) -> str:
        self.values.append(value)
        self.forms.append(form)
        return f"r[{len(self.values) - 1}]"

    def _build(self, x: Any) -> str:
        if isinstance(x, Tracer | np.ndarray):
            return self.output(as_tracer(x).value, as_tracer(x).form)
        if isinstance(x, str) and text.has_marks(x):
            marked = text.Text(x)
            return f"{self.constant(marked.fill)}({self._listed(marked.tracers)})"
        if isinstance(x, _CONSTANTS):
            return self.constant(x)
        if isinstance(x, type):
            return self.constant(self.mirror.classes.original(x))
        if isinstance(x, BaseException):
            parts = self.constant(type(x)), self.expression(x.args), self.expression(vars(x))
            return f"{self.constant(_exception)}({', '.join(parts)})"
        if type(x) in (tuple, list):
            return f"({self._listed(x)})" if type(x) is tuple else f"[{self._listed(x)}]"
        if type(x) in (set, frozenset):
            return f"{self.constant(type(x))}([{self._listed(x)}])"
        if type(x) in DELIVERIES:
            return DELIVERIES[type(x)](x, self)
        children = containers.parts(x)
        if children is None:
            raise unsupported(
                f"a {type(x).__name__} that was made inside jit can't leave it. Return arrays, "
                "numbers and strings, in tuples, lists, dicts or objects"
            )
        return self._mapping(children) if type(x) is dict else self._other(x, children)

    def _other(self, x: Any, children: Entries) -> str:
        kind = self.mirror.classes.original(type(x))
        if isinstance(x, tuple):
            return f"tuple.__new__({self.constant(kind)}, ({self._listed(x)}))"
        is_own = containers.is_user_class(kind) or containers.has_attributes(x)
        like = containers.blank(kind) if is_own else containers.rebuilt(x, {})
        made = (
            f"{self.constant(containers.rebuilt)}({self.constant(like)}, {self._mapping(children)})"
        )
        attributes = containers.stored_attributes(x)
        if containers.has_attributes(x) or not attributes:
            return made
        listed = "None" if attributes is x else self._mapping(attributes)
        return f"{self.constant(_with_attributes)}({made}, {listed})"

    def _listed(self, items: Any) -> str:
        return "".join(f"{self.expression(item)}, " for item in items)

    def _mapping(self, children: Entries) -> str:
        pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in children.items())
        return f"{{{', '.join(pairs)}}}"

    def written_inputs(self) -> dict[int, Input]:
        found = {}
        for position, entry in enumerate(self.mirror.inputs.all):
            if entry.tracer.cell.read() is not entry.parameter:
                found[position] = entry
        return found

    def update_containers(self) -> list[str]:
        """Return the variables of those that change."""
        state.check_frozen()
        self.mirror.classes.check_unchanged()
        changed = []
        for outside in list(self.mirror.trace.outside.values()):
            if lines := self._updates(outside):
                self.lines += lines
                changed.append(self.mirror.sources[id(outside.holder)].code)
        return changed

    def _updates(self, outside: Outside) -> list[str]:
        copy, old = outside.holder, outside.initial
        new, target = containers.entries(copy) or {}, self.mirror.sources[id(copy)].code
        if containers.same_entries(old, new) and list(old) == list(new):
            return []
        if not outside.fetch and (list(old) != list(new) or isinstance(copy, set)):
            return [f"{self.constant(containers.set_entries)}({target}, {self._mapping(new)})"]
        lines = []
        for key, x in new.items():
            if x is old.get(key, (outside.read or {}).get(key, UNBOUND)):
                continue
            name, value = self.constant(key), self.expression(x)
            if type(copy) is types.CellType:
                lines.append(f"{target}.cell_contents = {value}")
            elif containers.has_attributes(copy):
                lines.append(f"object.__setattr__({target}, {name}, {value})")
            else:
                lines.append(f"{target}[{name}] = {value}")
        return lines


def _with_attributes(container: Any, attributes: Entries | None) -> Any:
    object.__setattr__(container, "__dict__", container if attributes is None else attributes)
    return container


def _exception(kind: Any, args: tuple[Any, ...], attributes: Entries) -> BaseException:
    """Its `__init__` has already run, at compile time."""
    error: BaseException = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error
