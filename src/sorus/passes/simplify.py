"""Fold what is known, and remove work that changes nothing."""

from sorus.ir.graph import Module
from sorus.passes.cleanup import eliminate_common, eliminate_dead
from sorus.passes.control import simplify_control
from sorus.passes.invariants import hoist_invariants
from sorus.passes.rules import arithmetic, folding, hoisting, views, weights
from sorus.passes.state import prune_state
from sorus.rewrite import Budget, rewrite

RULES = [*folding.RULES, *views.RULES, *arithmetic.RULES, *weights.RULES, *hoisting.RULES]


def simplify(module: Module, budget: Budget) -> None:
    while True:
        # Rules count users, and dead or repeated nodes would distort the counts.
        _clean(module)
        rewrite(module, RULES, budget)
        _clean(module)
        before = len(budget.fired)
        for step in simplify_control, prune_state, hoist_invariants:
            step(module, budget)
        if len(budget.fired) == before:
            return


def _clean(module: Module) -> None:
    eliminate_dead(module)
    eliminate_common(module)
