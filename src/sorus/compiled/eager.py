"""Operations that NumPy lacks. Inside `jit` they are traced; outside, their references run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from sorus.backends import reference
from sorus.compiled import dispatch, variants
from sorus.errors import SorusError
from sorus.executable.interface import Form
from sorus.frontends.python import tracing
from sorus.frontends.python.mirror.history import History
from sorus.frontends.python.text import in_forms
from sorus.frontends.python.trace import active_trace, blamed
from sorus.ir.dims import Dim
from sorus.ir.graph import Module, Value

_P = ParamSpec("_P")
_R = TypeVar("_R")


def operation(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let a function that is written for tracers be called anywhere."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if active_trace():
            return function(*args, **kwargs)
        names = tracing.positional_names(function, len(args))
        try:
            static = [*names, *kwargs.keys()]
            traced = tracing.trace(function, function, args, kwargs, History(), static)
            engine = variants.Engine(interpreted)
            result: _R = variants.build(traced, 1, engine)(function, args, kwargs)
        except SorusError as error:
            raise blamed(type(error), str(error)) from None
        return result

    return call


def compiled_operation(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """As `operation`, for one that communicates. Outside `jit` it is compiled, so that it pairs
    with the same call in another rank's compiled code."""
    return function if active_trace() else _compiled(function, static)


@functools.cache
def _compiled(function: Callable[..., Any], static: tuple[str, ...]) -> Callable[..., Any]:
    return dispatch.jit(function, static_argnames=static)


def interpreted(
    module: Module,
    inputs: Sequence[Form],
    outputs: Sequence[Form],
    callbacks: Sequence[Callable[..., Any]],
    threads: int,
) -> variants.Entry:
    """What `variants.load` gives, but on the reference backend."""

    def entry(*arguments: Any) -> tuple[Any, ...] | None:
        sizes: dict[Dim, int] = {}
        described = zip(arguments, inputs, module.main.params, strict=True)
        if not all(_fits(x, form, parameter, sizes) for x, form, parameter in described):
            return None
        for i in module.overwrites.values():
            x, others = arguments[i], (*arguments[:i], *arguments[i + 1 :])
            if not x.flags.writeable or any(np.may_share_memory(x, y) for y in others):
                return None
        arrays = [np.asarray(x) for x in arguments]
        return tuple(in_forms(reference.run(module, arrays, callbacks=callbacks), outputs))

    return entry


def _fits(x: Any, form: Form, parameter: Value, sizes: dict[Dim, int]) -> bool:
    (example,) = in_forms([np.zeros((), parameter.dtype)], [form])
    if type(x) is not type(example):
        return False
    array = np.asarray(x)
    if array.dtype != parameter.dtype or array.ndim != parameter.rank:
        return False
    pairs = zip(parameter.shape, array.shape, strict=True)
    agree = all(
        n == (dim if isinstance(dim, int) else sizes.setdefault(dim, n)) for dim, n in pairs
    )
    return agree and array.flags.c_contiguous
