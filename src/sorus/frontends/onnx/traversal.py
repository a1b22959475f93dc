"""Walking a model's messages, through the subgraphs that its nodes hold."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for owner in (model.graph, *model.functions):
        for node in all_nodes(owner.node):
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for graph in subgraphs(node):
                yield from graph.initializer


def names_read(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs read from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [x for x in (*read, *(info.name for info in graph.output)) if x not in own]
    return [name for name in dict.fromkeys(names) if name]
