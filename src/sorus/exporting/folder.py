"""Writing an export's files so that a failure leaves none of them."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from sorus.errors import InputError


def check(folder: Path) -> None:
    """Refuse early what can't work."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"can't write to {str(folder)!r}: {str(nearest)!r} is not a folder")


def write(folder: Path, files: Mapping[str, Callable[[IO[bytes]], object]]) -> None:
    """All are whole and on the disk before any takes its place. A file is replaced by renaming, so
    a program that has the old weights mapped keeps them."""
    is_new = not folder.exists()
    home = folder.absolute().parent if is_new else folder
    staging = home / f".sorus-{os.urandom(8).hex()}.partial"
    try:
        for name in files:
            if (folder / name).is_dir():
                raise InputError(f"can't write {str(folder / name)!r}: it is a folder")
        staging.mkdir(parents=True)
        for name, fill in files.items():
            with open(staging / name, "xb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
        if is_new:
            os.rename(staging, folder)
        else:
            for name in files:
                os.replace(staging / name, folder / name)
    except OSError as error:
        raise InputError(f"can't write to {str(folder)!r}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
