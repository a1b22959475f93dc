"""Bringing a model to the opset that its quantized operators need."""

import contextlib
from collections.abc import Iterator, Sequence

from onnx import helper, inliner, version_converter

from sorus.errors import SorusError, UnsupportedError
from sorus.frontends.onnx import import_model
from sorus.frontends.source import ModelSource
from sorus.ir.types import TensorType
from sorus.quantizer.graph import Graph, operator
from sorus.quantizer.options import Options

#: Before opset 13 these work on a matrix. The converter wraps them in reshapes, which hide
#: attention from every runtime, unless it knows that their axis is the last.
_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")


def needed_opset(options: Options) -> int:
    """That of DynamicQuantizeLinear, of scales along an axis, or of 4-bit blocks."""
    return 11 if options.mode == "dynamic" else 21 if options.bits == 4 else 13


def types_of(graph: Graph, names: Sequence[str]) -> dict[str, TensorType]:
    """Empty if Sorus can't import the model. ONNX's own inference loses most ranks at a Reshape."""
    if names:
        with contextlib.suppress(SorusError):
            with ModelSource(graph.to_proto(names, outline=True)) as source:
                results = import_model(source).main.results
            return {name: value.type for name, value in zip(names, results, strict=True)}
    return {}


def inlined(graph: Graph) -> Graph:
    if not graph.has_functions:
        return graph
    with _explained("the model's functions can't be inlined"):
        outline = inliner.inline_local_functions(graph.to_proto(outline=True), True)
    return graph.following(outline)


def raised(graph: Graph, opset: int) -> Graph:
    if graph.opset >= opset:
        return graph
    outline = graph.to_proto(outline=True)
    flattened = [node.input[0] for node in graph.nodes if operator(node) in _FLATTENING]
    for name, type_ in types_of(graph, flattened if graph.opset < 13 else []).items():
        dtype = helper.np_dtype_to_tensor_dtype(type_.dtype)
        info = helper.make_tensor_value_info(name, dtype, [None] * type_.rank)
        outline.graph.value_info.append(info)
    with _explained(
        f"this mode needs opset {opset}, and the model's {graph.opset} can't be raised"
    ):
        outline = version_converter.convert_version(outline, opset)
    return graph.following(outline)


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except SorusError:
        raise
    except Exception as error:  # onnx's native code raises several unrelated classes.
        raise UnsupportedError(f"{problem}: {error}") from None
