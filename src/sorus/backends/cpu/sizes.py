"""Symbolic sizes, computed in native code."""

import functools
import operator
from collections.abc import Callable, Iterable

from sorus import kernel as kl
from sorus.backends.cpu.runtime.launch import FIRST_SIZE_WORD
from sorus.ir import dims
from sorus.ir.dims import Atom, Dim

#: The number of threads, as a size. The prefix keeps it apart from a program's own symbols.
THREADS = dims.symbol("\0threads")


class SizeWords:
    """Which word of a frame holds each symbol. It is the same in every routine."""

    def __init__(self, names: Iterable[str]) -> None:
        ordered = dict.fromkeys([*THREADS.symbols, *names])
        self.of = {name: FIRST_SIZE_WORD + index for index, name in enumerate(ordered)}
        self.end = FIRST_SIZE_WORD + len(self.of)


class Sizes:
    """Evaluates sizes that are known not to overflow. `read` gives the value of a symbol."""

    def __init__(self, read: Callable[[str], kl.Val]) -> None:
        self._read = read

    def __call__(self, dim: Dim) -> kl.Index:
        if isinstance(dim, int):
            return dim
        terms = [
            functools.reduce(self.multiply, map(self._atom, monomial), self.number(coefficient))
            for monomial, coefficient in dim.terms.items()
        ]
        return functools.reduce(self.add, terms)

    def number(self, number: int) -> kl.Index:
        return number

    def add(self, a: kl.Index, b: kl.Index) -> kl.Index:
        return a + b

    def multiply(self, a: kl.Index, b: kl.Index) -> kl.Index:
        return a * b

    def _atom(self, atom: Atom) -> kl.Index:
        if atom.function == "symbol":
            return self._read(atom.name)
        first, *rest = (kl.as_value(self(argument)) for argument in atom.arguments)
        if atom.function == "ifzero":
            return kl.select(first == 0, *rest)
        if atom.function == "floordiv":
            low_dividend, low_divisor = (dims.bounds(x)[0] for x in atom.arguments)
            is_plain = low_dividend >= 0 and low_divisor > 0
            return first // rest[0] if is_plain else kl.floored_divmod(first, rest[0])[0]
        return functools.reduce(kl.minimum if atom.function == "min" else kl.maximum, rest, first)


class CheckedSizes(Sizes):
    """Evaluates any size, and remembers in `overflowed` whether 64 bits were too few. It
    reuses what it has computed, so it serves one run of straight-line code."""

    def __init__(self, read: Callable[[str], kl.Val]) -> None:
        super().__init__(read)
        self.overflowed = kl.const(False, kl.boolean)
        self._known: dict[Dim | Atom, kl.Index] = {}

    def __call__(self, dim: Dim) -> kl.Index:
        if isinstance(dim, int):
            return self.number(dim)
        if dim not in self._known:
            self._known[dim] = super().__call__(dim)
        return self._known[dim]

    def _atom(self, atom: Atom) -> kl.Index:
        if atom not in self._known:
            self._known[atom] = super()._atom(atom)
        return self._known[atom]

    def number(self, number: int) -> kl.Index:
        if not -(1 << 63) <= number < 1 << 63:
            self.overflowed = kl.const(True, kl.boolean)
        return number

    def add(self, a: kl.Index, b: kl.Index) -> kl.Index:
        return self._checked(operator.add, kl.checked_add, a, b)

    def multiply(self, a: kl.Index, b: kl.Index) -> kl.Index:
        if isinstance(a, int) and a == 1:
            return b
        return self._checked(operator.mul, kl.checked_multiply, a, b)

    def _checked(
        self,
        static: Callable[[int, int], int],
        native: Callable[[kl.Index, kl.Index], tuple[kl.Val, kl.Val]],
        a: kl.Index,
        b: kl.Index,
    ) -> kl.Index:
        if isinstance(a, int) and isinstance(b, int):
            return self.number(static(a, b))
        result, overflowed = native(a, b)
        self.overflowed |= overflowed
        return result
