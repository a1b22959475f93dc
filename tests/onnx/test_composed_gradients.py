"""Gradients through the compositions that converters use, against finite differences."""

import itertools

import numpy as np
import pytest
from support.transforms import check_gradient, normal

from sorus import primitives as P
from sorus.frontends.compose import convolution, indexing, ordering, reductions, regions, sampling
from sorus.frontends.compose.resize import Method, Target, resized
from sorus.frontends.windows import Axis
from sorus.ir import dims
from sorus.primitives.rules import Term

IMAGE, LINE = normal(1, 2, 3, 4), normal(7)
BOXES = np.array([[0.2, 0.3, 3.1, 2.2], [-1, 1, 2, 4.5]])
_NUMBERS = itertools.count()


def fresh():
    return dims.symbol(f"size_{next(_NUMBERS)}")


def scattered(reduction):
    places = [0, 2, 2, 0, 2, 3, 2]
    return lambda ops, x, u: indexing.scatter(ops, x, ops.constant(places), u, 0, reduction)


def aligned(ops, x):
    boxes, images = ops.constant(BOXES), ops.constant([0, 0])
    return regions.roi_align(ops, x, boxes, images, (2, 2), fresh, scale=1, samples=2, aligned=True)


def deformed(ops, x, w, offsets):
    axes = [Axis(size, 2, 1, 1, 0, 0) for size in x.shape[2:]]
    return convolution.deformed_conv(ops, x, w, offsets, None, axes, 1, 1)


CASES = {
    **{name: (scattered(name), normal(5), LINE) for name in ("mul", "max", "mean")},
    "resize": (
        lambda ops, x: resized(ops, x, {2: Target(5), 3: Target(3)}, Method("cubic", "half_pixel")),
        IMAGE,
    ),
    "grid": (
        lambda ops, x, grid: sampling.grid_sample(ops, x, grid, "linear", "zeros", False),
        IMAGE,
        normal(1, 2, 3, 2),
    ),
    "regions": (aligned, IMAGE),
    "deformed": (deformed, IMAGE, normal(1, 2, 2, 2), normal(1, 8, 2, 3)),
    "log sums": (lambda ops, x: reductions.log_cum_sum_exp(Term(ops, x), axis=0).value, LINE),
    "top": (lambda ops, x: ordering.top_k(ops, x, 2, 0)[0], normal(70)),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    function, *arrays = CASES[name]
    check_gradient(lambda ops, *values: function(P.Ops(ops.graph), *values), *arrays)
