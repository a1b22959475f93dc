"""Inputs from, and outputs to, NumPy's .npy and .npz files."""

import io
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from sorus.errors import InputError
from sorus.executable.arguments import Array, in_order
from sorus.executable.interface import TensorInfo
from sorus.files import check_folder, replacing

_ZIP_MAGIC = b"PK"
#: How `numpy.save` stores bfloat16, which the format has no name for.
_TWO_RAW_BYTES = np.dtype("V2")
#: What could lead out of the folder that an archive is unpacked in, or cut a member's name short.
_UNSAFE_IN_ARCHIVE = re.compile(r"^/|(^|/)\.\.(/|$)|[\\\x00-\x1f\x7f]")
_LONGEST_KEY = 1000


def read_inputs(infos: Sequence[TensorInfo], arguments: Sequence[str]) -> list[Array]:
    """Bare .npy files go, in order, to the inputs that no other argument names."""
    feed: dict[str, Array] = {}
    bare: list[Array] = []
    for argument in arguments:
        name, path = _split(argument, infos)
        contents = read_arrays(path)
        if name is not None:
            if isinstance(contents, dict):
                raise InputError(f"{path!r} names its own arrays: leave out {name + '='!r}")
            contents = {name: contents}
        if not isinstance(contents, dict):
            bare.append(contents)
        elif repeated := feed.keys() & contents.keys():
            raise InputError(f"the input {min(repeated)!r} is given twice")
        else:
            feed |= contents
    unnamed = [info.name for info in infos if info.name not in feed]
    if len(bare) > len(unnamed):
        raise InputError(f"got {len(feed) + len(bare)} arrays, but the model takes {len(infos)}")
    arrays = in_order(infos, feed | dict(zip(unnamed, bare, strict=False)))
    return [
        array.view(info.dtype)
        if info.dtype_name == "bfloat16" and array.dtype == _TWO_RAW_BYTES
        else array
        for info, array in zip(infos, arrays, strict=True)
    ]


def _split(argument: str, infos: Sequence[TensorInfo]) -> tuple[str | None, str]:
    """The input's name, if any, and the path. Either may contain "="."""
    names = [info.name for info in infos if argument.startswith(f"{info.name}=")]
    if names:
        name = max(names, key=len)
        return name, argument[len(name) + 1 :]
    name, equals, path = argument.partition("=")
    return (name, path) if equals and not os.path.exists(argument) else (None, argument)


def read_arrays(path: str) -> Array | dict[str, Array]:
    try:
        with open(os.path.expanduser(path), "rb") as opened:
            # NumPy and zipfile both seek, which a pipe can't.
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            start = file.read(len(np.lib.format.MAGIC_PREFIX))
            file.seek(0)
            if start.startswith(np.lib.format.MAGIC_PREFIX):
                return _read_array(file)
            if start.startswith(_ZIP_MAGIC):
                with zipfile.ZipFile(file) as archive:
                    return {
                        name.removesuffix(".npy"): _read_array(archive.open(name))
                        for name in archive.namelist()
                    }
        problem = "it is not a .npy or .npz file"
    except OSError as error:
        problem = error.strerror or str(error)
    except Exception as error:  # NumPy, zipfile and zlib each have several for a damaged file.
        problem = f"it is damaged, or is not an array of numbers ({error})"
    raise InputError(f"can't read {path!r}: {problem}")


def _read_array(file: IO[bytes]) -> Array:
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    # Other engines misread the other byte order, and a timing shouldn't include this copy.
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def check_output_path(path: Path) -> None:
    """Catch what can be caught before the work is done."""
    if path.suffix not in (".npy", ".npz"):
        raise InputError(f"the output file must end in .npy or .npz, and {str(path)!r} doesn't")
    check_folder(path)


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> dict[str, str]:
    """Returns the key of each output that couldn't be stored under its own name."""
    if path.suffix == ".npy":
        if len(outputs) > 1:
            raise InputError(f"the model has {len(outputs)} outputs: write them to a .npz file")
        with replacing(path) as file:
            _write_array(file, *outputs.values())
        return {}
    renamed = _safe_keys(list(outputs))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{renamed.get(name, name)}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)
    return renamed


def _safe_keys(names: Sequence[str]) -> dict[str, str]:
    taken, renamed = set(names), {}
    for name in names:
        if _UNSAFE_IN_ARCHIVE.search(name) or len(name) > _LONGEST_KEY:
            key = re.sub(r"\W", "_", name[:_LONGEST_KEY])
            while key in taken:
                key += "_"
            taken.add(key)
            renamed[name] = key
    return renamed


def _write_array(file: IO[bytes], array: Array) -> None:
    storable = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    np.lib.format.write_array(file, storable, allow_pickle=False)
