"""Which functions and methods have a traced version, and how a call reaches it."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from sorus.frontends.python.known import concrete
from sorus.frontends.python.trace import unsupported
from sorus.frontends.python.tracer import Tracer, as_tracer

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

#: By the function's full name, so that nothing has to be imported to be registered.
FUNCTIONS: dict[str, Function] = {}
#: The names of the attributes that `method` and `attribute` have given to `Tracer`.
MEMBERS: set[str] = set()
_PACKAGES = ("numpy", "scipy", "math", "ml_dtypes")


def implements(*names: str) -> Callable[[_F], _F]:
    """Register the traced version of functions such as "numpy.sum" or "builtins.abs". It is
    called if any argument holds a tracer, and it takes the same parameter names."""

    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def method(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for name in names:
            setattr(Tracer, name, functools.partialmethod(_checked, function, name))
        MEMBERS.update(names)
        return function

    return register


def operator_method(*names: str) -> Callable[[_F], _F]:
    """A special method, whose arguments Python supplies."""

    def register(function: _F) -> _F:
        for name in names:
            setattr(Tracer, name, function)
        return function

    return register


def attribute(name: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        setattr(Tracer, name, property(function))
        MEMBERS.add(name)
        return function

    return register


def _checked(x: Tracer, function: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call_checked(function, f"the method {name}", (x, *args), kwargs)


def call_checked(
    function: Function, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Refuse the options that a traced version lacks, so that none is silently ignored."""
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise unsupported(f"{name} can't be compiled with these arguments: {error}") from None
    return function(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def full_name(function: Any) -> str:
    """A name such as "numpy.linalg.norm", with no private modules in it."""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return f"numpy.{name}" if getattr(np, name, None) is function else f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    parts = module.split(".") if isinstance(module, str) else []
    private = next((i for i, part in enumerate(parts) if part.startswith("_")), len(parts))
    return ".".join([*parts[:private], str(name)])


def stand_in(function: Any) -> Any:
    """What traced code calls in place of `function`. For most functions, that is itself."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        name = f"{full_name(owner)}.{function.__name__}"
    elif isinstance(owner, np.ndarray | np.generic):
        name = f"numpy.ndarray.{function.__name__}"
    elif isinstance(function, types.MethodType | Tracer) or not callable(function):
        return function
    else:
        name = full_name(function)
    if name in FUNCTIONS or name.partition(".")[0] in _PACKAGES:
        return StandIn(function, name)
    return function


class StandIn:
    def __init__(self, original: Any, name: str) -> None:
        self.__wrapped__, self.__name = original, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(self.__wrapped__, self.__name, args, kwargs)


def dispatch(original: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call the traced version, or else run the original at compile time, on known values."""
    if name.startswith("numpy.random."):
        raise refusal_of_random(name)
    if name in FUNCTIONS and holds_tracer((args, kwargs)):
        return call_checked(FUNCTIONS[name], name, args, kwargs)
    if holds_tracer((args, kwargs)):
        return _on_known_values(original, name, args, kwargs)
    return _traced(original(*args, **kwargs))


def refusal_of_random(what: str) -> Exception:
    return unsupported(
        f"{what} would draw once, at compile time, and give the same numbers at every call. Use "
        "sorus.random, or draw outside jit and pass the numbers in"
    )


def _on_known_values(
    original: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    sources: list[tuple[Tracer, Any]] = []

    def plain(x: Any) -> Any:
        if isinstance(x, Tracer):
            way_out = "Write it with the functions in docs/numpy.md, or call it outside jit"
            data = concrete(x, f"by {name}, which Sorus can't compile", way_out)
            if isinstance(data, np.ndarray):
                # A write would be lost, since this is a copy.
                data.flags.writeable = False
                sources.append((x, data))
            return data
        return _mapped(plain, x)

    def traced(x: Any) -> Any:
        if type(x) is not np.ndarray:
            return _mapped(traced, x)
        result = _traced(x)
        for source, data in sources:
            if isinstance(result, Tracer) and np.may_share_memory(x, data):
                result.cell.entangle(source.cell, f"{name} gave a view")
        return result

    return traced(original(*plain(tuple(args)), **plain(dict(kwargs))))


def _traced(x: Any) -> Any:
    """Arrays made at compile time are traced too, so that traced values can be written to them."""
    if type(x) is np.ndarray and (x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"):
        return as_tracer(x)
    return _mapped(_traced, x)


def _mapped(function: Function, x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(function, x))
    if isinstance(x, tuple) and hasattr(x, "_make"):
        return x._make(map(function, x))
    return {key: function(item) for key, item in x.items()} if type(x) is dict else x


def holds_tracer(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return any(map(holds_tracer, x))
    if isinstance(x, slice):
        return holds_tracer((x.start, x.stop, x.step))
    return any(map(holds_tracer, x.values())) if isinstance(x, dict) else isinstance(x, Tracer)


@operator_method("__array_function__")
def _array_function(
    x: Tracer, function: Any, kinds: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return dispatch(function, full_name(function), args, kwargs)
