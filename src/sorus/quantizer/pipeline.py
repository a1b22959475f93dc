"""From a float model to the file of a quantized one."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sorus import loading
from sorus.errors import InputError
from sorus.files import check_folder
from sorus.frontends.onnx.writing import load_whole, save_model
from sorus.frontends.source import ModelLike, ModelSource
from sorus.quantizer import folding, opsets
from sorus.quantizer.batches import Batches, Part
from sorus.quantizer.graph import Graph
from sorus.quantizer.grids import Grid
from sorus.quantizer.layers import Layer, find_layers, refuse_quantized
from sorus.quantizer.measuring import Meter
from sorus.quantizer.options import LayerReport, Options, Report, matching
from sorus.quantizer.placement import Placement
from sorus.quantizer.writer import Writer


def quantize(
    model: ModelLike,
    output: Path,
    data: Sequence[Part] | None,
    options: Options,
    threads: int,
    progress: loading.Progress = lambda stage: None,
) -> Report:
    """The file is written last, so an error leaves whatever was at `output`."""
    is_static = options.mode == "static"
    if is_static and data is None:
        raise InputError("static quantization needs calibration data")
    progress("reading the model")
    graph = _read(model, output)
    meter = original = None
    if data is not None:
        original = loading.load_model(model, threads, progress)
        meter = Meter(Batches(data, original.interface.inputs), threads, progress)

    progress("preparing the graph")
    graph = folding.folded(opsets.raised(opsets.inlined(graph), opsets.needed_opset(options)))
    if is_static:
        graph = folding.with_means_as_pools(graph)
    layers, refused = find_layers(graph)
    if not layers:
        raise InputError(_nothing_to_quantize(refused))
    named = matching([*(x.name for x in layers), *(x.name for x in refused)], options.keep)
    kept = {layer: "named" for layer in layers if layer.name in named}

    candidates = [layer for layer in layers if layer not in kept]
    placement, measured = Placement(graph, candidates, is_static), {}
    if meter and placement.sources:
        measured = meter.grids(graph, list(placement.sources), options.ranges)
    errors = _errors(graph, candidates, options, placement.grids(measured), meter)
    kept |= _worst(errors, options)

    progress("quantizing the weights")
    placement = Placement(graph, [layer for layer in layers if layer not in kept], is_static)
    writer = Writer(graph.without_nodes(), options, placement.grids(measured))
    placement.write(writer)
    outputs = meter.output_errors(original, writer.graph) if meter and original else {}
    progress("writing the model")
    save_model(writer.graph.to_proto(), output)
    rows = [LayerReport(x.name, x.node.op_type, errors.get(x), kept.get(x)) for x in layers]
    return Report(options.mode, rows + refused, outputs)


def _read(model: ModelLike, output: Path) -> Graph:
    check_folder(output)
    if output.exists() and not output.is_file():
        raise InputError(f"can't write {str(output)!r}: it is not a file")
    with ModelSource(model) as source:
        graph = Graph(load_whole(source))
        blobs = source.model, *source.externals.values()
        if output.exists() and any(blob.is_file(output.stat()) for blob in blobs):
            raise InputError(f"writing {str(output)!r} would destroy {source.label}")
        refuse_quantized(graph, source.label)
    graph.prune()
    return graph


def _nothing_to_quantize(refused: Sequence[LayerReport]) -> str:
    problem = "the model has no MatMul, Gemm, Conv or embedding table that can be quantized"
    reasons = sorted({str(row.kept) for row in refused})
    return f"{problem}. Its layers must stay in float: {'; '.join(reasons)}" if reasons else problem


def _errors(
    graph: Graph,
    layers: Sequence[Layer],
    options: Options,
    grid_of: Mapping[str, Grid],
    meter: Meter | None,
) -> dict[Layer, float]:
    """Each layer is written beside its float form and reads the float input, so that it is not
    blamed for the errors before it. Without data, only its weights can be compared."""
    writer, pairs = Writer(graph.without_nodes(), options, grid_of), []
    by_node = {id(layer.node): layer for layer in layers}
    for node in graph.nodes:
        writer.graph.nodes.append(node)
        if layer := by_node.get(id(node)):
            pairs.append((layer.result, writer.graph.fresh(f"{layer.result}_twin")))
            writer.layer(layer, pairs[-1][1])
    if meter and pairs:
        return dict(zip(layers, meter.errors(writer.graph, pairs), strict=True))
    return writer.weight_errors


def _worst(errors: Mapping[Layer, float], options: Options) -> dict[Layer, str]:
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    kept = dict.fromkeys(ranked[: options.keep_worst], "among the worst")
    if options.max_error is not None:
        kept |= {x: "over the limit" for x in ranked if errors[x] > options.max_error}
    return kept
