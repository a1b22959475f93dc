"""Float rewrites that come first, so that each layer is one node with constant weights."""

import numpy as np
from onnx import NodeProto

from sorus.ir.dtypes import Array, f32, f64
from sorus.quantizer.graph import Graph, input_of, operator
from sorus.quantizer.opsets import types_of


def folded(graph: Graph) -> Graph:
    for step in (_with_plain_weights, _without_batch_norm):
        graph = step(graph)
        graph.prune()
    return graph


def _with_plain_weights(graph: Graph) -> Graph:
    """Fold the copies and transposes of constants, and Gemm's factors."""
    new = graph.without_nodes()
    aliases: dict[str, str] = {}
    for node in graph.nodes:
        kind = operator(node)
        if kind in ("Identity", "Transpose") and input_of(node, 0) in new.constants:
            perm, source = new.attributes(node).get("perm"), node.input[0]
            if kind == "Identity":
                aliases[node.output[0]] = aliases.get(source, source)
                new.constants[node.output[0]] = new.constants[source]
                continue
            array = new.array(source)
            if array is not None and (perm is None or sorted(perm) == list(range(array.ndim))):
                new.constants[node.output[0]] = array.transpose(perm)
                continue
        if not aliases.keys().isdisjoint(node.input) and len(node.output) == 1:
            new.add_like(node, [aliases.get(name, name) for name in node.input], node.output[0])
            node = new.nodes.pop()
        if not (kind == "Gemm" and _add_without_factors(new, node)):
            new.nodes.append(node)
    return new


def _add_without_factors(graph: Graph, gemm: NodeProto) -> bool:
    attributes, inputs = graph.attributes(gemm), list(gemm.input)
    factors = {
        position: attributes[name]
        for position, name in ((1, "alpha"), (2, "beta"))
        if attributes[name] != 1 and input_of(gemm, position)
    }
    if not factors:
        return False
    for position, factor in factors.items():
        array = graph.array(inputs[position])
        if array is None or array.dtype != f32:
            return False
        scaled = array * np.float32(factor) if factor else np.zeros_like(array)
        inputs[position] = graph.constant(f"{inputs[position]}_scaled", scaled)
    graph.add_like(gemm, inputs, gemm.output[0], without=("alpha", "beta"))
    return True


def _without_batch_norm(graph: Graph) -> Graph:
    new, readers = graph.without_nodes(), graph.readers()
    merged: set[int] = set()
    for node in graph.nodes:
        if id(node) in merged:
            continue
        if operator(node) in ("Conv", "Gemm") and node.output[0] not in graph.outputs:
            norm, *others = readers[node.output[0]]
            is_norm = operator(norm) == "BatchNormalization" and not others
            if is_norm and _add_normalized(new, node, norm):
                merged.add(id(norm))
                continue
        new.nodes.append(node)
    return new


def _add_normalized(graph: Graph, layer: NodeProto, norm: NodeProto) -> bool:
    own, settings = graph.attributes(layer), graph.attributes(norm)
    is_training = settings.get("training_mode") or any(norm.output[1:])
    if is_training or own.get("beta", 1) != 1:
        return False
    weights = graph.array(layer.input[1])
    bias = graph.array(layer.input[2]) if input_of(layer, 2) else np.zeros((), f32)
    if weights is None or bias is None or weights.dtype != f32 or weights.ndim < 2:
        return False
    axis = 1 if layer.op_type == "Gemm" and not own["transB"] else 0
    channels = weights.shape[axis]
    vectors: list[Array] = []
    for name in norm.input[1:]:
        vector = graph.array(name)
        if vector is None or vector.shape != (channels,):
            return False
        vectors.append(vector.astype(f64))
    if bias.shape[-1:] not in ((), (1,), (channels,)):
        return False
    gain, shift, mean, variance = vectors
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + settings["epsilon"])
        bias = ((bias - mean) * factor + shift).astype(f32)
        weights = (weights * factor.reshape(-1, *[1] * (weights.ndim - 1 - axis))).astype(f32)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return False
    inputs = [
        layer.input[0],
        graph.constant(f"{layer.input[1]}_normalized", weights),
        graph.constant(f"{layer.input[1]}_bias", bias),
    ]
    graph.add_like(layer, inputs, norm.output[0])
    return True


def with_means_as_pools(graph: Graph) -> Graph:
    """A mean over an image is a pool, which unlike it has an integer kernel in ONNX Runtime."""
    means = [node for node in graph.nodes if operator(node) == "ReduceMean"]
    axes = {id(node): _axes(graph, node) for node in means}
    of_images = [node for node in means if axes[id(node)] in ([2, 3], [-2, -1])]
    types = types_of(graph, [node.input[0] for node in of_images])
    pools = {id(x) for x in of_images if x.input[0] in types and types[x.input[0]].rank == 4}
    new = graph.without_nodes()
    for node in graph.nodes:
        if id(node) not in pools or types[node.input[0]].dtype != f32:
            new.nodes.append(node)
        elif graph.attributes(node)["keepdims"]:
            new.add("GlobalAveragePool", node.input[:1], node.output[0])
        else:
            pooled = new.add(
                "GlobalAveragePool", node.input[:1], new.fresh(f"{node.output[0]}_1x1")
            )
            new.add("Flatten", [pooled], node.output[0])
    return new


def _axes(graph: Graph, mean: NodeProto) -> list[int]:
    given = graph.array(input_of(mean, 1))
    return sorted(graph.attributes(mean).get("axes", ()) if given is None else given.ravel())
