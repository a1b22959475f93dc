"""The disk cache of code and packed weights.

An entry is written under a temporary name and renamed, so processes need no locks: a reader sees a
whole entry or none, and two writers of one key write the same bytes.
"""

import contextlib
import functools
import hashlib
import io
import os
import re
import stat
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import llvmlite

from sorus.errors import InternalError, SorusError
from sorus.executable import entry_file
from sorus.executable.arguments import Array
from sorus.executable.entry_file import Contents
from sorus.native.llvm import host_target

DEFAULT_LIMIT = 4 << 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.entry")
_PARTIAL_NAME = re.compile(r"[0-9a-f]{64}\.\w+\.partial")
#: A partial file that nothing has written to for this long was left by a process that died.
_ABANDONED_SECONDS = 3600
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class Entry(NamedTuple):
    path: Path
    nbytes: int
    last_used: float


class _Slack(NamedTuple):
    """How much this process may store in a folder before it lists the folder again."""

    entries: int = 0
    nbytes: int = 0


_slack: dict[tuple[Path, int], _Slack] = {}


def directory() -> Path:
    if os.environ.get("SORUS_CACHE_DIR"):
        return Path(os.path.expanduser(os.environ["SORUS_CACHE_DIR"]))
    import platformdirs

    return platformdirs.user_cache_path("sorus")


def limit() -> int:
    text = os.environ.get("SORUS_CACHE_LIMIT", "").strip()
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) *([KMGT]?)(?:I?B)?", text.upper())
    if text and not match:
        raise SorusError(f"SORUS_CACHE_LIMIT must be a size such as 500M or 4G, not {text!r}")
    return int(float(match[1]) * _UNITS[match[2]]) if match else DEFAULT_LIMIT


@functools.cache
def _compiler_identity() -> str:
    """The version number alone would let an edited or unreleased compiler load stale code."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(root.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key_of(*parts: str) -> str:
    """The key for something that this compiler makes, for this CPU, from `parts`."""
    target = host_target()
    machine = target.triple, target.cpu, sorted(target.features), target.l2_bytes
    settings = os.environ.get("SORUS_REWRITE_LIMIT", "")
    return hashlib.sha256(
        ascii((_compiler_identity(), machine, settings, parts)).encode()
    ).hexdigest()


def load(key: str) -> list[Array] | None:
    """An entry's sections, or None if it is missing or damaged."""
    path = directory() / f"{key}.entry"
    try:
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            status = os.fstat(file.fileno())
            # An entry is code that will run, so another user's is not trusted.
            if not stat.S_ISREG(status.st_mode) or status.st_uid not in (0, os.geteuid()):
                return None
            sections = entry_file.read(file, key)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return sections


def store(key: str, contents: Callable[[], Contents]) -> list[Array]:
    """Write an entry and return its sections. If producing them raises, nothing is left behind."""
    folder, most = directory(), limit()
    partial = None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", folder)
        with open(descriptor, "w+b") as file:
            sections = _write_and_read(file, key, contents())
            if (nbytes := os.fstat(descriptor).st_size) <= most:
                os.replace(partial, folder / f"{key}.entry")
    except OSError as error:
        warnings.warn(
            f"Sorus can't write to its cache in {folder} ({error.strerror}), so each process will "
            "compile again. Set SORUS_CACHE_DIR to a folder that it can write to.",
            RuntimeWarning,
            stacklevel=1,
        )
        return in_memory(contents())
    finally:
        if partial:
            _remove(Path(partial))
    slack = _slack.get((folder, most), _Slack())
    if slack.entries and nbytes <= slack.nbytes:
        _slack[folder, most] = _Slack(slack.entries - 1, slack.nbytes - nbytes)
    else:
        trim(most)
    return sections


def in_memory(contents: Contents) -> list[Array]:
    """The sections that `store` would return, with no file."""
    return _write_and_read(io.BytesIO(), "", contents)


def _write_and_read(file: BinaryIO, key: str, contents: Contents) -> list[Array]:
    entry_file.write(file, key, contents)
    sections = entry_file.read(file, key)
    if sections is None:
        raise InternalError("a cache entry was damaged as it was written")
    return sections


def _files(name: re.Pattern[str]) -> list[Entry]:
    """Only files with our own names: the folder may be one that the user keeps other things in."""
    found = []
    with contextlib.suppress(OSError):
        for path in directory().iterdir():
            if name.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    status = path.stat()
                    found.append(Entry(path, status.st_size, status.st_mtime))
    return found


def entries() -> list[Entry]:
    """The most recently used come first."""
    return sorted(_files(_ENTRY_NAME), key=lambda entry: -entry.last_used)


def trim(most: int) -> None:
    """Remove abandoned files, and then the least recently used entries beyond `most` bytes."""
    for partial in _files(_PARTIAL_NAME):
        if time.time() - partial.last_used > _ABANDONED_SECONDS:
            _remove(partial.path)
    total, found = 0, entries()
    for entry in found:
        total += entry.nbytes
        if total > most:
            _remove(entry.path)
    # Listing thousands of entries takes longer than compiling a small one.
    _slack[directory(), most] = _Slack(len(found) // 16, min(most - total, most // 100))


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
