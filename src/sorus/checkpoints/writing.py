"""Writing a checkpoint, alone or together with the other ranks.

Each rank's shard is a stretch of one file, and not a file of its own. One rename then commits
them all, and a checkpoint that is copied or moved can't lose a shard or gain another's.
"""

import contextlib
import json
import os
import stat
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.numpy

from sorus.checkpoints import headers
from sorus.compiled import trees
from sorus.errors import InputError
from sorus.executable.interface import Form
from sorus.executable.resident import Resident
from sorus.files import replacing
from sorus.frontends.python.tracer import form_of
from sorus.ir.dtypes import Array, DType
from sorus.mpi import agreement, world
from sorus.sharding import boxes
from sorus.sharding.boxes import Box, Sharded
from sorus.sharding.regions import Region, whole

#: NFS writes whole pages back, so no two hosts may write to the same one.
_PAGE = 1 << 16


def write_whole(path: Path, state: Mapping[str, Any]) -> None:
    tensors = {
        name: np.asarray(_elements(x), native_dtype(x), order="C")
        for name, x in sorted(state.items())
    }
    numbers = _python_numbers(state)
    crc = zlib.crc32(numbers.encode())
    for name, x in tensors.items():
        crc = zlib.crc32(boxes.bytes_of(x).data, zlib.crc32(headers.label(name, x), crc))
    metadata = {headers.VERSION: str(headers.WHOLE), headers.NUMBERS: numbers}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, {**metadata, headers.CHECKSUM: f"{crc:08x}"}))


def write_sharded(path: Path, state: Mapping[str, Any]) -> None:
    """All ranks call this together. None returns before the checkpoint is committed."""
    _check_same(agreement.from_each(lambda: (str(path), _outline(state))))
    layout = _Layout(state)
    with contextlib.ExitStack() as stack:
        created: list[IO[bytes]] = []

        def create() -> tuple[str, int]:
            created.append(file := stack.enter_context(replacing(path, is_only_writer=True)))
            # It has the permissions of the file that it replaces, and the others must open it.
            with _writing(path):
                mode = os.fstat(file.fileno()).st_mode
                if not mode & stat.S_IWUSR:
                    os.fchmod(file.fileno(), mode | stat.S_IWUSR)
            return file.name, mode

        def commit() -> None:
            with _writing(path):
                created[0].write(layout.header(checksums))
                if not mode & stat.S_IWUSR:
                    os.fchmod(created[0].fileno(), mode)
            stack.close()

        partial, mode = agreement.from_first(create)
        checksums = agreement.from_each(lambda: _write_shard(path, partial, layout))
        agreement.from_first(commit)
    _warn_of_differences(state)


class _Part(NamedTuple):
    name: str
    box: Box
    start: int
    stop: int


class _Layout:
    """Which rank writes which elements, and where. All ranks work out the same."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.state, self.ties = state, trees.ties(dict(sorted(state.items())))
        self.shards: list[list[_Part]] = []
        end = 0
        for owned in self._owned():
            self.shards.append([])
            end += -end % _PAGE if owned else 0
            for name, box in owned:
                self.shards[-1].append(_Part(name, box, end, end := end + self._nbytes(name, box)))
        self.start = len(self.header([["0" * 8] * len(shard) for shard in self.shards]))

    def _owned(self) -> list[list[tuple[str, Box]]]:
        owned: list[list[tuple[str, Box]]] = [[] for _ in range(world.size())]
        loads = [0] * world.size()
        for name in self.ties:
            x = self.state[name]
            for cell, holders in boxes.cells(_regions(x)):
                for box in boxes.boxes(cell, headers.PIECE_BYTES // native_dtype(x).itemsize):
                    writer = min(holders, key=loads.__getitem__)
                    owned[writer].append((name, box))
                    loads[writer] += self._nbytes(name, box)
        return owned

    def _nbytes(self, name: str, box: Box) -> int:
        return boxes.volume(box) * native_dtype(self.state[name]).itemsize

    def header(self, checksums: Sequence[Sequence[str]]) -> bytes:
        """Its length doesn't depend on the checksums."""
        pieces: dict[str, list[Any]] = {name: [] for name in self.ties}
        entries, end = {}, 0
        for rank, shard in enumerate(self.shards):
            if shard and (gap := shard[0].start - end):
                entries[f"{rank}.gap"] = headers.entry(np.dtype(np.uint8), [gap], end, end + gap)
            for i, (name, box, start, end) in enumerate(shard):
                dtype, key = native_dtype(self.state[name]), f"{rank}.{i}"
                entries[key] = headers.entry(dtype, boxes.extent(box), start, end)
                pieces[name].append([key, box, checksums[rank][i]])
        arrays: dict[str, Any] = {}
        for first, names in self.ties.items():
            x = self.state[first]
            outline = {"dtype": headers.dtype_name(native_dtype(x)), "shape": _shape(x)}
            arrays |= {name: {**outline, "pieces": pieces[first]} for name in names}
        numbers, index = _python_numbers(dict(sorted(self.state.items()))), json.dumps(arrays)
        metadata = {
            headers.VERSION: str(headers.SHARDED),
            headers.NUMBERS: numbers,
            headers.ARRAYS: index,
            headers.CHECKSUM: headers.checksum((numbers + index).encode()),
        }
        return headers.packed(metadata, entries, _PAGE)


