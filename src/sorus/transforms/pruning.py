"""Remove what a backward pass turns out not to need, before any of it is saved for."""

from sorus import primitives as P
from sorus.ir.graph import Graph, Node
from sorus.passes import flow
from sorus.passes.state import keep_only
from sorus.transforms.functions import communicates, is_statement, reachable


def prune(graph: Graph) -> None:
    """Keep what the results and the statements need. Unlike the cleanup passes, this also drops
    unused calls and checks of sizes: here they repeat what has passed in the forward pass."""
    leaves = [node for node in flow.within(graph) if not flow.open_regions(node)]
    statements = [node for node in leaves if any(map(is_statement, reachable(node)))]
    statements += filter(communicates, leaves)
    live = flow.ancestors(flow.dependences(graph), [*graph.results, *statements])
    unbound = {name for node in leaves if node not in live for name in flow.bound_by(node)}

    def is_spared(node: Node) -> bool:
        return node.op is P.require and not unbound & flow.symbols_in([node])

    keep_only(graph, live, is_spared)
