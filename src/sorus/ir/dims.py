"""Symbolic sizes.

A size is an `int` or a `Sym`: a polynomial, in canonical form, over symbols and a few functions.
`==` is structural, so equal means provably equal, and unequal means only that no proof was found.
"""

from __future__ import annotations

import functools
import json
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from sorus.errors import UnsupportedError

#: Every symbol lies between 0 and this, and no tensor has more elements.
MAX_SIZE = 1 << 48
_MAX_TEXT = 8000
_PROOF_DEPTH = 3
#: A model asks the same few questions about its sizes at node after node.
_remembered = functools.lru_cache(maxsize=1024, typed=True)


class Atom:
    """A factor of a polynomial: a symbol, or `function` applied to sizes."""

    __slots__ = ("arguments", "function", "high", "low", "name", "symbols", "text")

    def __init__(
        self, function: str, arguments: tuple[Dim, ...], low: int, high: int, name: str = ""
    ) -> None:
        self.function, self.arguments, self.name = function, arguments, name
        self.low, self.high = low, high
        if function == "symbol":
            self.text = name if name.isascii() and name.isidentifier() else f"${json.dumps(name)}"
            self.symbols = frozenset({name})
        else:
            self.text = f"{function}({', '.join(map(str, arguments))})"
            self.symbols = symbols_of(arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


Monomial: TypeAlias = tuple[Atom, ...]


class Sym:
    """A size that is only known when the program runs."""

    __slots__ = ("high", "low", "symbols", "terms", "text")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        self.text = _polynomial_text(self.terms)
        if len(self.text) > _MAX_TEXT:
            raise UnsupportedError("a size depends on the input sizes in too complex a way")
        self.symbols: frozenset[str] = frozenset().union(*(a.symbols for m in terms for a in m))
        self.low = self.high = 0
        for monomial, coefficient in terms.items():
            low = high = coefficient
            for atom in monomial:
                corners = [x * y for x in (low, high) for y in (atom.low, atom.high)]
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is no more than one."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is only known at run time")

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _sum(self, _plain(other))

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _product(self, _plain(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floordiv(other, self) * self


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def _polynomial_text(terms: Mapping[Monomial, int]) -> str:
    text = ""
    for monomial, coefficient in terms.items():
        factors = [atom.text for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        sign = ("", "-")[coefficient < 0] if not text else (" + ", " - ")[coefficient < 0]
        text += sign + "*".join(factors)
    return text


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    sums = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}
    return Sym(sums) if any(sums) else sums.get((), 0)


def _plain(dim: Dim) -> Dim:
    return dim if isinstance(dim, Sym) else operator.index(dim)


@_remembered
def _sum(a: Sym, b: Dim) -> Dim:
    return _collect([*a.terms.items(), *terms_of(b).items()])


@_remembered
def _product(a: Sym, b: Dim) -> Dim:
    others = terms_of(b)
    if len(a.terms) * len(others) > _MAX_TEXT:
        raise UnsupportedError("a size depends on the input sizes in too complex a way")
    return _collect(
        (tuple(sorted(m + n)), c * d) for m, c in a.terms.items() for n, d in others.items()
    )


@_remembered
def _of(atom: Atom) -> Dim:
    return atom.low if atom.low == atom.high else Sym({(atom,): 1})


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Sym) else {(): operator.index(dim)}


def symbol(name: str) -> Sym:
    return Sym({(Atom("symbol", (), 0, MAX_SIZE, name),): 1})


def symbol_name(dim: Dim) -> str | None:
    """The name of `dim`, if it is a bare symbol."""
    atom = dim.atom if isinstance(dim, Sym) else None
    return atom.name if atom and atom.function == "symbol" else None


def symbols_of(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Sym)))


def bounds(dim: Dim) -> tuple[int, int]:
    return (dim.low, dim.high) if isinstance(dim, Sym) else (dim, dim)


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def total(dims: Iterable[Dim]) -> Dim:
    return _collect(term for dim in dims for term in terms_of(dim).items())


