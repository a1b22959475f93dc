"""What users call, on three real ranks."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sorus
from sorus import nn, parallel
from sorus.executable import limits
from sorus.mpi import job, launcher, world

RANK, SIZE = parallel.rank(), parallel.size()


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def everything(x, rows):
    parallel.send(x, (RANK + 1) % SIZE, tag=2)
    pair = parallel.all_reduce(x, "max", group=[2, 0]) if RANK != 1 else x
    return [
        pair,
        parallel.all_reduce({"w": x, "b": [x[0], x[1, :2]], "none": None, "n": RANK}),
        parallel.broadcast((x, RANK), root=2),
        parallel.reduce_scatter(x, axis=-1),
        parallel.all_gather(rows),
        parallel.all_to_all(rows, 1, 0),
        parallel.all_to_all(x),
        parallel.receive((RANK - 1) % SIZE, x.shape, x.dtype, tag=2),
    ]


def compiled_or_not():
    """Rank 0 runs uncompiled, and only the others' first call has fixed sizes."""
    function = sorus.jit(everything) if RANK else everything
    for lengths in (2, 0, 3), (2, 4, 1):
        xs, rows = normal(0, SIZE, 4, 5), [normal(n, n, 4) for n in lengths]
        pair, tree, shared, *rest = function(xs[RANK], rows[RANK])
        assert_array_equal(pair, xs[1] if RANK == 1 else xs[::2].max(0))
        assert (tree["n"], tree["none"], shared[1]) == (3, None, 2)
        total, whole = xs.sum(0), np.concatenate(rows)
        expected = [
            *(total, total[0], total[1, :2], xs[2]),
            np.array_split(total, SIZE, 1)[RANK],
            whole,
            np.array_split(whole, SIZE, 1)[RANK],
            np.concatenate([np.array_split(x, SIZE)[RANK] for x in xs]),
            xs[RANK - 1],
        ]
        for actual, wanted in zip([tree["w"], *tree["b"], shared[0], *rest], expected, strict=True):
            assert_allclose(actual, wanted, rtol=1e-12, strict=True)


def disagreements():
    """Each is an error on all ranks, after which they are still in step."""
    x = np.ones(3)
    for call in (
        lambda: parallel.all_reduce(np.ones(3 + (RANK == 1))),
        lambda: parallel.all_reduce(x.astype("i8" if RANK else "f8")),
        lambda: parallel.all_reduce(x, "sum" if RANK else "max"),
        lambda: parallel.all_reduce(x) if RANK else world.agree("the step", "a"),
    ):
        with pytest.raises(sorus.SorusError, match=f"rank {RANK} (calls all_reduce|is checking)"):
            call()
    with pytest.raises(sorus.SorusError, match=r"the step:\n  ranks \[0, 2\]: 0\n  rank 1: 1"):
        world.agree("the step", str(RANK % 2))
    assert world.share(RANK + 7) == 7
    assert_array_equal(parallel.all_reduce(x), 3 * x)


def failure_in_flight():
    """A check fails while a sum is travelling into the call's own output."""

    @sorus.jit
    def step(x, index):
        return parallel.all_reduce(x), x[index]

    x = np.ones(100_000)
    with pytest.raises(IndexError):
        step(x, np.array([x.size]))
    assert_array_equal(step(x, np.array([0]))[0], 3 * x)


def batch_norm():
    """The oracle is the formula on the whole batch, whose mean dwarfs its spread."""
    layer, momentum = nn.SyncBatchNorm(4, dtype=np.float64), 0.1
    layer.weight[...], running = normal(1, 4), [np.zeros(4), np.ones(4)]

    @sorus.jit
    def step(layer, x, dy):
        def loss(layer, x):
            y = layer(x)
            return (y * dy).sum(), y

        (slopes, dx), y = sorus.grad(loss, (0, 1), has_aux=True)(layer, x)
        return y, dx, *parallel.all_reduce([slopes.weight, slopes.bias])

    for ends in (3, 3), (1, 5):
        x, dy, axes = 1e6 + normal(2, 7, 4, 2), normal(3, 7, 4, 2), (0, 2)
        scale = 1 / np.sqrt(x.var(axes, keepdims=True) + layer.eps)
        z, weight = (x - x.mean(axes, keepdims=True)) * scale, layer.weight[:, None]
        dx = dy - dy.mean(axes, keepdims=True) - z * (dy * z).mean(axes, keepdims=True)
        x_own, dy_own, *local = (
            np.split(a, ends)[RANK] for a in (x, dy, z * weight, dx * weight * scale)
        )
        expected = *local, (dy * z).sum(axes), dy.sum(axes)
        for actual, wanted in zip(step(layer, x_own, dy_own), expected, strict=True):
            assert_allclose(actual, wanted, atol=1e-7, strict=True)
        for kept, seen in zip(running, [x.mean(axes), x.var(axes, ddof=1)], strict=True):
            kept += momentum * (seen - kept)
        assert_allclose([layer.running_mean, layer.running_var], running, rtol=1e-8)


def threads():
    assert world.ranks_on_host() == SIZE
    assert limits.available_cpus() <= max(launcher.host_cpus() // SIZE, 1)
    x, errors = np.ones(3), []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(parallel.receive, (RANK - 1) % SIZE, 3, x.dtype)
        parallel.send(parallel.all_reduce(x) + RANK, (RANK + 1) % SIZE)
    assert_array_equal(waiting.result(), 3 * x + (RANK - 1) % SIZE)

    def reduce():
        try:
            assert_array_equal(parallel.all_reduce(x), 3 * x)
        except sorus.SorusError as error:
            errors.append(str(error))

    for only_thread in 0, threading.get_ident():
        job.current().library.only_thread = only_thread
        thread = threading.Thread(target=reduce)
        thread.start()
        thread.join()
    assert len(errors) == 1 and "THREAD_MULTIPLE" in errors[0]


def child():
    if os.fork() == 0:
        try:
            with pytest.raises(sorus.SorusError, match="child"):
                world.agree("nothing", "")
            os._exit(10 * parallel.size() + parallel.rank())
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 10 * SIZE + RANK


def main():
    for scenario in compiled_or_not, disagreements, failure_in_flight, batch_norm, child, threads:
        scenario()
    print("passed")
