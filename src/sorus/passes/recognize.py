"""Find operations that were spelled out, and make each one node. It expects simplified IR, where
equal values are one value, and leaves views that another `simplify` merges. Products of dequantized
tensors are such operations too."""

from sorus import primitives as P
from sorus.ir.graph import Module
from sorus.passes.rules import attention, gelu, integer_products, normalization, quantization
from sorus.rewrite import Budget, rewrite

RULES = [*normalization.RULES, *gelu.RULES, *attention.RULES]


def recognize(module: Module, budget: Budget) -> None:
    rewrite(module, RULES, budget)
    if any(node.op in (P.quantize, P.dequantize) for node in module.walk()):
        for rules in quantization.RULES, integer_products.RULES, integer_products.FINAL_RULES:
            rewrite(module, rules, budget)
        # A constant of a spelled-out operation may have been quantized.
        rewrite(module, RULES, budget)
