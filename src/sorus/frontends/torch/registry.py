"""The table of converters: the functions that turn an operator into primitives."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

#: What a name with no overload stands for. They differ only in which operands are numbers.
_USUAL_OVERLOADS = (
    "default",
    "Tensor",
    "Scalar",
    "Tensor_Tensor",
    "Tensor_Scalar",
    "Scalar_Tensor",
)


class Converter(NamedTuple):
    function: Callable[..., Any]
    draws: bool
    fixed: tuple[str, ...]
    recomputes: tuple[str, ...]


#: By `name_of` the operator.
CONVERTERS: dict[str, Converter] = {}


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target).replace(".", "::", 1)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.__name__}.default"
    return f"python::{getattr(target, '__name__', target)}.default"


def converts(
    names: str, *, draws: bool = False, fixed: str = "", recomputes: str = ""
) -> Callable[[F], F]:
    """Register `function(ops, *arguments, **keywords)` for operators, which are ATen's unless they
    name a namespace: "mm sum.dim_IntList python::abs".

    It gets all the arguments of the schema but those that only describe the result, with tensors
    and symbolic numbers as values, and integers as `Dim`s. Its results are cast and reshaped to
    what PyTorch expects, so they may be wide, or keep reduced axes. One that is None is zeros.

    `draws` says that it uses random numbers. `fixed` names the arguments whose value or shape can't
    be symbolic. `recomputes` names results of the forward operator that its backward one can do
    without, and which are then None.
    """

    def register(function: F) -> F:
        converter = Converter(function, draws, tuple(fixed.split()), tuple(recomputes.split()))
        for name in names.split():
            name = name if "::" in name else f"aten::{name}"
            for key in [name] if "." in name else [f"{name}.{x}" for x in _USUAL_OVERLOADS]:
                CONVERTERS[key] = converter
        return function

    return register
