"""`jit`: find the compiled variant that fits a call, or compile one."""

from __future__ import annotations

import functools
import inspect
import os
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ParamSpec, TypeVar, cast, overload

from sorus import loading
from sorus.compiled import variants
from sorus.errors import InputError, UnsupportedError
from sorus.frontends.python import tracing
from sorus.frontends.python.mirror.functions import TARGET
from sorus.frontends.python.mirror.guard import MISS
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.trace import active_trace

_P = ParamSpec("_P")
_R = TypeVar("_R")

#: A compiled function has this attribute: its `static_argnames`.
STATIC = "_sorus_static"
_MOST_VARIANTS = 64
_MOST_SHARED = 64
_COMPILES_BEFORE_WARNING = 32
_compiling = threading.RLock()
os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]


@overload
def jit(
    fn: Callable[_P, _R],
    *,
    threads: int | None = None,
    device: str = "cpu",
    tf32: bool = False,
    static_argnames: str | Iterable[str] = (),
) -> Callable[_P, _R]: ...


@overload
def jit(
    *,
    threads: int | None = None,
    device: str = "cpu",
    tf32: bool = False,
    static_argnames: str | Iterable[str] = (),
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    threads: int | None = None,
    device: str = "cpu",
    tf32: bool = False,
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compile a NumPy function, control flow and all, to native code when it is first called.

    `threads` is the most that a call uses, by default all that the process may. The numbers in
    the arguments that `static_argnames` names are compile-time constants. `device` is "cpu",
    "cuda" or such as "cuda:1". `tf32` lets a GPU round the operands of float32 products to 10 bits.
    """
    gpu = loading.gpu_named(device, tf32)
    engine = variants.on_gpu(gpu) if gpu else variants.CPU
    decorate = decorator(engine, loading.thread_count(threads), static_argnames)
    return decorate if fn is None else decorate(fn)


def decorator(
    engine: variants.Engine, threads: int | None, static_argnames: str | Iterable[str]
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    static = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)

    def decorate(fn: Callable[_P, _R]) -> Callable[_P, _R]:
        check_callable(fn, "jit")
        _check_names(fn, static)
        return _wrapped(fn, fn, _Dispatcher(threads, static, engine))

    return decorate


def check_callable(fn: object, user: str) -> None:
    if not callable(fn):
        raise InputError(f"{user} needs a function, not {type(fn).__name__}")


def _check_names(fn: Callable[..., Any], names: tuple[str, ...]) -> None:
    parameters = inspect.signature(fn).parameters if names else {}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name in names:
        if name not in parameters and not takes_any:
            raise InputError(
                f"static_argnames has {name!r}, but the parameters are {', '.join(parameters)}"
            )


def compiled(target: functools.partial[_R], like: Any) -> Callable[..., _R]:
    """The compiled form of a transform of the function `like`. People write `grad(fn)(x)` in loops,
    so all that are made from the same code share what has been compiled."""
    if active_trace():
        return target
    return _wrapped(target, like, shared_dispatcher(_code_of(target)))


@functools.lru_cache(_MOST_SHARED)
def shared_dispatcher(key: Hashable) -> _Dispatcher:
    return _Dispatcher(None, (), variants.CPU)


def _code_of(x: Any) -> Hashable:
    """It needn't be exact, since the guards decide what fits."""
    if isinstance(x, functools.partial):
        return _code_of(x.func), *map(_code_of, x.args)
    if isinstance(x, types.FunctionType) and TARGET in vars(x):
        return _code_of(vars(x)[TARGET][1])
    return x if isinstance(x, int) else getattr(x, "__code__", None) or id(type(x))


def _wrapped(target: Callable[..., _R], like: Any, dispatcher: _Dispatcher) -> Callable[..., _R]:
    """A function that runs `target` compiled, and has the name and signature of `like`. Inside
    another compiled function, `target` is simply traced along with it."""
    if active_trace():
        return target

    def call(*args: Any, **kwargs: Any) -> Any:
        result = dispatcher.latest(target, args, kwargs)
        return dispatcher.search(target, like, args, kwargs) if result is MISS else result

    functools.update_wrapper(call, like, updated=())
    setattr(call, TARGET, (call, target))
    setattr(call, STATIC, dispatcher.static)
    return cast(Callable[..., _R], call)


class _Dispatcher:
    def __init__(
        self, threads: int | None, static: tuple[str, ...], engine: variants.Engine
    ) -> None:
        self.threads, self.static, self.engine = threads, static, engine
        self.history = History(engine.fixes_sizes)
        #: By the number of their compile. It is replaced, never changed, so calls need no lock.
        self.variants: dict[int, variants.Variant] = {}
        self.latest: variants.Variant = lambda target, args, kwargs: MISS

    def search(self, target: Any, like: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if trace := active_trace():
            return trace.captured(target, _name(like))(*args, **kwargs)
        tried: list[variants.Variant] = []
        while True:
            known = self.variants
            for variant in reversed(known.values()):
                if variant not in tried and (result := variant(target, args, kwargs)) is not MISS:
                    self.latest = variant
                    return result
            tried = list(known.values())
            with _compiling:
                if self.variants is known:
                    traced = tracing.trace(target, like, args, kwargs, self.history, self.static)
                    variant = self._compile(traced, like)
                    break
        if (result := variant(target, args, kwargs)) is MISS:
            raise UnsupportedError(
                f"what {_name(like)} reads changed while it was being compiled. Pass such things "
                "as arguments"
            )
        return result

    def _compile(self, traced: tracing.Traced, like: Any) -> variants.Variant:
        threads, number = loading.thread_count(self.threads), self.history.compiles
        variant = self.latest = variants.build(traced, threads, self.engine, self.variants)
        kept = {n: old for n, old in self.variants.items() if n > number - _MOST_VARIANTS}
        self.variants = {**kept, number: variant}
        self.history.compiles += 1
        if self.history.compiles == _COMPILES_BEFORE_WARNING:
            fixed = sorted(traced.choices.fixed)
            cause = f"the values of {', '.join(fixed)}" if fixed else "the objects that it reads"
            warnings.warn(
                f"{_name(like)} has been compiled {_COMPILES_BEFORE_WARNING} times. Its code "
                f"depends on {cause}, and on the keys and lengths of its dicts and lists.",
                RuntimeWarning,
                stacklevel=4,
            )
        return variant


def _name(function: Any) -> str:
    return getattr(function, "__qualname__", "the function")
