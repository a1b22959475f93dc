"""Writing NAME.weights, which `c_interface.lifetime` reads. docs/export.md gives the format."""

import ctypes
from collections.abc import Iterable
from typing import IO

import numpy as np

MAGIC = b"\x89SORUS\r\n"
VERSION = 1
IDENTITY_BYTES = 24
#: Word `i` of the file is mixed with `i` times this, so that the checksum depends on order.
POSITION_KEY = 0x9E3779B97F4A7C15
_WORDS_AT_ONCE = 1 << 15


class Header(ctypes.Structure):
    _fields_ = (
        ("magic", ctypes.c_ubyte * len(MAGIC)),
        ("version", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("identity", ctypes.c_ubyte * IDENTITY_BYTES),
        ("checksum", ctypes.c_uint64 * 2),
    )


HEADER_BYTES = ctypes.sizeof(Header)


def header_for(identity: bytes, body_bytes: int) -> Header:
    """With its checksum still zero, as it is when the checksum is taken."""
    return Header(tuple(MAGIC), VERSION, HEADER_BYTES + body_bytes, tuple(identity))


def write(file: IO[bytes], header: Header, pieces: Iterable[memoryview | bytes]) -> None:
    checksum = _Checksum()
    checksum.add(bytes(header))
    file.seek(HEADER_BYTES)
    for piece in pieces:
        file.write(piece)
        checksum.add(piece)
        del piece
    assert file.tell() == header.size
    whole = Header.from_buffer_copy(header)
    whole.checksum[:] = checksum.sums.tolist()
    file.seek(0)
    file.write(bytes(whole))


class _Checksum:
    def __init__(self) -> None:
        self.sums = np.zeros(2, np.uint64)
        self._position = 0
        self._unfinished_word = b""

    def add(self, piece: memoryview | bytes) -> None:
        data = memoryview(self._unfinished_word + piece if self._unfinished_word else piece)
        words = np.frombuffer(data, "<u8", len(data) // 8)
        self._unfinished_word = bytes(data[words.nbytes :])
        for start in range(0, len(words), _WORDS_AT_ONCE):
            part = words[start : start + _WORDS_AT_ONCE]
            positions = np.arange(self._position, self._position + len(part), dtype=np.uint64)
            mixed = part ^ (positions * np.uint64(POSITION_KEY))
            products = (mixed & 0xFFFFFFFF) * (mixed >> 32)
            self.sums += np.array([part.sum(), products.sum()])
            self._position += len(part)
