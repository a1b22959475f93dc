"""What traced code calls in place of the built-ins that look at types, iterate or print."""

import builtins
import copy
import itertools
from typing import Any

import numpy as np

from sorus.executable.interface import Form
from sorus.frontends.python import library, text
from sorus.frontends.python.flow import sequences, state
from sorus.frontends.python.library.registry import operator_method
from sorus.frontends.python.tracer import Cell, Tracer


class TypeStandIn:
    """For code with no source, whose calls can't be rewritten: a type that takes tracers."""

    def __init__(self, kind: type) -> None:
        self.__wrapped__ = kind

    def __getattr__(self, name: str) -> Any:
        is_dtype = name in ("dtype", "__numpy_dtype__")
        return np.dtype(self.__wrapped__) if is_dtype else getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return callee(self.__wrapped__)(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == _unwrapped(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __or__(self, other: Any) -> Any:
        return self.__wrapped__ | _unwrapped(other)

    __ror__ = __or__


def _unwrapped(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return tuple(map(_unwrapped, kind))
    return kind.__wrapped__ if isinstance(kind, TypeStandIn) else kind


def type_of(*arguments: Any, **options: Any) -> Any:
    if len(arguments) != 1 or not isinstance(arguments[0], Tracer):
        return type(*arguments, **options)
    x = arguments[0]
    if x.form is Form.PYTHON:
        return type(x.dtype.type().item())
    return np.ndarray if x.form is Form.ARRAY else x.dtype.type


def _isinstance(x: Any, kinds: Any) -> bool:
    kinds = _unwrapped(kinds)
    return issubclass(type_of(x), kinds) if isinstance(x, Tracer) else isinstance(x, kinds)


def _next(iterator: Any, *default: Any) -> Any:
    state.check_iterator(iterator)
    return next(iterator, *default)


_OVERRIDES: dict[Any, Any] = {
    builtins.print: text.print_,
    isinstance: _isinstance,
    type: type_of,
    hasattr: lambda x, name: hasattr(type_of(x) if isinstance(x, Tracer) else x, name),
    next: _next,
    map: lambda function, *iterables, **options: map(callee(function), *iterables, **options),
    range: sequences.range_,
    enumerate: sequences.enumerate_,
    zip: sequences.zip_,
    reversed: sequences.reversed_,
    itertools.count: sequences.count_,
}
_BY_ID = {id(original): override for original, override in _OVERRIDES.items()}


def callee(function: Any) -> Any:
    if isinstance(function, TypeStandIn):
        return function
    return _BY_ID.get(id(function)) or library.stand_in(function)


def named(x: Any, has_source: bool) -> Any:
    """What a name gives that refers to `x` in a library. Types and ufuncs have uses besides being
    called, so they stay as they are wherever the call itself can be rewritten."""
    if isinstance(x, type):
        takes_tracers = x in (int, float, bool, range, enumerate, zip, reversed)
        is_scalar_type = issubclass(x, np.generic) and not issubclass(x, np.flexible)
        return TypeStandIn(x) if not has_source and (takes_tracers or is_scalar_type) else x
    return x if isinstance(x, np.ufunc) else callee(x)


@operator_method("__copy__")
def _copy(x: Tracer) -> Tracer:
    return Tracer(Cell(x.value), x.form, x.order) if x.form is Form.ARRAY else x


@operator_method("__deepcopy__")
def _deepcopy(x: Tracer, memo: dict[int, Any]) -> Tracer:
    return copy.copy(x)
