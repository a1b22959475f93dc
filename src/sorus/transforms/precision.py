"""Mixed precision: products, and the safe work that lies only between them, in 16-bit floats.

Every value keeps its type where anything else reads it. So a graph's parameters and results stay
float32, and with them the state of loops and the gradients of weights.
"""

from collections.abc import Sequence

from sorus import primitives as P
from sorus.ir.core import scalar_of
from sorus.ir.dtypes import FLOATS, DType, f32
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Fusion
from sorus.ir.types import TensorType


def lower_precision(graph: Graph, dtype: DType) -> None:
    """Rewrite the float32 work of `graph` and of its subgraphs, in place."""
    nodes = list(graph.walk())
    chosen = _chosen(nodes, dtype)
    #: For each float32 value that only widens a narrow one, that one.
    narrow: dict[Value, Value] = {}
    for node in filter(chosen.__contains__, nodes):
        assert node.graph is not None
        ops, inputs = P.Ops(node.graph, node, node.origin), list(node.inputs)
        # An operation on a weight is rounded afterwards, so the weight's gradient is a float32 sum.
        is_narrow = _is_product(node) or all(
            x in narrow or x.dtype != f32 or _is_exact_in(x, dtype) for x in inputs
        )
        if is_narrow:
            inputs = [
                narrow.get(x) or (ops.cast(x, dtype) if x.dtype == f32 else x) for x in inputs
            ]
        types = [TensorType(dtype if is_narrow else f32, y.shape) for y in node.outputs]
        results = ops.append(node.op, inputs, node.attrs, types).outputs
        for old, result in zip(node.outputs, results, strict=True):
            rounded = ops.cast(result, dtype)
            widened = ops.cast(rounded, f32)
            narrow[widened] = rounded
            old.replace_with(widened)
        node.erase()


def _is_product(node: Node) -> bool:
    return node.op.flops is not None


def _is_safe(node: Node) -> bool:
    # A square overflows float16 from 256 on.
    is_square = len(set(node.inputs)) < len(node.inputs)
    return (node.op.half_safe or node.op.fusion is Fusion.VIEW) and not is_square


def _is_exact_in(x: Value, dtype: DType) -> bool:
    number = scalar_of(x)
    return number is not None and abs(number) < 2**15 and float(dtype.type(number)) == number


def _chosen(nodes: Sequence[Node], dtype: DType) -> set[Node]:
    chosen: set[Node] = set()
    #: The floats that come from a product by way of something that needs float32. What is computed
    #: from one, such as the rest of a norm that has been spelled out, needs it too.
    precise: set[Value] = set()
    for node in nodes:
        fits = dtype in node.op.dtypes and all(y.dtype == f32 for y in node.outputs)
        follows_product = any(x.node in chosen for x in node.inputs)
        follows_precise = not precise.isdisjoint(node.inputs)
        is_between = follows_product and not follows_precise and _is_safe(node)
        if fits and (_is_product(node) or is_between):
            chosen.add(node)
        elif follows_product or follows_precise:
            precise.update(y for y in node.outputs if y.dtype in FLOATS)
    # What leads to a sum, a loss or a result would only lose digits by being rounded.
    for node in reversed(nodes):
        if node in chosen and not _is_product(node):
            users = (user for y in node.outputs for user in y.users)
            if not all(user in chosen or _only_tests(user) for user in users):
                chosen.remove(node)
    return chosen


def _only_tests(user: object) -> bool:
    if not isinstance(user, Node) or user.op.fusion is not Fusion.ELEMENTWISE:
        return False
    return user.output.dtype.kind == "b"
