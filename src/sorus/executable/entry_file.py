"""The file that holds one cache entry: sections end to end, their lengths, and a checksum.

The checksum also covers the entry's key, so a file under the wrong name counts as damaged. The
format needs no version: the key changes with any change to Sorus.
"""

import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np

from sorus.executable.arguments import Array

#: Each section, as pieces of bytes that are produced one at a time.
Contents = Sequence[Iterable[memoryview | bytes]]

_TRAILER = struct.Struct("<QI")  # The number of sections, and the checksum of all before it.
_CHUNK = 1 << 20
#: A larger entry is mapped, so that processes share it and rows never used stay on disk.
_MAX_COPIED = 16 << 20


def write(file: BinaryIO, key: str, contents: Contents) -> None:
    checksum = zlib.crc32(key.encode())
    lengths = []
    for section in contents:
        start = file.tell()
        for piece in section:
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
            del piece
        lengths.append(file.tell() - start)
    table = struct.pack(f"<{len(lengths)}Q", *lengths)
    file.write(table + _TRAILER.pack(len(lengths), zlib.crc32(table, checksum)))
    file.flush()


def read(file: BinaryIO, key: str) -> list[Array] | None:
    """The sections as read-only bytes, the first at the start of a page; or None if damaged."""
    size = file.seek(0, os.SEEK_END) - _TRAILER.size
    if size <= 0:
        return None
    file.seek(size)
    count, expected = _TRAILER.unpack(file.read(_TRAILER.size))
    if not 0 < 8 * count <= size or _checksum(file, size, key) != expected:
        return None
    data = np.frombuffer(_contents(file, size), np.uint8)
    data.flags.writeable = False
    ends = np.cumsum(struct.unpack(f"<{count}Q", data[-8 * count :].tobytes()))
    return np.split(data, ends)[:count]


def _checksum(file: BinaryIO, size: int, key: str) -> int:
    checksum = zlib.crc32(key.encode())
    file.seek(0)
    for start in range(0, size, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, size - start)), checksum)
    return checksum


def _contents(file: BinaryIO, size: int) -> mmap.mmap:
    if size > _MAX_COPIED:
        try:
            return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        except OSError:  # Not a file on disk, or a file system that can't map.
            pass
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    file.seek(0)
    for start in range(0, size, _CHUNK):
        memory.write(file.read(min(_CHUNK, size - start)))
    return memory
