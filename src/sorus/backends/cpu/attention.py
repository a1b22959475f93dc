"""Launching attention and its gradient."""

from sorus import primitives as P
from sorus.backends.cpu.kernels.attention import Attention, AttentionGradient
from sorus.backends.cpu.kernels.heads import Scoring
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.lowering import flops_of
from sorus.backends.selection import attention_operands
from sorus.ir.graph import Node
from sorus.schedule.views import View


def launch_attention(lowering: CpuLowering, node: Node, *inputs: View) -> list[View]:
    kernel = Attention if node.op is P.attention else AttentionGradient
    reads = attention_operands(node, inputs)
    results = [lowering.placement.of(value) for value in node.outputs]
    scoring = Scoring(**node.attrs)
    lowering.launch(node.op.name, kernel(scoring), reads, results, flops=flops_of(node))
    return results
