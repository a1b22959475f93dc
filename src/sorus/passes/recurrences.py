"""Multiply all of a loop's inputs by a matrix before the loop, and not a few rows in each turn.

One tall product uses whole tiles and every thread, and reads the matrix once.
"""

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Module, Node, Value
from sorus.passes import flow
from sorus.passes.simplify import simplify
from sorus.primitives.shapes import with_size
from sorus.rewrite import Budget

#: More rows than this make a good product in each turn, whose result stays in the cache.
_MOST_ROWS = 32
#: The products of all turns are kept at once. They may take so many bytes, or else so many times
#: the memory of their inputs.
_FREE_BYTES, _MOST_GROWTH = 4 << 20, 4


def batch_input_products(module: Module, budget: Budget) -> None:
    before = len(budget.fired)
    for loop in [node for node in module.walk() if node.op is P.for_]:
        (body,) = loop.regions
        outer = set(flow.captured([body]))
        for product in [node for node in body if node.op is P.matmul]:
            cut = _slice_of_turn(product.inputs[0], loop)
            is_outer = cut and outer.issuperset((cut.inputs[0], product.inputs[1]))
            if cut and is_outer and _pays(product, cut) and budget.spend("batch_input_products"):
                _hoist(product, cut, loop)
    if len(budget.fired) > before:
        simplify(module, budget)


def _slice_of_turn(rows: Value, loop: Node) -> Node | None:
    """The slice that gives `rows`: one of as many equal parts of an array as the loop has turns."""
    cut = rows.node
    if cut and cut.op is P.reshape:
        cut = cut.inputs[0].node
    if cut is None or cut.op is not P.slice_:
        return None
    (array,), part, starts = cut.inputs, cut.output.shape, cut.attrs["starts"]
    axes = [axis for axis, start in enumerate(starts) if start != 0]
    if len(axes) != 1 or axes[0] == array.rank - 1 or set(cut.attrs["steps"]) != {1}:
        return None
    (axis,) = axes
    follows_index = loop.attrs["index"].symbols <= dims.symbols_of(starts)
    is_part = part[axis] == 1 and array.shape == with_size(part, axis, loop.attrs["count"])
    keeps_rows = _as_matrix(rows.shape) == _as_matrix(part)
    return cut if follows_index and is_part and keeps_rows else None


def _as_matrix(shape: Shape) -> tuple[Dim, Dim]:
    return dims.product(shape[:-1]), shape[-1]


def _pays(product: Node, cut: Node) -> bool:
    (rows, matrix), (array,) = product.inputs, cut.inputs
    # Sizes that are only checked inside the loop may differ if it has no turns.
    if matrix.shape[:-1] != array.shape[-1:]:
        return False
    depth, columns = matrix.shape
    nbytes = dims.product(array.shape[:-1]) * columns * array.dtype.itemsize
    is_small = dims.bounds(nbytes)[1] <= _FREE_BYTES
    is_bounded = is_small or dims.is_nonnegative(_MOST_GROWTH * depth - columns)
    return is_bounded and dims.typical(dims.product(rows.shape[:-1])) <= _MOST_ROWS


def _hoist(product: Node, cut: Node, loop: Node) -> None:
    assert loop.graph is not None and product.graph is not None
    every = P.Ops(loop.graph, loop, product.origin).emit(P.matmul, *cut.inputs, product.inputs[1])
    ops = P.Ops(product.graph, product, product.origin)
    shape = (*cut.output.shape[:-1], every.shape[-1])
    own = ops.emit(P.slice_, every, **{**cut.attrs, "shape": shape})
    product.output.replace_with(ops.reshape(own, product.output.shape))
    product.erase()
