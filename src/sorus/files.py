"""Writing a user's file so that it is never seen, or left, half written."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sorus.errors import InputError


def check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"can't write {str(path)!r}: there is no folder {str(path.parent)!r}")


@contextlib.contextmanager
def replacing(path: Path, is_only_writer: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk. An only writer
    first removes what earlier ones of this path left when they were killed."""
    target, prefix = Path(os.path.realpath(path)), ".sorus-"
    if is_only_writer:
        prefix += f"{zlib.crc32(os.fsencode(target.name)):08x}-"
        with contextlib.suppress(OSError):
            for leftover in target.parent.glob(f"{prefix}*.partial"):
                leftover.unlink()
    partial = target.parent / f"{prefix}{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise InputError(f"can't write {str(path)!r}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    # This makes the new name last, on the file systems that can do it.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
