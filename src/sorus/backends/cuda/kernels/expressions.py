"""The terms of a formula as Triton text, for fused loops and for epilogues."""

from collections.abc import Callable, Mapping

from sorus import primitives as P
from sorus.backends.cuda.kernels.operations import FORMS
from sorus.backends.cuda.kernels.values import cast, constant, rounded, widened
from sorus.backends.cuda.source import Code
from sorus.ir import dims
from sorus.ir.dtypes import DType, accumulator, i64
from sorus.schedule.formula import Formula, Term


class Evaluation:
    """The terms of a formula on one tile. Each is written when it is first asked for, so one that
    a loop and the code after it both need must be asked for before the loop.

    `load(operand)` gives an expression for that operand's elements, in any shape that broadcasts to
    the tile's. `known` has the variables of terms that are already computed, such as reductions.
    """

    def __init__(
        self,
        code: Code,
        formula: Formula,
        load: Callable[[int], str],
        known: Mapping[int, str] | None = None,
    ) -> None:
        self._code, self._formula, self._load = code, formula, load
        self.known = dict(known or {})

    def __getitem__(self, index: int) -> str:
        """The variable that holds a term."""
        if index not in self.known:
            term = self._formula.terms[index]
            self.known[index] = self._code.let(term.op.name if term.op else "x", self._text(term))
        return self.known[index]

    def results(self) -> list[str]:
        """Ask for these before storing any, since a result may overwrite an operand."""
        return [self[index] for index in self._formula.results]

    def _text(self, term: Term) -> str:
        code, attrs = self._code, dict(term.attrs)
        if term.op is None:
            return self._load(term.operand)
        if term.op is P.constant:
            return constant(attrs["value"].read().item(), term.dtype)
        if term.op is P.sizes:
            return size_as(code, attrs["values"][0], term.dtype)
        arguments = [self[index] for index in term.arguments]
        dtype = self._formula.terms[term.arguments[0]].dtype
        if term.op is P.copy:
            return arguments[0]
        if term.op is P.where:
            return f"tl.where({', '.join(arguments)})"
        if term.op is P.cast:
            return cast(code, arguments[0], dtype, term.dtype)
        if accumulator(dtype) != dtype:
            arguments = [code.let("wide", widened(x, dtype)) for x in arguments]
        return rounded(FORMS[term.op](code, accumulator(dtype), *arguments, **attrs), term.dtype)


def size_value(code: Code, dim: dims.Dim) -> str:
    """An int64 scalar, also if the size is known."""
    return constant(dim, i64) if isinstance(dim, int) else code.size(dim)


def size_as(code: Code, dim: dims.Dim, dtype: DType) -> str:
    return cast(code, code.let("size", size_value(code, dim)), i64, dtype)
