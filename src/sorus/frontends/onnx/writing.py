"""A model with all its weights in memory, for editing, and saving it again."""

import hashlib
import os
from pathlib import Path

from onnx import ModelProto, TensorProto

from sorus import files
from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.reading import read_model
from sorus.frontends.onnx.traversal import all_tensors
from sorus.frontends.source import ModelSource

#: Protobuf holds 2 GiB, and the graph needs some of that.
_MOST_INLINE_BYTES = (2 << 30) - (128 << 20)
#: Shape inference reads small tensors, and only those that are in the model.
_LEAST_EXTERNAL_BYTES = 1024
_PAGE = 4096
_DIGEST_DIGITS = 12


def load_whole(source: ModelSource) -> ModelProto:
    model = read_model(source.model)
    for tensor in all_tensors(model):
        if place := tensors.stored_range(tensor, source):
            blob, offset, length = place
            tensor.raw_data = blob.read(offset, length).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def save_model(model: ModelProto, path: str | os.PathLike[str]) -> None:
    """Replace the file at `path` in one step. The weights of a large model move out of `model`,
    to a file that is named after its contents, so the old model stays whole until that step."""
    path = Path(path)
    large = [x for x in all_tensors(model) if len(x.raw_data) >= _LEAST_EXTERNAL_BYTES]
    if sum(len(x.raw_data) for x in large) > _MOST_INLINE_BYTES:
        _move_out(large, path)
    with files.replacing(path) as file:
        file.write(model.SerializeToString())


def _move_out(large: list[TensorProto], model_path: Path) -> None:
    hasher = hashlib.sha256()
    for tensor in large:
        hasher.update(tensor.raw_data)
    path = model_path.with_name(f"{model_path.name}.{hasher.hexdigest()[:_DIGEST_DIGITS]}.data")
    with files.replacing(path) as file:
        for tensor in large:
            file.write(bytes(-file.tell() % _PAGE))
            offset = file.tell()
            place = {"location": path.name, "offset": offset, "length": file.write(tensor.raw_data)}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
