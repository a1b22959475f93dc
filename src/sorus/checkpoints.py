"""Saving and restoring a tree of arrays and numbers. docs/training.md describes the format."""

import json
import os
import random
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from sorus.compiled import trees
from sorus.errors import InputError, ModelError
from sorus.executable.interface import Form
from sorus.files import replacing
from sorus.frontends.python.containers import is_traced_package
from sorus.frontends.python.trace import active_trace, unsupported
from sorus.frontends.python.tracer import form_of
from sorus.ir.dtypes import ALL, BY_SHORT_NAME, Array, short_name

_T = TypeVar("_T")

FORMAT_VERSION = 1
_VERSION, _NUMBERS, _CHECKSUM = "sorus_checkpoint", "python_numbers", "crc32"
#: The file holds only what can change, and leaves the rest of a tree as it is.
_PARTIAL = "partial"
_FOREIGN_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def save_checkpoint(path: str | os.PathLike[str], tree: Any) -> None:
    """Write the arrays and numbers in `tree` to a safetensors file. If this fails, or the process
    dies, a file that was already at `path` stays whole."""
    file_path, state = _checked_path(path), _state(tree)
    tensors = {name: _tensor(x) for name, x in state.items()}
    numbers = json.dumps([name for name, x in state.items() if form_of(x) is Form.PYTHON])
    checksum = _checksum(tensors, numbers)
    metadata = {_VERSION: str(FORMAT_VERSION), _NUMBERS: numbers, _CHECKSUM: checksum}
    with replacing(file_path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def load_checkpoint(path: str | os.PathLike[str], tree: _T) -> _T:
    """Fill `tree` from a file of `save_checkpoint`, and return it. Arrays are written in place,
    and numbers are replaced in their containers. If anything doesn't fit, nothing changes."""
    file_path, state = _checked_path(path), _state(tree)
    saved, is_partial = _read(file_path)
    if is_partial:
        state = {name: x for name, x in state.items() if name in saved}
    if problems := _differences(saved, state):
        raise InputError(
            "\n  ".join([f"the checkpoint {str(file_path)!r} doesn't fit:", *problems])
        )
    numbers = {}
    for name, x in state.items():
        if isinstance(x, np.ndarray):
            x[...] = saved[name]
        else:
            numbers[name] = saved[name][()] if isinstance(saved[name], np.ndarray) else saved[name]
    filled: _T = trees.assign(tree, numbers)
    return filled


class Outline(NamedTuple):
    """All of a checkpoint that its tensors' values don't decide, for native code to fill in."""

    header: bytes
    #: Where the checksum's eight digits go in the header.
    crc_offset: int
    #: The checksum before the first tensor.
    first_crc: int
    #: In the order of the tensors, the text that the checksum takes before each one's bytes.
    labels: dict[str, bytes]


def partial_outline(tensors: Mapping[str, Array], python_numbers: Sequence[str]) -> Outline:
    numbers, labels, start = json.dumps(list(python_numbers)), {}, 0
    metadata = {_CHECKSUM: "0" * 8, _VERSION: str(FORMAT_VERSION), _NUMBERS: numbers, _PARTIAL: "1"}
    described: dict[str, Any] = {"__metadata__": metadata}
    for name, x in sorted(tensors.items()):
        dtype, offsets = short_name(x.dtype).upper(), [start, start := start + x.nbytes]
        described[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": offsets}
        labels[name] = _label(name, x)
    text = json.dumps(described).encode()
    text += b" " * (-len(text) % 8)
    header = struct.pack("<Q", len(text)) + text
    return Outline(header, header.index(b"0" * 8), zlib.crc32(numbers.encode()), labels)


def _checked_path(path: object) -> Path:
    if active_trace():
        raise unsupported("checkpoints can't be saved or loaded inside jit: do it between calls")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the first argument must be a path, not a {type(path).__name__}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{os.fspath(path)!r} is not a file")
    return Path(path)


def _state(tree: Any) -> dict[str, Any]:
    """The leaves that belong in a checkpoint."""
    found = {}
    for name, (x, _, owner) in trees.named_leaves(tree).items():
        if isinstance(x, np.ndarray) or form_of(x) is not None:
            # Our own objects keep their state in arrays. Their settings belong to the program, and
            # a later release may have more of them.
            if form_of(x) is Form.PYTHON and is_traced_package(type(owner).__module__):
                continue
            if (dtype := np.asarray(x).dtype).newbyteorder("=") not in ALL:
                what = "is too large" if type(x) is int else f"has the dtype {dtype}"
                raise InputError(f"{name} {what}, which a checkpoint can't hold")
            found[name] = x
        elif isinstance(x, _FOREIGN_GENERATORS):
            raise InputError(f"{name} is a generator that can't be saved: use sorus.random")
        elif hasattr(type(x), "__array__") and not isinstance(x, str | bytes):
            raise InputError(f"{name} is a {type(x).__name__}: a checkpoint holds NumPy arrays")
    if not found:
        raise InputError(f"this {type(tree).__name__} holds no arrays or numbers")
    if "__metadata__" in found:
        raise InputError("safetensors keeps the name __metadata__ for itself")
    return found


def _tensor(x: Any) -> Array:
    dtype = np.asarray(x).dtype
    return np.asarray(x, dtype if dtype.isnative else dtype.newbyteorder("="), order="C")


def _checksum(tensors: Mapping[str, Array], numbers: str) -> str:
    crc = zlib.crc32(numbers.encode())
    for name, x in sorted(tensors.items()):
        crc = zlib.crc32(_label(name, x), crc)
        crc = zlib.crc32(x.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _label(name: str, x: Array) -> bytes:
    return f"{name} {_described(x)}".encode()


def _read(path: Path) -> tuple[dict[str, Any], bool]:
    """The saved arrays and Python numbers, once all are known to be intact, and whether the file
    is partial."""
    name = repr(str(path))
    try:
        # safetensors calls every file that it can't open missing.
        path.open("rb").close()
        with safetensors.safe_open(path, "numpy") as file:
            metadata, keys = file.metadata() or {}, file.keys()
            _check_version(name, metadata.get(_VERSION, ""))
            if any(file.get_slice(key).get_dtype() == "BF16" for key in keys):
                BY_SHORT_NAME["bf16"]  # NumPy knows this dtype only once it has been loaded.
            tensors = {key: file.get_tensor(key) for key in keys}
    except OSError as error:
        raise InputError(f"can't read {name}: {error.strerror or error}") from None
    except (safetensors.SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is truncated, damaged or not a checkpoint ({error})") from None
    numbers = metadata.get(_NUMBERS, "")
    if metadata.get(_CHECKSUM) != _checksum(tensors, numbers):
        raise ModelError(f"{name} is damaged: its contents don't match its checksum")
    try:
        python_numbers = {key: tensors[key].item() for key in json.loads(numbers)}
        return tensors | python_numbers, _PARTIAL in metadata
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"{name} is damaged: its list of Python numbers is wrong") from None


def _check_version(name: str, version: str) -> None:
    if not version.isdecimal() or int(version) < 1:
        raise ModelError(
            f"{name} is a safetensors file, but not a Sorus checkpoint. For a module's weights, "
            "use module.load_state_dict(safetensors.numpy.load_file(path))"
        )
    if int(version) > FORMAT_VERSION:
        raise ModelError(
            f"{name} has the checkpoint format {version}, and this Sorus reads up to "
            f"{FORMAT_VERSION}: upgrade Sorus"
        )


def _differences(saved: Mapping[str, Any], state: Mapping[str, Any]) -> list[str]:
    problems = []
    for name, x in state.items():
        if name not in saved:
            problems.append(f"{name}: not in the file, {_described(x)} in the tree")
            continue
        # A number may change its type during a run, as a best loss that starts at infinity does.
        is_number = not isinstance(x, np.ndarray) and np.ndim(saved[name]) == 0
        if not is_number and _described(saved[name]) != _described(x):
            problems.append(
                f"{name}: {_described(saved[name])} in the file, {_described(x)} in the tree"
            )
    extra = sorted(saved.keys() - state.keys())
    problems += [
        f"{name}: {_described(saved[name])} in the file, not in the tree" for name in extra
    ]
    for first, names in trees.ties({k: x for k, x in state.items() if k in saved}).items():
        if len(names) > 1 and len({np.asarray(saved[name]).tobytes() for name in names}) > 1:
            others = ", ".join(names[1:])
            problems.append(f"{first}: tied to {others} in the tree, but they differ in the file")
    return problems + trees.unwritable(state)


def _described(x: Any) -> str:
    """This is part of the checksum."""
    if not isinstance(x, np.ndarray):
        return "a number"
    return f"{x.dtype.name}[{', '.join(map(str, x.shape))}]"
