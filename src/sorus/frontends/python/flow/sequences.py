"""What a native loop runs over: ranges, arrays, and `enumerate`, `zip` and `reversed` of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.python import known
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Tracer, array, as_tracer, python_number, python_size
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import i64


class Indexed:
    """A sequence whose length and positions may be symbolic."""

    def __init__(self, count: Dim, item: Callable[[Dim], Any]) -> None:
        self.count, self.item = count, item

    def _items(self) -> Iterator[Any]:
        return map(self.item, range(known.concrete_dim(self.count, "to list these items")))


class Range(Indexed):
    def __iter__(self) -> Iterator[Any]:
        return self._items()

    def __len__(self) -> int:
        return known.concrete_dim(self.count, "for the length of this range")

    def as_array(self) -> Any:
        first, positions = self.item(0), array(ops().emit(P.iota, size=self.count))
        return first + (self.item(1) - first) * positions


class Cursor(Indexed):
    """An iterator. It stays fit for a native loop until something takes an item from it."""

    def __init__(self, count: Dim, item: Callable[[Dim], Any], plain: Callable[[], Any]) -> None:
        super().__init__(count, item)
        self._plain = plain
        self.started: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self.started = self.started or self._plain()
        return next(self.started)

    def hand_over(self) -> Indexed:
        self.started = _Spent()
        return Indexed(self.count, self.item)


class _Spent:
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        raise blamed(TypingError, "this iterator was given to a loop. Make another one")


def _can_index(x: Any) -> bool:
    if isinstance(x, Cursor):
        return x.started is None
    return isinstance(x, range | Range) or (isinstance(x, Tracer) and x.ndim > 0)


def _indexed(x: Any) -> Indexed:
    if isinstance(x, range):
        count = max(-((x.start - x.stop) // x.step), 0)
        return Indexed(min(count, dims.MAX_SIZE), lambda i: python_size(x.start + i * x.step))
    indexed: Indexed = (
        x if isinstance(x, Indexed) else Indexed(x.dims[0], lambda i: x[python_size(i)])
    )
    return indexed


def as_indexed(x: Any) -> Indexed | None:
    if not _can_index(x):
        return None
    return x.hand_over() if isinstance(x, Cursor) else _indexed(x)


def range_(*arguments: Any) -> Any:
    if not any(isinstance(x, Tracer) for x in arguments) or len(arguments) > 3:
        return range(*arguments)
    start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    first, last, stride = (known.known_dim(x) for x in (start, stop, step))
    builder = ops()
    if first is not None and last is not None and stride is not None:
        if isinstance(first, int) and isinstance(last, int) and isinstance(stride, int):
            return range(first, last, stride)
        builder.require_zero(dims.ifzero(stride, 1, 0), _ZERO_STEP)
        count = dims.maximum(-dims.floordiv(first - last, stride), 0)
        return Range(count, lambda i: python_size(first + i * stride))
    low, high, by = (builder.cast(as_tracer(x).value, i64) for x in (start, stop, step))
    if not isinstance(stride, int) or stride == 0:
        builder.emit_all(P.assert_, [builder.apply(P.not_equal, by, 0)], {"message": _ZERO_STEP})
    backwards = builder.apply(P.floor_div, builder.apply(P.sub, low, high), by)
    length = builder.apply(P.maximum, builder.apply(P.neg, backwards), 0)
    count = known.bind(builder.apply(P.minimum, length, dims.MAX_SIZE))
    origin = python_number(low) if first is None else python_size(first)
    spacing = python_number(by) if stride is None else python_size(stride)
    return Range(count, lambda i: origin + python_size(i) * spacing)


_ZERO_STEP = ExecutionValueError, "range() arg 3 must not be zero"


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    def plain() -> Iterator[Any]:
        return ((start + i, item) for i, item in enumerate(iterable))

    if not _can_index(iterable):
        return plain()
    inner = _indexed(iterable)
    return Cursor(inner.count, lambda i: (start + python_size(i), inner.item(i)), plain)


def zip_(*iterables: Any, strict: bool = False) -> Any:
    cursors = [id(x) for x in iterables if isinstance(x, Cursor)]
    if not iterables or not all(map(_can_index, iterables)) or len(set(cursors)) < len(cursors):
        return zip(*iterables, strict=strict)
    inner = [_indexed(x) for x in iterables]
    for other in inner[1:] if strict else ():
        message = "zip() got the lengths ", inner[0].count, " and ", other.count
        ops().require_zero(inner[0].count - other.count, (ExecutionValueError, *message))
    return Cursor(
        dims.minimum(*(x.count for x in inner)),
        lambda i: tuple(x.item(i) for x in inner),
        lambda: zip(*iterables, strict=strict),
    )


def reversed_(sequence: Any) -> Any:
    if not _can_index(sequence) or isinstance(sequence, Cursor):
        return reversed(sequence)
    inner = _indexed(sequence)
    backwards = Range(inner.count, lambda i: inner.item(inner.count - 1 - i))
    return Cursor(backwards.count, backwards.item, lambda: iter(backwards))


def count_(start: Any = 0, step: Any = 1) -> Any:
    def plain() -> Iterator[Any]:
        return (start + i * step for i in itertools.count())

    return Cursor(dims.MAX_SIZE, lambda i: start + python_size(i) * step, plain)
