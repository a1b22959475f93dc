"""Move a reshape or a transpose toward the inputs, where it cancels another or no longer stands
between operations that could fuse."""

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Shape
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import is_elementwise, unchecked
from sorus.primitives.shapes import aligned
from sorus.rewrite import any_of, node, rule, var

#: Bounds the search from each reshape, which keeps the pass linear.
_MAX_ELEMENTWISE_NODES = 32

_PRODUCT = node(P.matmul, "a", var("w").where(lambda w: w.rank == 2)).used_once()


@rule(node(P.reshape, any_of(_PRODUCT, node(P.add, _PRODUCT, "bias").used_once())))
def reshape_rows_before_matmul(
    ops: P.Ops, root: Node, a: Value, w: Value, bias: Value | None = None
) -> Value | None:
    shape, columns = root.output.shape, w.shape[1]
    if len(shape) < 2 or shape[-1] != columns:
        return None
    # With no columns, the sizes agree even if the counts of rows don't.
    if dims.bounds(columns)[0] <= 0 and dims.product(shape[:-1]) != dims.product(a.shape[:-1]):
        return None
    if bias and bias.shape not in (aligned((1,), bias.rank), aligned((columns,), bias.rank), ()):
        return None
    rows = unchecked(ops, P.reshape, [a], shape=(*shape[:-1], a.shape[-1]))
    product = rows and unchecked(ops, P.matmul, [rows, w])
    if product is None or bias is None:
        return product
    return ops.emit(P.add, product, ops.reshape(bias, bias.shape[-1:]))


_LEFT_TRANSPOSED = node(P.matmul, node(P.transpose).named("a"), "b").used_once()


@rule(node(P.transpose, _LEFT_TRANSPOSED, perm=(1, 0)))
def swap_transposed_product(ops: P.Ops, root: Node, a: Value, b: Value) -> Value | None:
    """The gradient of `w` in `x @ w.T` then lies in memory as `w` does."""
    return unchecked(ops, P.matmul, [ops.swap_last_axes(b), ops.swap_last_axes(a)])


@rule(node(P.reshape, node(is_elementwise).named("last").used_once()))
def cancel_reshapes_around_elementwise(ops: P.Ops, root: Node, last: Value) -> Value | None:
    """Squeeze, BatchNorm, an activation and unsqueeze, for one, lose both ends."""
    inner, outer = last.shape, root.output.shape
    nodes = _elementwise_nodes_behind(last)
    if nodes is None:
        return None
    inputs = dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in nodes)
    moved = {x: source for x in inputs if x.shape == inner and (source := _reshaped_from(x, outer))}
    if not moved:
        return None
    for x in inputs:
        if x in moved:
            continue
        shape = _operand_shape(x.shape, inner, outer)
        if shape is None or (x.shape == inner and literal_of(x) is None):
            return None
        moved[x] = ops.reshape(x, shape)
    for member in nodes:
        operands = [moved[x] for x in member.inputs]
        moved[member.output] = ops.emit(member.op, *operands, **member.attrs)
    return moved[last]


def _reshaped_from(value: Value, shape: Shape) -> Value | None:
    source = value.node.inputs[0] if value.node and value.node.op is P.reshape else None
    return source if source and source.shape == shape else None


def _elementwise_nodes_behind(last: Value) -> dict[Node, None] | None:
    """The elementwise nodes of its own shape that compute `last`, each after its inputs. None if
    they are too many, or if anything else uses them."""
    assert last.node is not None
    graph = last.node.graph
    seen: set[Node] = set()
    ordered: dict[Node, None] = {}

    def visit(value: Value) -> None:
        member = value.node
        if member is None or member in seen or len(seen) > _MAX_ELEMENTWISE_NODES:
            return
        if is_elementwise(member.op) and member.graph is graph and value.shape == last.shape:
            seen.add(member)
            for x in member.inputs:
                visit(x)
            ordered[member] = None

    visit(last)
    users = (user for node in ordered if node is not last.node for user in node.output.users)
    is_closed = all(user in seen for user in users)
    return ordered if is_closed and len(seen) <= _MAX_ELEMENTWISE_NODES else None


def _operand_shape(shape: Shape, inner: Shape, outer: Shape) -> Shape | None:
    """What broadcasts to `outer` as `shape` does to `inner`, if anything is known to."""
    if all(size == 1 for size in shape):
        return ()
    if [size for size in inner if size != 1] != [size for size in outer if size != 1]:
        return None
    pairs = zip(aligned(shape, len(inner)), inner, strict=True)
    sizes = (size for size, full in pairs if full != 1)
    return tuple(1 if full == 1 else next(sizes) for full in outer)


RULES = [reshape_rows_before_matmul, swap_transposed_product, cancel_reshapes_around_elementwise]
