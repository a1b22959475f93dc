"""The text files of an export: its header, a program that runs it, and a CMake file."""

import hashlib
import re
from collections.abc import Iterator
from importlib import resources

from sorus.executable.interface import TensorInfo
from sorus.exporting import c_types
from sorus.exporting.c_types import Flag
from sorus.exporting.compiling import Standalone
from sorus.native.target import Target

_STAMP = "Written by Sorus, which replaces this file only while it is unchanged"
_STAMP_DIGITS = 12
_MOST_LISTED_STATE = 200
_NOTES = {
    Flag.IN_PLACE: "written in place",
    Flag.DECIDES_SHAPES: "its value decides shapes",
    Flag.DEPENDS_ON_DATA: "its shape depends on data",
}


def header(name: str, target: Target, standalone: Standalone) -> bytes:
    statuses = (
        f"    SORUS_{status.name} = {status.value}, /* {text} */"
        for status, text in c_types.STATUS_TEXTS.items()
    )
    dtypes = (f"    SORUS_{dtype.upper()} = {code}," for dtype, code in c_types.DTYPE_CODES.items())
    return _filled(
        "model.h",
        NAME=name,
        SUMMARY="\n".join(f" * {line}".rstrip() for line in _summary(target, standalone)),
        STATUSES="\n".join(statuses),
        DTYPES="\n".join(dtypes),
    )


def _summary(target: Target, standalone: Standalone) -> Iterator[str]:
    yield f"Target: {target.triple}, {target.cpu}."
    for compiled in standalone.entries:
        yield from ("", f'Entry point "{_in_comment(compiled.entry.name)}"')
        for position, info in enumerate(compiled.inputs):
            yield _line(f"input {position}", info, compiled.input_flags(position))
        for position, info in enumerate(compiled.outputs):
            yield _line(f"output {position}", info, Flag(Flag.DEPENDS_ON_DATA * info.is_late))
    if standalone.state:
        yield from ("", "State")
        yield from (_line("", info, Flag(0)) for info in standalone.state[:_MOST_LISTED_STATE])
        if (more := len(standalone.state) - _MOST_LISTED_STATE) > 0:
            yield f"    and {more} more"


def _line(role: str, info: TensorInfo, flags: Flag) -> str:
    notes = "".join(f", {_NOTES[flag]}" for flag in flags)
    return "    " + f'{role} "{_in_comment(info.name)}": {_in_comment(str(info))}{notes}'.lstrip()


def _in_comment(text: str) -> str:
    """As the inside of a C string, with nothing that could end a comment, start one, splice a line
    or be a trigraph."""
    unsafe = rb'[^ -~]|["\\]|(?<=\*)/|/(?=\*)|(?<=\?)\?'
    data = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    return re.sub(unsafe, lambda found: b"\\%03o" % found[0][0], data).decode()


def editable(name: str, target: Target) -> dict[str, bytes]:
    """The files that users may make their own. Each starts with a hash of the rest."""
    runner = {} if target.is_linux else {"run.mjs": _stamped("// {}", _filled("run.mjs"))}
    return runner | {
        "main.c": _stamped("/* {} */", _filled("main.c", NAME=name)),
        "CMakeLists.txt": _stamped("# {}", _filled("CMakeLists.txt", NAME=name)),
    }


def is_unchanged(contents: bytes) -> bool:
    first, _, rest = contents.partition(b"\n")
    return _stamp(rest).encode() in first


def _stamp(contents: bytes) -> str:
    return f"{_STAMP}: {hashlib.sha256(contents).hexdigest()[:_STAMP_DIGITS]}"


def _stamped(comment: str, contents: bytes) -> bytes:
    return f"{comment.format(_stamp(contents))}\n".encode() + contents


def _filled(template: str, **blanks: str) -> bytes:
    text = resources.files("sorus.exporting").joinpath("templates", template).read_text()
    return re.sub(r"@([A-Z]+)@", lambda found: blanks[found[1]], text).encode()
