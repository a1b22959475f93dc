"""Bytes that are read a piece at a time, from a file or from memory."""

import abc
import hashlib
import os
import stat
import weakref

import numpy as np
from numpy.typing import NDArray

from sorus.errors import ModelError

_DIGEST_CHUNK = 1 << 18


class Blob(abc.ABC):
    """Any number of threads may read one at the same time."""

    def __init__(self, label: str, size: int) -> None:
        self.label = label
        self.size = size
        self._digest: str | None = None

    def read(self, offset: int, count: int) -> NDArray[np.uint8]:
        """These bytes, in a new array."""
        self.check_range(offset, count)
        try:
            array = np.empty(count, np.uint8)
        except MemoryError:
            raise ModelError(f"out of memory reading {count} bytes of {self.label}") from None
        self._fill(array.data, offset)
        return array

    def check_range(self, offset: int, count: int) -> None:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise ModelError(
                f"{self.label} is too short: it has {self.size} bytes, "
                f"and {count} are needed at offset {offset}"
            )

    def digest(self) -> str:
        """The SHA-256 of the content, in hex."""
        if self._digest is None:
            hasher = hashlib.sha256()
            buffer = memoryview(bytearray(min(self.size, _DIGEST_CHUNK)))
            for offset in range(0, self.size, _DIGEST_CHUNK):
                chunk = buffer[: self.size - offset]
                self._fill(chunk, offset)
                hasher.update(chunk)
            self._digest = hasher.hexdigest()
        return self._digest

    @abc.abstractmethod
    def _fill(self, target: memoryview, offset: int) -> None: ...

    @abc.abstractmethod
    def unchanged(self) -> bool:
        """Whether the content is known to be what it was when this was made."""

    def is_file(self, status: os.stat_result) -> bool:
        """Whether it is read from the file that has this status, under whatever name."""
        return False

    @abc.abstractmethod
    def close(self) -> None: ...


class MemoryBlob(Blob):
    def __init__(self, label: str, data: bytes, digest: str | None = None) -> None:
        """`digest` stands in for that of data with parts that mean nothing."""
        super().__init__(label, len(data))
        self._digest = digest
        self._data: bytes | None = data

    def _fill(self, target: memoryview, offset: int) -> None:
        data = self._data
        if data is None:
            raise ModelError(f"{self.label} is closed")
        target[:] = memoryview(data)[offset : offset + len(target)]

    def unchanged(self) -> bool:
        return True

    def close(self) -> None:
        self._data = None


class FileBlob(Blob):
    """The file is never mapped: cutting a mapped file short would kill the process."""

    def __init__(self, label: str, path: str) -> None:
        try:
            # Without O_NONBLOCK, opening a FIFO waits for a writer.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except FileNotFoundError:
            raise ModelError(f"{label} does not exist") from None
        except OSError as error:
            raise ModelError(f"can't open {label}: {error.strerror}") from None
        except ValueError as error:
            raise ModelError(f"can't open {label}: {error}") from None
        self._closer = weakref.finalize(self, os.close, self._descriptor)
        self._status = os.fstat(self._descriptor)
        super().__init__(label, self._status.st_size)
        if not stat.S_ISREG(self._status.st_mode):
            self.close()
            kind = "a directory" if stat.S_ISDIR(self._status.st_mode) else "a pipe or a device"
            raise ModelError(f"{label} is {kind}, not a regular file")

    def _fill(self, target: memoryview, offset: int) -> None:
        while len(target):
            self._check_open()
            try:
                count = os.preadv(self._descriptor, [target], offset)
            except OSError as error:
                raise ModelError(f"can't read {self.label}: {error.strerror}") from None
            # Had another thread closed it meanwhile, the descriptor could be another file's.
            self._check_open()
            if count == 0:
                raise ModelError(f"{self.label} was cut short while it was being read")
            target, offset = target[count:], offset + count

    def is_file(self, status: os.stat_result) -> bool:
        return os.path.samestat(self._status, status)

    def _check_open(self) -> None:
        if not self._closer.alive:
            raise ModelError(f"{self.label} is closed")

    def unchanged(self) -> bool:
        if not self._closer.alive:
            return False
        then, now = self._status, os.fstat(self._descriptor)
        return (then.st_size, then.st_mtime_ns) == (now.st_size, now.st_mtime_ns)

    def close(self) -> None:
        self._closer()
