"""Text made from run-time values. Within a `print` or a `raise`, formatting a tracer gives a mark,
and the marks are filled in when the program runs."""

from __future__ import annotations

import builtins
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sorus import primitives as P
from sorus.executable.interface import Form
from sorus.frontends.python import containers
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.registry import holds_tracer, operator_method
from sorus.frontends.python.trace import active_trace, current, ops
from sorus.frontends.python.tracer import Cell, Tracer
from sorus.ir.dtypes import Array
from sorus.ir.graph import Value

_MARK = re.compile("\U000f5055(\\d+)\U000f5056")
_local = threading.local()


class Piece(NamedTuple):
    """What a mark stands for: `render` of some tracers, as they were when it was made."""

    render: Callable[..., str]
    tracers: list[Tracer]
    #: The left side of `%`, if `render` formats with that.
    template: str | None = None


def deferring(make: Callable[[], Any]) -> Any:
    outer, _local.is_deferring = _is_deferring(), True
    try:
        return make()
    finally:
        _local.is_deferring = outer


def _is_deferring() -> bool:
    return getattr(_local, "is_deferring", False) and active_trace() is not None


def _mark(render: Callable[..., str], *tracers: Tracer, template: str | None = None) -> str:
    pieces = current().pieces
    pieces.append(Piece(render, [Tracer(Cell(x.value), x.form) for x in tracers], template))
    return f"\U000f5055{len(pieces) - 1}\U000f5056"


def has_marks(text: str) -> bool:
    return _MARK.search(text) is not None


def split(text: str) -> list[str | Piece]:
    """Plain text and what each mark stands for, in turn."""
    parts = _MARK.split(text)
    return [current().pieces[int(x)] if i % 2 else x for i, x in enumerate(parts)]


class Text:
    """A string with marks. `fill` takes the plain values of `tracers`."""

    def __init__(self, text: str) -> None:
        parts = split(text)
        literals = [x for x in parts if isinstance(x, str)]
        pieces = [x for x in parts if isinstance(x, Piece)]
        self.tracers = [x for piece in pieces for x in piece.tracers]
        self.fill = _filler(literals, [(piece.render, len(piece.tracers)) for piece in pieces])


def _filler(
    literals: list[str], pieces: list[tuple[Callable[..., str], int]]
) -> Callable[..., str]:
    def fill(*values: Any) -> str:
        text, rest = literals[0], iter(values)
        for (render, count), literal in zip(pieces, literals[1:], strict=True):
            text += render(*(next(rest) for _ in range(count))) + literal
        return text

    return fill


def in_forms(arrays: Sequence[Array], forms: Sequence[Form]) -> Iterator[Any]:
    for x, form in zip(arrays, forms, strict=True):
        yield x if form is Form.ARRAY else x[()] if form is Form.SCALAR else x.item()


def call_host(callback: Callable[..., Any], values: Sequence[Value], forms: Sequence[Form]) -> None:
    callbacks = current().callbacks
    callbacks.append(lambda *arrays: callback(*in_forms(arrays, forms)))
    ops().emit_all(P.host, values, {"number": len(callbacks) - 1})


def print_(
    *items: Any,
    sep: str | None = None,
    end: str | None = None,
    file: Any = None,
    flush: Any = False,
) -> None:
    line = (" " if sep is None else sep).join(deferring(lambda: list(map(str, items))))
    text, flush = Text(line + ("\n" if end is None else end)), bool(flush)
    fill = text.fill
    call_host(
        lambda *values: builtins.print(fill(*values), end="", file=file, flush=flush),
        [x.value for x in text.tracers],
        [x.form for x in text.tracers],
    )


def percent(template: Any, values: Any) -> Any:
    """`template % values`, which would turn a tracer into a number."""
    if not isinstance(template, str) or not holds_tracer(values):
        return template % values
    traced = {path: x for path, x in containers.leaves(values).items() if isinstance(x, Tracer)}
    paths = list(traced)
    skeleton = containers.map_leaves(lambda x, path: None if path in traced else x, values)

    def render(*plain: Any) -> str:
        found = dict(zip(paths, plain, strict=True))
        return str(template % containers.map_leaves(lambda x, path: found.get(path, x), skeleton))

    return _mark(render, *traced.values(), template=template)


def _known(x: Tracer) -> Any:
    return concrete(x, "to make text", "Make the text inside the print(), raise or assert")


@operator_method("__format__")
def _format(x: Tracer, spec: str) -> str:
    if _is_deferring():
        return _mark(lambda value: format(value, spec), x)
    return format(_known(x), spec)


@operator_method("__str__")
def _str(x: Tracer) -> str:
    return _mark(str, x) if _is_deferring() else str(_known(x))


@operator_method("__repr__")
def _repr(x: Tracer) -> str:
    """It never fails, since debuggers call it."""
    return _mark(repr, x) if _is_deferring() else f"<traced {x.describe()}>"