def floordiv(a: Dim, b: Dim) -> Dim:
    """Python's `//`. Division by zero gives 0, or the quotient that cancelling gives."""
    if isinstance(b, Sym):
        exact = divide_exactly(a, b)
        if exact is not None:
            return exact
        low, high = bounds(a)
        largest = max(-low, high)
        return _of(Atom("floordiv", (a, b), 0 if min(low, b.low) >= 0 else -largest, largest))
    if isinstance(a, int) or b == 0:
        return a // b if b else 0
    if b < 0:
        return floordiv(-a, -b)
    whole = _collect((m, c // b) for m, c in a.terms.items() if not m or c % b == 0)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    constant = rest.terms.get((), 0)
    inner = rest - constant
    if isinstance(inner, Sym) and inner.atom and inner.atom.function == "floordiv":
        dividend, divisor = inner.atom.arguments
        if isinstance(divisor, int):
            return whole + floordiv(dividend + constant * divisor, divisor * b)
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + floordiv(floordiv(inner, common) + constant // common, b // common)
    return whole + _of(Atom("floordiv", (rest, b), rest.low // b, rest.high // b))


def ceildiv(a: Dim, b: Dim) -> Dim:
    """The quotient by a positive `b`, rounded up."""
    return floordiv(a + b - 1, b)


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial `q` with `q * b == a`, if there is one."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms_of(dim).items(), key=lambda term: (len(term[0]), term[0]))

    if b == 0:
        return None
    divisor_monomial, divisor_coefficient = leading(b)
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = leading(a)
        factors = list(monomial)
        for atom in divisor_monomial:
            if atom not in factors:
                return None
            factors.remove(atom)
        if coefficient % divisor_coefficient:
            return None
        term = _collect([(tuple(factors), coefficient // divisor_coefficient)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _linear_atom(dim: Dim, functions: tuple[str, ...]) -> tuple[Atom, int, Dim] | None:
    """`dim` as `atom * coefficient + rest`, for the longest atom that applies one of these."""
    found = [
        (m[0], c) for m, c in terms_of(dim).items() if len(m) == 1 and m[0].function in functions
    ]
    if not found:
        return None
    atom, coefficient = max(found, key=lambda pair: len(pair[0].text))
    return atom, coefficient, dim - _of(atom) * coefficient


@_remembered
def is_nonnegative(dim: Dim, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `dim >= 0` can be proved."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    found = _linear_atom(dim, ("min", "max", "floordiv"))
    if found is None:
        return False
    atom, coefficient, rest = found
    if atom.function == "floordiv":
        dividend, divisor = atom.arguments
        if not isinstance(divisor, int):
            return False
        slack = divisor - 1 if coefficient > 0 else 0
        # Times the divisor, `dim` is at least this; and a whole number above -1 is at least 0.
        scaled = rest * divisor + (dividend - slack) * coefficient
        return is_nonnegative(scaled + divisor - 1, depth - 1)
    cases = (is_nonnegative(rest + a * coefficient, depth - 1) for a in atom.arguments)
    return any(cases) if (atom.function == "max") == (coefficient > 0) else all(cases)


@_remembered
def _extreme(function: str, *dims: Dim) -> Dim:
    sign = 1 if function == "max" else -1
    kept: list[Dim] = []
    for dim in dims:
        found = _linear_atom(dim, (function,))
        flat = found and found[1] == 1 and isinstance(found[2], int)
        for item in [a + found[2] for a in found[0].arguments] if found and flat else [dim]:
            if not any(is_nonnegative((other - item) * sign) for other in kept):
                kept = [other for other in kept if not is_nonnegative((item - other) * sign)]
                kept.append(item)
    if len(kept) == 1:
        return kept[0]
    pick = max if sign > 0 else min
    lows, highs = zip(*map(bounds, kept), strict=True)
    return _of(Atom(function, tuple(sorted(kept, key=str)), pick(lows), pick(highs)))


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", *dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", *dims)


@_remembered
def ifzero(test: Dim, zero: Dim, otherwise: Dim) -> Dim:
    """`zero if test == 0 else otherwise`."""
    if test == 0:
        return zero
    if isinstance(test, int) or zero == otherwise:
        return otherwise
    if is_nonnegative(test - 1) or is_nonnegative(-test - 1):
        return otherwise
    if next(iter(test.terms.values())) < 0:
        return ifzero(-test, zero, otherwise)
    if otherwise - zero in (test, -test):
        return otherwise
    root = -test.terms.get((), 0)
    name = symbol_name(test + root)
    if name is not None:
        zero = substitute(zero, {name: root})
        if zero == substitute(otherwise, {name: root}):
            return otherwise
    lows, highs = zip(bounds(zero), bounds(otherwise), strict=True)
    return _of(Atom("ifzero", (test, zero, otherwise), min(lows), max(highs)))


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "ifzero": ifzero,
}


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    if isinstance(dim, int) or values.keys().isdisjoint(dim.symbols):
        return dim

    def replace(atom: Atom) -> Dim:
        if atom.function == "symbol":
            return values[atom.name] if atom.name in values else _of(atom)
        return FUNCTIONS[atom.function](*[substitute(a, values) for a in atom.arguments])

    terms = [_plain(product(map(replace, m)) * c) for m, c in dim.terms.items()]
    return total(terms) if any(isinstance(term, Sym) for term in terms) else sum(terms)


def evaluate(dim: Dim, values: Mapping[str, int]) -> int:
    result = substitute(dim, values)
    if isinstance(result, Sym):
        raise KeyError(f"no value for {result}")
    return result


def typical(dim: Dim) -> int:
    """A guess at a size, for choices that affect only speed or memory."""
    return evaluate(dim, dict.fromkeys(symbols_of([dim]), 32))
