"""Convolution, pooling and sampling of images, forward and backward."""

from collections.abc import Callable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.compose.convolution import conv_transposed, convolved, max_pool_places
from sorus.frontends.compose.indexing import flat_places, scatter_elements
from sorus.frontends.compose.normalization import across_batch, per_channel
from sorus.frontends.compose.ordering import arg_extreme
from sorus.frontends.compose.pooling import bin_means, bin_places
from sorus.frontends.compose.resize import Method, Target, resized
from sorus.frontends.compose.sampling import grid_sample
from sorus.frontends.compose.terms import counting, reshaped, taken
from sorus.frontends.torch.node_ops import NodeOps, fixed
from sorus.frontends.torch.registry import converts
from sorus.frontends.windows import Axis, averaged, sliding
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, accumulator
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.ordering import picked
from sorus.primitives.rules import Term, zeros

Ints = Sequence[Dim]
_GEOMETRY = "weight kernel_size stride dilation output_padding groups"


def _axes(
    x: Value, window: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False
) -> list[Axis]:
    """One entry serves all axes, and with no stride the windows lie side by side."""
    rank = x.rank - 2
    window, stride, padding, dilation = (
        list(entries) * (rank // len(entries))
        for entries in (window, stride or window, padding, dilation)
    )
    numbers = (map(fixed, entries) for entries in (window, stride, dilation))
    axes = list(map(Axis, x.shape[2:], *numbers, padding, padding))
    return [axis.rounded_up() for axis in axes] if ceil_mode else axes


def _convolved(
    ops: P.Ops,
    x: Value,
    w: Value,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: Dim,
) -> Value:
    axes = _axes(x, w.shape[2:], stride, padding, dilation)
    if not transposed:
        return convolved(ops, x, w, axes, fixed(groups))
    pairs = zip(axes, list(extra) * (len(axes) // len(extra)), strict=True)
    axes = [axis._replace(high=axis.high - more) for axis, more in pairs]
    return conv_transposed(ops, x, w, axes, fixed(groups))


@converts("convolution", fixed=_GEOMETRY)
def convolution(ops: NodeOps, x: Value, w: Value, bias: Value | None, *geometry: Any) -> Value:
    result = Term(ops, _convolved(ops, x, w, *geometry))
    return (result + per_channel(bias, result) if bias else result).value


@converts("convolution_backward", fixed=_GEOMETRY)
def convolution_backward(
    ops: NodeOps, g: Value, x: Value, w: Value, bias_shape: object, *rest: Any
) -> list[Value]:
    by_result = ops.wide(g)
    by_bias = by_result.emit(P.reduce_sum, axes=across_batch(by_result)).value
    return [*ops.gradients(lambda ops, x, w: _convolved(ops, x, w, *rest[:-1]), g, x, w), by_bias]


def _batched(ops: P.Ops, x: Value, rank: int) -> Value:
    """The batch axis is optional."""
    return ops.unsqueeze(x, range(rank + 2 - x.rank))


def _spread(ops: P.Ops, g: Value, x: Value, places: Value, rank: int) -> Value:
    """Zeros like `x`, with `g` added at places in each image."""

    def rows(y: Value) -> Value:
        return ops.reshape(y, (dims.product(x.shape[:-rank]), dims.product(y.shape[-rank:])))

    total = scatter_elements(ops, rows(zeros(ops, x.type)), rows(places), rows(g), 1, "add")
    return ops.reshape(total, x.shape)


def _define_pooling(rank: int) -> None:
    def pooled(ops: P.Ops, x: Value, reduction: str, axes: Sequence[Axis]) -> Value:
        window = tuple(axis.window for axis in axes)
        return ops.emit(P.pool, x, reduction=reduction, window=window, **sliding(axes))

    def maxima(ops: P.Ops, x: Value, *geometry: Any) -> Value:
        x = _batched(ops, x, rank)
        return pooled(ops, x, "max", _axes(x, *geometry))

    @converts(f"max_pool{rank}d_with_indices", fixed=_GEOMETRY)
    def max_pool(ops: NodeOps, x: Value, *geometry: Any) -> tuple[Value, Value | None]:
        x = _batched(ops, x, rank)
        axes = _axes(x, *geometry)
        places = (
            flat_places(ops, max_pool_places(ops, x, axes), x.shape[2:]) if ops.wants(1) else None
        )
        return pooled(ops, x, "max", axes), places

    @converts(f"max_pool{rank}d_with_indices_backward", fixed=_GEOMETRY, recomputes="indices")
    def max_pool_backward(ops: NodeOps, g: Value, x: Value, *rest: Any) -> Value:
        *geometry, places = rest
        if places:
            return _spread(ops, g, x, places, rank)
        return ops.gradients(lambda ops, x: maxima(ops, x, *geometry), _batched(ops, g, rank), x)[0]

    @converts(f"avg_pool{rank}d", fixed=_GEOMETRY)
    def average_pool(
        ops: P.Ops,
        x: Value,
        window: Ints,
        stride: Ints,
        padding: Ints,
        ceil_mode: bool,
        counts_padding: bool,
        divisor: int | None,
    ) -> Value:
        x = _batched(ops, x, rank)
        axes = _axes(x, window, stride, padding, [1], ceil_mode)
        if divisor is None:
            return averaged(ops, x, axes, counts_padding)
        return ops.apply(
            P.div, pooled(ops, ops.cast(x, accumulator(x.dtype)), "sum", axes), divisor
        )

    @converts(f"_adaptive_avg_pool{rank}d")
    def adaptive_average(ops: P.Ops, x: Value, counts: Ints) -> Value:
        return bin_means(ops, _batched(ops, x, rank), dict(enumerate(counts, 2)))

    def backward_of(forward: Callable[..., Value]) -> Callable[..., Value]:
        def backward(ops: NodeOps, g: Value, x: Value, *given: Any) -> Value:
            rest = given or [g.shape[-rank:]]
            return ops.gradients(lambda ops, x: forward(ops, x, *rest), _batched(ops, g, rank), x)[
                0
            ]

        return backward

    converts(f"avg_pool{rank}d_backward", fixed=_GEOMETRY)(backward_of(average_pool))
    converts(f"_adaptive_avg_pool{rank}d_backward")(backward_of(adaptive_average))
    converts(f"adaptive_max_pool{rank}d_backward")(
        lambda ops, g, x, places: _spread(ops, g, x, places, rank)
    )


_define_pooling(2)
_define_pooling(3)


@converts("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(ops: NodeOps, x: Value, counts: Ints) -> tuple[Value, Value]:
    """One axis at a time, from the last, which finds the first of equal elements."""
    area = x.shape[-len(counts) :]
    places = ops.broadcast(reshaped(counting(ops, dims.product(area)), area).value, x.shape)
    for axis, count in reversed(list(enumerate(counts, x.rank - len(counts)))):
        bins = bin_places(ops, x.shape[axis], count)[0]
        x, places = (taken(Term(ops, y), bins, axis).value for y in (x, places))
        best = arg_extreme(ops, P.reduce_max, x, axis + 1)
        x, places = (ops.squeeze(picked(ops, y, best, axis + 1), [axis + 1]) for y in (x, places))
    return x, places


def _define_antialiased(name: str, mode: str) -> None:
    """PyTorch spells out all other resizing."""

    @converts(f"_upsample_{name}2d_aa")
    def forward(ops: P.Ops, x: Value, sizes: Ints, aligned: bool, *scales: float | None) -> Value:
        if aligned or x.dtype not in FLOATS:
            raise UnsupportedError("antialiasing needs floats, and align_corners=False")
        method = Method(mode, "half_pixel", cubic_a=-0.5, antialias=True, exclude_outside=True)
        return resized(ops, x, dict(enumerate(map(Target, sizes, scales), 2)), method)

    @converts(f"_upsample_{name}2d_aa_backward")
    def backward(ops: NodeOps, g: Value, sizes: Ints, shape: Ints, *rest: Any) -> Value:
        x = zeros(ops, TensorType(g.dtype, tuple(shape)))
        return ops.gradients(lambda ops, x: forward(ops, x, sizes, *rest), g, x)[0]


_define_antialiased("bilinear", "linear")
_define_antialiased("bicubic", "cubic")


@converts("grid_sampler_2d grid_sampler_3d")
def sampled(ops: P.Ops, x: Value, grid: Value, mode: int, padding: int, aligned: bool) -> Value:
    how = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return grid_sample(ops, x, grid, *how, aligned)


@converts("grid_sampler_2d_backward grid_sampler_3d_backward")
def sampled_backward(ops: NodeOps, g: Value, x: Value, grid: Value, *rest: Any) -> list[Value]:
    return ops.gradients(lambda ops, x, grid: sampled(ops, x, grid, *rest[:-1]), g, x, grid)
