"""Where a model's bytes come from. Loading from the cache needs this, so it imports little."""

import os
from pathlib import Path, PurePosixPath
from typing import Protocol, Self, TypeAlias, runtime_checkable

from sorus.errors import ModelError
from sorus.frontends import hub
from sorus.frontends.blob import Blob, FileBlob, MemoryBlob

__all__ = ["Blob", "ModelLike", "ModelSource"]


@runtime_checkable
class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


@runtime_checkable
class Exported(Protocol):
    """A `torch.export.ExportedProgram`."""

    def run_decompositions(self) -> object: ...


ModelLike: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable | Exported
)


class ModelSource:
    """A model and its external data files. Weights are read late, so keep it open until they
    have been used."""

    def __init__(self, model: ModelLike) -> None:
        self.model: Blob
        self.externals: dict[str, Blob] = {}
        self._path: str | None = None
        self._hub_file: hub.HubFile | None = None
        #: Never by the contents: reading a program can run code, which no `.onnx` file may do.
        self.is_pytorch = isinstance(model, Exported)
        if isinstance(model, str | os.PathLike):
            name = os.fsdecode(model)
            self.is_pytorch = name.lower().endswith(".pt2")
            self.label = repr(name)
            if name.startswith(hub.SCHEME):
                self._hub_file = hub.HubFile(name)
                name = self._hub_file.path
            self.model = FileBlob(self.label, name)
            self._path = str(Path(name).absolute())
        elif isinstance(model, Exported):
            from sorus.frontends.torch.archive import saved

            self.label = "the given program"
            self.model = saved(model, self.label)
        else:
            self.label = "the given model"
            self.model = MemoryBlob(self.label, _serialized(model))

    def external(self, location: str) -> Blob:
        """The external data file that the model calls `location`."""
        if location not in self.externals:
            label = f"the external data file {location!r} of {self.label}"
            self.externals[location] = FileBlob(label, self._locate(location, label))
        return self.externals[location]

    def _locate(self, location: str, label: str) -> str:
        if self._path is None:
            raise ModelError(
                f"{label} can't be found, since a model in memory has no folder: "
                "pass the model's path instead"
            )
        relative = PurePosixPath(location)
        if not relative.parts or "\0" in location:
            raise ModelError(f"{label} has no valid name")
        if relative.is_absolute() or ".." in relative.parts:
            raise ModelError(f"{label} leaves the model's folder")
        if self._hub_file:
            return self._hub_file.sibling(location)
        folder = _real(os.path.dirname(self._path))
        target = _real(folder / relative)
        if not target.is_relative_to(folder) and not _share_blobs(_real(self._path), target):
            raise ModelError(f"{label} is a link that leaves the model's folder")
        return str(target)

    def unchanged(self) -> bool:
        """Whether every file still has the size and the time that it had when it was opened."""
        return all(blob.unchanged() for blob in (self.model, *self.externals.values()))

    def close(self) -> None:
        for blob in (self.model, *self.externals.values()):
            blob.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _share_blobs(model: Path, data: Path) -> bool:
    """Whether both are blobs of one Hugging Face cache, where the links of a snapshot lead. A
    blob is at <cache>/<repository>/blobs/<hash> or at <cache>/blobs/<prefix>/<hash>."""
    are_blobs = all("blobs" in path.parts[-3:-1] for path in (model, data))
    return are_blobs and model.parts[:-3] == data.parts[:-3]


def _serialized(model: bytes | bytearray | memoryview | Serializable) -> bytes:
    if isinstance(model, Serializable):
        try:
            return model.SerializeToString()
        except Exception as error:  # Naming protobuf's own error would import it.
            raise ModelError(
                f"the given model can't be serialized ({error}): "
                "if it is over 2 GB, save it with external data and pass its path"
            ) from error
    try:
        # Anything but `bytes` is copied, since its owner could change it while it is being read.
        return model if isinstance(model, bytes) else memoryview(model).tobytes()
    except TypeError:
        raise ModelError(
            "a model must be a path, an hf:// address, bytes, an onnx.ModelProto or a "
            f"torch.export.ExportedProgram, not {type(model).__name__}"
        ) from None
