"""The file that holds one cache entry: sections end to end, their lengths, their number, and a
checksum of all that.

The checksum also covers the entry's key, so a file under the wrong name counts as damaged. The
format needs no version: the key changes with any change to Sorus.
"""

import contextlib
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

_WORD = struct.Struct("<Q")
_CHUNK = 1 << 20
_HUGE_PAGE = 2 << 20
#: A larger entry is mapped, so that processes share it and rows never used stay on disk.
_MAX_COPIED = 16 << 20


def write(file: BinaryIO, key: str, contents: Contents) -> None:
    checksum = zlib.crc32(key.encode())
    lengths = []
    # Unlike memory from the heap, a mapping is sure to be given back.
    with mmap.mmap(-1, _HUGE_PAGE, flags=mmap.MAP_PRIVATE) as page:
        for section in contents:
            start = file.tell() + page.tell()
            for piece in section:
                _write_whole_pages(file, page, memoryview(piece))
                checksum = zlib.crc32(piece, checksum)
                del piece
            lengths.append(file.tell() + page.tell() - start)
        file.write(page[: page.tell()])
    table = b"".join(map(_WORD.pack, [*lengths, len(lengths)]))
    file.write(table + _WORD.pack(zlib.crc32(table, checksum)))
    file.flush()


def _write_whole_pages(file: BinaryIO, page: mmap.mmap, piece: memoryview) -> None:
    """Linux can cache and map as huge pages only what was written as such, and weights stream a
    fifth faster from those. What fills no page is left in `page`."""
    piece = piece.cast("B")
    while piece:
        piece = piece[page.write(piece[: _HUGE_PAGE - page.tell()]) :]
        if page.tell() == _HUGE_PAGE:
            file.write(page)
            page.seek(0)


def read(file: BinaryIO, key: str) -> list[Array] | None:
    """The sections as read-only bytes, the first at the start of a page; or None if damaged."""
    size = file.seek(0, os.SEEK_END) - _WORD.size
    if size < _WORD.size:
        return None
    file.seek(size)
    if file.read(_WORD.size) != _WORD.pack(_checksum(file, size, key)):
        return None
    data = np.frombuffer(_contents(file, size), np.uint8)
    data.flags.writeable = False
    (count,) = _WORD.unpack(data[-_WORD.size :].data)
    lengths = data[-_WORD.size * (count + 1) : -_WORD.size].view(_WORD.format)
    return np.split(data, np.cumsum(lengths).tolist())[:count]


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
    with contextlib.suppress(OSError):  # A kernel without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    file.seek(0)
    for start in range(0, size, _CHUNK):
        memory.write(file.read(min(_CHUNK, size - start)))
    return memory
