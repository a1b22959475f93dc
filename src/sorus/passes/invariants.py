"""Move work that a loop doesn't change to before the loop."""

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Graph, Module, Node, Value, sizes_in
from sorus.ir.primitive import Effect
from sorus.passes.claims import claims_of
from sorus.rewrite import Budget


def hoist_invariants(module: Module, budget: Budget) -> None:
    for graph in module.graphs:
        _hoist_within(graph, frozenset(), budget)


def _hoist_within(graph: Graph, checked: frozenset[Dim], budget: Budget) -> None:
    """`checked` are the sizes that earlier checks have found to be zero."""
    zeros = set(checked)
    for node in graph:
        if node.op is P.require:
            zeros.add(node.attrs["zero"])
        for region in node.regions if node.op.repeats or node.op is P.if_ else ():
            _hoist_within(region, frozenset(zeros), budget)
            _hoist_out_of(region, node, zeros, budget)


def _hoist_out_of(region: Graph, owner: Node, zeros: set[Dim], budget: Budget) -> None:
    assert owner.graph is not None
    inner: set[Value] = set(region.params)
    bound = set(dims.symbols_of([owner.attrs.get(owner.op.binds_inside or "", 0)]))
    is_first_effect = dims.bounds(owner.attrs.get("count", 0))[0] > 0
    for node in region:
        sizes = [*sizes_in(tuple(node.attrs.values())), *(n for x in node.outputs for n in x.shape)]
        is_invariant = inner.isdisjoint(node.inputs) and bound.isdisjoint(dims.symbols_of(sizes))
        # A check that the first turn would make before anything else can be made before that turn.
        is_movable = is_invariant and (
            is_first_effect if node.op is P.require else _is_harmless(node, owner, zeros)
        )
        if is_movable and budget.spend("hoist_invariant"):
            region.unlink(node)
            owner.graph.insert(node, owner)
            if node.op is P.require:
                zeros.add(node.attrs["zero"])
            continue
        inner.update(node.outputs)
        is_first_effect &= node.effect is Effect.NONE
        if node.op.binds:
            bound |= node.attrs[node.op.binds].symbols


def _is_harmless(node: Node, owner: Node, zeros: set[Dim]) -> bool:
    """Whether it can run even if its subgraph would not. Only what is free leaves a branch."""
    if node.regions or node.op.may_fail or node.op.effect is not Effect.NONE:
        return False
    is_free = node.op is P.constant or node.op is P.transpose
    if not (owner.op.repeats or is_free):
        return False
    claims = claims_of(node)
    return claims is not None and claims <= zeros
