"""What a kernel is written against: lines of Triton, its operands, sizes, grid and errors.

A kernel is a function of these parameters, in this order: a pointer to each view that it reads and
then to each that it writes, one int64 for each of `Source.sizes` and, if it can fail, the
pointer `error` and the int64 `launch`, which is not 0.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sorus.errors import ExecutionError
from sorus.executable.cuda.plan import FAILED_LAUNCH, FAILED_VALUE, KERNEL_NAME
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType
from sorus.schedule.views import View


class Found:
    """In a message, the number that the kernel reported."""


Part = type[ExecutionError] | type[Found] | str | Dim


class Source(NamedTuple):
    """It holds no name of the user's, so equal kernels have equal text."""

    #: A Python module that defines the Triton function `KERNEL_NAME`.
    text: str
    #: The dtype that each pointer points to. A bool is a byte that holds 0 or 1.
    pointers: tuple[DType, ...]
    #: The host works these out. Its expressions in the text are only names of parameters.
    sizes: tuple[Dim, ...]
    #: How many programs run, along one axis. None is launched if this is 0.
    programs: Dim
    warps: int
    stages: int
    failure: tuple[Part, ...] | None


@dataclass(frozen=True)
class Kernel(abc.ABC):
    """A description of code, which is written for each combination of operand views."""

    @abc.abstractmethod
    def write(self, code: Code, reads: Sequence[View], writes: Sequence[View]) -> None: ...


class Code:
    """Values are text: names, and expressions over them. The text sees `tl` and `libdevice`."""

    def __init__(self, operands: Sequence[View]) -> None:
        #: Each points at its view's first element, so only strides are left to apply.
        self.pointers = [f"p{i}" for i in range(len(operands))]
        self.warps, self.stages = 4, 2
        self._dtypes = tuple(view.dtype for view in operands)
        self._sizes: dict[Dim, str] = {}
        self._programs: Dim = 1
        self._failure: tuple[Part, ...] | None = None
        self._helpers: dict[str, None] = {}
        self._lines: list[str] = []
        self._depth, self._numbers = 1, itertools.count()

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def name(self, hint: str) -> str:
        return f"{hint}_{next(self._numbers)}"

    def let(self, hint: str, expression: str) -> str:
        """A new variable."""
        name = self.name(hint)
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """The body of an `if`, a `for` or a `while`, whose `header` has no colon."""
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def helper(self, definition: str) -> None:
        """Add a function of Triton's to the module, once."""
        self._helpers[f"@triton.jit\n{definition.strip()}\n"] = None

    def size(self, dim: Dim) -> str:
        """A literal, or an int64 parameter."""
        if isinstance(dim, int):
            return str(dim) if dim >= 0 else f"({dim})"
        return self._sizes.setdefault(dim, f"s{len(self._sizes)}")

    def program(self, *counts: Dim) -> list[str]:
        """Run a program for each point of this grid, and give its place. The last axis is the
        fastest. A place is int32, so widen it where an offset might not fit."""
        self._programs = dims.product(counts)
        rest, places = self.let("program", "tl.program_id(0)"), []
        for count in reversed(counts[1:]):
            size = (
                self.size(count) if isinstance(count, int) else f"{self.size(count)}.to(tl.int32)"
            )
            places.append(self.let("place", f"{rest} % {size}"))
            rest = self.let("program", f"{rest} // {size}")
        return [rest, *reversed(places)] if counts else []

    def fail_if(self, condition: str, found: str, *message: Part) -> None:
        """Stop the program with a message, if a scalar is true. A kernel has one such place at
        most. It goes on afterwards, as do later launches, so it must stay within bounds."""
        assert self._failure is None
        self._failure = message
        with self.block(f"if {condition}"):
            claim = f"tl.atomic_cas(error + {FAILED_LAUNCH}, tl.zeros((), tl.int64), launch)"
            with self.block(f"if {claim} == 0"):
                self.line(f"tl.store(error + {FAILED_VALUE}, {found})")

    def finish(self) -> Source:
        parameters = [*self.pointers, *self._sizes.values()]
        parameters += ["error", "launch"] if self._failure else []
        header = "import triton\nimport triton.language as tl\n"
        header += "from triton.language.extra import libdevice\n"
        signature = f"def {KERNEL_NAME}({', '.join(parameters)}):"
        kernel = "\n".join(["@triton.jit", signature, *(self._lines or ["    pass"]), ""])
        text = "\n\n".join([header, *self._helpers, kernel])
        sizes, settings = tuple(self._sizes), (self.warps, self.stages)
        return Source(text, self._dtypes, sizes, self._programs, *settings, self._failure)


def source_of(kernel: Kernel, reads: Sequence[View], writes: Sequence[View]) -> Source:
    code = Code([*reads, *writes])
    kernel.write(code, reads, writes)
    return code.finish()
