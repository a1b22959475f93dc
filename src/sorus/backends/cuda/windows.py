"""Sliding windows over an input whose padding is only a mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sorus.backends.cuda.kernels.spans import Border
from sorus.backends.windows import padding_of
from sorus.ir import dims
from sorus.ir.graph import Node
from sorus.primitives.shapes import with_size
from sorus.schedule.views import View


def bordered_windows(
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
