"""The transforms that users apply. Outside `jit`, a transformed function compiles itself."""

from __future__ import annotations

import functools
import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from sorus.compiled import pullbacks  # noqa: F401 (it lets a pullback leave jit)
from sorus.compiled.dispatch import check_callable, compiled
from sorus.errors import InputError
from sorus.frontends.python.containers import Transparent
from sorus.frontends.python.trace import active_trace, blamed
from sorus.frontends.python.transforming import gradients, mapping, marks, precision
from sorus.ir.dtypes import BY_SHORT_NAME

Function = Callable[..., Any]
_T = TypeVar("_T")

#: A rule may call the function that it belongs to. This deep, the rule is no longer applied.
_MOST_NESTED_RULES = 2
_local = threading.local()


def _positions(argnums: int | Sequence[int], name: str) -> int | tuple[int, ...]:
    try:
        if isinstance(argnums, Sequence):
            return tuple(map(operator.index, argnums))
        return operator.index(argnums)
    except TypeError:
        raise InputError(f"{name} must be an int or a tuple of ints, not {argnums!r}") from None


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns one float, by the arguments at `argnums`.

    Each gradient has the structure of its argument, with None for the leaves that aren't floats.
    With `has_aux`, `fn` returns `(value, aux)` and the new function `(gradient, aux)`.
    """
    check_callable(fn, "grad")
    positions = _positions(argnums, "argnums")
    return compiled(functools.partial(gradients.grad, fn, positions, bool(has_aux)), fn)


def value_and_grad(
    fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """As `grad`, but the new function gives `(value, gradient)` or `((value, aux), gradient)`."""
    check_callable(fn, "value_and_grad")
    positions = _positions(argnums, "argnums")
    return compiled(functools.partial(gradients.value_and_grad, fn, positions, bool(has_aux)), fn)


def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Call `fn`, and return `(result, pullback)`, or `(result, pullback, aux)`.

    `pullback(cotangent)` takes a tree like the result, and gives a tuple of trees like `primals`.
    """
    check_callable(fn, "vjp")
    return compiled(functools.partial(gradients.vjp, fn, bool(has_aux)), fn)(*primals)


def vmap(fn: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`fn` applied along an axis of its positional arguments, with the results stacked.

    `in_axes` is an axis for all of them, or a tuple with an entry for each: an axis, None to pass
    it whole, or a tree of those. `out_axes` says the same of the result.
    """
    check_callable(fn, "vmap")
    return compiled(functools.partial(mapping.vmap, fn, in_axes, out_axes), fn)


def mixed_precision(fn: Callable[..., _T], dtype: DTypeLike) -> Callable[..., _T]:
    """`fn` with its float32 matrix products, convolutions and attention, and the safe work between
    them, in float16 or bfloat16. Its arguments, results and gradients keep their dtypes."""
    check_callable(fn, "mixed_precision")
    try:
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float16", "bfloat16"):
        raise InputError(f"mixed_precision takes float16 or bfloat16, not {name}")
    half = BY_SHORT_NAME["f16" if name == "float16" else "bf16"]
    return compiled(functools.partial(precision.mixed_precision, fn, half), fn)


def stop_gradient(x: _T) -> _T:
    """An array or a tree of them, as a constant to differentiation."""
    result: _T = marks.stop_gradient(x) if active_trace() else x
    return result


def checkpoint(fn: Callable[..., _T]) -> Callable[..., _T]:
    """`fn`, computed again in the backward pass so that nothing inside it has to be kept."""
    check_callable(fn, "checkpoint")

    @functools.wraps(fn)
    def checkpointed(*args: Any, **kwargs: Any) -> _T:
        result: _T = (
            marks.checkpoint(fn, *args, **kwargs) if active_trace() else fn(*args, **kwargs)
        )
        return result

    return checkpointed


class custom_vjp(Transparent):
    """A function with a gradient rule of its own, which `defvjp` gives it. The arguments at
    `nondiff_argnums` get no gradient, and are passed to the backward rule first."""

    def __init__(self, fn: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        check_callable(fn, "custom_vjp")
        positions = _positions(nondiff_argnums, "nondiff_argnums")
        self._fixed = (positions,) if isinstance(positions, int) else positions
        self._function = fn
        self._rules: tuple[Function, Function] | None = None
        functools.update_wrapper(self, fn, updated=())

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd` takes the function's arguments, and returns `(result, residuals)`.
        `bwd(residuals, cotangent)` returns a tuple with a cotangent, or None, for each argument."""
        check_callable(fwd, "defvjp")
        check_callable(bwd, "defvjp")
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        nested = vars(_local).setdefault("rules", [])
        if not active_trace() or nested.count(id(self)) >= _MOST_NESTED_RULES:
            return self._function(*args, **kwargs)
        if self._rules is None:
            raise blamed(InputError, "this custom_vjp has no rules yet: call its defvjp(fwd, bwd)")
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise blamed(InputError, "a custom_vjp function can't have keyword-only parameters")
        nested.append(id(self))
        try:
            return marks.custom_vjp(self._function, *self._rules, self._fixed, bound.args)
        finally:
            nested.pop()
