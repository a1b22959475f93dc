"""The symbols and the stashes of one model."""

import itertools
from collections.abc import Iterable

from sorus.ir import dims
from sorus.ir.dims import Dim, Sym


class Symbols:
    def __init__(self, declared: Iterable[str]) -> None:
        self._taken = set(declared)
        self._numbers = itertools.count()
        self._stashes = itertools.count()
        self._operands: set[str] = set()

    def fresh(self, hint: str = "") -> Sym:
        """A symbol that is like no other."""
        name = hint
        while not name or name in self._taken:
            name = f"{hint or 'size'}_{next(self._numbers)}"
        self._taken.add(name)
        return dims.symbol(name)

    def fresh_operand(self) -> Sym:
        """A symbol for an integer that an operator reads from a tensor at run time."""
        symbol = self.fresh()
        self._operands |= symbol.symbols
        return symbol

    def fresh_stash(self) -> int:
        return next(self._stashes)

    def holds_operand(self, dim: Dim) -> bool:
        return isinstance(dim, Sym) and not self._operands.isdisjoint(dim.symbols)
