"""Operators that select, join or pad elements."""

from sorus import primitives as P
from sorus.errors import ModelError
from sorus.frontends.compose.indexing import padded_axis
from sorus.frontends.onnx.node_ops import NodeOps, if_negative, lookup, one_of
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.ir.primitive import describe


@converts("Gather")
def gather(ops: NodeOps, x: Value, indices: Value, *, axis: int) -> Value:
    return ops.emit(P.gather, x, indices, axis=ops.axis(axis, x.rank))


@converts("Concat")
def concat(ops: NodeOps, *parts: Value, axis: int) -> Value:
    axis = ops.axis(axis, parts[0].rank)
    return ops.emit(P.concat, *parts, axis=axis) if len(parts) > 1 else parts[0]


@converts("Split")
def split_(
    ops: NodeOps, x: Value, split: Value | None = None, *, axis: int, num_outputs: int | None = None
) -> list[Value]:
    axis, count = ops.axis(axis, x.rank), ops.output_count
    size = x.shape[axis]
    if ops.opset >= 18 and (split is None) == (num_outputs is None):
        raise ModelError("it needs either the input split or the attribute num_outputs")
    if split:
        lengths = list(map(ops.settled, ops.integers(split, "split", most=count)))
    elif num_outputs is None:
        lengths = [size // count] * count
    else:
        chunk = dims.ceildiv(size, count)
        lengths = [*[chunk] * (count - 1), size - chunk * (count - 1)]
    if len(lengths) != count or num_outputs not in (None, count):
        raise ModelError(f"the number of parts differs from the number of outputs, {count}")
    message = "can't split a size of ", size, " into ", *describe(lengths)
    ops.require_zero(dims.total(lengths) - size, message)
    parts = []
    start: Dim = 0
    for length in lengths:
        parts.append(ops.slice_axis(x, axis, start, length))
        start += length
    return parts


@converts("Slice")
def slice_(
    ops: NodeOps,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts = ops.integers(starts, "starts", saturate=True)
    stops = ops.integers(ends, "ends", saturate=True)
    strides = ops.integers(steps, "steps", saturate=True) if steps else [1] * len(firsts)
    chosen = ops.axes(axes or ops.sizes(range(len(firsts))), x.rank)
    if len({len(firsts), len(stops), len(strides), len(chosen)}) > 1:
        raise ModelError("starts, ends, axes and steps must have the same length")
    for axis, size in enumerate(x.shape):
        start = lookup(axis, chosen, firsts, 0)
        end = lookup(axis, chosen, stops, dims.MAX_SIZE)
        step = lookup(axis, chosen, strides, 1)
        ops.require_nonzero(step, "a step is zero")
        x = _strided(ops, x, axis, *_span(ops, size, start, end, step), step)
    return x


def _position(index: Dim, size: Dim) -> Dim:
    """An index that may count from the end. The huge ones that mean "all the way" become plain."""
    if isinstance(index, int) and abs(index) >= dims.MAX_SIZE:
        return size if index > 0 else -1
    return if_negative(index, index + size, index)


def _span(ops: NodeOps, size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    """The first index of a slice, and how many elements it has. Where the specification clamps
    only to make a slice empty, this clamps the count, so that x[1:] and x[:-1] get one size."""
    first, stop = ops.shortened(dims.maximum(_position(start, size), 0)), _position(end, size)
    backward = ops.shortened(if_negative(step, 1, 0))
    top = dims.minimum(first, size - 1)
    distance = dims.ifzero(backward, dims.minimum(stop, size) - first, top - dims.maximum(stop, -1))
    if distance != size:
        distance = ops.shortened(dims.maximum(distance, 0))
    stride = ops.shortened(dims.minimum(dims.maximum(step, -step), dims.MAX_SIZE))
    return dims.ifzero(backward, first, top), ops.settled(dims.ceildiv(distance, stride))


def _strided(ops: NodeOps, x: Value, axis: int, first: Dim, count: Dim, step: Dim) -> Value:
    if isinstance(step, int):
        # A step that is never taken could still overflow an address.
        single = count in (0, 1) or abs(step) >= dims.MAX_SIZE
        return ops.slice_axis(x, axis, 0 if count == 0 else first, count, 1 if single else step)
    offsets = ops.apply(P.mul, ops.emit(P.iota, size=count), ops.sizes([step], ()))
    return ops.emit(P.gather, x, ops.apply(P.add, offsets, ops.sizes([first], ())), axis=axis)


@converts("Pad")
def pad(
    ops: NodeOps,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Value:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    chosen = ops.axes(axes, x.rank) if axes else range(x.rank)
    amounts = ops.integers(pads, "pads")
    if len(amounts) != 2 * len(chosen):
        raise ModelError(f"pads has {len(amounts)} entries, and needs {2 * len(chosen)}")
    before = [lookup(axis, chosen, amounts[: len(chosen)], 0) for axis in range(x.rank)]
    after = [lookup(axis, chosen, amounts[len(chosen) :], 0) for axis in range(x.rank)]
    sizes = [dims.total(parts) for parts in zip(before, x.shape, after, strict=True)]
    low = tuple(ops.settled(dims.maximum(amount, 0)) for amount in before)
    high = tuple(ops.settled(dims.maximum(amount, 0)) for amount in after)
    if mode != "constant":
        # The padding copies what is left after negative amounts have removed their elements.
        for axis, size in enumerate(sizes):
            start = ops.settled(dims.maximum(-before[axis], 0))
            x = ops.slice_axis(x, axis, start, ops.settled(size - low[axis] - high[axis]))
            x = padded_axis(ops, x, axis, low[axis], high[axis], mode)
        return x
    if any(amount != 0 for amount in low + high):
        filler = ops.as_scalar(value, "the value") if value else ops.scalar(0, x.dtype)
        x = ops.emit(P.pad, x, ops.cast(filler, x.dtype), low=low, high=high)
    # A negative amount removes elements, and may reach into the other side's padding.
    for axis, size in enumerate(sizes):
        start = ops.settled(dims.maximum(-before[axis], 0))
        x = ops.slice_axis(x, axis, start, ops.settled(size))
    return x
