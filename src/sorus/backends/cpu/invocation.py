"""What a kernel is written against: its operands, sizes, tasks, scratch memory and errors."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu.runtime import launch, pool
from sorus.backends.cpu.sizes import Sizes, SizeWords
from sorus.errors import ExecutionError
from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import DType
from sorus.native import abi
from sorus.schedule.views import View

#: Work of fewer cycles than this is over before another core could help.
_CYCLES_WORTH_SHARING = 20_000

#: An error: the name of its class, and then its message, as text and as the positions of numbers
#: in the context's `error_values`.
Template = tuple[str | int, ...]
#: A part of a `Message`, or a number that the code has at hand.
Part = type[ExecutionError] | str | Dim | kl.Val


@dataclass(frozen=True)
class Kernel(abc.ABC):
    """A description of code. It is compiled once for each combination of operand views."""

    @abc.abstractmethod
    def write(self, call: Invocation, reads: Sequence[View], writes: Sequence[View]) -> None:
        """Write the code. It only runs if something is to be written."""

    @property
    def symbols(self) -> frozenset[str]:
        """The sizes that it needs, besides those in its views."""
        return frozenset()

    def inline_size(self, reads: Sequence[View], writes: Sequence[View]) -> Dim | None:
        """How many elements it works on, if for a few its code is short enough to be inlined."""
        return None


class CompiledKernel(NamedTuple):
    function: kl.Function
    #: For each thread.
    scratch_bytes: Dim | None
    failure: Template | None
    #: The words of the frame that hold the sizes which it reads, as its entry must list them.
    size_words: tuple[int, ...] = ()


def report(context: kl.Record, size: Sizes, message: Sequence[Part]) -> Template:
    """Store the run-time numbers of a message, and return what the host needs to finish it."""
    template: list[str | int] = [ExecutionError.__name__]
    stored = 0
    for part in message:
        if isinstance(part, type):
            template[0] = part.__name__
        elif isinstance(part, Sym | kl.Val) and stored < abi.ERROR_VALUES:
            context.at("error_values")[stored] = size(part) if isinstance(part, Sym) else part
            template.append(stored)
            stored += 1
        else:
            template.append(str(part))
    return tuple(template)


class Invocation(abc.ABC):
    size: Sizes
    #: Where each operand starts: first those read, then those written.
    pointers: list[kl.Ptr]
    #: The call's `abi.Context`.
    context: kl.Record

    @abc.abstractmethod
    def scratch(self, *arrays: tuple[DType, Dim]) -> list[kl.Ptr]:
        """Arrays of these dtypes and lengths, private to this thread. A kernel asks once."""

    @abc.abstractmethod
    def tasks(self, count: kl.Index, cycles: kl.Index) -> Iterator[kl.Index]:
        """Loop over independent tasks, on all threads if they take `cycles` enough in all. A thread
        mostly gets neighbours. The code before this loop may run several times."""

    @abc.abstractmethod
    def fail_if(self, condition: kl.Val, *message: Part) -> None:
        """Stop the program with a message. A kernel has one such place at most."""


class _Launched(Invocation):
    """A kernel as a function of its own, which finds its operands through a table."""

    def __init__(
        self,
        function: kl.Function,
        parameters: tuple[kl.Ptr, kl.Ptr, kl.Ptr, kl.Val],
        symbols: Sequence[str],
        operands: Sequence[View],
    ) -> None:
        self._function = function
        self._frame, self._entry, self._team, self._thread = parameters
        self.context = launch.context_of(self._frame)
        listed = enumerate(symbols, launch.ENTRY_OPERANDS)
        self.size = Sizes({name: self._frame[self._entry[i]] for i, name in listed}.__getitem__)
        self._pairs = self._entry + (launch.ENTRY_OPERANDS + len(symbols))
        self.pointers = [
            self._operand(index).of(view.dtype) + self.size(view.offset)
            for index, view in enumerate(operands)
        ]
        self.scratch_bytes: Dim | None = None
        self.failure: Template | None = None

    def _operand(self, index: int) -> kl.Ptr:
        pair = self._pairs + 2 * index
        return kl.pointer_at(self._frame[pair[0]]) + pair[1]

    def scratch(self, *arrays: tuple[DType, Dim]) -> list[kl.Ptr]:
        assert self.scratch_bytes is None
        starts: list[Dim] = [0]
        for dtype, length in arrays:
            lines = dims.ceildiv(length * dtype.itemsize, kl.CACHE_LINE)
            starts.append(starts[-1] + lines * kl.CACHE_LINE)
        self.scratch_bytes = dims.maximum(starts.pop(), kl.CACHE_LINE)
        word = self._pairs[2 * len(self.pointers)]
        own = kl.pointer_at(self._frame[word]) + self._thread * self._frame[word + 1]
        return [
            (own + self.size(start)).of(dtype)
            for start, (dtype, _) in zip(starts, arrays, strict=True)
        ]

    def tasks(self, count: kl.Index, cycles: kl.Index) -> Iterator[kl.Index]:
        is_small = isinstance(cycles, int) and cycles < _CYCLES_WORTH_SHARING
        if is_small or (isinstance(count, int) and count <= 1):
            yield from kl.loop(count)
            return
        context = launch.context_of(self._frame)
        may_share = (self._team.address() == 0) & (context["pool"] != 0)
        with kl.when(may_share & (count > 1) & (cycles >= _CYCLES_WORTH_SHARING)):
            job = self._function.pointer, self._frame, self._entry
            with kl.when(pool.share(context.pointer("pool"), *job) != 0):
                kl.finish()
        cursor = kl.stack(kl.i64, 1)
        cursor[0] = 0
        with kl.forever() as leave_if:
            task = pool.claim(self._team, self._thread, count, cursor)
            leave_if(task < 0)
            yield task

    def fail_if(self, condition: kl.Val, *message: Part) -> None:
        assert self.failure is None
        with kl.when(condition):
            context = launch.context_of(self._frame)
            is_first = context.at("error").compare_and_swap(0, self._entry[launch.ENTRY_ERROR])
            with kl.when(is_first):
                self.failure = report(context, self.size, message)
            kl.finish()


def compile_kernel(
    module: kl.Module,
    words: SizeWords,
    kernel: Kernel,
    reads: Sequence[View],
    writes: Sequence[View],
) -> CompiledKernel:
    """The kernel's function in `module`, which is written now unless an equal one is there."""
    # Symbols are numbered as they first occur, so that kernels which differ only in them are equal.
    sizes = (dim for view in (*reads, *writes) for dim in (*view.shape, *view.strides, view.offset))
    found = [name for dim in sizes if isinstance(dim, Sym) for name in sorted(dim.symbols)]
    found += [name for view in (*reads, *writes) for name in sorted(view.symbols)]
    own = sorted(kernel.symbols)
    given = [name for name in dict.fromkeys(found) if name not in own]
    numbered = [f"\0{number}" for number in range(len(given))]
    renaming = dict(zip(given, map(dims.symbol, numbered), strict=True))
    reads, writes = (
        tuple(view.anonymous().renamed(renaming) for view in views) for views in (reads, writes)
    )

    def define() -> CompiledKernel:
        function = kl.Function(module.claim(type(kernel).__name__.lower()), launch.KERNEL)
        calls = []

        def write(frame: kl.Ptr, entry: kl.Ptr, team: kl.Ptr, thread: kl.Val) -> None:
            parameters = frame, entry, team, thread
            call = _Launched(function, parameters, [*own, *numbered], [*reads, *writes])
            calls.append(call)
            if writes:
                with kl.when(call.size(dims.total(view.distinct_size for view in writes)) == 0):
                    kl.finish()
            kernel.write(call, reads, writes)

        function.define(module, write)
        return CompiledKernel(function, calls[0].scratch_bytes, calls[0].failure)

    function, scratch_bytes, failure, _ = module.once((kernel, reads, writes, len(given)), define)
    if scratch_bytes is not None:
        back = dict(zip(numbered, map(dims.symbol, given), strict=True))
        scratch_bytes = dims.substitute(scratch_bytes, back)
    return CompiledKernel(function, scratch_bytes, failure, tuple(words.of[x] for x in own + given))
