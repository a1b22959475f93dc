"""New tensors, and copies. What PyTorch leaves uninitialized is zero."""

from collections.abc import Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.compose.terms import cast, counting
from sorus.frontends.torch.node_ops import NodeOps, Operand
from sorus.frontends.torch.registry import converts
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, f64, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import apply


@converts("full")
def full(ops: NodeOps, size: Sequence[Dim], filler: Operand) -> Value:
    return ops.broadcast(ops.value(filler), ops.result_shape(size))


converts("full_like fill")(lambda ops, x, filler: full(ops, x.shape, filler))
converts("empty_like zeros_like zero")(lambda ops, x: full(ops, x.shape, 0))
converts("ones_like")(lambda ops, x: full(ops, x.shape, 1))
converts("ones")(lambda ops, size: full(ops, size, 1))
converts("new_empty new_zeros")(lambda ops, x, size: full(ops, size, 0))
converts("scalar_tensor")(NodeOps.value)


@converts("zeros _efficientzerotensor empty.memory_format empty_strided empty_permuted")
def zeros(ops: NodeOps, size: Sequence[Dim], layout: object = None) -> Value:
    return full(ops, size, 0)


@converts("arange.start_step")
def arange(ops: NodeOps, start: Operand, end: Operand, step: Operand) -> Value:
    def is_real(x: Operand) -> bool:
        return x.dtype in FLOATS if isinstance(x, Value) else isinstance(x, float)

    count = ops.scope.sizes.find(ops.example.shape[0])
    if count is None:
        first, last, stride = (ops.term(x, f64) for x in (start, end, step))
        steps = apply(P.ceil, (last - first) / stride)
        count = ops.scope.sizes.of_scalar(ops, steps.value, signed=False)
    dtype = f64 if ops.dtype in FLOATS and (is_real(start) or is_real(step)) else i64
    return (
        cast(counting(ops, count), dtype) * ops.term(step, dtype) + ops.term(start, dtype)
    ).value


@converts("alias clone detach lift_fresh lift_fresh_copy _to_copy prims::convert_element_type")
def same_elements(ops: NodeOps, x: Value, *dtype: Any) -> Value:
    return x


@converts("copy")
def copy(ops: NodeOps, x: Value, source: Operand, non_blocking: bool) -> Value:
    return ops.stretched(ops.value(source), x.shape)


@converts("copy_")
def write_input(ops: NodeOps, x: Value, source: Value, non_blocking: bool) -> Value:
    """AOTAutograd has replaced all other writes, and put these last."""
    target: Any = ops.node.args[0]
    if target.op != "placeholder":
        raise UnsupportedError("only an input of the graph can be written to")
    new = ops.scope.written[target] = copy(ops, x, source, non_blocking)
    return new
