"""Which operators PyTorch is asked to spell out in others, before Sorus sees a graph."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import _decomp

from sorus.frontends.torch.operators import CONVERTERS
from sorus.frontends.torch.registry import name_of

Table: TypeAlias = dict[Any, Callable[..., Any]]

#: These lie outside PyTorch's table for core ATen.
_MORE = """
    _addmm_activation as_strided_copy dist ldexp narrow_copy
    new_empty_strided permute_copy
    rrelu_with_noise_backward tril_indices triu_indices unbind_copy view_copy
"""


def _for_each(operator: Any) -> Callable[..., Any]:
    """What `_foreach_add` is to `add`. Optimizers are written with these."""

    def decomposition(*args: Any, **kwargs: Any) -> list[Any]:
        count = len(next(x for x in args if isinstance(x, list | tuple)))
        columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
        return [operator(*row, **kwargs) for row in zip(*columns, strict=True)]

    return decomposition


def _scaled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, a, b, value=1: x + function(a, b) * value


_FOR_EACH: dict[str, Callable[..., Any]] = {
    "addcmul": _scaled(torch.mul),
    "addcdiv": _scaled(torch.div),
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
    **{
        name: getattr(torch, name)
        for name in """
            abs add clamp_max clamp_min div exp lerp log max mul neg pow reciprocal rsqrt sigmoid
            sign sqrt sub tanh
        """.split()  # noqa: SIM905
    },
}


@functools.cache
def _beyond_core() -> Table:
    aten = torch.ops.aten
    table: Table = dict(_decomp.get_decompositions([getattr(aten, x) for x in _MORE.split()]))
    for name, operator in _FOR_EACH.items():
        family = getattr(aten, f"_foreach_{name}")
        for overload in family.overloads():
            if not getattr(family, overload)._schema.is_mutable:
                table[getattr(family, overload)] = _for_each(operator)
    return table


def _without_converted(core: Mapping[Any, Callable[..., Any]]) -> Table:
    table = {**core, **_beyond_core()}
    return {op: function for op, function in table.items() if name_of(op) not in CONVERTERS}


@functools.cache
def for_compiling() -> Table:
    """Autograd has spelled out the composite operators by the time that these apply."""
    return _without_converted(_decomp._core_aten_decompositions_post_autograd())


def for_exported() -> Table:
    return _without_converted(_decomp.core_aten_decompositions())
