"""Find operations that were spelled out, and make each one node. It expects simplified IR, where
equal values are one value, and leaves views that another `simplify` merges."""

from sorus.ir.graph import Module
from sorus.passes.rules import attention, gelu, normalization
from sorus.rewrite import Budget, rewrite

RULES = [*normalization.RULES, *gelu.RULES, *attention.RULES]


def recognize(module: Module, budget: Budget) -> None:
    rewrite(module, RULES, budget)
