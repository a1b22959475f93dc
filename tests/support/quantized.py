"""Cases for the integer and weight-only kernels, each with NumPy's answer in int64 or float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.ir.dtypes import f32, i8, i32, u8
from sorus.primitives.windows import sliding
from support.cpu import Case, assert_close, module_of
from support.ir import tensor


class Product(NamedTuple):
    label: str
    function: Callable[..., Any]
    #: Pairs of a declared type and an array.
    inputs: list[Any]
    expected: np.ndarray


def codes(shape, dtype, seed=0, limits=None):
    """A third each of the lowest, the highest and random ones."""
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    random = np.random.default_rng([seed, *shape])
    choices = low, high, random.integers(low, high + 1, shape)
    return np.asarray(np.choose(random.integers(0, 3, shape), choices), dtype)


def _product(label, op, attrs, arrays, known, expected, symbolic=()):
    """The operands at the positions `known` are constants. The first has `symbolic` axes."""

    def function(ops, *params):
        given = iter(params)
        inputs = [ops.constant(x) if i in known else next(given) for i, x in enumerate(arrays)]
        return ops.emit(op, *inputs, **attrs)

    def declared(position, x):
        free = symbolic if position == 0 else ()
        shape = [f"size{n}" if axis in free else n for axis, n in enumerate(x.shape)]
        return tensor(*shape, dtype=x.dtype), x

    inputs = [declared(i, x) for i, x in enumerate(arrays) if i not in known]
    return Product(f"{label} {[x.shape for x in arrays]}", function, inputs, expected)


def matmul(a, b, a_zero, b_zero, known=(1, 2, 3), symbolic=()):
    arrays = a, b, np.asarray(a_zero, a.dtype), np.asarray(b_zero, b.dtype)
    expected = (a.astype(np.int64) - arrays[2]) @ (b.astype(np.int64) - arrays[3])
    return _product("matmul", P.integer_matmul, {}, arrays, known, expected.astype(i32), symbolic)


def conv(x, w, x_zero, w_zero, window=(1, 1, 0, 0), groups=1, known=(1, 2, 3), symbolic=()):
    """`window` is the stride, the dilation, and the padding before and after."""
    stride, dilation, low, high = window
    arrays = x, w, np.asarray(x_zero, x.dtype), np.asarray(w_zero, w.dtype)
    spatial = x.ndim - 2
    padded = np.pad(x.astype(np.int64) - x_zero, [(0, 0)] * 2 + [(low, high)] * spatial)
    filters = w.astype(np.int64) - arrays[3].reshape(-1, *[1] * (spatial + 1))
    spans = (np.array(w.shape[2:]) - 1) * dilation + 1
    counts = (np.array(padded.shape[2:]) - spans) // stride + 1
    expected = np.zeros((len(x), groups, len(w) // groups, *counts), np.int64)
    for tap in np.ndindex(w.shape[2:]):
        cuts = (slice(t * dilation, None, stride) for t in tap)
        image = padded[..., *cuts][..., *map(slice, counts)].reshape(len(x), groups, -1, *counts)
        weights = filters[..., *tap].reshape(groups, len(w) // groups, -1)
        expected += np.einsum("ngc...,gmc->ngm...", image, weights)
    expected = expected.reshape(len(x), len(w), *counts).astype(i32)
    attrs = sliding(spatial, *window) | {"groups": groups}
    return _product("conv", P.integer_conv, attrs, arrays, known, expected, symbolic)


def weight_only(rows, b, block, zero_point, symbolic=()):
    """`zero_point` is a number, or the dtype of one for each block."""
    random = np.random.default_rng(rows)
    a = random.standard_normal((rows, len(b)), f32)
    scale = random.standard_normal((-(-len(b) // block), b.shape[1]), f32)
    if isinstance(zero_point, int):
        zeros = np.full((1, 1), zero_point, b.dtype)
    else:
        zeros = random.uniform(b.min(), b.max(), scale.shape).astype(zero_point)
    spread = [np.broadcast_to(x, scale.shape).repeat(block, 0)[: len(b)] for x in (zeros, scale)]
    expected = (a @ ((b.astype(float) - spread[0]) * spread[1])).astype(f32)
    arrays, attrs = (a, b, scale, zeros), {"block": block}
    return _product(
        "weight-only", P.weight_only_matmul, attrs, arrays, (1, 2, 3), expected, symbolic
    )


def winograd_at_its_limit(excess):
    """The sum for the first filter is within one weight of 2**25: below it, or above."""
    w = codes((16, 128, 3, 3), i8) // 2
    w[0] = 0
    w[0].flat[: 2**25 // 255 // 128 + excess] = -128
    return conv(np.full((1, 128, 10, 10), 255, u8), w, 0, 0)


def pairs_at_their_limit(excess, dtype=i8):
    """Neighbours in a column sum to -128, 128 or -1, and one pair to `excess` more than 128."""
    b = np.tile([[-64, 64, 127, -128], [-64, 64, -128, 0]], (19, 5))[:37]
    b[35, 1] += excess
    shift = 128 * (dtype == u8)
    a = np.concatenate([np.full((1, 37), 255, u8), codes((6, 37), u8)])
    return matmul(a, (b + shift).astype(dtype), 3, shift)


def on_every_target():
    """Few enough to compile for several targets. They take each path that depends on the target."""
    return [
        matmul(np.full((6, 4099), 255, u8), np.full((4099, 17), -128, i8), 0, 0),
        matmul(np.full((6, 1030), -128, i8), np.full((1030, 17), 255, u8), 127, 0),
        matmul(codes((6, 21), u8), codes((21, 35), u8), codes((6, 1), u8), codes((35,), u8), ()),
        conv(codes((1, 3, 9, 7), i8), codes((5, 3, 3, 2), i8), -128, 0, (2, 1, 1, 2)),
        conv(codes((1, 32, 8, 24), u8), codes((32, 32, 3, 3), i8), 255, 0, (1, 1, 1, 1)),
        weight_only(1, codes((70, 19), u8, limits=(0, 15)), 16, u8),
        weight_only(12, codes((33, 19), i8), 33, 0),
    ]


def program_of(products):
    """A module, and its inputs."""
    module = module_of([Case(*product[:3]) for product in products])
    return module, [array for product in products for _, array in product.inputs]


def assert_right(results, products):
    for result, product in zip(results, products, strict=True):
        assert_close(result, product.expected, product.label)
