"""Launching attention and its gradient."""

from sorus import primitives as P
from sorus.backends.cpu.kernels.attention import Attention, AttentionGradient
from sorus.backends.cpu.kernels.heads import Scoring
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.lowering import flops_of
from sorus.ir.graph import Node
from sorus.schedule.views import View


def launch_attention(lowering: CpuLowering, node: Node, *inputs: View) -> list[View]:
    kernel = Attention if node.op is P.attention else AttentionGradient
    batch, matrices = node.outputs[0].shape[:-2], len(node.op.inputs) - 1
    scores = (*batch, inputs[0].shape[-2], inputs[1].shape[-2])
    reads = [view.broadcast((*batch, *view.shape[-2:])) for view in inputs[:matrices]]
    reads += [bias.broadcast(scores) for bias in inputs[matrices:]]
    results = [lowering.placement.of(value) for value in node.outputs]
    scoring = Scoring(**node.attrs)
    lowering.launch(node.op.name, kernel(scoring), reads, results, flops=flops_of(node))
    return results
