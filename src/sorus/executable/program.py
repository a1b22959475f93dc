"""A compiled program in this process."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sorus.errors import InputError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.entry import EntryTable
from sorus.executable.image import Image
from sorus.executable.interface import Form
from sorus.executable.runtime import Runtime
from sorus.mpi import linking
from sorus.native import abi, python_abi
from sorus.native.llvm import Library

Entry: TypeAlias = Callable[..., tuple[Any, ...] | None]


class _Loaded:
    """The code and memory of a program, which last as long as any of its entries."""

    def __init__(self, image: Image, runtime: Runtime, threads: int) -> None:
        interface = image.interface
        self._weights = image.weights
        imports = runtime.addresses
        if interface.channels:
            imports = imports | linking.imports(interface.channels)
        self._library = Library(image.code, [abi.MEASURE, abi.RUN], imports)
        self.table = python_abi.Loaded(
            measure=self._library.address(abi.MEASURE),
            run=self._library.address(abi.RUN),
            weights=image.weights.ctypes.data,
            threads=threads,
            pool_cell=runtime.pool_cell(threads),
            memory_limit=limits.available_memory(),
            stack_key=runtime.stack_key if interface.has_calls else -1,
            symbols=len(interface.symbols),
            inputs=len(interface.inputs),
            outputs=len(interface.outputs),
            shape_words=sum(len(info.shape) for info in interface.outputs),
            room_for_idle=limits.available_cpus(),
        )
        weakref.finalize(self, _drop_idle_calls, runtime, self.table).atexit = False


def _drop_idle_calls(runtime: Runtime, table: python_abi.Loaded) -> None:
    runtime.drop_idle_calls(ctypes.addressof(table))


class Program:
    """Any number of threads may call it at once, and a callback may call it again."""

    def __init__(self, image: Image, runtime: Runtime, threads: int) -> None:
        self.interface = image.interface
        self.threads = threads
        self._image = image
        self._runtime = runtime
        self._loaded = _Loaded(image, runtime, threads)
        self._on_arrays = self._builtin(self._table_of_arrays())

    def with_threads(self, threads: int) -> "Program":
        """The same code and weights, on another number of threads."""
        return self if threads == self.threads else Program(self._image, self._runtime, threads)

    def entry(
        self,
        input_forms: Sequence[Form],
        output_forms: Sequence[Form],
        callbacks: Sequence[Callable[..., object]] = (),
        *,
        takes_unaligned: bool = False,
    ) -> Entry:
        """A native function from the inputs to a tuple of the returned outputs, each in its form.

        It returns None, having done nothing, unless each argument has exactly its form's type and
        fits its input. An array must also be row-major and aligned; and if it is overwritten,
        writable and apart from every other. `takes_unaligned` relies on x86-64 and AArch64, whose
        loads and stores need no alignment."""
        table = EntryTable(self.interface, input_forms, output_forms, callbacks)
        table.entry.takes_unaligned = takes_unaligned
        return self._builtin(table)

    def run(self, arguments: Sequence[Any], profile: Array | None = None) -> list[Array]:
        """Call the program on arrays, converting the arguments that need it.

        `profile` is int64[launches, 2], to which nanoseconds and run counts are added."""
        entry = self._on_arrays
        if profile is not None:
            table = self._table_of_arrays()
            table.entry.profile = profile.ctypes.data
            entry = self._builtin(table)
        outputs = entry(*arguments)
        if outputs is None:
            infos, memory_limit = self.interface.inputs, self._loaded.table.memory_limit
            arrays, _ = checked_inputs(infos, arguments, memory_limit)
            # A copy of an overwritten input would take the writes that were meant for it.
            for index in self.interface.overwritten:
                given = arguments[index]
                arrays[index] = np.asarray(given) if isinstance(given, np.ndarray) else given
            outputs = entry(*arrays)
        if outputs is None:
            raise InputError(
                "an input that the program overwrites must be a writable, contiguous array that "
                "shares no memory with another input"
            )
        return list(outputs)

    def _table_of_arrays(self) -> EntryTable:
        inputs, outputs = self.interface.inputs, self.interface.outputs
        return EntryTable(
            self.interface, [Form.ARRAY] * len(inputs), [Form.ARRAY] * len(outputs), ()
        )

    def _builtin(self, table: EntryTable) -> Entry:
        table.entry.loaded = ctypes.addressof(self._loaded.table)
        return self._runtime.builtin(table.entry, table, self._loaded)
