"""Measuring the running job for the planner. All ranks work at once, as they do in a step."""

import collections
import dataclasses
import functools
import gc
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from sorus.compiled.dispatch import jit
from sorus.executable import cache, limits
from sorus.ir.dtypes import Array, f32
from sorus.mpi import agreement, world
from sorus.native.llvm import trim_heap
from sorus.parallel import moving
from sorus.sharding import cluster_file
from sorus.sharding.cluster import Cluster, Link

_SMALLEST_BUDGET, _LARGEST_BUDGET = 4 << 20, 32 << 20
#: The tasks take turns, so that a burst of noise spoils one sample of each and not all of one.
_ROUNDS = 5
#: Longer than the scheduler's slice, so that ranks which share a core are seen to.
_SAMPLE_SECONDS = 0.008
_PRODUCT = 512
#: Elementwise work is timed on these fractions of the budget, to find where the cache ends.
_SHARES = 8, 4, 2, 1
_LITTLE_BYTES, _MESSAGE_BYTES = 64, 2 << 20
#: For Python, NumPy, LLVM and MPI.
_RESERVE_BYTES = 256 << 20

_Task = Callable[[], object]


def measure(threads: int, budget: int = _LARGEST_BUDGET) -> Cluster:
    """The job as a cluster whose devices are ranks of `threads` threads. All ranks call this
    together, and get the same. It borrows about `budget` bytes, between 4 and 32 MiB.

    The rates are kept in the disk cache: noise in them would change the plan from run to run, and
    with it the rounding of results.
    """
    budget = min(max(budget, _SMALLEST_BUDGET), _LARGEST_BUDGET) >> 20 << 20
    ranks = world.gather((os.uname().nodename, threads, limits.available_cpus(), budget))
    hosts, budget = [host for host, *_ in ranks], min(each for *_, each in ranks)
    key = cache.key_of("cluster", repr(ranks))
    text = agreement.from_first(lambda: _remembered(key))
    if text is None:
        text = cluster_file.to_text(_measured(threads, budget, _neighbours(hosts)))
        gc.collect()  # tracing leaves cycles, which hold the arrays
        trim_heap()
        agreement.from_first(functools.partial(_remember, key, text))
    memory = _memory(hosts, world.gather(limits.memory_limits()))
    return dataclasses.replace(cluster_file.parse(text), memory=memory)


def _remembered(key: str) -> str | None:
    sections = cache.load(key)
    return sections[0].tobytes().decode() if sections else None


def _remember(key: str, text: str) -> None:
    cache.store(key, lambda: [[text.encode()]])


def _neighbours(hosts: Sequence[str]) -> int:
    """The longest run of ranks such that each run is on one host."""
    changes = [rank for rank in range(1, len(hosts)) if hosts[rank] != hosts[rank - 1]]
    return math.gcd(*changes) or len(hosts)


def _memory(hosts: Sequence[str], limits_by_rank: Sequence[dict[str, int]]) -> int:
    """Each limit is shared among the ranks that it covers."""
    covered = collections.Counter(
        (host, *limit)
        for host, own in zip(hosts, limits_by_rank, strict=True)
        for limit in own.items()
    )
    share = min(nbytes // count for (_, _, nbytes), count in covered.items())
    return share - min(_RESERVE_BYTES, share // 2)


def _multiply(a: Array, b: Array, out: Array) -> None:
    out[...] = a @ b


def _add(a: Array, b: Array) -> None:
    a += b


def _measured(threads: int, budget: int, per_host: int) -> Cluster:
    multiply, add = jit(_multiply, threads=threads), jit(_add, threads=threads)
    memory = moving.zeros((budget // f32.itemsize,), f32)
    memory.fill(1)
    sizes = [budget // share for share in _SHARES]
    matrices = memory[: 3 * _PRODUCT**2].reshape(3, _PRODUCT, _PRODUCT)
    tasks = [functools.partial(multiply, *matrices)]
    for nbytes in (_LITTLE_BYTES, *sizes):
        pair = memory[: nbytes // (2 * f32.itemsize) * 2].reshape(2, -1)
        tasks.append(functools.partial(add, *pair))
    product, launch, *sums = _seconds(tasks, _sample_alone)
    # Both halves are read, and one is written.
    rates = [1.5 * nbytes / seconds for nbytes, seconds in zip(sizes, sums, strict=True)]
    far, near = rates[-1], max(rates)
    cached = [size for size, rate in zip(sizes, rates, strict=True) if rate**2 >= near * far]
    rank, count = world.rank(), world.size()
    first = rank - rank % per_host
    within = _link(memory, range(first, min(first + per_host, count)), 1) if per_host > 1 else None
    between = _link(memory, range(count), per_host) if per_host < count else None
    unused = within or between or Link(0.0, _rounded(far))
    return Cluster(
        devices=count,
        devices_per_host=per_host,
        memory=budget,
        flops=_rounded(2 * _PRODUCT**3 / product),
        memory_bandwidth=_rounded(far),
        cache=max(cached),
        cache_bandwidth=_rounded(near),
        launch=_rounded(launch),
        within_host=within or unused,
        between_hosts=between or unused,
    )


def _link(memory: Array, ring: range, shift: int) -> Link:
    """Each rank sends to the one that is `shift` further round its ring."""
    position = ring.index(world.rank())
    target, source = (ring[(position + step) % len(ring)] for step in (shift, -shift))
    pairs = memory.view(np.uint8)[: memory.nbytes // (2 * _MESSAGE_BYTES) * 2 * _MESSAGE_BYTES]
    # Gradients are rarely in the cache, so the messages come from all over the memory.
    buffers = itertools.cycle(pairs.reshape(-1, 2, _MESSAGE_BYTES))

    def exchange(nbytes: int) -> None:
        outgoing, incoming = next(buffers)[:, :nbytes]
        moving.exchange(outgoing, target, incoming, source)

    tasks = [functools.partial(exchange, nbytes) for nbytes in (_LITTLE_BYTES, _MESSAGE_BYTES)]
    latency, long = _seconds(tasks, _sample_together)
    return Link(_rounded(latency), _rounded(_MESSAGE_BYTES / max(long - latency, long / 2)))


def _seconds(tasks: Sequence[_Task], sample: Callable[[_Task], float]) -> list[float]:
    """The usual time of each task, on the rank that is slowest at it."""
    for task in tasks:
        task()
    rounds = [[sample(task) for task in tasks] for _ in range(_ROUNDS)]
    own = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
    return [max(times) for times in zip(*world.gather(own), strict=True)]


def _sample_alone(task: _Task) -> float:
    world.agree("measuring the cluster", "")
    task()  # this brings its arrays into the cache, if they fit
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _SAMPLE_SECONDS or not count:
        task()
        count += 1
    return elapsed / count


def _sample_together(task: _Task) -> float:
    """Of a task that all ranks must do equally often."""
    world.agree("measuring the cluster", "")
    task()
    count = math.ceil(_SAMPLE_SECONDS / 2 / max(world.gather(_mean_seconds(task, 1))))
    return _mean_seconds(task, count)


def _mean_seconds(task: _Task, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        task()
    return (time.perf_counter() - start) / count


def _rounded(x: float) -> float:
    return float(f"{x:.3g}")
