"""Reading any region of a saved array, a piece at a time.

The safetensors library maps the file, which would count all that is read as a rank's memory.
"""

import contextlib
import json
import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from sorus.checkpoints import headers
from sorus.checkpoints.headers import Piece, Stored
from sorus.errors import InputError, ModelError
from sorus.ir.dtypes import BY_SHORT_NAME, Array
from sorus.sharding import boxes
from sorus.sharding.regions import Region, shape_of, whole

_MALFORMED = (AttributeError, KeyError, RecursionError, TypeError, ValueError)
#: As safetensors has it.
_LONGEST_HEADER = 100_000_000


@contextlib.contextmanager
def opened(path: Path) -> Iterator["Saved"]:
    """It stays the same checkpoint if a newer one takes its name meanwhile."""
    with contextlib.ExitStack() as stack:
        with _reading(name := repr(str(path))):
            saved = Saved(name, stack.enter_context(path.open("rb")))
        yield saved


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {name}: {error.strerror or error}") from None
    except _MALFORMED as error:
        raise ModelError(f"{name} is truncated, damaged or not a checkpoint ({error})") from None


class Saved:
    """Opening checks all of a file in format 1. In format 2, each piece is checked when read."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        entries = self._header()
        metadata = entries.pop("__metadata__", None) or {}
        self._check_size(entries)
        is_whole = self._version(metadata.get(headers.VERSION, "")) == headers.WHOLE
        numbers, index = metadata.get(headers.NUMBERS, ""), metadata.get(headers.ARRAYS, "")
        if is_whole:
            self.arrays = {key: _whole_array(entry) for key, entry in entries.items()}
            self.checksum = self._checksum_of_all(numbers)
        else:
            self.checksum = headers.checksum((numbers + index).encode())
        if self.checksum != metadata.get(headers.CHECKSUM):
            raise ModelError(f"{name} is damaged: its contents don't match its checksum")
        if not is_whole:
            self.arrays = {key: _sharded_array(x, entries) for key, x in json.loads(index).items()}
        self.python_numbers, self.is_partial = set(json.loads(numbers)), headers.PARTIAL in metadata
        if any(key not in self.arrays or self.arrays[key].shape for key in self.python_numbers):
            raise ModelError(f"{name} is damaged: its list of Python numbers is wrong")

    def check(self, key: str, region: Region) -> None:
        """Raise what reading the region would."""
        for piece in self._pieces(key, region):
            if piece.checksum is not None:
                self._contents(key, piece)

    def read(self, key: str, region: Region, out: Array | None = None) -> Array:
        dtype = self.arrays[key].dtype
        out = np.empty(shape_of(region), dtype) if out is None else out
        for piece in self._pieces(key, region):
            values = np.ndarray(boxes.extent(piece.box), dtype, self._contents(key, piece))
            boxes.copy_shared(values, boxes.region_of(piece.box), out, region)
        return out

    def are_equal(self, a: str, b: str) -> bool:
        first, second = self.arrays[a], self.arrays[b]
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            return False
        return first.pieces == second.pieces or all(
            self._contents(a, piece) == self.read(b, boxes.region_of(piece.box)).tobytes()
            for piece in first.pieces
        )

    def _pieces(self, key: str, region: Region) -> Iterator[Piece]:
        for piece in self.arrays[key].pieces:
            if next(boxes.shared_boxes(boxes.region_of(piece.box), region), None) is not None:
                yield piece

    def _contents(self, key: str, piece: Piece) -> bytes:
        nbytes = boxes.volume(piece.box) * self.arrays[key].dtype.itemsize
        with _reading(self.name):
            self._file.seek(self._start + piece.offset)
            contents = self._file.read(nbytes)
            _expect(len(contents) == nbytes, f"it ends within {key}")
        if piece.checksum is not None and piece.checksum != headers.checksum(contents):
            index = ", ".join(f"{start}:{stop}" for start, stop in piece.box)
            raise ModelError(f"{self.name} is damaged: {key}[{index}] doesn't match its checksum")
        return contents

    def _header(self) -> Any:
        length = int.from_bytes(self._file.read(headers.LENGTH.size), "little")
        self._start = headers.LENGTH.size + length
        _expect(0 < length <= _LONGEST_HEADER, "it has no header")
        return json.loads(self._file.read(length).decode())

    def _check_size(self, entries: dict[str, Any]) -> None:
        end = 0
        for start, stop in sorted(_naturals(entry["data_offsets"]) for entry in entries.values()):
            _expect(start == end <= stop, "its tensors don't follow each other")
            end = stop
        have, want = os.fstat(self._file.fileno()).st_size, self._start + end
        _expect(have == want, f"it has {have:,} bytes, and its header says {want:,}")

    def _version(self, version: str) -> int:
        if not version.isdecimal() or int(version) < 1:
            raise ModelError(
                f"{self.name} is a safetensors file, but not a Sorus checkpoint. For a module's "
                "weights, use module.load_state_dict(safetensors.numpy.load_file(path))"
            )
        if int(version) > headers.SHARDED:
            raise ModelError(
                f"{self.name} has the checkpoint format {version}, and this Sorus reads up to "
                f"{headers.SHARDED}: upgrade Sorus"
            )
        return int(version)

    def _checksum_of_all(self, numbers: str) -> str:
        crc = zlib.crc32(numbers.encode())
        for key in sorted(self.arrays):
            crc = zlib.crc32(headers.label(key, self.arrays[key]), crc)
            for piece in self.arrays[key].pieces:
                crc = zlib.crc32(self._contents(key, piece), crc)
        return f"{crc:08x}"


def _expect(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _naturals(numbers: Any) -> tuple[int, ...]:
    _expect(all(type(n) is int and n >= 0 for n in numbers), f"{numbers} are not sizes")
    return tuple(numbers)


def _without_pieces(entry: Any) -> Stored:
    return Stored(BY_SHORT_NAME[entry["dtype"].lower()], _naturals(entry["shape"]), [])


def _whole_array(entry: Any) -> Stored:
    dtype, shape, pieces = stored = _without_pieces(entry)
    offset, stop = entry["data_offsets"]
    _expect(stop - offset == math.prod(shape) * dtype.itemsize, "a tensor has the wrong length")
    for box in boxes.boxes(whole(shape), headers.PIECE_BYTES // dtype.itemsize):
        pieces.append(Piece(box, offset))
        offset += boxes.volume(box) * dtype.itemsize
    return stored


def _sharded_array(array: Any, entries: dict[str, Any]) -> Stored:
    _, shape, pieces = stored = _without_pieces(array)
    for key, ranges, checksum in array["pieces"]:
        box = tuple((start, stop) for start, stop in map(_naturals, ranges))
        is_inside = all(i < j <= size for (i, j), size in zip(box, shape, strict=True))
        _expect(is_inside, "a piece lies outside its array")
        pieces.append(Piece(box, entries[key]["data_offsets"][0], str(checksum)))
    _expect(sum(boxes.volume(p.box) for p in pieces) == math.prod(shape), "a piece is missing")
    return stored
