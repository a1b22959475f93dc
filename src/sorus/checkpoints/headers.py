"""What the headers of both formats hold. Whole arrays are format 1, and shards are format 2."""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sorus.ir.dtypes import Array, DType, short_name
from sorus.sharding.boxes import Box

WHOLE, SHARDED = 1, 2
VERSION, NUMBERS, CHECKSUM, ARRAYS = "sorus_checkpoint", "python_numbers", "crc32", "arrays"
#: The file holds only what can change, and leaves the rest of a tree as it is.
PARTIAL = "partial"
LENGTH = struct.Struct("<Q")
#: The most that is read or written at a time.
PIECE_BYTES = 4 << 20


class Piece(NamedTuple):
    box: Box
    #: Of its row-major bytes, from the end of the header.
    offset: int
    #: In format 1, pieces have none of their own.
    checksum: str | None = None


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    pieces: list[Piece]


def described(dtype: DType, shape: Sequence[int]) -> str:
    """This is part of the checksum."""
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def label(name: str, x: Array | Stored) -> bytes:
    return f"{name} {described(x.dtype, x.shape)}".encode()


def checksum(contents: bytes | memoryview) -> str:
    return f"{zlib.crc32(contents):08x}"


def dtype_name(dtype: DType) -> str:
    return short_name(dtype).upper()


def entry(dtype: DType, shape: Sequence[int], start: int, stop: int) -> dict[str, Any]:
    return {"dtype": dtype_name(dtype), "shape": shape, "data_offsets": [start, stop]}


def packed(metadata: Mapping[str, str], entries: Mapping[str, Any], alignment: int = 8) -> bytes:
    text = json.dumps({"__metadata__": metadata, **entries}).encode()
    text += b" " * (-(LENGTH.size + len(text)) % alignment)
    return LENGTH.pack(len(text)) + text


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
    numbers, entries, labels, start = json.dumps(list(python_numbers)), {}, {}, 0
    for name, x in sorted(tensors.items()):
        entries[name] = entry(x.dtype, x.shape, start, start := start + x.nbytes)
        labels[name] = label(name, x)
    metadata = {CHECKSUM: "0" * 8, VERSION: str(WHOLE), NUMBERS: numbers, PARTIAL: "1"}
    header = packed(metadata, entries)
    return Outline(header, header.index(b"0" * 8), zlib.crc32(numbers.encode()), labels)
