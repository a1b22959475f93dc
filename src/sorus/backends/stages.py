"""A fused group as several launches, for rows that are too few to share among threads.

Each sweep of the rows becomes a stage of its own. Elementwise work is repeated and not stored, so
no more memory is read than by one kernel that sweeps them as often.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from sorus.ir.dims import Shape
from sorus.ir.types import TensorType
from sorus.primitives.shapes import reduced
from sorus.schedule.formula import Formula
from sorus.schedule.lowering import Lowering
from sorus.schedule.views import View

#: Launches a formula, given its operands and where its results go. These all have one shape.
Stage: TypeAlias = Callable[[Formula, Sequence[View], Sequence[View]], None]


def launch_in_stages(
    lowering: Lowering,
    formula: Formula,
    axes: tuple[int, ...],
    reads: Sequence[View],
    writes: Sequence[View],
    domain: Shape,
    reduce: Stage,
    finish: Stage,
) -> None:
    """`reduce` gets formulas whose results are their only reductions, and `finish` those with
    no reduction."""
    operands, one_per_row = list(reads), reduced(domain, axes)

    def run(stage: Stage, terms: Sequence[int], results: Sequence[View]) -> None:
        part, used = formula.computing(terms)
        stage(part, [operands[index] for index in used], results)

    unwritten = dict(zip(formula.results, writes, strict=True))
    while due := formula.reductions_of(0):
        totals = [
            unwritten.pop(i) if i in unwritten else lowering.fresh(TensorType(x.dtype, one_per_row))
            for i, x in due.items()
        ]
        run(reduce, list(due), totals)
        formula = formula.given({index: len(operands) + i for i, index in enumerate(due)})
        operands += totals
    for is_full in True, False:
        if pairs := {i: x for i, x in unwritten.items() if (x.shape == domain) == is_full}:
            run(finish, list(pairs), list(pairs.values()))
