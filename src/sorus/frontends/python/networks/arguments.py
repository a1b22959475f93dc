"""Checking the arguments of `sorus.nn`. All of it works on tracers and on plain arrays."""

import operator
from collections.abc import Collection, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from sorus.errors import ExecutionError, ExecutionIndexError, ExecutionValueError, TypingError
from sorus.frontends.compose import terms
from sorus.frontends.python.known import as_dim, concrete
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.operands import viewable
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import active_trace, blamed
from sorus.frontends.python.tracer import Tracer, python_size
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape, Sym
from sorus.ir.dtypes import FLOATS, DType
from sorus.ir.primitive import Message, describe, text_of

#: An array, or inside `jit` its tracer.
Tensor: TypeAlias = Any
Ints: TypeAlias = int | Sequence[int]
#: For each axis a size, or a name that stands for any size. One `...` stands for any axes.
Pattern: TypeAlias = Sequence[Dim | Tracer | str | EllipsisType]

REDUCTIONS = ("mean", "sum", "none")
_KINDS = {"f": "floats", "i": "integers", "b": "bools"}


def expect(holds: Any, *message: Any, kind: type[ExecutionError] = ExecutionValueError) -> None:
    """Raise unless every element of `holds` is true. Sizes in the message may be traced. Unlike a
    `raise` statement, this needs no Python when the program runs."""
    if isinstance(holds, Tracer):
        terms.check(term(holds.value), kind, *map(_part, message))
    elif not (holds if isinstance(holds, bool) else np.all(holds)):
        raise blamed(kind, text_of(tuple(map(_part, message))))


def _part(x: Any) -> Any:
    return as_dim(x) if isinstance(x, Tracer) else x if isinstance(x, Sym) else str(x)


def _shape_of(x: Tensor) -> Shape:
    return x.dims if isinstance(x, Tracer) else np.shape(x)


def checked(
    x: Any, name: str, *patterns: Pattern, dtype: DType | str = "f", **to_suit: Tensor
) -> Tensor:
    """`x` as an array, whose shape fits the first of `patterns` that has its rank. `dtype` is a
    dtype, or letters for floats, integers and bools. `to_suit` is named in the error."""
    if x is None:
        raise blamed(TypingError, f"{name} must be an array, not None")
    x = viewable(x) if active_trace() else np.asarray(x)
    _check_dtype(x.dtype, name, dtype)
    if not patterns:
        return x
    shape = _shape_of(x)
    wanted = [[as_dim(n) if isinstance(n, Tracer) else n for n in p] for p in patterns]
    fitting = [p for p in wanted if len(p) == len(shape) or (... in p and len(p) <= len(shape) + 1)]
    message: Message = (f"{name} has the shape ", *describe(shape), ", but needs ")
    for number, pattern in enumerate(fitting[:1] or wanted):
        shown: list[Any] = ["..." if n is ... else n for n in pattern]
        message += (" or " * bool(number), *describe(shown))
    for number, (other, tensor) in enumerate(to_suit.items()):
        message += (" and " if number else " to suit ", f"{other} ", *describe(_shape_of(tensor)))
    if not fitting:
        raise blamed(ExecutionValueError, text_of(message))
    pattern = fitting[0]
    if ... in pattern:
        gap = pattern.index(...)
        pattern[gap : gap + 1] = ["any"] * (len(shape) + 1 - len(pattern))
    for have, want in zip(shape, pattern, strict=True):
        if not isinstance(want, str | EllipsisType) and have != want:
            expect_zero(have - want, ExecutionValueError, *message)
    return x


def _check_dtype(have: DType, name: str, want: DType | str) -> None:
    if not isinstance(want, str):
        if have != want:
            problem = f"{name} is {have}, but needs to be {want}: use .astype({want.name!r})"
            raise blamed(TypingError, problem)
    elif ("f" if have in FLOATS else have.kind.replace("u", "i").replace("f", "?")) not in want:
        kinds = " or ".join(_KINDS[kind] for kind in want)
        raise blamed(TypingError, f"{name} is {have}, but needs to hold {kinds}")


def expect_broadcast(x: Tensor, name: str, shape: Sequence[Dim | Tracer]) -> None:
    own, target = _shape_of(x), [as_dim(n) if isinstance(n, Tracer) else n for n in shape]
    message = (
        f"{name} has the shape ",
        *describe(own),
        ", which doesn't broadcast to ",
        *describe(target),
    )
    expect(len(own) <= len(target), *message)
    for have, want in zip(own[::-1], target[::-1], strict=False):
        if have not in (1, want):
            expect_zero(dims.ifzero(have - 1, 0, have - want), ExecutionValueError, *message)


def expect_indices(indices: Tensor, count: Any, name: str) -> None:
    """Unlike NumPy's, these don't count from the end."""
    message = f"{name} is out of range: it must be at least 0 and less than ", count
    count = python_size(count) if isinstance(count, Sym) else count
    expect((indices >= 0) & (indices < count), *message, kind=ExecutionIndexError)


def setting(x: Any, name: str) -> Any:
    """An option that decides what is compiled."""
    return concrete(x, f"for {name}")


def choice(x: Any, name: str, options: Collection[str]) -> str:
    listed = " or ".join(map(repr, options))
    expect(isinstance(x, str) and x in options, f"{name} must be {listed}, not {x!r}")
    return str(x)


def integers(x: Any, name: str, count: int | None = None, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `count` axes, from one for all or from a sequence."""
    items = [setting(n, name) for n in (x if isinstance(x, Sequence) else [x])]
    repeated = items * count if count and len(items) == 1 else items
    is_valid = all(isinstance(n, int | np.integer) and least <= n < 1 << 31 for n in items)
    several = "" if count == 1 else f", or {count or 'several'} of them"
    expect(
        is_valid and len(repeated) == (count or len(items) or 1),
        f"{name} must be an integer of at least {least}{several}, not {x!r}",
    )
    return tuple(map(operator.index, repeated))


def integer(x: Any, name: str, least: int = 1) -> int:
    return integers(x, name, 1, least)[0]


def axis_of(dim: Any, x: Tensor) -> int:
    """An axis of `x` that may count from the end, as one that counts from the start."""
    dim = setting(dim, "dim")
    is_valid = isinstance(dim, int | np.integer) and -x.ndim <= dim < x.ndim
    expect(is_valid, f"dim={dim!r} is not an axis of ", *describe(_shape_of(x)))
    return int(dim % x.ndim)
