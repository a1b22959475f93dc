"""Fourier transforms and mel filters."""

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ModelError, TypingError, UnsupportedError
from sorus.frontends.compose import fourier
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, check, counting, reshaped, size_as, taken, where
from sorus.frontends.onnx.node_ops import NodeOps, flags
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import accumulator, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term


def _size(ops: NodeOps, operand: Value, name: str) -> Dim:
    (size,) = ops.integers(ops.as_scalar(operand, name), name)
    return _positive(ops, ops.settled(size), name)


def _positive(ops: NodeOps, size: Dim, name: str) -> Dim:
    message = ExecutionValueError, f"{name} must be between 1 and 2**48, not ", size
    ops.require_zero(dims.maximum(1 - size, size - dims.MAX_SIZE, 0), message)
    return size


def _parts(ops: NodeOps, x: Value) -> list[Term]:
    """The real and any imaginary part, in at least float32."""
    count, last = x.shape[-1], x.rank - 1
    if not isinstance(count, int):
        raise UnsupportedError(f"the last axis of {x.type} needs a fixed size")
    if count not in (1, 2):
        raise TypingError(f"the last axis of {x.type} must have the size 1 or 2")
    wide = ops.cast(x, accumulator(x.dtype))
    return [
        reshaped(Term(ops, ops.slice_axis(wide, last, i, 1)), x.shape[:-1]) for i in range(count)
    ]


def _interleaved(ops: NodeOps, parts: fourier.Parts) -> Value:
    columns = [ops.unsqueeze(part.value, [part.value.rank]) for part in parts]
    return ops.emit(P.concat, *columns, axis=columns[0].rank - 1)


def _spectrum(ops: NodeOps, rows: fourier.Parts, onesided: int) -> fourier.Parts:
    if onesided and len(rows) > 1:
        raise ModelError("a one-sided transform needs a real signal")
    length, spectrum = rows[0].value.shape[1], fourier.transform(rows, ops.symbols.fresh)
    if not onesided:
        return spectrum
    return [Term(ops, ops.slice_axis(part.value, 1, 0, length // 2 + 1)) for part in spectrum]


@converts("DFT")
def dft(
    ops: NodeOps,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    if x.rank < 2:
        raise TypingError(f"the input needs at least two axes, and is {x.type}")
    (chosen,) = ops.axes(ops.as_scalar(axis, "axis"), x.rank) if axis else [x.rank - 2]
    ops.require_nonzero(chosen - x.rank + 1, "the last axis can't be transformed")
    # The axis may be known only at run time, so the input is seen as three axes around it.
    shape, is_chosen = x.shape[:-1], flags([chosen], x.rank - 1)
    sides = [
        (dims.maximum(chosen - i, 0), flag, dims.maximum(i - chosen, 0))
        for i, flag in enumerate(is_chosen)
    ]
    before, have, after = (
        ops.settled(
            dims.product(dims.ifzero(test, 1, n) for test, n in zip(tests, shape, strict=True))
        )
        for tests in zip(*sides, strict=True)
    )
    if dft_length:
        length = _size(ops, dft_length, "dft_length")
    else:
        length = _positive(ops, 2 * (have - 1) if inverse and onesided else have, "the length")
    grids = (ops.reshape(part.value, (before, have, after)) for part in _parts(ops, x))
    rows: fourier.Parts = [
        Term(ops, ops.reshape(ops.swap_last_axes(grid), (before * after, have))) for grid in grids
    ]
    if inverse and onesided:
        rows = fourier.transform(fourier.two_sided(rows, length), ops.symbols.fresh, inverse=True)[
            :1
        ]
    elif inverse:
        rows = [fourier.resized(part, length) for part in rows]
        rows = fourier.transform(rows, ops.symbols.fresh, inverse=True)
    else:
        rows = _spectrum(ops, [fourier.resized(part, length) for part in rows], onesided)
    count = rows[0].value.shape[1]
    grid = ops.reshape(_interleaved(ops, rows), (before, after, count, len(rows)))
    pairs = zip(is_chosen, shape, strict=True)
    shape = tuple(ops.settled(dims.ifzero(flag, n, count)) for flag, n in pairs)
    return ops.cast(ops.reshape(ops.transpose(grid, (0, 2, 1, 3)), (*shape, len(rows))), x.dtype)


@converts("STFT")
def stft(
    ops: NodeOps,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    # PyTorch's exporter leaves out the last axis of a real signal.
    signal = ops.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    if signal.rank != 3:
        raise TypingError(f"the signal needs three axes, and is {signal.type}")
    (batch, samples, _), step = signal.shape, _size(ops, frame_step, "frame_step")
    length = window.type.size if window else samples
    if frame_length:
        given = _size(ops, frame_length, "frame_length")
        length = length if window and isinstance(length, int) else given
        ops.require_zero(length - given, ("the window's length is not frame_length, ", given))
    _positive(ops, length, "the length of a frame")
    message = ExecutionValueError, "a frame of ", length, " doesn't fit a signal of ", samples
    ops.require_zero(dims.minimum(samples - length, 0), message)
    count = ops.settled(dims.maximum(samples - length, 0) // step + 1)
    places = counting(ops, count, 1) * size_as(ops, step) + counting(ops, length)
    frames = [taken(part, places, 1) for part in _parts(ops, signal)]
    if window:
        weights = Term(ops, with_shape(ops, window, (length,), "the window"))
        frames = [part * cast(weights, part.value.dtype) for part in frames]
    rows = _spectrum(ops, [reshaped(part, (batch * count, length)) for part in frames], onesided)
    result = _interleaved(ops, rows)
    return ops.cast(ops.reshape(result, (batch, count, *result.shape[1:])), signal.dtype)


@converts("MelWeightMatrix")
def mel_weight_matrix(
    ops: NodeOps,
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int,
) -> Value:
    bands, length = _size(ops, num_mel_bins, "num_mel_bins"), _size(ops, dft_length, "dft_length")
    rate, lowest, highest = (
        cast(Term(ops, ops.as_scalar(x, "each input")), f64)
        for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # The factor of the mel scale cancels.
    low, high = ((hertz / 700).emit(P.log1p) for hertz in (lowest, highest))
    mels = cast(counting(ops, bands + 2), f64) * ((high - low) / size_as(ops, bands + 2, f64)) + low
    edges = (size_as(ops, length + 1, f64) * (700 * mels.emit(P.expm1)) / rate).emit(P.floor)
    bins = length // 2 + 1
    is_inside = (edges >= 0) & (edges <= size_as(ops, bins, f64))
    check(is_inside, ExecutionValueError, "the edges must lie between 0 and half the sample rate")
    left, centre, right = (Term(ops, ops.slice_axis(edges.value, 0, i, bands)) for i in range(3))
    place = cast(counting(ops, bins, 1), f64)
    rising = where((left < place) & (place < centre), (place - left) / (centre - left), 0)
    sides = where((centre < place) & (place < right), (right - place) / (right - centre), rising)
    return ops.cast(where(place.equals(centre), 1, sides).value, dtype_of(output_datatype))
