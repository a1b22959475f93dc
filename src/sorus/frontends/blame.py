"""Naming the part of the user's program that a node or an error comes from."""

import contextlib
import linecache
from collections.abc import Iterator

from sorus.errors import InternalError, ModelError, SorusError


def place(filename: str, line: int) -> str:
    text = linecache.getline(filename, line).strip()
    return f"{filename}, line {line}, in `{text}`" if text else f"{filename}, line {line}"


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    """Name the part of the model that any error is about."""
    try:
        yield
    except SorusError as error:
        if str(error).startswith(label):
            raise
        raise type(error)(f"{label}: {error}") from None
    except MemoryError:
        raise ModelError(f"{label}: out of memory") from None
    except Exception as error:
        raise InternalError(f"{label}: importing it failed with {error!r}") from error
