"""`sorus.load_export`: an export's object file, linked into this process and called as C would."""

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from sorus import loading
from sorus.errors import ExecutionError, InputError, InternalError, ModelError, UnsupportedError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.interface import TensorInfo
from sorus.exporting import c_types
from sorus.exporting.c_types import Flag, Status
from sorus.native.llvm import Library, host_target

_P, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32
#: The result and then the parameters of each function.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "info": (_P,),
    "create": (_INT, _TEXT, _INT, _P),
    "destroy": (None, _P),
    "run": (_INT, _P, _TEXT, _P, _INT, _P, _INT),
    "state": (_INT, _P, _TEXT, _P),
    "save": (_INT, _P, _TEXT),
    "load": (_INT, _P, _TEXT),
    "last_error": (_TEXT, _P),
    "status_text": (_TEXT, _INT),
}
_ERRORS = {
    **dict.fromkeys([Status.CHECK_FAILED, Status.RAISED, Status.OUT_OF_MEMORY], ExecutionError),
    **{status: ModelError for status in Status if status > Status.FILE_ERROR},
    Status.UNSUPPORTED_CPU: UnsupportedError,
}
_DTYPE_NAMES = {code: name for name, code in c_types.DTYPE_CODES.items()}
#: The magic number, the machine, and where the table of sections starts, its rows' size and count.
_ELF_HEADER = struct.Struct("<4s14xH20xQ10xHH")
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def load_export(
    directory: str | os.PathLike[str], name: str | None = None, *, threads: int | None = None
) -> "Export":
    """Load what `export` wrote, without compiling. `name` is needed if the folder has several.

    The object file is a program, and is run as one: load only exports that you trust."""
    folder = Path(_path(directory))
    if name is None:
        names = sorted(path.stem for path in folder.glob("*.weights"))
        if len(names) != 1:
            problem = f"the exports {', '.join(names)}: say which" if names else "no export"
            raise InputError(f"{str(folder)!r} holds {problem}")
        (name,) = names
    return Export(_Instance(folder, name, loading.thread_count(threads)))


class _Entry(NamedTuple):
    inputs: list[TensorInfo]
    output_count: int
    #: The positions of the inputs that it writes to.
    in_place: list[int]


class _Instance:
    """The code and one C instance, which last as long as any array of the state."""

    def __init__(self, folder: Path, name: str, threads: int) -> None:
        library = _linked(folder / f"{name}.o", [f"{name}_{x}" for x in _PROTOTYPES])
        self._functions = {
            function: ctypes.CFUNCTYPE(*prototype)(library.address(f"{name}_{function}"))
            for function, prototype in _PROTOTYPES.items()
        }
        self.info = c_types.ModelInfo.from_address(self._functions["info"]())
        if self.info.version != c_types.VERSION:
            raise ModelError(
                f"{name}.o has version {self.info.version} of the C interface, and this Sorus "
                f"reads version {c_types.VERSION}: upgrade Sorus"
            )
        path, self._handle = folder / f"{name}.weights", _P()
        if status := self._functions["create"](bytes(path), threads, ctypes.byref(self._handle)):
            problem = self._functions["status_text"](status).decode()
            raise _ERRORS.get(status, InputError)(f"can't load {str(path)!r}: {problem}")
        destroy = self._functions["destroy"]
        weakref.finalize(self, _destroy, destroy, self._handle, library).atexit = False

    def call(self, function: str, *arguments: object) -> None:
        if status := self._functions[function](self._handle, *arguments):
            message = self._functions["last_error"](self._handle).decode(errors="replace")
            raise _ERRORS.get(status, InputError)(message)

    def view(self, tensor: c_types.Tensor) -> Array:
        info = TensorInfo("", _DTYPE_NAMES[tensor.dtype], [])
        shape = tensor.shape[: tensor.rank]
        nbytes = int(np.prod(shape)) * info.dtype.itemsize
        memory: Any = (ctypes.c_char * nbytes).from_address(tensor.data or 0)
        memory.owner = self
        return np.frombuffer(memory, info.dtype).reshape(shape)


def _destroy(destroy: Any, handle: ctypes.c_void_p, kept_alive: Library) -> None:
    destroy(handle)


