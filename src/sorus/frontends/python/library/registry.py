"""Which functions and methods have a traced version, and how a call reaches it."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from sorus.errors import UnsupportedError
from sorus.executable.interface import Form
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.views import read_only
from sorus.frontends.python.trace import origin, unsupported
from sorus.frontends.python.tracer import Tracer, as_tracer, form_of

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

#: By the function's full name, so that nothing has to be imported to be registered.
FUNCTIONS: dict[str, Function] = {}
#: The names of the attributes that `method` and `attribute` have given to `Tracer`.
MEMBERS: set[str] = set()
METHODS: set[str] = set()
_ALWAYS_TRACED: set[str] = set()
_PACKAGES = ("numpy", "scipy", "math", "ml_dtypes")


def implements(*names: str, always: bool = False) -> Callable[[_F], _F]:
    """Register the traced version of functions such as "numpy.sum" or "builtins.abs". It is
    called if any argument holds a tracer, or `always`, and it takes the same parameter names."""

    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        _ALWAYS_TRACED.update(names if always else ())
        return function

    return register


def method(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for name in names:
            attribute(name)(functools.partial(_bound, function, name))
        METHODS.update(names)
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
        def read(x: Tracer) -> Any:
            # So that `hasattr(x, "shape")` still tells a Python number from an array.
            if x.form is Form.PYTHON and not hasattr(plain_type(x), name):
                raise AttributeError(name)
            return function(x)

        def assign(x: Tracer, value: Any) -> None:
            raise unsupported(f"assigning to .{name} can't be compiled: make a new array instead")

        setattr(Tracer, name, property(read, assign))
        MEMBERS.add(name)
        return function

    return register


def plain_type(x: Tracer) -> type[Any]:
    """The type of what `x` stands for."""
    if x.form is Form.PYTHON:
        return {"b": bool, "i": int, "f": float}[x.dtype.kind]
    return np.ndarray if x.form is Form.ARRAY else x.dtype.type


def _bound(function: Function, name: str, x: Tracer) -> Function:
    return lambda *args, **kwargs: call_checked(function, f"the method {name}", (x, *args), kwargs)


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
    owner = getattr(original, "__self__", None)
    if not holds_tracer((args, kwargs)):
        if name in _ALWAYS_TRACED and name.startswith("builtins."):
            # There is no second try, since an iterator may have been used up.
            return FUNCTIONS[name](*args, **kwargs)
        given = list(_arrays_in((owner, args, kwargs)))
        if name in _ALWAYS_TRACED and not given:
            # NumPy itself serves for what can't be traced, such as an array of strings.
            with contextlib.suppress(UnsupportedError):
                return call_checked(FUNCTIONS[name], name, args, kwargs)
        return _traced(original(*args, **kwargs), given)
    if name in FUNCTIONS:
        return call_checked(FUNCTIONS[name], name, args, kwargs)
    if form_of(owner) and name.startswith("numpy.ndarray.") and original.__name__ in MEMBERS:
        return getattr(constant_of(owner), original.__name__)(*args, **kwargs)
    return _on_known_values(original, name, args, kwargs)


def constant_of(x: Any) -> Tracer:
    """A tracer for an array or a number. For a plain array it holds a copy, so it is read-only:
    a write would be lost."""
    result = as_tracer(x)
    return read_only(result, result.order) if type(x) is np.ndarray else result


def refusal_of_random(what: str) -> Exception:
    return unsupported(
        f"{what} would draw once, at compile time, and give the same numbers at every call. Use "
        "sorus.random, or draw outside jit and pass the numbers in"
    )


def _on_known_values(
    original: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if name in ("numpy.shares_memory", "numpy.may_share_memory"):
        raise unsupported("a compiled array has no fixed place in memory: ask this outside jit")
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

    given = list(_arrays_in((getattr(original, "__self__", None), args, kwargs)))
    return _traced(original(*plain(tuple(args)), **plain(dict(kwargs))), given, sources)


def _traced(result: Any, given: Sequence[Any], sources: Sequence[tuple[Tracer, Any]] = ()) -> Any:
    """Arrays made at compile time are traced too, so that traced values can be written to them.
    `given` are the call's plain arrays, and `sources` its tracers, each with the copy it got."""
    made = list(sources)

    def traced(x: Any) -> Any:
        if type(x) is not np.ndarray:
            return _mapped(traced, x)
        is_numeric = x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"
        # A view of a plain array stays plain, so that NumPy keeps the two in step.
        if not is_numeric or any(x is data or np.may_share_memory(x, data) for data in given):
            return x
        sharing = [other for other, data in made if np.may_share_memory(x, data)]
        tracer = as_tracer(x) if x.flags.writeable or sharing else constant_of(x)
        for cell in [cell for other in sharing for cell in (other.cell, *other.cell.partners)]:
            tracer.cell.entangle(cell, f"the call at {''.join(origin())} gave a view")
        made.append((tracer, x))
        return tracer

    return traced(result)


def _arrays_in(x: Any) -> Iterator[Any]:
    if isinstance(x, np.ndarray):
        yield x
    elif isinstance(x, tuple | list | dict):
        for item in x.values() if isinstance(x, dict) else x:
            yield from _arrays_in(item)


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
    name = full_name(function)
    if not holds_tracer((args, kwargs)):
        raise unsupported(f"{name} got its arrays in an unusual container: use a list or a tuple")
    return dispatch(function, name, args, kwargs)
