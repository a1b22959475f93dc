"""The arithmetic of a fused kernel, apart from its shapes. Equal formulas compare equal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.dtypes import DType, accumulator
from sorus.ir.graph import Graph, Value
from sorus.ir.primitive import Fusion, Primitive


@dataclass(frozen=True)
class Term:
    """An operation on earlier terms or, when `op` is None, an element of the operand `operand`."""

    dtype: DType
    op: Primitive | None = None
    arguments: tuple[int, ...] = ()
    attrs: tuple[tuple[str, Any], ...] = ()
    operand: int = 0

    @property
    def is_reduction(self) -> bool:
        return self.op is not None and self.op.fusion is Fusion.REDUCTION


@dataclass(frozen=True)
class Formula:
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    @staticmethod
    def copy(dtype: DType) -> Formula:
        return Formula((Term(dtype),), (0,))

    @staticmethod
    def of(body: Graph, anchor: Value | None = None) -> tuple[Formula, list[Value]]:
        """The formula of a fused body, and the values that are its operands. The result of an
        anchor is operand 0, and its own inputs are no part of the formula."""
        operands = [anchor] if anchor else []
        terms = [Term(anchor.dtype)] if anchor else []
        place = {anchor: 0} if anchor else {}

        def term_of(value: Value) -> int:
            if value not in place:
                place[value] = len(terms)
                terms.append(Term(value.dtype, operand=len(operands)))
                operands.append(value)
            return place[value]

        for node in body:
            if node.output is not anchor:
                arguments = tuple(map(term_of, node.inputs))
                attrs = () if node.op.fusion is Fusion.REDUCTION else tuple(node.attrs.items())
                place[node.output] = len(terms)
                terms.append(Term(node.output.dtype, node.op, arguments, attrs))
        return Formula(tuple(terms), tuple(place[value] for value in body.results)), operands

    def fed_by(self, first: Sequence[Term]) -> Formula:
        """This formula, with the last of `first` in place of operand 0. The operands of `first`
        come before the others."""
        shift = len(first) - 1
        more_operands = sum(term.op is None for term in first) - 1
        rest = [
            replace(
                term,
                arguments=tuple(index + shift for index in term.arguments),
                operand=term.operand + more_operands if term.op is None else 0,
            )
            for term in self.terms[1:]
        ]
        return Formula((*first, *rest), tuple(index + shift for index in self.results))

    def given(self, operands: Mapping[int, int]) -> Formula:
        """This formula, with some terms read from the operands of these numbers."""
        terms = list(self.terms)
        for index, operand in operands.items():
            terms[index] = Term(terms[index].dtype, operand=operand)
        return Formula(tuple(terms), self.results)

    def computing(self, results: Sequence[int]) -> tuple[Formula, list[int]]:
        """The formula of just these terms, and which operands it has kept."""
        needed = set(results)
        for index in reversed(range(len(self.terms))):
            if index in needed:
                needed.update(self.terms[index].arguments)
        place = {old: new for new, old in enumerate(sorted(needed))}
        terms: list[Term] = []
        operands: list[int] = []
        for term in map(self.terms.__getitem__, place):
            if term.op is None:
                terms.append(replace(term, operand=len(operands)))
                operands.append(term.operand)
            else:
                terms.append(replace(term, arguments=tuple(place[i] for i in term.arguments)))
        return Formula(tuple(terms), tuple(place[index] for index in results)), operands

    def unrounded(self) -> Formula:
        """This formula, with the totals of 16-bit floats left as float32."""
        wide = (replace(x, dtype=accumulator(x.dtype)) if x.is_reduction else x for x in self.terms)
        return Formula(tuple(wide), self.results)

    def of_partials(self) -> Formula:
        """The formula that combines partial results of this one, which are all reductions."""
        reductions = list(enumerate(self.terms[index] for index in self.results))
        parts = [Term(accumulator(term.dtype), operand=index) for index, term in reductions]
        totals = [Term(term.dtype, term.op, (index,)) for index, term in reductions]
        return Formula((*parts, *totals), tuple(range(len(parts), 2 * len(parts))))

    @cached_property
    def levels(self) -> list[int]:
        """How many sweeps of a row must be over before each term can be computed."""
        levels: list[int] = []
        for term in self.terms:
            levels.append(max((levels[i] for i in term.arguments), default=0) + term.is_reduction)
        return levels

    def reductions_of(self, sweep: int) -> dict[int, Term]:
        numbered = enumerate(self.terms)
        return {i: x for i, x in numbered if x.is_reduction and self.levels[i] == sweep + 1}

    def varying(self, operands: Sequence[bool]) -> list[bool]:
        """Whether each term changes along a row, given which operands do."""
        varies: list[bool] = []
        for term in self.terms:
            inherited = any(varies[i] for i in term.arguments) and not term.is_reduction
            varies.append(inherited if term.op else operands[term.operand])
        return varies

    @property
    def symbols(self) -> frozenset[str]:
        known = [dict(term.attrs)["values"] for term in self.terms if term.op is P.sizes]
        return dims.symbols_of(dim for values in known for dim in values)

    @property
    def cost(self) -> int:
        """Roughly the instructions for one vector."""
        return sum(16 if term.op and term.op.costly else 1 for term in self.terms)
