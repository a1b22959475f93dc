"""The first pass: remove what was there only for differentiation."""

from sorus import primitives as P
from sorus.ir.graph import Module
from sorus.ir.primitive import Effect
from sorus.transforms.cloning import splice
from sorus.transforms.pruning import prune


def unmark(module: Module) -> None:
    nodes = list(module.walk())
    for node in reversed(nodes):
        assert node.graph is not None
        if node.op is P.stop_gradient:
            results = list(node.inputs)
        elif node.op in (P.checkpoint, P.custom_vjp):
            results = splice(P.Ops(node.graph, node), node.regions[0], node.inputs)
        else:
            continue
        for output, result in zip(node.outputs, results, strict=True):
            output.replace_with(result)
        node.erase()
    # A tape is written whether or not the gradient that reads it is used in the end.
    if any(node.regions for node in nodes):
        for graph in module.graphs:
            prune(graph, lambda node: node.op.effect is not Effect.NONE)
