"""Sizes and other Python numbers, which are scalars in the IR, and assertions on them."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from sorus.errors import ExecutionError
from sorus.frontends.compose.terms import check
from sorus.frontends.torch.node_ops import NodeOps, Operand
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dtypes import boolean, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term

converts("python::getitem")(lambda ops, items, index: items[index])
converts("sym_size.int")(lambda ops, x, dim: ops.sizes([x.shape[dim]], ()))
converts("sym_numel")(lambda ops, x: ops.sizes([dims.product(x.shape)], ()))
converts("_local_scalar_dense python::pos python::sym_float python::sym_int")(NodeOps.value)
# The operands have these properties already, or else compiling has failed.
converts("_assert_tensor_metadata")(lambda ops, *properties: None)


@converts("sym_stride.int sym_storage_offset")
def of_memory(ops: NodeOps, x: Value, dim: int = 0) -> Value:
    return ops.sizes(ops.scope.sizes.need([ops.example]), ())


@converts("sym_is_contiguous")
def is_contiguous(ops: NodeOps, x: Value, memory_format: object) -> Value:
    return ops.scalar(bool(ops.example), boolean)


@converts("python::sym_sum")
def sum_of(ops: NodeOps, *numbers: Any) -> Value:
    items: Sequence[Operand] = numbers[0] if isinstance(numbers[0], Sequence) else numbers
    total: Term = functools.reduce(operator.add, map(ops.term, items))
    return total.value


@converts("_assert_scalar _assert_async.default _assert_async.msg")
def assertion(ops: NodeOps, holds: Operand, message: str = "an assertion failed") -> None:
    check(Term(ops, ops.value(holds, boolean)), ExecutionError, message)


@converts("sym_constrain_range sym_constrain_range_for_size")
def within_range(ops: NodeOps, number: Operand, *, min: int | None, max: int | None) -> None:
    x = ops.term(number, i64)
    if min is not None:
        check(x >= min, ExecutionError, f"a size must be at least {min}")
    if max is not None:
        check(x <= max, ExecutionError, f"a size must be at most {max}")
