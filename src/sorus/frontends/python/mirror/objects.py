"""Copying whatever traced code reaches."""

from __future__ import annotations

import enum
import functools
import random
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.containers import Entries
from sorus.frontends.python.mirror.classes import Classes
from sorus.frontends.python.mirror.functions import Functions
from sorus.frontends.python.mirror.guard import Guard, Source
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.mirror.inputs import Inputs
from sorus.frontends.python.trace import Outside, Trace, unsupported
from sorus.frontends.python.tracer import Tracer, form_of

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_CONSTANTS = (str, bytes, type(None), enum.Enum, np.dtype, np.generic, range, complex, float, int)
_VIEWS: dict[type, type] = {
    types.MappingProxyType: dict,
    **dict.fromkeys(map(type, (globals().keys(), globals().values(), globals().items())), tuple),
}
_RANDOM = (
    "would draw once, at compile time, and give the same numbers at every call. Use sorus.random, "
    "or draw outside jit and pass the numbers in"
)


class Refused:
    """Stands for something that can't be compiled. It is only an error to use it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise unsupported(self.problem)


for _name in (
    *("array", "array_ufunc", "array_function", "bool", "call", "eq", "float", "getitem", "hash"),
    *("index", "iter", "len", "lt", "gt", "le", "ge", "neg", "next", "setitem", "str"),
    *(side + op for side in ("", "r") for op in ("add", "sub", "mul", "matmul", "truediv", "pow")),
):
    setattr(Refused, f"__{_name}__", Refused.refuse)


class Mirror:
    def __init__(self, trace: Trace, history: History) -> None:
        self.trace, self.guard = trace, Guard()
        self.inputs = Inputs(trace, self.guard, history)
        self.functions, self.classes = Functions(self), Classes(self)
        #: By the original's id: the original, which is kept so that the id stays its own.
        self._copies: dict[int, tuple[Any, Any, Source]] = {}
        #: By the copy's id.
        self.sources: dict[int, Source] = {}

    def copy(self, x: Any, source: Source) -> Any:
        source = self.guard.fetch(source)
        if id(x) in self._copies:
            _, known, first = self._copies[id(x)]
            if source.code != first.code:
                self.guard.miss_if(f"{source.code} is not {first.code}")
            return known
        form = form_of(x)
        if isinstance(x, Tracer):
            return x
        if form is Form.ARRAY or type(x) is np.memmap:
            return self._array(x, source)
        if form is not None:
            return self.inputs.number(x, source, form)
        return self._object(x, source)

    def constant(self, x: Any, path: str) -> Any:
        """The copy of an object that the guard can simply keep."""
        return self.copy(x, Source(self.guard.constant(x), path))

    def constant_of_library(self, x: Any, path: str) -> Any:
        """The same with no guard, for what is part of a library."""
        if isinstance(x, types.ModuleType):
            return self.functions.module(x)
        if isinstance(getattr(x, "__self__", None), _GENERATORS):
            return Refused(f"{path} {_RANDOM}")
        return self.functions.from_library(x) if callable(x) else x

    def remember(self, x: Any, copy: Any, source: Source) -> Any:
        self._copies[id(x)] = x, copy, source
        self.sources[id(copy)] = source
        return copy

    def hold(
        self,
        copy: Any,
        source: Source,
        fetch: Callable[[Any], Any] | None = None,
        read: Entries | None = None,
    ) -> None:
        """Watch a finished copy for changes, which the call must then make to the original."""
        initial = containers.entries(copy)
        assert initial is not None
        self.trace.outside[id(copy)] = Outside(copy, source.path, initial, fetch, read)

    def _array(self, x: Any, source: Source) -> Any:
        if (x.dtype.kind not in "biuf" or x.dtype.itemsize > 8) and x.dtype.name != "bfloat16":
            self.guard.miss_if(f"{source.code}.dtype != {self.guard.constant(x.dtype)}")
            problem = f"has the dtype {x.dtype}, and only bool, integers and floats are supported"
            return self.refuse(x, source, problem)
        plain = source
        if type(x) is np.memmap:
            self.guard.identical(f"type({source.code})", np.memmap)
            code = f"{self.guard.constant(np.asarray)}({source.code})"
            plain = self.guard.fetch(source._replace(code=code))
        return self.remember(x, self.inputs.array(x, plain), source)

    def refuse(self, x: Any, source: Source, problem: str) -> Any:
        self.guard.identical(f"type({source.code})", type(x))
        return self.remember(x, Refused(f"{source.path} {problem}"), source)

    def _object(self, x: Any, source: Source) -> Any:
        if isinstance(x, _CONSTANTS):
            self.guard.equal(source.code, x)
            return x
        if isinstance(x, type):
            return self.classes.copy(x, source)
        if isinstance(x, (tuple, dict, *containers.SEQUENCES)):
            return self._container(x, source)
        if isinstance(x, set | frozenset):
            name = self.guard.constant(frozenset(x))
            self.guard.miss_if(f"type({source.code}) is not {self.guard.constant(type(x))}")
            self.guard.miss_if(f"{source.code} != {name}")
            if isinstance(x, set):
                self.hold(x := self.remember(x, set(x), source), source)
            return x
        if isinstance(x, types.ModuleType):
            return self.functions.module(x, source)
        if containers.has_attributes(x):
            return self.classes.instance(x, source)
        if type(x) in _VIEWS:
            plain = _VIEWS[type(x)]
            copy = self.copy(plain(x), source._replace(code=f"{plain.__name__}({source.code})"))
            return types.MappingProxyType(copy) if plain is dict else copy
        if isinstance(x, slice):
            return slice(*self._attributes(x, source, "start", "stop", "step"))
        return self._callable(x, source) if callable(x) else self._opaque(x, source)

    def _container(self, x: Any, source: Source) -> Any:
        guard, code = self.guard, source.code
        guard.identical(f"type({code})", type(x))
        if isinstance(x, dict):
            guard.miss_if(f"list({code}) != {guard.constant(list(x))}")
        else:
            guard.miss_if(f"len({code}) != {len(x)}")

        def children() -> Entries:
            found = dict(x.items() if isinstance(x, dict) else enumerate(x))
            return {k: self.copy(v, guard.item(source, k, f"[{k!r}]")) for k, v in found.items()}

        if isinstance(x, tuple):
            kind = self.classes.of(type(x))
            is_struct = kind is not tuple and not hasattr(kind, "_fields")
            items = children().values()
            return x if is_struct else tuple.__new__(kind, items)
        kind = self.classes.of(type(x))
        copy = containers.rebuilt(x, {}) if kind is type(x) else containers.blank(kind)
        self.remember(x, copy, source)
        if kind is not type(x) and type(x).__dictoffset__:
            attributes = self.copy(vars(x), source.then(".__dict__", ""))
            object.__setattr__(copy, "__dict__", attributes)
        containers.set_entries(copy, children())
        self.hold(copy, source)
        return copy

    def _attributes(self, x: Any, source: Source, *names: str) -> list[Any]:
        self.guard.identical(f"type({source.code})", type(x))
        return [self.copy(getattr(x, n), source.then(f".{n}", f".{n}")) for n in names]

    def _callable(self, x: Any, source: Source) -> Any:
        if isinstance(x, types.FunctionType):
            return self.functions.copy(x, source)
        if isinstance(x, types.MethodType) and not isinstance(x.__self__, _GENERATORS):
            return types.MethodType(*self._attributes(x, source, "__func__", "__self__"))
        if type(x) is functools.partial:
            function, args, keywords = self._attributes(x, source, "func", "args", "keywords")
            return functools.partial(function, *args, **keywords)
        if isinstance(x, staticmethod):
            return staticmethod(*self._attributes(x, source, "__func__"))
        owner = getattr(x, "__self__", None)
        if isinstance(owner, _GENERATORS):
            return self._opaque(x, source)
        if isinstance(owner, np.ndarray | list | dict | set):
            self.guard.equal(f"{source.code}.__name__", x.__name__)
            return getattr(self._attributes(x, source, "__self__")[0], x.__name__)
        self.guard.miss_if(f"{source.code} != {self.guard.constant(x)}")
        return self.functions.from_library(x)

    def _opaque(self, x: Any, source: Source) -> Any:
        if isinstance(x, classmethod):
            return classmethod(*self._attributes(x, source, "__func__"))
        if type(x) is functools.partialmethod:
            function, args, keywords = self._attributes(x, source, "func", "args", "keywords")
            return functools.partialmethod(function, *args, **keywords)
        if type(x) is functools.singledispatchmethod:
            return self.refuse(x, source, "is a singledispatchmethod. Use isinstance instead")
        if type(x) is property:
            return property(*self._attributes(x, source, "fget", "fset", "fdel"))
        if type(x) is functools.cached_property:
            return property(*self._attributes(x, source, "func"))
        if isinstance(getattr(x, "__self__", x), _GENERATORS):
            return self.refuse(x, source, _RANDOM)
        if isinstance(x, Iterator) and not hasattr(x, "write"):
            problem = "is an iterator, which compiling would use up. Pass its items in an array"
            return self.refuse(x, source, problem)
        if hasattr(type(x), "__array__") or isinstance(x, bytearray | memoryview):
            problem = f"is a {type(x).__name__}, not a plain NumPy array. Use np.asarray() on it"
            return self.refuse(x, source, problem)
        self.guard.identical(source.code, x)
        return x
