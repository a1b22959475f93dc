"""Proving and checking claims about sizes, with the ranges of loop counters in mind."""

import operator
from collections.abc import Iterator

from sorus import primitives as P
from sorus.errors import ExecutionError
from sorus.frontends.python.known import as_dim, known_dim
from sorus.frontends.python.trace import blamed, current, ops
from sorus.frontends.python.tracer import Tracer, python_number
from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.dtypes import i64
from sorus.ir.primitive import text_of

_Part = type[ExecutionError] | str | Dim
_MOST_SPELLINGS = 8
_ARITHMETIC = {P.add: operator.add, P.mul: operator.mul, P.sub: operator.sub}


def _spellings(dim: Dim) -> Iterator[Dim]:
    """`dim`, and the same with counters that count down to 0 from their last value."""
    found = [dim]
    yield dim
    for region in current().region.lineage():
        if region.counter and region.counter[0].symbols <= dims.symbols_of(found):
            index, count = region.counter
            counting_down = {min(index.symbols): _if_positive(count) - 1 - index}
            for item in found[:_MOST_SPELLINGS]:
                found.append(dims.substitute(item, counting_down))
                yield found[-1]


def _if_positive(count: Dim) -> Dim:
    """`max(0, n)` is `n` in a loop that runs this often."""
    atom = count.atom if isinstance(count, Sym) else None
    if atom is None or atom.function != "max":
        return count
    return dims.maximum(*(item for item in atom.arguments if item != 0))


def _without_remainder(dim: Dim) -> Dim:
    """`dim` less a term `a - a // b * b`, which is never negative, if it has one."""
    for monomial in dims.terms_of(dim):
        for atom in monomial:
            if atom.function == "floordiv" and all(map(dims.is_nonnegative, atom.arguments)):
                a, b = atom.arguments
                return dim - a + Sym({(atom,): 1}) * b
    return dim


def is_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` can be proved."""
    return any(
        dims.is_nonnegative(dim) or dims.is_nonnegative(_without_remainder(dim))
        for dim in _spellings(a - b)
    )


def least(*sizes: Dim) -> Dim:
    kept: list[Dim] = []
    for position, size in enumerate(sizes):
        if not any(is_at_least(size, other) for other in sizes[:position]):
            kept = [*(other for other in kept if not is_at_least(other, size)), size]
    return dims.minimum(*kept)


def greatest(*sizes: Dim) -> Dim:
    return next((a for a in sizes if all(is_at_least(a, b) for b in sizes)), dims.maximum(*sizes))


def expect_zero(dim: Dim, kind: type[ExecutionError], *message: _Part) -> None:
    """Raise `kind` unless `dim` is zero: now if it can't be, or else at run time."""
    if dims.ifzero(dim, 0, 1) == 1:
        raise blamed(kind, text_of(message))
    ops().require_zero(dim, (kind, *message))


def expect_at_least(a: Dim, b: Dim, kind: type[ExecutionError], *message: _Part) -> None:
    if not is_at_least(a, b):
        expect_zero(dims.minimum(a - b, 0), kind, *message)


def from_start(index: Dim, size: Dim) -> Dim:
    """An index that may count from the end, as one that counts from the start."""
    if is_at_least(index, 0):
        return index
    return dims.ifzero(dims.minimum(index, 0), index, index + size)


def as_offset(x: object, depth: int = 3) -> Dim:
    """An integer that only moves a window. A sum is split into its terms, so that two slices
    from `i` to `i + k` have sizes that are provably equal."""
    node = x.value.node if isinstance(x, Tracer) and known_dim(x) is None else None
    if depth and node and node.op in _ARITHMETIC and node.output.dtype == i64:
        terms = [as_offset(python_number(value), depth - 1) for value in node.inputs]
        result: Dim = _ARITHMETIC[node.op](*terms)
        return result
    return as_dim(x, decides_shape=False)
