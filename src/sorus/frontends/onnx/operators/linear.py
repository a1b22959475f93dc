"""Matrix products."""

from sorus import primitives as P
from sorus.errors import TypingError, UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import FLOATS, extremes
from sorus.ir.graph import Value


@converts("MatMul")
def matmul(ops: NodeOps, a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


@converts("Gemm")
def gemm(
    ops: NodeOps,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    if b.rank != 2 or (a.rank != 2 and ops.opset < 29):
        raise TypingError(f"the inputs must be matrices, not {a.type} and {b.type}")
    a = ops.swap_last_axes(a) if transA and a.rank > 1 else a
    b = ops.swap_last_axes(b) if transB else b
    product = _scaled(ops, ops.matmul(a, b), alpha)
    if c is None or beta == 0:
        return product
    return ops.apply(P.add, product, ops.fitted(_scaled(ops, c, beta), product.shape))


def _scaled(ops: NodeOps, x: Value, factor: float) -> Value:
    least, greatest = extremes(x.dtype)
    if x.dtype not in FLOATS and not (factor.is_integer() and least <= factor <= greatest):
        raise UnsupportedError(f"scaling {x.type} by {factor} is not supported")
    return x if factor == 1 else ops.apply(P.mul, x, factor)
