"""Multiply 16-bit floats as they are, where a graph widens them first.

NumPy's `@` does so to bfloat16. A product of two such numbers is exact in float32, so a kernel that
sums in float32 gives the same result without the casts, and can use tensor cores.
"""

from sorus import primitives as P
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Module, Node, Value
from sorus.ir.primitive import Fusion
from sorus.ir.types import TensorType
from sorus.rewrite import Budget, node, rewrite, rule


def narrow_products(module: Module, budget: Budget) -> None:
    rewrite(module, [multiply_before_widening], budget)


@rule(node(P.matmul, "a", "b"))
def multiply_before_widening(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    left, right = _narrow(ops, a), _narrow(ops, b)
    if left is None or right is None or left.dtype != right.dtype:
        return None
    return ops.append(P.widening_matmul, [left, right], {}, [root.output.type]).output


def _narrow(ops: P.Ops, x: Value) -> Value | None:
    """What `x` is widened from, through any views."""
    source = x.node
    if source is None or len(source.inputs) != 1:
        return None
    (given,) = source.inputs
    if source.op is P.cast:
        return given if given.dtype != accumulator(given.dtype) == x.dtype else None
    inner = _narrow(ops, given) if source.op.fusion is Fusion.VIEW else None
    if inner is None:
        return None
    # The view's sizes have been checked already.
    return ops.append(source.op, [inner], source.attrs, [TensorType(inner.dtype, x.shape)]).output
