"""Parsing a model's file, and saying what it is when it isn't a model."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto

from sorus.errors import ModelError
from sorus.frontends.blob import Blob
from sorus.frontends.onnx import wire

_HEAD_BYTES = 512
_EXPORT = "export the model with torch.onnx.export"
_OTHER_FORMATS = {
    rb"PK\x03\x04.{26}[^/]*/(data/weights/|models/|archive_format)": (
        "a program of torch.export, which is only read from a file whose name ends in .pt2, and "
        "not by a delegate or to be quantized"
    ),
    rb"version https://git-lfs": "a Git LFS pointer: fetch the real file with `git lfs pull`",
    rb"PK\x03\x04.*(data\.pkl|\.format_version|archive_format)": (
        f"a PyTorch checkpoint: {_EXPORT}"
    ),
    rb"PK\x03\x04": f"a zip archive: unpack it, or if it is a PyTorch checkpoint, {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint: {_EXPORT}",
    rb'.{4}\x00{4}\{"': "a safetensors file, which holds weights and no graph",
    rb"GGUF": "a GGUF file",
    rb".{4}ORTM": "a model in ONNX Runtime's own .ort format",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"\x1f\x8b": "a gzip archive: unpack it",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page: download the raw file, not the page about it",
}
#: Writers put the IR version first, so this is how real models start.
_MODEL_START = b"\x08"


def read_model(blob: Blob) -> ModelProto:
    """The model, without the elements of its large tensors: see `wire.cut_of`."""
    if blob.size == 0:
        raise ModelError(f"{blob.label} is empty")
    head = blob.read(0, min(blob.size, _HEAD_BYTES)).tobytes()
    starts_well = head.startswith(_MODEL_START)
    try:
        model: ModelProto = ModelProto.FromString(wire.without_weights(blob))
    except (wire.WireError, DecodeError, UnicodeDecodeError) as error:
        if starts_well and isinstance(error, wire.TruncationError):
            raise ModelError(f"{blob.label} is truncated: {error}") from None
        problem = f"it is damaged ({error})" if starts_well else "it is in some other format"
    else:
        if model.HasField("graph"):
            return model
        problem = "it has no graph, so it may be truncated"
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            problem = f"it is {description}"
            break
    raise ModelError(f"{blob.label} is not an ONNX model: {problem}")


def text(field: str | bytes) -> str:
    """A string of the model. Protobuf hands back as bytes one that isn't UTF-8."""
    if isinstance(field, str):
        return field
    try:
        return field.decode()
    except UnicodeDecodeError:
        raise ModelError(f"the name or text {field!r} is not valid UTF-8") from None


def by_name(items: Iterable[Any], kind: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for item in items:
        name = text(item.name)
        if not name:
            raise ModelError(f"an {kind} has no name")
        if name in named:
            raise ModelError(f"the {kind} {name!r} is defined twice")
        named[name] = item
    return named
