"""Copies of the user's classes and of their instances. An attribute is copied when it is first
read, so the guard checks only those that the program depends on."""

from __future__ import annotations

import abc
import types
from typing import TYPE_CHECKING, Any

from sorus.frontends.python import containers
from sorus.frontends.python.containers import UNBOUND
from sorus.frontends.python.mirror.guard import Source
from sorus.frontends.python.trace import active_trace, unsupported

if TYPE_CHECKING:
    from sorus.frontends.python.mirror.objects import Mirror

#: A new class makes these for itself.
_REMADE = ("__dict__", "__weakref__", "__slots__", "_abc_impl", "__init_subclass__")
_METHODS = (types.FunctionType, staticmethod, classmethod)


class Mirrored:
    """The root of the copied classes."""

    def __getattribute__(self, name: str) -> Any:
        trace, stored = active_trace(), containers.stored_attributes(self)
        outside = trace.outside.get(id(self)) if trace else None
        if outside and outside.fetch and name not in stored:
            if name in ("__dict__", "__reduce_ex__"):
                for key in outside.fetch(None):
                    stored.setdefault(key, outside.fetch(key))
            elif not name.endswith("__") and (found := outside.fetch(name)) is not UNBOUND:
                return found
        return object.__getattribute__(self, name)

    def __delattr__(self, name: str) -> None:
        trace = active_trace()
        if trace and id(self) in trace.outside:
            raise unsupported(
                "an attribute of the caller's object can't be deleted. Set it to None"
            )
        object.__delattr__(self, name)


class _ClassAttribute:
    def __init__(self, mirror: Mirror, real: Any, source: Source) -> None:
        self.mirror, self.real, self.source = mirror, real, source
        self.copy: Any = UNBOUND

    def get(self) -> Any:
        if self.copy is UNBOUND:
            self.copy = self.mirror.copy(self.real, self.source)
        return self.copy

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        bind = getattr(type(self.get()), "__get__", None)
        return bind(self.get(), instance, owner) if bind else self.get()


class _DataAttribute(_ClassAttribute):
    def __set__(self, instance: Any, value: Any) -> None:
        self.get().__set__(instance, value)


class Classes:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self._copies: dict[type, type] = {}
        #: For each copy: the original, and the attributes that the copy started with.
        self.originals: dict[type, tuple[type, dict[str, Any]]] = {}

    def copy(self, real: type, source: Source) -> type:
        self.mirror.guard.identical(source.code, real)
        return self.of(real)

    def of(self, real: type) -> type:
        is_copied = containers.is_user_class(real) and real is not containers.Transparent
        if real in self._copies or real in self.originals or not is_copied:
            return self._copies.get(real, real)
        owner = Source(self.mirror.guard.constant(vars(real)), real.__qualname__)
        namespace: dict[str, Any] = {"__qualname__": real.__qualname__}
        for name, x in vars(real).items():
            if name in _REMADE or isinstance(x, types.MemberDescriptorType):
                continue
            kind = _DataAttribute if hasattr(type(x), "__set__") else _ClassAttribute
            is_plain = name.endswith("__") and not isinstance(x, _METHODS)
            source = self.mirror.guard.item(owner, name, f".{name}")
            namespace[name] = x if is_plain else kind(self.mirror, x, source)
        bases = tuple(self.of(base) for base in real.__bases__ if base is not object)
        has_root = any(issubclass(base, Mirrored | tuple | list | dict) for base in bases)
        if not has_root and not vars(real).get("_is_protocol"):
            bases += (Mirrored,)
        # The user's own metaclass would register the copy, or rebuild what is already there.
        make = abc.ABCMeta.__new__ if isinstance(real, abc.ABCMeta) else type.__new__
        copy: type = make(type(real), real.__name__, bases, namespace)
        self._copies[real], self.originals[copy] = copy, (real, dict(vars(copy)))
        return copy

    def original(self, kind: type) -> type:
        return self.originals.get(kind, (kind,))[0]

    def instance(self, real: Any, source: Source) -> Any:
        mirror, guard, kind = self.mirror, self.mirror.guard, type(real)
        guard.identical(f"type({source.code})", kind)
        is_user_class = containers.is_user_class(kind)
        copy = containers.blank(self.of(kind))
        mirror.remember(real, copy, source)
        attributes, slots = containers.entries(real) or {}, containers.slots_of(kind)
        # A dataclass is a tree of arguments. Any other object's numbers are taken for settings.
        owner = source._replace(
            is_argument=source.is_argument and "__dataclass_fields__" in dir(kind)
        )
        has_dict = kind.__dictoffset__ != 0
        read: dict[str | None, Any] = {}

        def fetch(name: str | None) -> Any:
            """An attribute, or for None the names of all."""
            if name in read:
                return read[name]
            if name is None:
                read[name] = list(attributes)
                if has_dict:
                    names = guard.constant(list(vars(real)))
                    guard.miss_if(f"list({source.code}.__dict__) != {names}")
            elif name in attributes:
                where = guard.item(owner, name, f".{name}", ".__dict__")
                if name in slots:
                    where = where._replace(code=f"getattr({source.code}, {guard.constant(name)})")
                read[name] = mirror.copy(attributes[name], where)
            else:
                read[name] = UNBOUND
                if has_dict:
                    guard.miss_if(f"{guard.constant(name)} in {source.code}.__dict__")
            return read[name]

        if not is_user_class:
            containers.set_entries(copy, {name: fetch(name) for name in fetch(None)})
        mirror.hold(copy, source, fetch if is_user_class else None, read)
        return copy

    def check_unchanged(self) -> None:
        for copy, (real, initial) in self.originals.items():
            for name, x in vars(copy).items():
                if not name.endswith("__") and x is not initial.get(name, UNBOUND):
                    raise unsupported(
                        f"the class attribute {real.__name__}.{name} is assigned. Keep what "
                        "changes in an instance, or write to an array in place"
                    )
