"""What a node needs of sizes, and what the range of a loop's index proves."""

from sorus.errors import TypingError
from sorus.ir import dims
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Node
from sorus.ir.primitive import Checks


def claims_of(node: Node) -> set[Dim] | None:
    """The sizes that must be zero for the node to stay within its operands. None if they can't."""
    checks = Checks()
    try:
        node.op.result_types(checks, [x.type for x in node.inputs], node.attrs, node.regions)
    except TypingError:
        return None
    return {zero for zero, _ in checks.pending}


def holds_at_every_index(zero: Dim, index: Sym, count: Dim) -> bool:
    """Whether a size that depends on `index` is provably zero for 0 <= index < count."""
    if not isinstance(zero, Sym) or not index.symbols <= zero.symbols:
        return False
    last = _when_positive(count) - 1
    return _at_most_zero(zero, index, last) and _at_most_zero(-zero, index, last)


def _when_positive(count: Dim) -> Dim:
    """Within a loop its count is positive, so `max(n, 0)` is `n`."""
    atom = count.atom if isinstance(count, Sym) else None
    if atom is None or atom.function != "max":
        return count
    return dims.maximum(*(x for x in atom.arguments if dims.bounds(x)[1] > 0))


def _at_most_zero(dim: Dim, index: Sym, last: Dim) -> bool:
    if dims.is_nonnegative(-dim):
        return True
    (name,) = index.symbols
    for monomial, coefficient in dims.terms_of(dim).items():
        if len(monomial) != 1 or name not in monomial[0].symbols:
            continue
        (atom,) = monomial
        if atom.function in ("min", "max", "ifzero"):
            rest = dim - Sym({monomial: coefficient})
            choices = atom.arguments[atom.function == "ifzero" :]
            cases = (_at_most_zero(rest + x * coefficient, index, last) for x in choices)
            is_least = atom.function == ("min" if coefficient > 0 else "max")
            return any(cases) if is_least else all(cases)
    # A line is highest at one of its ends.
    is_linear = all(
        [atom.function for atom in monomial if name in atom.symbols] in ([], ["symbol"])
        for monomial in dims.terms_of(dim)
    )
    at_first, at_second, at_last = (dims.substitute(dim, {name: end}) for end in (0, 1, last))
    slope = at_second - at_first
    ends = [at_last] * (not dims.is_nonnegative(-slope))
    ends += [at_first] * (not dims.is_nonnegative(slope))
    # The loop runs, so `last` is at least 0, and it is enough that an end is at most `-last`.
    return is_linear and all(
        dims.is_nonnegative(-end) or dims.is_nonnegative(-end - last) for end in ends or [at_first]
    )
