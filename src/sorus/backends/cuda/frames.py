"""Where a routine's sizes and buffers are at run time, as formulas over the words of its frame."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence

from sorus.backends.weights import Place, WeightLayout
from sorus.executable.cuda import plan
from sorus.executable.cuda.executor import SLOT_BYTES
from sorus.executable.cuda.plan import ALIGNMENT, Formula
from sorus.ir import dims
from sorus.ir.dims import Atom, Dim
from sorus.schedule import arena
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.steps import Routine
from sorus.schedule.views import View


def word(number: int) -> Formula:
    return f"w[{number}]"


def words_in(formula: Formula) -> list[int]:
    return sorted(set(map(int, re.findall(r"w\[(\d+)]", formula))))


def listed(formulas: Iterable[Formula]) -> Formula:
    return f"[{', '.join(formulas)}]"


def divisor_of(dim: Dim) -> int:
    """A number that divides a size, whatever its symbols are. That of 0 is 0."""

    def of_atom(atom: Atom) -> int:
        choices = {"min": atom.arguments, "max": atom.arguments, "ifzero": atom.arguments[1:]}
        return math.gcd(*map(divisor_of, choices.get(atom.function, [1])))

    terms = dims.terms_of(dim).items()
    return math.gcd(*(factor * math.prod(map(of_atom, atoms)) for atoms, factor in terms))


class Frame:
    def __init__(
        self, routine: Routine, symbols: Sequence[str], weights: WeightLayout, *, is_main: bool
    ) -> None:
        self._weights, self._is_main = weights, is_main
        self.symbols = {name: number for number, name in enumerate(symbols, plan.FIRST_SIZE)}
        self.first_argument = self.words = plan.FIRST_SIZE + len(symbols)
        self._places = {
            view.buffer: Place(self.new_word())
            for view in (*routine.inputs, *routine.outputs)
            if view.buffer.home is Home.CALLER
        }

    def new_word(self) -> int:
        self.words += 1
        return self.words - 1

    def bind(self, symbol: str) -> int:
        self.symbols[symbol] = self.new_word()
        return self.symbols[symbol]

    def reserve(self, stage: arena.Stage, level: int) -> plan.Reserve:
        first, sizes, fixed_bytes = self.new_word(), [], 0
        for slot in stage.slots:
            if dims.symbols_of(slot.sizes):
                place = Place(self.new_word())
                sizes.append(f"max({listed(map(self.size, slot.sizes))})")
            else:
                place = Place(first, fixed_bytes)
                fixed_bytes += -(-max(slot.typical_bytes, 1) // SLOT_BYTES) * SLOT_BYTES
            self._places.update(zip(slot.buffers, itertools.repeat(place)))
        return plan.Reserve(level, first, fixed_bytes, listed(sizes))

    def place(self, buffer: Buffer) -> Place:
        buffer = buffer.root
        if buffer.home is Home.WEIGHTS:
            return Place(plan.WEIGHTS, self._weights.offset_of(buffer))
        return self._places[buffer]

    def size(self, dim: Dim) -> Formula:
        terms = [
            "*".join([str(factor)] * (factor != 1 or not atoms) + [*map(self._atom, atoms)])
            for atoms, factor in dims.terms_of(dim).items()
        ]
        return " + ".join(terms)

    def _atom(self, atom: Atom) -> Formula:
        if atom.function == "symbol":
            return word(self.symbols[atom.name])
        arguments = list(map(self.size, atom.arguments))
        if atom.function == "ifzero":
            return "({2} if {0} else {1})".format(*arguments)
        return f"{atom.function}({', '.join(arguments)})"

    def address(self, view: View) -> Formula:
        base, offset = self.place(view.buffer)
        distance = view.offset * view.dtype.itemsize + offset
        return word(base) if distance == 0 else f"{word(base)} + {self.size(distance)}"

    def tensor(self, view: View) -> Formula:
        return listed([self.address(view), listed(map(self.size, view.shape))])

    def extent(self, view: View) -> list[Formula]:
        """The address and the bytes of a row-major view."""
        return [self.address(view), self.size(view.size * view.dtype.itemsize)]

    def alignment(self, view: View) -> int:
        """What divides a view's address. A callee's argument may start anywhere in an array."""
        is_argument = view.buffer.root.home is Home.CALLER and not self._is_main
        base = view.dtype.itemsize if is_argument else ALIGNMENT
        return math.gcd(base, divisor_of(view.offset) * view.dtype.itemsize)
