import os
import sys
import timeit
from unittest import mock

import numpy as np
import pytest
from support.mpi import needs_mpi, on_ranks
from support.spread import resident_megabytes

import sorus
from sorus.mpi import world
from sorus.parallel import measuring


def measure_on_two_hosts():
    with mock.patch("os.uname", return_value=os.uname_result(["", "aab"[world.rank()], *"   "])):
        cluster = measuring.measure(1, budget=1 + world.rank())
        with mock.patch.object(measuring, "_measured", side_effect=AssertionError):
            assert measuring.measure(1, budget=1 + world.rank()) == cluster
    assert world.gather(cluster) == [cluster] * 3
    assert (cluster.devices, cluster.devices_per_host) == (3, 2)
    assert cluster.within_host != cluster.between_hosts


@needs_mpi
def test_all_ranks_get_the_same_and_get_it_again():
    on_ranks(3, measure_on_two_hosts)


def test_one_rank_finds_the_rate_of_its_products_and_gives_the_memory_back(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path))
    product, x = sorus.jit(lambda x: x @ x, threads=1), np.ones((400, 400), np.float32)
    product(x)
    before = resident_megabytes()
    cluster = measuring.measure(1)
    assert resident_megabytes() - before < 16
    # Wide enough for a busy machine, but not for a wrong unit or a timed compile.
    seconds = timeit.timeit(lambda: product(x), number=20) / 20
    assert 0.1 < cluster.flops * seconds / (2 * 400**3) < 10
    assert cluster.cache_bandwidth >= cluster.memory_bandwidth


@pytest.mark.parametrize(("hosts", "run"), [("aaaa", 4), ("aaabbbc", 3), ("abab", 1), ("abbb", 1)])
def test_neighbours_share_a_host(hosts, run):
    assert measuring._neighbours(hosts) == run


def test_a_memory_limit_is_shared_by_the_ranks_that_it_covers():
    gib = 1 << 30
    for job, share in [(12, 4), (60, 5)]:
        limits = [{"": 64 * gib, "job": job * gib, f"task{i}": 5 * gib} for i in range(4)]
        assert measuring._memory("aaab", limits) == share * gib - (256 << 20)