class Export:
    """An instance of an exported program. Calls from several threads take turns."""

    def __init__(self, instance: _Instance) -> None:
        self._instance, self._lock = instance, threading.Lock()
        self._memory_limit = limits.available_memory()
        info = instance.info
        self._entries = {
            _text(entry.name): _described(entry)
            for entry in _array_at(c_types.EntryInfo, info.entries, info.entry_count)
        }
        state, tensor = {}, c_types.Tensor()
        for stored in _array_at(c_types.TensorInfo, info.state, info.state_count):
            instance.call("state", ctypes.string_at(stored.name), ctypes.byref(tensor))
            state[_text(stored.name)] = instance.view(tensor)
        #: The instance's own arrays, by name. Write to one to set it: `state["opt.lr"][...] = 0.1`.
        self.state: Mapping[str, Array] = MappingProxyType(state)

    def run(self, *inputs: Any, entry: str | None = None) -> list[Array]:
        """Run an entry point, by default the first, and return its outputs as new arrays."""
        name = next(iter(self._entries)) if entry is None else entry
        if name not in self._entries:
            listed = ", ".join(map(repr, self._entries))
            raise InputError(
                f"the model has no entry point {name!r}: its entry points are {listed}"
            )
        infos, output_count, in_place = self._entries[name]
        if len(inputs) != len(infos):
            expected = ", ".join(f"{info.name!r} {info}" for info in infos) or "none"
            raise InputError(f"the call has {len(inputs)} arguments. The inputs are: {expected}")
        arrays, _ = checked_inputs(infos, inputs, self._memory_limit)
        for position in in_place:
            if arrays[position] is not inputs[position] or not arrays[position].flags.writeable:
                raise InputError(
                    f"the program writes to {infos[position].name!r}, so it must be a writable, "
                    "contiguous array"
                )
        given = (c_types.Tensor * len(arrays))(*map(_tensor, arrays))
        outputs = (c_types.Tensor * output_count)()
        with self._lock:
            self._instance.call("run", name.encode(), given, len(given), outputs, len(outputs))
            return [self._instance.view(tensor).copy() for tensor in outputs]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state, as the C function does."""
        with self._lock:
            self._instance.call("save", os.fsencode(_path(path)))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take the state from a file that this program saved, here or in C."""
        with self._lock:
            self._instance.call("load", os.fsencode(_path(path)))


def _path(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InputError(f"a path is needed, not {path!r}")
    return os.fsdecode(path)


def _linked(path: Path, symbols: Sequence[str]) -> Library:
    try:
        code = path.read_bytes()
    except OSError as error:
        raise InputError(f"can't read {str(path)!r}: {error.strerror}") from None
    magic, machine, start, size, count = _ELF_HEADER.unpack_from(code.ljust(_ELF_HEADER.size))
    architecture = host_target().architecture
    if (magic, machine) != (b"\x7fELF", _ELF_MACHINES.get(architecture)):
        raise ModelError(f"{str(path)!r} is not an object file for this machine, {architecture}")
    if start + size * count > len(code):
        raise ModelError(f"{str(path)!r} is truncated")
    try:
        return Library(code, symbols)
    except InternalError:
        raise ModelError(f"{str(path)!r} is damaged, or not the export of that name") from None


def _array_at(kind: Any, address: int | None, count: int) -> list[Any]:
    return list((kind * count).from_address(address or 0))


def _text(address: int) -> str:
    return ctypes.string_at(address).decode()


def _described(entry: c_types.EntryInfo) -> _Entry:
    infos, inputs = _array_at(c_types.TensorInfo, entry.inputs, entry.input_count), []
    symbols: dict[int, str] = {}
    for info in infos:
        sizes = _array_at(ctypes.c_int64, info.shape, info.rank)
        names = _text(info.type).partition("[")[2].removesuffix("]").split(", ")
        # A name may hold a comma itself.
        names = names if len(names) == len(sizes) else [f"size {~size}" for size in sizes]
        shape = [n if n >= 0 else symbols.setdefault(n, names[i]) for i, n in enumerate(sizes)]
        inputs.append(TensorInfo(_text(info.name), _DTYPE_NAMES[info.dtype], shape))
    in_place = [position for position, info in enumerate(infos) if info.flags & Flag.IN_PLACE]
    return _Entry(inputs, entry.output_count, in_place)


def _tensor(array: Array) -> c_types.Tensor:
    code = c_types.DTYPE_CODES[array.dtype.name]
    return c_types.Tensor(array.ctypes.data, code, array.ndim, array.shape)
