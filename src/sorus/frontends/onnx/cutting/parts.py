"""Some nodes of a model, as a model of their own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx import ModelProto, TensorProto, TypeProto, helper

from sorus.errors import UnsupportedError
from sorus.frontends.onnx.cutting.outline import Outline
from sorus.frontends.onnx.cutting.ports import Port, port_of
from sorus.frontends.onnx.tensors import stored_range
from sorus.frontends.onnx.traversal import all_tensors
from sorus.frontends.source import Blob, ModelSource
from sorus.ir.dtypes import Array

T = TypeVar("T")

#: What a part calls the file of the whole model. No real file can have this name.
_WHOLE_FILE = "\0"
#: From this version on, initializers need not be listed as inputs.
_LEAST_IR_VERSION = 4
#: Shape inference reads small tensors, and only those that are in the model.
_MOST_INLINE_BYTES = 4096


class ForeignPart(NamedTuple):
    """A part for another engine, which reads no file of the user's."""

    model: bytes
    #: The contents of its external data files.
    files: dict[str, Array]
    #: Under the whole model's names, which the part need not use. So go by their positions.
    inputs: list[Port]
    outputs: list[Port]


class PartSource(ModelSource):
    """A part whose weights stay in the files of the whole model."""

    def __init__(self, part: ModelProto, whole: ModelSource) -> None:
        super().__init__(part)
        self._whole = whole
        self.label = whole.label

    def external(self, location: str) -> Blob:
        whole = self._whole
        blob = whole.model if location == _WHOLE_FILE else whole.external(location)
        return self.externals.setdefault(location, blob)

    def close(self) -> None:
        self.model.close()


def part_model(
    outline: Outline,
    members: Sequence[int],
    types: Mapping[str, TypeProto],
    outputs: Sequence[str] | None = None,
) -> ModelProto:
    """Its large tensors are stubs still. By default, it gives what the rest of the model needs."""
    boundary, nodes = outline.boundary(members), [outline.nodes[index] for index in members]
    outputs = boundary.outputs if outputs is None else outputs

    def constants(kind: Mapping[str, T]) -> list[T]:
        return [kind[name] for name in boundary.constants if name in kind]

    graph = helper.make_graph(
        [*constants(outline.constant_nodes), *nodes],
        "part",
        [helper.make_value_info(name, types[name]) for name in boundary.inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        constants(outline.initializers),
        sparse_initializer=constants(outline.sparse),
    )
    return helper.make_model(
        graph,
        ir_version=max(outline.model.ir_version, _LEAST_IR_VERSION),
        opset_imports=[helper.make_opsetid(*opset) for opset in outline.opsets.items()],
        functions=outline.called_by(nodes),
    )


def own_part(part: ModelProto, source: ModelSource) -> PartSource:
    for tensor in all_tensors(part):
        if tensor.data_location != TensorProto.EXTERNAL and (place := stored_range(tensor, source)):
            _refer(tensor, _WHOLE_FILE, *place[1:])
    return PartSource(part, source)


def foreign_part(
    part: ModelProto, outline: Outline, types: Mapping[str, TypeProto], *, apart: bool = False
) -> ForeignPart:
    """With `apart`, large initializers stay out of the model, which can hold only 2 GB."""
    graph = part.graph
    inputs, outputs = (
        [port_of(info.name, types.get(info.name, TypeProto())) for info in infos]
        for infos in (graph.input, graph.output)
    )
    _widen_edges(part, outline, inputs, outputs)
    files: dict[str, Array] = {}
    # The main graph's initializers come first, and only they can be handed over apart.
    for number, tensor in enumerate(all_tensors(part)):
        if place := stored_range(tensor, outline.source):
            blob, offset, length = place
            data = blob.read(offset, length)
            if apart and number < len(graph.initializer) and length > _MOST_INLINE_BYTES:
                files[f"weight{number}"] = data
                _refer(tensor, f"weight{number}", 0, length)
            else:
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
                tensor.raw_data = data.tobytes()
    try:
        return ForeignPart(part.SerializeToString(), files, inputs, outputs)
    except Exception:  # Protobuf's own class differs between its implementations.
        raise UnsupportedError(
            "a delegated segment holds over 2 GB: that needs a recent ONNX Runtime, and the "
            "tensors to be initializers of the main graph"
        ) from None


def is_widened(port: Port) -> bool:
    """Whether NumPy lacks its dtype. It then passes as float32, which holds all of its values."""
    return port.dtype is not None and port.dtype.isbuiltin != 1


def _widen_edges(
    part: ModelProto, outline: Outline, inputs: Sequence[Port], outputs: Sequence[Port]
) -> None:
    graph = part.graph
    for info, port in zip(graph.input, inputs, strict=True):
        if is_widened(port):
            tensor, info.name = info.type.tensor_type, outline.fresh_name(port.name)
            # Saturation would turn an infinity into a finite number.
            exact: dict[str, Any] = {"saturate": 0} if "float8" in port.type else {}
            cast = helper.make_node("Cast", [info.name], [port.name], to=tensor.elem_type, **exact)
            graph.node.insert(0, cast)
            tensor.elem_type = TensorProto.FLOAT
    for info, port in zip(graph.output, outputs, strict=True):
        if is_widened(port):
            info.name = outline.fresh_name(port.name)
            graph.node.append(
                helper.make_node("Cast", [port.name], [info.name], to=TensorProto.FLOAT)
            )


def _refer(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
