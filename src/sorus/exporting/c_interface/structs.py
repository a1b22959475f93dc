"""C's structs and strings as native code sees them, laid out for the target's pointers."""

import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from sorus import kernel as kl

Layout: TypeAlias = type[ctypes.Structure]
_Fields: TypeAlias = Mapping[str, int | kl.Ptr]


@functools.cache
def _on_target(layout: Layout, pointer_bytes: int) -> Layout:
    pointer = ctypes.c_uint32 if pointer_bytes == 4 else ctypes.c_uint64
    fields = [(x[0], pointer if x[1] is ctypes.c_void_p else x[1]) for x in layout._fields_]
    return type(layout.__name__, (ctypes.Structure,), {"_fields_": fields})


class Struct:
    """One of an array of structs. Every field, pointers too, is read and written as int64."""

    def __init__(self, layout: Layout, array: kl.Ptr, index: kl.Index = 0) -> None:
        self._layout = _on_target(layout, kl.target().pointer_bytes)
        self.base = array.of(kl.u8) + index * ctypes.sizeof(self._layout)

    def at(self, field: str) -> kl.Ptr:
        kind = next(x[1] for x in self._layout._fields_ if x[0] == field)
        offset: int = getattr(self._layout, field).offset
        return (self.base + offset).of(np.dtype(kind).base)

    def __getitem__(self, field: str) -> kl.Val:
        return kl.cast(self.at(field)[0], kl.i64)

    def __setitem__(self, field: str, value: kl.Index) -> None:
        place = self.at(field)
        place[0] = kl.cast(kl.as_value(value), place.dtype)

    def pointer(self, field: str, dtype: np.typing.DTypeLike = kl.u8) -> kl.Ptr:
        return kl.pointer_at(self[field], dtype)


def constant_structs(module: kl.Module, layout: Layout, rows: Sequence[_Fields]) -> kl.Ptr:
    laid_out = _on_target(layout, module.target.pointer_bytes)
    return kl.constant_data(module, [piece for row in rows for piece in _pieces(laid_out, row)])


def _pieces(layout: Layout, row: _Fields) -> Iterator[bytes | kl.Ptr]:
    data = bytes(layout(**{name: x for name, x in row.items() if isinstance(x, int)}))
    done = 0
    for name, *_ in layout._fields_:
        if isinstance(pointer := row[name], kl.Ptr):
            field = getattr(layout, name)
            yield from (data[done : field.offset], pointer)
            done = field.offset + field.size
    yield data[done:]


def constant_words(module: kl.Module, words: Sequence[int]) -> kl.Ptr:
    return kl.constant_data(module, [np.array(words, "<i8").tobytes()]).of(kl.i64)


def encoded(text: str) -> bytes:
    """UTF-8, with an escape for what a C string can't hold."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def string(text: str, module: kl.Module | None = None) -> kl.Ptr:
    return kl.constant_data(module or kl.current_module(), [encoded(text) + b"\0"])


def pointer_in(array: kl.Ptr, index: kl.Index) -> kl.Ptr:
    return kl.pointer_at(kl.size_t.load(array, index))


def is_null(pointer: kl.Ptr) -> kl.Val:
    return pointer.address() == 0
