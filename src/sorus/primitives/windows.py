"""What convolution and pooling share: windows that slide over the axes after N and C."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import Array, accumulator
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks
from sorus.primitives.movement import padded
from sorus.primitives.rules import Batch

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops

SLIDING = ("strides", "dilations", "low", "high")


def sliding(rank: int, stride: int, dilation: int, low: int, high: int) -> dict[str, Any]:
    """The attributes `SLIDING`, with the same amounts on each axis."""
    amounts = zip(SLIDING, (stride, dilation, low, high), strict=True)
    return {name: (amount,) * rank for name, amount in amounts}


def widened(x: Array) -> Array:
    return x.astype(accumulator(x.dtype), copy=False)


def window_counts(
    checks: Checks,
    sizes: Shape,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Shape,
    high: Shape,
) -> Shape:
    """How many windows fit along each spatial axis."""
    lengths = {len(item) for item in (sizes, window, strides, dilations, low, high)}
    checks.that(len(lengths) == 1, f"each of the {len(sizes)} spatial axes needs one entry")
    checks.that(
        all(isinstance(n, int) and n > 0 for n in (*window, *strides, *dilations)),
        "window sizes, strides and dilations must be fixed and positive",
    )
    counts = []
    for axis, size in enumerate(sizes):
        checks.at_least(dims.minimum(low[axis], high[axis]), 0, "the padding is negative")
        span = (window[axis] - 1) * dilations[axis] + 1
        room = size + low[axis] + high[axis]
        checks.at_least(room, span, "a window of ", span, " doesn't fit a padded size of ", room)
        counts.append((room - span) // strides[axis] + 1)
    return tuple(counts)


def check_sizes(checks: Checks, name: str, shape: Shape, expected: Shape) -> None:
    checks.that(len(shape) == len(expected), f"{name} needs {len(expected)} axes")
    for axis, (size, wanted) in enumerate(zip(shape, expected, strict=True)):
        checks.equal(size, wanted, f"axis {axis} of {name} has size ", size, ", not ", wanted)


def windows_of(
    x: Array,
    filler: Any,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[int],
    high: Sequence[int],
) -> Array:
    """`x` with the axes N, C, places..., window..."""
    x = padded(x, filler, low=(0, 0, *low), high=(0, 0, *high))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return view[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]


def overlaid(
    patches: Array,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[int],
    high: Sequence[int],
) -> Array:
    """The transpose of `windows_of`: each window is added to where it was taken from."""
    rank = 2 + len(sizes)
    room = map(sum, zip(low, sizes, high, strict=True))
    total = np.zeros((*patches.shape[:2], *room), patches.dtype)
    every = slice(None), slice(None)
    for tap in np.ndindex(patches.shape[rank:]):
        axes = zip(tap, dilations, patches.shape[2:rank], strides, strict=True)
        places = (slice(i * step, i * step + n * stride, stride) for i, step, n, stride in axes)
        total[*every, *places] += patches[*[slice(None)] * rank, *tap]
    return total[*every, *(slice(start, start + n) for start, n in zip(low, sizes, strict=True))]


def batch_as_images(
    ops: Ops, batch: Batch, images: Sequence[Value], *rest: Value, **attrs: Any
) -> Value:
    """The batching rule for leading inputs that have the axis N, and others with no batch."""
    images = batch.filled(ops, images)
    merged = [ops.reshape(x, (batch.size * x.shape[1], *x.shape[2:])) for x in images]
    result = ops.emit(batch.op, *merged, *rest, **attrs)
    return ops.reshape(result, (*images[0].shape[:2], *result.shape[1:]))
