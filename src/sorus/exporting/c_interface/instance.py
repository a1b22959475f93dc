"""What a `NAME_model` holds, and how a function fails with it."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from sorus import kernel as kl
from sorus.exporting.c_interface import messages, system
from sorus.exporting.c_interface.messages import Blank, Style
from sorus.exporting.c_interface.structs import is_null
from sorus.exporting.c_types import Status
from sorus.native import abi

_Word = ctypes.c_int64


class Layout(ctypes.Structure):
    _fields_ = (
        ("context", abi.Context),
        ("is_busy", _Word),
        # The weights, unless they are in the caller's memory.
        ("file", system.Contents),
        ("state", _Word),
        ("draws", _Word),
        # The process that started the pool's threads.
        ("process", _Word),
        # A pthread key for each thread's stack, or -1.
        ("stack_key", _Word),
        ("message", ctypes.c_char * messages.CAPACITY),
        # Room for the sizes, shapes and addresses of one call.
        ("words", _Word * 0),
    )


class Grouped(NamedTuple):
    number: kl.Val


class Shape(NamedTuple):
    sizes: kl.Ptr
    rank: kl.Val


#: A part of a message. A `Ptr` is a string.
Part: TypeAlias = str | kl.Index | kl.Ptr | Grouped | Shape


class Instance(kl.Record):
    def __init__(self, base: kl.Ptr) -> None:
        super().__init__(Layout, base)
        self.context = kl.Record(abi.Context, base)

    def fail_if(self, condition: kl.Val, status: Status, *parts: Part) -> None:
        with kl.when(condition):
            self.fail(status, *parts)

    def fail(self, status: kl.Index, *parts: Part) -> None:
        """Set the last error, and return from a function whose result is a status."""
        words: list[kl.Index] = []
        template: list[str | Blank] = []
        for part in parts:
            if isinstance(part, str):
                template.append(part)
            else:
                style, values = _styled(part)
                template.append(Blank(len(words), style))
                words += values
        self.fail_with(status, messages.template(kl.current_module(), template), words)

    def fail_with(self, status: kl.Index, template: kl.Ptr, words: Sequence[kl.Index] = ()) -> None:
        values = self.context.at("error_values")
        for position, word in enumerate(words):
            values[position] = word
        messages.fill(self.at("message"), template, values)
        kl.finish(status)


def _styled(part: kl.Index | kl.Ptr | Grouped | Shape) -> tuple[Style, list[kl.Index]]:
    if isinstance(part, Shape):
        return Style.SHAPE, [part.sizes.address(), part.rank]
    if isinstance(part, Grouped):
        return Style.GROUPED, [part.number]
    return (Style.TEXT, [part.address()]) if isinstance(part, kl.Ptr) else (Style.INTEGER, [part])


def define_method(
    module: kl.Module, name: str, parameters: Sequence[kl.Parameter], write: Callable[..., kl.Index]
) -> None:
    """Define `NAME_name(model, parameters...)`. `write` gets an `Instance` that no other thread is
    using, and each integer as int64, and returns a status."""
    kinds = [kl.PointerTo(), *parameters]

    def write_inner(base: kl.Ptr, *arguments: kl.Ptr | kl.Val) -> kl.Index:
        widened = (kl.cast(x, kl.i64) if isinstance(x, kl.Val) else x for x in arguments)
        return write(Instance(base), *widened)

    inner = kl.private_function(module, name, kl.Signature(kinds, kl.i64), write_inner)

    def write_outer(base: kl.Ptr, *arguments: kl.Ptr | kl.Val) -> kl.Val:
        instance = Instance(base)
        with kl.when(is_null(base)):
            kl.finish(Status.BAD_ARGUMENT)
        with kl.when(~instance.at("is_busy").compare_and_swap(0, 1)):
            kl.finish(Status.BUSY)
        instance.at("message")[0] = 0
        status = inner(base, *arguments)
        instance.at("is_busy").atomic_store(0)
        return kl.cast(status, kl.i32)

    define_public(module, name, kl.Signature(kinds, kl.i32), write_outer)


def define_public(
    module: kl.Module, name: str, signature: kl.Signature, write: Callable[..., object]
) -> None:
    """It may be called on any CPU, since `create` may have refused this one."""
    function = kl.Function(module.visible_prefix + name, signature)
    function.define(module, write, export=True, baseline=True)
