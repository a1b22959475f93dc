"""Computing the terms of a formula."""

from collections.abc import Callable, Mapping

from sorus import kernel as kl
from sorus import primitives as P
from sorus.backends.cpu.sizes import Sizes
from sorus.ir.dtypes import FLOATS
from sorus.kernel.math import precise_exp_nonpositive
from sorus.schedule.formula import Formula, Term


class Evaluation:
    """The terms of a formula at one place. Each is computed when it is first asked for."""

    def __init__(
        self,
        formula: Formula,
        size: Sizes,
        load: Callable[[int], kl.Val],
        known: Mapping[int, kl.Val] | None = None,
    ) -> None:
        self._terms = formula.terms
        self._size = size
        self._load = load
        self.known = dict(known or {})

    def __getitem__(self, index: int) -> kl.Val:
        if index not in self.known:
            self.known[index] = self._compute(self._terms[index])
        return self.known[index]

    def _compute(self, term: Term) -> kl.Val:
        attrs = dict(term.attrs)
        if term.op is None:
            return self._load(term.operand)
        if term.op is P.constant:
            number = attrs["value"].read().item()
            return kl.const(
                float(number) if term.dtype in FLOATS else number, kl.register_dtype(term.dtype)
            )
        if term.op is P.sizes:
            return kl.cast(kl.as_value(self._size(attrs["values"][0])), term.dtype)
        if term.op is P.exp and self._is_at_most_zero(term.arguments[0]):
            return rounded(precise_exp_nonpositive(self[term.arguments[0]]), term)
        order = term.arguments
        if term.op.commutative and self._terms[order[1]].op is P.constant:
            order = order[::-1]  # A constant that comes first needs no test for NaN.
        arguments = [self[index] for index in order]
        lanes = max(argument.lanes for argument in arguments)
        assert term.op.scalar is not None
        result: kl.Val = term.op.scalar(*(kl.splat(x, lanes) for x in arguments), **attrs)
        return rounded(result, term)

    def _is_at_most_zero(self, index: int) -> bool:
        """Whether a term is `x - max(x)`, as in a softmax."""
        term = self._terms[index]
        if term.op is not P.sub:
            return False
        peak = self._terms[term.arguments[1]]
        return peak.op is P.reduce_max and peak.arguments == term.arguments[:1]


def rounded(value: kl.Val, term: Term) -> kl.Val:
    """NumPy rounds a 16-bit float after every operation."""
    return kl.cast(value, term.dtype) if kl.is_half(term.dtype) else value


def identity_of(reduction: Term, lanes: int) -> kl.Val:
    op, dtype = reduction.op, reduction.dtype
    assert op and op.identity
    return kl.const(op.identity(dtype), kl.register_dtype(dtype), lanes)


def combined(reduction: Term, a: kl.Val, b: kl.Val) -> kl.Val:
    assert reduction.op and reduction.op.scalar
    result: kl.Val = reduction.op.scalar(a, b)
    return result
