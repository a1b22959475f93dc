"""One view of every container: tuples, lists, dicts, sets, objects and closure cells."""

import collections
import copy
import enum
import functools
import gc
import sys
import types
from collections.abc import Callable, Hashable, Iterator, MappingView
from typing import Any, TypeAlias

Entries: TypeAlias = dict[Any, Any]

#: The value of a variable or an entry that doesn't exist.
UNBOUND: Any = object()

#: Their code is called as it is, and is taken not to read the user's arrays behind our back.
_LIBRARIES = sys.stdlib_module_names | {
    *("sorus", "numpy", "scipy", "ml_dtypes", "torch", "jax", "jaxlib", "pytest", "_pytest")
}
_TRACED_PACKAGES = ("sorus.nn.", "sorus.optim.", "sorus.quant.", "sorus.random.")
SEQUENCES = (list, collections.deque)
_PLAIN_BASES = (object, tuple, list, dict, collections.OrderedDict)
_NAMESPACES = (
    types.SimpleNamespace,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
)
#: These show a container that only the garbage collector can get from them.
_VIEWS = (Iterator, MappingView, types.MappingProxyType)
_IMMUTABLE_TYPE = 1 << 8


class Transparent:
    """The base of those classes of ours whose attributes hold the user's functions."""


def is_library(module_name: object) -> bool:
    if not isinstance(module_name, str) or is_traced_package(module_name):
        return False
    return module_name.partition(".")[0] in _LIBRARIES


def is_traced_package(module_name: object) -> bool:
    """Whether a module is ours, but written in NumPy and traced as the user's code is."""
    return f"{module_name}.".startswith(_TRACED_PACKAGES)


def is_user_class(kind: type) -> bool:
    """Whether a class is the user's, with all its state in attributes and in items."""
    if is_library(kind.__module__) and not issubclass(kind, Transparent):
        return False
    if issubclass(kind, enum.Enum):
        return False
    builtin = [base for base in kind.__mro__ if base.__flags__ & _IMMUTABLE_TYPE]
    return all(base in _PLAIN_BASES or base.__module__ == "typing" for base in builtin)


def has_attributes(x: object) -> bool:
    kind = type(x)
    if kind in _NAMESPACES or (kind.__module__, kind.__name__) == ("argparse", "Namespace"):
        return True
    return not isinstance(x, tuple | list | dict) and is_user_class(kind)


def _built_in(kind: type) -> Any:
    """The class whose methods store a container's items, past any that the user overrides."""
    bases = (base for base in kind.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
    return next(base for base in bases if base.__module__ != "typing")


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(kind.__mro__)
        if not base.__flags__ & _IMMUTABLE_TYPE
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def stored_attributes(x: object) -> Entries:
    """The object's own dict, past any `__getattribute__`."""
    try:
        found: Entries = object.__getattribute__(x, "__dict__")
    except AttributeError:
        return {}
    return found


def entries(x: Any) -> Entries | None:
    """What a mutable container holds now, or None if `x` is not one."""
    if type(x) is types.CellType:
        try:
            return {0: x.cell_contents}
        except ValueError:
            return {}
    if isinstance(x, SEQUENCES):
        return dict(enumerate(_built_in(type(x)).__iter__(x)))
    if isinstance(x, dict):
        return dict(_built_in(type(x)).items(x))
    if isinstance(x, set):
        return dict.fromkeys(x)
    if not has_attributes(x):
        return None
    slots = {name: getattr(x, name, UNBOUND) for name in slots_of(type(x))}
    return {**{k: v for k, v in slots.items() if v is not UNBOUND}, **stored_attributes(x)}


def set_entries(x: Any, new: Entries) -> None:
    if type(x) is types.CellType:
        x.cell_contents = new.get(0)
        if not new:
            del x.cell_contents
    elif isinstance(x, SEQUENCES):
        _built_in(type(x)).clear(x)
        _built_in(type(x)).extend(x, new.values())
    elif isinstance(x, set):
        x.clear()
        x.update(new)
    elif isinstance(x, dict):
        base = _built_in(type(x))
        base.clear(x)
        for key, value in new.items():
            base.__setitem__(x, key, value)
    else:
        slots, stored = slots_of(type(x)), stored_attributes(x)
        stored.clear()
        stored.update({key: value for key, value in new.items() if key not in slots})
        for name, member in slots.items():
            member.__set__(x, new.get(name))
            if name not in new:
                member.__delete__(x)


def same_entries(a: Entries, b: Entries) -> bool:
    return len(a) == len(b) and all(b.get(key, UNBOUND) is value for key, value in a.items())


def parts(x: Any) -> Entries | None:
    """The children of a node of a tree of arrays, or None for a leaf."""
    if isinstance(x, tuple):
        return dict(enumerate(x))
    if isinstance(x, types.CellType | set):
        return None
    # Reading `__dict__` makes a mirrored object fetch the attributes that it hasn't yet.
    if has_attributes(x):
        getattr(x, "__dict__", None)
    return entries(x)


def rebuilt(like: Any, children: Entries) -> Any:
    """A new container of the same kind."""
    if isinstance(like, tuple):
        return tuple.__new__(type(like), children.values())
    has_items = isinstance(like, (*SEQUENCES, dict))
    result = copy.copy(like) if has_items and not is_user_class(type(like)) else blank(type(like))
    if has_items and (attributes := stored_attributes(like)):
        # Some dicts are their own `__dict__`, so that items can be read as attributes.
        object.__setattr__(result, "__dict__", result if attributes is like else dict(attributes))
    set_entries(result, children)
    return result


def blank(kind: Any) -> Any:
    return _built_in(kind).__new__(kind)


def held_by(x: Any) -> list[Any]:
    """What an immutable object gives access to."""
    if isinstance(x, tuple):
        return list(x)
    if isinstance(x, types.FunctionType) and not is_library(x.__globals__.get("__name__")):
        return [x.__closure__, x.__defaults__, x.__kwdefaults__, x.__dict__]
    if isinstance(x, types.MethodType):
        return [x.__self__, x.__func__]
    if isinstance(x, types.BuiltinMethodType):
        return [x.__self__]
    if isinstance(x, _VIEWS):
        return gc.get_referents(x)
    return [x.func, x.args, x.keywords] if isinstance(x, functools.partial) else []


def step_text(container: Any, key: Hashable) -> str:
    """How Python code would go from a container to an entry."""
    return f".{key}" if has_attributes(container) else f"[{key!r}]"


def map_leaves(function: Callable[..., Any], tree: Any, path: str = "") -> Any:
    """A copy of a tree, with `function(leaf, path)` for each leaf."""
    children = parts(tree)
    if children is None:
        return function(tree, path)
    mapped = {
        key: map_leaves(function, child, path + step_text(tree, key))
        for key, child in children.items()
    }
    return rebuilt(tree, mapped)


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    """The leaves of a tree, by path."""
    found: dict[str, Any] = {}
    map_leaves(lambda leaf, path: found.setdefault(path, leaf), tree, path)
    return found
