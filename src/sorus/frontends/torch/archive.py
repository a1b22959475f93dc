"""The `.pt2` files that `torch.export.save` writes.

`torch.export.load` unpickles and loads native code if the file says so. This does neither: it reads
the graph's JSON and the raw weights, and hands those to PyTorch's deserializer.
"""

import hashlib
import io
import json
import sys
import zipfile
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram

from sorus.errors import ModelError, SorusError, UnsupportedError
from sorus.frontends.blob import Blob, MemoryBlob

_GRAPH = "models/model.json"
_WEIGHTS = "data/weights/model_weights_config.json"
_CONSTANTS = "data/constants/model_constants_config.json"


class _Archive:
    def __init__(self, data: bytes | memoryview) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        # All entries lie in one folder, which is named after the file.
        self._entries = {x.filename.partition("/")[2]: x for x in self._zip.infolist()}
        self._size = len(data)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str) -> bytes:
        if self._entries[name].file_size > self._size:
            raise ModelError(f"its entry {name!r} is larger than the whole file")
        return self._zip.read(self._entries[name])

    def tensors(self, listing: str) -> dict[str, torch.Tensor]:
        """Tied weights share an entry, and go on sharing their memory."""
        folder, tensors = listing.rpartition("/")[0], {}
        memory: dict[str, torch.Tensor] = {}
        for name, item in _parsed(schema.PayloadConfig, self.read(listing)).config.items():
            if item.use_pickle:
                raise UnsupportedError(f"{name!r} is a pickled object, and not a plain tensor")
            meta, path = item.tensor_meta, f"{folder}/{item.path_name}"
            dtype, shape = serialize.deserialize_scalar_type(meta.dtype), _integers(meta.sizes)
            if 0 in shape:
                tensor = torch.empty(shape, dtype=dtype)
            else:
                if path not in memory:
                    memory[path] = torch.frombuffer(bytearray(self.read(path)), dtype=dtype)
                offset = meta.storage_offset.as_int
                tensor = memory[path].as_strided(shape, _integers(meta.strides), offset)
            tensors[name] = (
                torch.nn.Parameter(tensor, meta.requires_grad) if item.is_param else tensor
            )
        return tensors

    def digest(self) -> str:
        """Of what decides the program. The rest, such as object addresses, differs at each save."""
        hasher = hashlib.sha256()
        graph = json.loads(self.read(_GRAPH), object_hook=_without_history)
        hasher.update(json.dumps(graph, sort_keys=True).encode())
        for name in sorted(self._entries):
            if name.startswith(("data/weights/", "data/constants/")):
                hasher.update(name.encode() + hashlib.sha256(self.read(name)).digest())
        return hasher.hexdigest()


def _without_history(fields: dict[str, Any]) -> dict[str, Any]:
    is_metadata = isinstance(fields.get("from_node"), str)
    return {"stack_trace": fields.get("stack_trace")} if is_metadata else fields


def _plain_tree(text: str) -> str:
    """A structure of arguments or results with dicts and tuples in the place of a library's own
    classes, which PyTorch could only restore once that library is imported."""

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if node["type"] is None or node["type"].startswith("builtins."):
            return node
        try:
            keys = json.loads(node["context"])
        except (TypeError, ValueError):
            keys = None
        has_keys = isinstance(keys, list) and len(keys) == len(node["children_spec"])
        if has_keys and all(isinstance(key, str) for key in keys):
            return node | {"type": "builtins.dict"}
        return node | {"type": "builtins.tuple", "context": "null"}

    return json.dumps(json.loads(text, object_hook=plain))


def _parsed(kind: type, data: bytes) -> Any:
    return serialize._bytes_to_dataclass(kind, data)


def _integers(sizes: Any) -> list[int]:
    return [size.as_int for size in sizes]


def saved(program: Any, label: str) -> Blob:
    buffer = io.BytesIO()
    try:
        torch.export.save(program, buffer)
    except Exception as error:
        raise ModelError(f"{label} can't be serialized: {error}") from error
    data = buffer.getvalue()
    return MemoryBlob(label, data, _Archive(data).digest())


def read_program(blob: Blob) -> ExportedProgram:
    try:
        archive = _Archive(blob.read(0, blob.size).data)
        if _GRAPH not in archive or _WEIGHTS not in archive:
            raise ModelError(
                "it holds no exported program in today's format: write one with torch.export.save"
            )
        if "byteorder" in archive and archive.read("byteorder").decode() != sys.byteorder:
            raise UnsupportedError("it was saved on a machine with another byte order")
        graph = _parsed(schema.ExportedProgram, archive.read(_GRAPH))
        for call in filter(None, (x.signature for x in graph.graph_module.module_call_graph)):
            call.in_spec, call.out_spec = _plain_tree(call.in_spec), _plain_tree(call.out_spec)
        tensors = archive.tensors(_WEIGHTS), archive.tensors(_CONSTANTS)
        return serialize.ExportedProgramDeserializer().deserialize(graph, *tensors)
    except SorusError as error:
        raise type(error)(f"{blob.label}: {error}") from None
    except Exception as error:  # PyTorch and zipfile raise many kinds.
        raise ModelError(f"{blob.label} is not a valid .pt2 file: {error!r}") from error
