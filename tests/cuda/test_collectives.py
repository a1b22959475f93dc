"""Collectives between GPUs, with threads for ranks, against the reference."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from support import cuda, fake_cuda
from support.fake_nccl import Nccl
from support.ir import assert_same, build, random_array, tensor
from support.ranks import on_threads

from sorus import loading
from sorus import primitives as P
from sorus.backends import reference
from sorus.compiled import variants
from sorus.errors import UnsupportedError
from sorus.executable.cuda import devices, nccl, transfers
from sorus.executable.interface import Form
from sorus.ir.dtypes import bf16, f32
from sorus.primitives.collectives import PEERS

ALL, PAIR, UNEVEN = (0, 1, 2), (2, 0), (3, 0, 1)


@pytest.fixture(autouse=True)
def _threads_for_ranks(monkeypatch, tmp_path):
    """Of the job, the backend needs only these."""
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path))
    peers = SimpleNamespace(
        gather=lambda x, group: PEERS.get().exchange(x, group), OverMpi=PEERS.get
    )
    monkeypatch.setattr(transfers, "peers", peers)
    monkeypatch.setattr(transfers, "world", SimpleNamespace(rank=lambda: PEERS.get().rank))


def collectives(rank, ops, x, halves):
    results, place = [], {"group": ALL, "member": rank}
    if rank in PAIR:
        pair = {"group": PAIR, "member": PAIR.index(rank)}
        results.append(ops.emit(P.all_gather, x, axis=0, sizes=(4, 4), **pair))
        results.append(ops.emit(P.broadcast_from, halves, root=1, **pair))
    ops.emit_all(P.send, [x], {"peer": (rank + 1) % 3, "tag": 5})
    y = ops.emit(P.receive, peer=(rank - 1) % 3, tag=5, dtype=f32, shape=x.shape)
    block = ops.emit(P.reduce_scatter, y, op="sum", axis=0, sizes=UNEVEN, **place)
    whole = ops.emit(P.all_gather, block, axis=0, sizes=UNEVEN, **place)
    total = ops.emit(P.all_reduce, ops.emit(P.neg, whole), op="sum", group=ALL)
    largest = ops.emit(P.all_reduce, halves, op="max", group=ALL)
    return [*results, ops.emit(P.neg, total), largest]


def check_rank(rank):
    def make():
        return build(functools.partial(collectives, rank), tensor(4, 2), tensor(3, dtype=bf16))

    inputs = [random_array((4, 2), f32, rank), random_array((3,), bf16, rank)]
    inputs[1][rank] = np.nan if rank == 1 else -np.inf
    expected = reference.run(make(), inputs)
    load = variants.on_gpu(loading.Gpu(rank)).loader
    entry = load(make(), [Form.ARRAY] * 2, [Form.ARRAY] * len(expected), ())
    for actual, wanted in zip(entry(*inputs), expected, strict=True):
        assert_same(actual, wanted, exact=False)


def test_in_the_interpreter(monkeypatch):
    monkeypatch.setattr(devices, "_opened", {(i, False): cuda.StrictDevice(i) for i in ALL})
    on_threads(3, check_rank)


def test_through_nccl(monkeypatch):
    with fake_cuda.installed(gpus=3) as driver:
        fake = Nccl(driver)
        monkeypatch.setattr(nccl, "_open", fake.library)
        monkeypatch.setattr(nccl, "library", functools.cache(nccl.library.__wrapped__))
        on_threads(3, check_rank)
    assert (fake.calls["ncclGetUniqueId"], fake.calls["ncclCommInitRank"]) == (2, 5)
    assert (fake.calls["ncclAllGather"], fake.calls["ncclAllReduce"]) == (2, 6)


def test_a_missing_nccl_is_named(monkeypatch):
    def missing(name):
        raise RuntimeError(name)

    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", missing)
    with pytest.raises(UnsupportedError, match="pip install nvidia-nccl"):
        nccl._open()
