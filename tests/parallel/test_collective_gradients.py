"""Each rank's gradient is that of the sum of all ranks' losses, by finite differences."""

import numpy as np
import pytest
from support.ir import random_array
from support.ranks import on_threads
from support.transforms import grad, run, vmap, weighted

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir.dtypes import f64

GROUP, SIZES = (2, 0, 1), (2, 0, 1)


def members(rank):
    return {"group": GROUP, "member": GROUP.index(rank)}


def total(ops, x):
    return ops.emit(P.all_reduce, x, op="sum", group=GROUP)


def shifted(ops, rank, x):
    ops.emit_all(P.send, [x], {"peer": (rank + 1) % 3, "tag": 0})
    return ops.emit(P.receive, peer=(rank - 1) % 3, tag=0, dtype=x.dtype, shape=x.shape)


def reductions(ops, rank, x):
    blocks = {"axis": 1, "sizes": SIZES, **members(rank)}
    return [
        ops.emit(primitive, x, op=op, **attrs)
        for op in ("sum", "max", "min", "prod")
        for primitive, attrs in [(P.all_reduce, {"group": GROUP}), (P.reduce_scatter, blocks)]
    ]


def movements(ops, rank, x):
    own = ops.slice_axis(ops.sin(x), 1, 0, SIZES[GROUP.index(rank)])
    joining = {"join_axis": 1, "join_sizes": SIZES, **members(rank)}
    return [
        ops.emit(P.all_gather, own, axis=1, sizes=SIZES, **members(rank)),
        ops.emit(P.all_to_all, own, axis=0, sizes=(0, 1, 1), **joining),
        ops.emit(P.broadcast_from, ops.sin(x), root=1, **members(rank)),
        ops.mul(shifted(ops, rank, ops.sin(x)), x),
    ]


def lopsided(ops, rank, x):
    """One rank gives a constant, and another has no use for the result."""
    y = total(ops, ops.constant(np.ones(x.shape)) if rank == 0 else ops.sin(x))
    return x if rank == 1 else ops.mul(y, x)


def pipeline(ops, rank, x):
    """The first stage has no loss, and its loop has no results."""

    def step(ops, i, *loss):
        y = ops.row(x, i)
        if rank:
            y = ops.mul(y, ops.emit(P.receive, peer=rank - 1, tag=0, dtype=f64, shape=y.shape))
        if rank < 2:
            ops.emit_all(P.send, [ops.sin(y)], {"peer": rank + 1, "tag": 0})
        return [ops.add(old, y) for old in loss]

    return ops.loop(2, step, *[ops.row(x, 0)] * (rank == 2))


def control_flow(ops, rank, x):
    def body(ops, y):
        return ops.sin(total(ops, ops.mul(y, x)))

    def step(ops, i, y):
        is_first = ops.equal(ops.sizes([i], ()), 0)
        return ops.branch(is_first, lambda ops: shifted(ops, rank, y), lambda ops: body(ops, y))

    def scalar(ops, call, y):
        return ops.sum(ops.sin(total(ops, y)))

    (y,) = ops.loop(3, step, x)
    (y,) = ops.checkpoint(body, y)
    _, y = ops.loop_while(
        lambda ops, n, y: ops.less(n, 2),
        lambda ops, n, y: [ops.add(n, 1), body(ops, y)],
        ops.scalar(0, f64),
        y,
    )
    (number,) = ops.recurse(scalar, [ops.sum(x).type], y)
    return ops.mul(number, rank)


def second_derivative(ops, rank, x):
    return grad(lambda ops, x: ops.sin(total(ops, ops.mul(x, shifted(ops, rank, x)))))(ops, x)


@pytest.mark.parametrize(
    "function", [reductions, movements, lopsided, pipeline, control_flow, second_derivative]
)
def test_gradient(function):
    xs, step = random_array((3, 2, 3), f64), 1e-6
    xs[0, 0, :2] = xs[1, 0, 1] = 0  # for the product; a tie's central difference is its even share

    def on_ranks(transform, xs):
        def one(rank):
            return run(transform(lambda ops, x: function(ops, rank, x)), xs[rank])[0]

        return np.array(on_threads(3, one))

    found = on_ranks(grad, xs)
    for rank in range(3):
        direction = random_array(xs.shape, f64, rank + 1) * (np.arange(3) == rank)[:, None, None]
        low, high = (on_ranks(weighted, xs + sign * step * direction).sum() for sign in (-1, 1))
        assert (found * direction).sum() == pytest.approx((high - low) / (2 * step), abs=1e-6)
    assert found.any(axis=(1, 2)).sum() >= 2


def test_refusals():
    x = np.ones((2, 3))
    with pytest.raises(UnsupportedError, match="vmap can't map a collective"):
        run(vmap(total), x)
    with pytest.raises(UnsupportedError, match="run send a second time"):
        run(grad(lambda ops, x: ops.checkpoint(lambda ops, y: shifted(ops, 0, y), x)), x)
