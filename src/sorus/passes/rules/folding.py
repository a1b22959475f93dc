"""Fold nodes whose inputs became known after they were built."""

from sorus import primitives as P
from sorus.ir.graph import Node, Value
from sorus.rewrite import node, rule


@rule(node(lambda op: op is not P.constant))
def fold_known(ops: P.Ops, root: Node) -> Value | None:
    return ops.fold(root.op, root.inputs, root.attrs, [root.output.type])


RULES = [fold_known]
