"""How the backward pass of a loop body or a branch gets the values of its forward pass."""

from collections.abc import Callable

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Fusion
from sorus.passes import flow
from sorus.transforms.cloning import Unchecked
from sorus.transforms.functions import Quiet, communicates
from sorus.transforms.pruning import prune
from sorus.transforms.sweep import Context


def inner_symbols(region: Graph) -> set[str]:
    """The symbols that are bound anew in each run of a region."""
    names = {name for node in region for name in flow.bound_by(node)}
    if region.owner and region.owner.op.binds_inside:
        names |= region.owner.attrs[region.owner.op.binds_inside].symbols
    return names


def _is_worth_saving(node: Node) -> bool:
    if node.op.communicates:
        return True
    if node.op.fusion is Fusion.ELEMENTWISE:
        # Computed again in another kernel, a float may round the other way, and change a decision.
        decides = node.output.dtype not in FLOATS and node.inputs[0].dtype in FLOATS
        return node.op.costly or decides
    is_cheap = node.op.fusion in (Fusion.VIEW, Fusion.REDUCTION)
    return not is_cheap and bool(node.inputs or node.regions or node.op is P.call)


def choose_saved(context: Context, region: Graph) -> set[Value]:
    """The values of a region to save if they are needed. All others are computed again."""
    assert region.owner is not None
    footprints, inner = context.footprints, inner_symbols(region)
    saved = set(region.params)
    footprints.update((value, dims.typical(value.type.size)) for value in region.params)
    varying = set(region.params)
    for node in region:
        reads = list(node.reads())
        needed = max((footprints.get(value, 0) for value in reads), default=0)
        footprints.update(dict.fromkeys(node.outputs, needed))
        changes = not varying.isdisjoint(reads) or inner & flow.symbols_in(flow.walk(node))
        if region.owner.op.repeats and not changes and not communicates(node):
            continue
        varying.update(node.outputs)
        for value in node.outputs:
            size = dims.typical(value.type.size)
            # A small part of a large array is saved, so that the array need not be.
            if (size < needed or _is_worth_saving(node)) and not inner & dims.symbols_of(
                value.shape
            ):
                saved.add(value)
                footprints[value] = size
    return saved


def restore(
    context: Context,
    forward: Graph,
    backward: Graph,
    fetch: Callable[[P.Ops, Value], Value],
    sizes: dict[str, Dim] | None = None,
) -> Graph:
    """A copy of `backward` that reads nothing inside `forward`. It computes
    those values again, or has `fetch(ops, value)` save and load them."""
    saved = choose_saved(context, forward)
    result = Graph(value.type for value in backward.params)
    ops, cloner = Unchecked(result), Quiet(context.functions, sizes)
    stand_ins = {value: Value(value.type) for value in forward.params}
    cloner.values.update(stand_ins)
    for node in forward:
        if not saved.issuperset(node.outputs) or not (node.outputs or communicates(node)):
            cloner.node(ops, node)
        for value in node.outputs:
            if value in saved:
                stand_ins[value] = cloner.values[value] = Value(value.type)
    result.results = cloner.faithful.graph(ops, backward, result.params)
    prune(result)
    start = result.first
    for value, stand_in in stand_ins.items():
        if stand_in.users:
            origin = (value.node or forward.owner or ops).origin
            stand_in.replace_with(fetch(Unchecked(result, start, origin), value))
    return result
