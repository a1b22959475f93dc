"""Batch, layer, group and RMS normalization. Half-precision inputs are computed in float32, and
their weights may be of either precision."""

from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose import normalization
from sorus.frontends.compose.terms import cast, check
from sorus.frontends.python.library.bounds import expect_at_least, expect_zero
from sorus.frontends.python.library.operands import as_shape, destination, stored
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.networks.arguments import (
    Ints,
    Tensor,
    checked,
    expect,
    integer,
    setting,
)
from sorus.frontends.python.networks.collectives import Members, facts_of
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import array
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import accumulator, finfo
from sorus.ir.primitive import describe
from sorus.primitives.rules import Term


class _Features:
    """An input, and the axes along which its weights vary."""

    def __init__(self, name: str, input: Tensor, axes: Sequence[int]) -> None:
        self.name, self.input, self.axes = name, input, tuple(axes)
        self.shape: Shape = tuple(input.dims[axis] for axis in axes)
        self.dtype = accumulator(input.dtype)
        self.x = cast(term(input.value), self.dtype)

    def along(self, x: Tensor, name: str) -> Term:
        """One value for each feature, shaped to broadcast against the input."""
        x = checked(x, f"{self.name}'s {name}", self.shape, input=self.input)
        ones = (1,) * (self.input.ndim - 1 - self.axes[-1])
        return cast(term(ops().reshape(x.value, self.shape + ones)), self.dtype)

    def result(self, x: Term, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        x = x if weight is None else x * self.along(weight, "weight")
        x = x if bias is None else x + self.along(bias, "bias")
        return array(cast(x, self.input.dtype).value)


def _channels(name: str, input: Tensor) -> _Features:
    return _Features(name, checked(input, f"{name}'s input", ("N", "C", ...)), [1])


def _trailing(name: str, input: Tensor, normalized_shape: Ints) -> _Features:
    shape = as_shape(normalized_shape)
    expect(len(shape) > 0, f"{name}'s normalized_shape is empty")
    input = checked(input, f"{name}'s input", (..., *shape))
    return _Features(name, input, range(input.ndim - len(shape), input.ndim))


def _standardized(x: Term, axes: tuple[int, ...], eps: float) -> Term:
    return normalization.standardized(x, axes, float(setting(eps, "eps")))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of [N, C, ...]. In training the batch's own statistics are used, and
    the running ones move toward them by `momentum`, in place."""
    channels = _channels("batch_norm", input)
    x = channels.x
    if not setting(training, "training"):
        mean = channels.along(running_mean, "running_mean")
        variance = channels.along(running_var, "running_var")
        scale = normalization.inverse_deviation(variance, float(setting(eps, "eps")))
        scale = scale if weight is None else scale * channels.along(weight, "weight")
        return channels.result((x - mean) * scale, None, bias)

    axes = normalization.across_batch(x)
    count = dims.product(x.value.shape[axis] for axis in axes)
    problem = "training batch_norm needs more than one value for each channel, but the input is "
    expect_at_least(count, 2, ExecutionValueError, problem, *describe(x.value.shape))
    result = channels.result(_standardized(x, axes, eps), weight, bias)
    if running_mean is not None or running_var is not None:
        mean, variance = normalization.moments(x, axes)
        unbiased = normalization.unbiased(variance, count)
        _track(channels, running_mean, "running_mean", mean, momentum)
        _track(channels, running_var, "running_var", unbiased, momentum)
    return result


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Sequence[int] | None,
) -> Tensor:
    """`batch_norm` in training, with the statistics of all members' batches together."""
    channels, members = _channels("SyncBatchNorm", input), Members.of(group)
    x, axes = channels.x, normalization.across_batch(channels.x)
    facts = ["SyncBatchNorm on channels of ", *facts_of(channels.dtype, channels.shape)]
    counts = members.open(facts, dims.product(x.value.shape[axis] for axis in axes))
    total = term(counts).emit(P.reduce_sum, axes=(0,))
    problem = (
        "training SyncBatchNorm needs more than one value for each channel on all ranks together"
    )
    check(total > 1, ExecutionValueError, problem)
    count = cast(total, channels.dtype)

    def mean_of(y: Term) -> Term:
        own = y.emit(P.reduce_sum, axes=axes)
        return own.emit(P.all_reduce, op="sum", group=members.group) / count

    # One transfer of sums and squares together would lose the variance of data with a large mean.
    mean = mean_of(x)
    centred = x - mean
    variance = mean_of(centred * centred)
    scale = normalization.inverse_deviation(variance, float(setting(eps, "eps")))
    result = channels.result(centred * scale, weight, bias)
    if running_mean is not None or running_var is not None:
        _track(channels, running_mean, "running_mean", mean, momentum)
        _track(channels, running_var, "running_var", variance * (count / (count - 1)), momentum)
    return result


def _track(channels: _Features, running: Tensor, name: str, seen: Term, momentum: float) -> None:
    rate = term(stored(momentum, channels.dtype))
    moved = (1 - rate) * channels.along(running, name) + rate * seen
    target = destination(running)
    target.write(ops().reshape(cast(moved.emit(P.stop_gradient), target.dtype).value, target.dims))


def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, which have `normalized_shape`, zero mean and unit variance."""
    features = _trailing("layer_norm", input, normalized_shape)
    return features.result(_standardized(features.x, features.axes, eps), weight, bias)


def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square of the last axes. `eps` defaults to machine epsilon."""
    features = _trailing("rms_norm", input, normalized_shape)
    x, floor = features.x, finfo(features.dtype).eps if eps is None else setting(eps, "eps")
    normal = normalization.rms_normalized(x, features.axes, float(floor))
    return features.result(normal, weight, None)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give each group of channels of each item of [N, C, ...] zero mean and unit variance."""
    channels, groups = _channels("group_norm", input), integer(num_groups, "num_groups")
    shape = channels.x.value.shape
    expect_zero(shape[1] % groups, ExecutionValueError, *normalization.uneven_groups(shape, groups))
    normal = normalization.group_normalized(channels.x, groups, float(setting(eps, "eps")))
    return channels.result(normal, weight, bias)
