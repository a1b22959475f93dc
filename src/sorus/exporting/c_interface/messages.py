"""Wording an error. A template is UTF-8 text in which each byte that UTF-8 never uses, with the
index after it, stands for one of the context's `error_values`."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.runtime import libc
from sorus.exporting.c_interface.structs import encoded

#: A longer message is cut short.
CAPACITY = 4096
_FLOAT_DIGITS = 6
_P, _WORDS = kl.PointerTo(), kl.PointerTo(kl.i64)


class Style(enum.IntEnum):
    INTEGER = 0xF8
    UNSIGNED = enum.auto()
    #: With commas between the thousands.
    GROUPED = enum.auto()
    BOOL = enum.auto()
    #: The bits of a float64.
    FLOAT = enum.auto()
    #: The address of a string.
    TEXT = enum.auto()
    #: The address of some sizes. The next value is their number.
    SHAPE = enum.auto()


class Blank(NamedTuple):
    position: int
    style: Style = Style.INTEGER


#: `(buffer, template, values)`
fill = kl.Function("sorus_fill_message", kl.Signature([_P, _P, _WORDS]))
#: `(buffer, length so far, string)` and `(buffer, length so far, number, style)`: the new length.
_add_text = kl.Function("sorus_add_text", kl.Signature([_P, kl.i64, _P], kl.i64))
_add_integer = kl.Function("sorus_add_integer", kl.Signature([_P, kl.i64, kl.i64, kl.i64], kl.i64))


def define(module: kl.Module) -> None:
    for function, write in (fill, _fill), (_add_text, _text), (_add_integer, _integer):
        function.define(module, write, export=True)


def template(module: kl.Module, parts: Iterable[str | Blank]) -> kl.Ptr:
    pieces = (encoded(x) if isinstance(x, str) else bytes([x.style, x.position]) for x in parts)
    return kl.constant_data(module, [b"".join(pieces) + b"\0"])


def _put(buffer: kl.Ptr, length: kl.Var, byte: kl.Number) -> None:
    buffer[length.value] = byte
    length.value = kl.lesser(length.value + 1, CAPACITY - 1)


def _text(buffer: kl.Ptr, start: kl.Val, text: kl.Ptr) -> kl.Val:
    length = kl.Var(start)
    for index in kl.loop(libc.strlen(text)):
        _put(buffer, length, text[index])
    return length.value


def _integer(buffer: kl.Ptr, start: kl.Val, number: kl.Val, style: kl.Val) -> kl.Val:
    length, digits, count = kl.Var(start), kl.stack(kl.u8, 20), kl.Var(0)
    is_negative = (number < 0) & (style != Style.UNSIGNED)
    with kl.when(is_negative):
        _put(buffer, length, ord("-"))
    rest = kl.Var(kl.select(is_negative, -number, number))
    with kl.forever() as leave_if:
        digits[count.value] = kl.cast(rest.value % 10 + ord("0"), kl.u8)
        count.value += 1
        rest.value //= 10
        leave_if(rest.value == 0)
    for index in kl.loop(count.value):
        left = count.value - 1 - index
        _put(buffer, length, digits[left])
        with kl.when((style == Style.GROUPED) & (left > 0) & (left % 3 == 0)):
            _put(buffer, length, ord(","))
    return length.value


def _fill(buffer: kl.Ptr, text: kl.Ptr, values: kl.Ptr) -> None:
    length, position = kl.Var(0), kl.Var(0)
    with kl.forever() as leave_if:
        byte = text[position.value]
        leave_if(byte == 0)
        position.value += 1
        with kl.when(byte < Style.INTEGER):
            _put(buffer, length, byte)
        with kl.when(byte >= Style.INTEGER):
            value = values + kl.cast(text[position.value], kl.i64)
            _fill_blank(buffer, length, kl.cast(byte, kl.i64), value)
            position.value += 1
    buffer[length.value] = 0


def _fill_blank(buffer: kl.Ptr, length: kl.Var, style: kl.Val, value: kl.Ptr) -> None:
    def add(text: kl.Ptr | str) -> None:
        pointer = template(kl.current_module(), [text]) if isinstance(text, str) else text
        length.value = _add_text(buffer, length.value, pointer)

    with kl.when(style <= Style.GROUPED):
        length.value = _add_integer(buffer, length.value, value[0], style)
    for truth in False, True:
        with kl.when((style == Style.BOOL) & (value[0] == int(truth))):
            add(str(truth))
    with kl.when(style == Style.FLOAT):
        add(kl.pointer_at(libc.gcvt(value.of(kl.f64)[0], _FLOAT_DIGITS, kl.stack(kl.u8, 32))))
    with kl.when(style == Style.TEXT):
        add(kl.pointer_at(value[0]))
    with kl.when(style == Style.SHAPE):
        add("[")
        for axis in kl.loop(value[1]):
            with kl.when(axis > 0):
                add(", ")
            size = kl.pointer_at(value[0], kl.i64)[axis]
            length.value = _add_integer(buffer, length.value, size, Style.INTEGER)
        add("]")
