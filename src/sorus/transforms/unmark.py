"""The first pass: remove what was there only for differentiation."""

from sorus import primitives as P
from sorus.ir.graph import Module
from sorus.transforms.cloning import splice


def unmark(module: Module) -> None:
    for node in reversed(list(module.walk())):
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
