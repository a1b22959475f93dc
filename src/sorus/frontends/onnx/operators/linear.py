"""Matrix products and determinants."""

from sorus import primitives as P
from sorus.errors import TypingError, UnsupportedError
from sorus.frontends.compose import einsum
from sorus.frontends.compose.control import for_loop
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.ordering import arg_extreme
from sorus.frontends.compose.terms import cast, counting, magnitude, size_as, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import FLOATS, accumulator, extremes, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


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


@converts("Einsum")
def einstein_sum(ops: NodeOps, *operands: Value, equation: str) -> Value:
    return einsum.einsum(ops, equation, operands)


@converts("Det")
def determinant(ops: NodeOps, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, a column for each turn of a loop."""
    if x.rank < 2:
        raise TypingError(f"the input needs at least two axes, and is {x.type}")
    *batch, _, size = x.shape
    square = with_shape(ops, x, (*batch, size, size), "the input")
    rows, columns, index = x.rank - 2, x.rank - 1, ops.symbols.fresh("column")
    numbers = counting(ops, size, 1).value

    def eliminate(matrix: Term, product: Term) -> list[Term]:
        inner = matrix.ops
        row, turn = Term(inner, numbers), size_as(inner, index)

        def at_turn(x: Term, axis: int) -> Term:
            return Term(inner, inner.slice_axis(x.value, axis, index, 1))

        candidates = where(row < turn, -1, magnitude(at_turn(matrix, columns)))
        best = Term(inner, arg_extreme(inner, P.reduce_max, candidates.value, rows))
        pivot_row = where(row.equals(best), matrix, 0).emit(P.reduce_sum, axes=(rows,))
        pivot = at_turn(pivot_row, columns)
        # The row of this turn is not needed again, so half of the exchange is enough.
        matrix = where(row.equals(best), at_turn(matrix, rows), matrix)
        factors = at_turn(matrix, columns) / where(pivot.equals(0), 1, pivot)
        signed = where(best.equals(turn), pivot, -pivot)
        return [where(row > turn, matrix - factors * pivot_row, 0), product * cast(signed, f64)]

    state = (
        ops.cast(square, accumulator(x.dtype)),
        ops.broadcast(ops.scalar(1, f64), (*batch, 1, 1)),
    )
    _, product = for_loop(size, index, [Term(ops, value) for value in state], eliminate)
    return ops.cast(ops.reshape(product.value, batch), x.dtype)
