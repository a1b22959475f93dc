"""Pooling and its transpose, as fused loops over windows whose padding is only a mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sorus.backends.cuda.kernels.loops import Loops
from sorus.backends.cuda.kernels.spans import Border
from sorus.backends.cuda.loop_launches import launch_loops
from sorus.backends.lowering import Epilogue, KernelLowering
from sorus.backends.pooling import pool_terms
from sorus.backends.windows import padding_of, phases, slid, window_of
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.primitives.pooling import pool_filler
from sorus.primitives.shapes import with_size
from sorus.schedule.formula import Term
from sorus.schedule.views import View


def launch_pool(
    lowering: KernelLowering, node: Node, epilogue: Epilogue, x: View, *choice: View
) -> None:
    terms, places = pool_terms(lowering, node)
    filler = pool_filler(node.attrs["reduction"], x.dtype)
    reads, border = _windows(node, [x], filler, lambda x: slid(node, x, node.output.shape[2:]))
    reads += [view.extended(window_of(node)) for view in choice]
    _reduce_windows(lowering, epilogue, terms, [*reads, *places], border)


def launch_unpool(lowering: KernelLowering, node: Node, epilogue: Epilogue, *inputs: View) -> None:
    terms, places = pool_terms(lowering, node)
    for phase in phases(lowering, node, epilogue):
        reads, border = _windows(node, inputs, 0, phase.windows)
        _reduce_windows(lowering, phase.epilogue, terms, [*reads, *map(phase.taps, places)], border)


def _windows(
    node: Node, inputs: Sequence[View], filler: float, cut: Callable[[View], View]
) -> tuple[list[View], Border | None]:
    """`cut` takes a padded input to its windows. They reach outside its memory."""
    (low, high), x = padding_of(node), inputs[0]
    shape = tuple(map(dims.total, zip(low, x.shape, high, strict=True)))

    def windows(view: View) -> View:
        skipped = dims.total(n * stride for n, stride in zip(low, view.strides, strict=True))
        return cut(replace(view, shape=shape, offset=view.offset - skipped))

    axes = [axis for axis in range(x.rank) if (low[axis], high[axis]) != (0, 0)]
    counting = (
        replace(
            x.anonymous(), shape=shape, strides=with_size((0,) * x.rank, axis, 1), offset=-low[axis]
        )
        for axis in axes
    )
    sizes = tuple(x.shape[axis] for axis in axes)
    border = Border(len(inputs), filler, tuple(map(cut, counting)), sizes) if axes else None
    return list(map(windows, inputs)), border


def _reduce_windows(
    lowering: KernelLowering,
    epilogue: Epilogue,
    terms: Sequence[Term],
    reads: Sequence[View],
    border: Border | None,
) -> None:
    (name, formula, operands, results), axes = epilogue.after_reducing(terms, reads)
    launch_loops(lowering, name, Loops(formula, axes, border), operands, results, reads[0].shape)
