"""All that the commands print goes through here, since it may hold names from a model."""

import shutil
import sys
from collections.abc import Container, Sequence
from typing import TextIO


def printable(text: str) -> str:
    """`text` with Python's escapes for whatever a terminal would act on rather than show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(line: str = "", stream: TextIO | None = None) -> None:
    _write(printable(line), stream or sys.stdout)


def listing(text: str) -> None:
    """Print many lines of code."""
    lines = text.rstrip("\n").split("\n")
    _write("\n".join(printable(line.expandtabs()) for line in lines), sys.stdout)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def table(rows: Sequence[Sequence[str]], *, right: Container[int] = (), fit: bool = False) -> None:
    """`right` has the columns to align on the right. With `fit`, a terminal gets lines that are
    cut to its width."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    most = shutil.get_terminal_size().columns if fit and sys.stdout.isatty() else sys.maxsize
    for row in cells:
        line = "  ".join(
            cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        say(shortened(line, most))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.{1 if seconds >= 0.01 else 3}f} ms"


def size(nbytes: int) -> str:
    for unit, power in ("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if nbytes >= 1 << power:
            return f"{nbytes / (1 << power):.1f} {unit}"
    return counted(nbytes, "byte")
