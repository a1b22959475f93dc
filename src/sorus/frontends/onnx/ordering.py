"""Checking that each value has one definition, and putting definitions before their uses."""

from collections.abc import Container, Iterable, Sequence

from onnx import NodeProto

from sorus.errors import ModelError
from sorus.frontends.onnx.reading import text
from sorus.frontends.onnx.traversal import names_read

_MAX_LISTED = 8


def node_label(node: NodeProto) -> str:
    name = node.name or next(filter(None, node.output), "")
    op_type = text(node.op_type)
    return f"node {text(name)!r} ({op_type if op_type.isidentifier() else repr(op_type)})"


def sorted_nodes(
    nodes: Sequence[NodeProto], given: Iterable[str], outer: Container[str] = ()
) -> list[NodeProto]:
    """The nodes, moved no more than is needed. `given` names the values that no node computes,
    and `outer` those of the enclosing graphs."""
    producers = _producers(nodes, given)
    ordered: dict[int, NodeProto] = {}
    for root, node in enumerate(nodes):
        if root in ordered:
            continue
        # The nodes being visited, each with the inputs that it has yet to follow.
        path, stack = {root: iter(names_read(node))}, [root]
        while stack:
            index = stack[-1]
            name = next(path[index], None)
            if name is None:
                ordered[index] = nodes[index]
                del path[stack.pop()]
                continue
            if text(name) not in producers and name not in outer:
                raise ModelError(f"{node_label(nodes[index])}: its input {name!r} is not defined")
            producer = producers.get(name)
            if producer in path:
                raise _cycle([nodes[i] for i in stack[stack.index(producer) :]])
            if producer is not None and producer not in ordered:
                path[producer] = iter(names_read(nodes[producer]))
                stack.append(producer)
    return list(ordered.values())


def _producers(nodes: Sequence[NodeProto], given: Iterable[str]) -> dict[str, int | None]:
    producers: dict[str, int | None] = dict.fromkeys(given)
    for index, node in enumerate(nodes):
        for name in filter(None, map(text, node.output)):
            if name in producers:
                first = producers[name]
                other = "an input or initializer" if first is None else node_label(nodes[first])
                raise ModelError(
                    f"the value {name!r} is defined twice: by {other} and by {node_label(node)}"
                )
            producers[name] = index
    return producers


def _cycle(nodes: Sequence[NodeProto]) -> ModelError:
    labels = [node_label(node) for node in nodes[:_MAX_LISTED]]
    if len(nodes) > _MAX_LISTED:
        labels.append(f"{len(nodes) - _MAX_LISTED} more nodes in turn")
    chain = ", which needs ".join([*labels[1:], labels[0]])
    return ModelError(f"the graph has a cycle: {labels[0]} needs {chain}")