def _write_shard(path: Path, partial: str, layout: _Layout) -> list[str]:
    checksums, rank, previous = [], world.rank(), None
    if not os.path.exists(partial):
        raise InputError(f"can't write {str(path)!r}: its folder must be one that all ranks share")
    with _writing(path), open(partial, "r+b") as file:
        for name, box, start, _ in layout.shards[rank]:
            x = layout.state[name]
            if name != previous:
                elements, previous = _elements(x), name
            part = np.asarray(elements[boxes.index_in(_regions(x)[rank], box)], native_dtype(x))
            contents = boxes.bytes_of(part).data
            file.seek(layout.start + start)
            file.write(contents)
            checksums.append(headers.checksum(contents))
        file.flush()
        os.fsync(file.fileno())
    return checksums


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"can't write {str(path)!r}: {error.strerror or error}") from None


def _outline(state: Mapping[str, Any]) -> dict[str, str]:
    """All that the layout depends on."""
    outline: dict[str, str] = {}
    for first, names in trees.ties(dict(sorted(state.items()))).items():
        x = state[first]
        outline |= dict.fromkeys(names, f"tied to {first}")
        outline[first] = headers.described(native_dtype(x), _shape(x))
        if isinstance(x, Sharded):
            outline[first] += f" in the split {headers.checksum(json.dumps(x.regions).encode())}"
        elif form_of(x) is Form.PYTHON:
            outline[first] = f"a Python {type(x).__name__} ({outline[first]})"
    return outline


def _check_same(outlines: Sequence[tuple[str, dict[str, str]]]) -> None:
    found = [{"the path": repr(path), **outline} for path, outline in outlines]
    if problem := agreement.difference(found):
        raise InputError(f"all ranks must save the same tree to the same path, but {problem}")


def _warn_of_differences(state: Mapping[str, Any]) -> None:
    plain = {name: x for name, x in state.items() if not isinstance(x, Sharded)}
    if world.size() > 1:
        own = {name: boxes.checksum(_elements(x)) for name, x in plain.items()}
        first, *others = agreement.from_each(lambda: own)
        odd = [name for name in first if any(other[name] != first[name] for other in others)]
        if odd and world.rank() == 0:
            message = f"the ranks differ in {', '.join(odd)}, and the checkpoint holds rank 0's"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def _python_numbers(state: Mapping[str, Any]) -> str:
    return json.dumps([name for name, x in state.items() if form_of(x) is Form.PYTHON])


def native_dtype(x: Any) -> DType:
    dtype = x.dtype if isinstance(x, Resident) else np.asarray(x).dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _shape(x: Any) -> tuple[int, ...]:
    return getattr(x, "shape", ())


def _regions(x: Any) -> Sequence[Region]:
    """What is not distributed is written by rank 0."""
    return x.regions if isinstance(x, Sharded) else [whole(_shape(x))]


def _elements(x: Any) -> Array:
    """Those that this rank holds."""
    if isinstance(x, Sharded):
        return x.local
    return x.numpy() if isinstance(x, Resident) else np.asarray(x)
