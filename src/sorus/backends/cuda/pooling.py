"""Pooling and its transpose, as fused loops over windows whose padding is only a mask."""

from collections.abc import Sequence

from sorus.backends.cuda.kernels.loops import Loops
from sorus.backends.cuda.kernels.spans import Border
from sorus.backends.cuda.loop_launches import launch_loops
from sorus.backends.cuda.windows import bordered_windows
from sorus.backends.lowering import Epilogue, KernelLowering
from sorus.backends.pooling import pool_terms
from sorus.backends.windows import phases, slid, window_of
from sorus.ir.graph import Node
from sorus.primitives.pooling import pool_filler
from sorus.schedule.formula import Term
from sorus.schedule.views import View


def launch_pool(
    lowering: KernelLowering, node: Node, epilogue: Epilogue, x: View, *choice: View
) -> None:
    terms, places = pool_terms(lowering, node)
    filler = pool_filler(node.attrs["reduction"], x.dtype)
    reads, border = bordered_windows(
        node, [x], filler, lambda x: slid(node, x, node.output.shape[2:])
    )
    reads += [view.extended(window_of(node)) for view in choice]
    _reduce_windows(lowering, epilogue, terms, [*reads, *places], border)


def launch_unpool(lowering: KernelLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    terms, places = pool_terms(lowering, node)
    for phase in phases(lowering, node, epilogue):
        reads, border = bordered_windows(node, inputs, 0, phase.windows)
        _reduce_windows(lowering, phase.epilogue, terms, [*reads, *map(phase.taps, places)], border)


def _reduce_windows(
    lowering: KernelLowering,
    epilogue: Epilogue,
    terms: Sequence[Term],
    reads: Sequence[View],
    border: Border | None,
) -> None:
    (name, formula, operands, results), axes = epilogue.after_reducing(terms, reads)
    launch_loops(lowering, name, Loops(formula, axes, border), operands, results, reads[0].shape)
