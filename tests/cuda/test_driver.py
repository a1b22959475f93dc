"""The driver layer and the real cuda-bindings, against a fake libcuda."""

import ctypes
import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import cuda, fake_cuda
from support.ir import program
from support.onnx_models import normal, single

import sorus
from sorus import loading
from sorus.errors import ExecutionError, InputError, UnsupportedError
from sorus.executable.cuda import cubins, devices, driver, regions


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path))


@pytest.fixture
def fake():
    with fake_cuda.installed(gpus=2) as installed:
        yield installed


def branches(x, y):
    a, b = np.cumprod(x), np.cumsum(y)
    return a.sum() * b, np.concatenate([a, y[2:]])


def assert_like_numpy(compiled, *arrays):
    for actual, expected in zip(compiled(*arrays), branches(*map(np.asarray, arrays)), strict=True):
        np.testing.assert_allclose(np.asarray(actual), expected, 1e-5, 1e-6)


def test_a_region_becomes_a_graph_whose_nodes_follow_the_addresses(fake):
    compiled = sorus.jit(branches, device="cuda:1")
    x, y, z = (sorus.cuda.to_device(normal(6, seed=seed), "cuda:1") for seed in range(3))
    assert_like_numpy(compiled, x, y)
    launches = fake.calls["cuLaunchKernel"]
    assert launches >= 4 and not fake.live("graph")
    assert_like_numpy(compiled, x, y)
    (graph,) = fake.live("executable")
    assert len(graph.runs) == launches and graph.after.count([]) >= 2 and graph.context == 2
    fake.calls.clear()
    # Both calls are queued before either runs, so an update must not reach the earlier one.
    first, second = compiled(x, y), compiled(x, z)
    assert not fake.calls["cuEventQuery"], "nothing here needs the host to wait"
    assert_like_numpy(lambda *_: first, x, y)
    assert_like_numpy(lambda *_: second, x, z)
    assert fake.calls["cuGraphLaunch"] == 2 and not fake.calls["cuLaunchKernel"]
    assert 0 < fake.calls["cuGraphExecKernelNodeSetParams"] < 2 * launches
    with pytest.raises(InputError, match="is on cuda:0, but the program runs on cuda:1"):
        compiled(sorus.cuda.to_device(x), y)


def test_graphs_are_bounded_and_go_with_their_program(fake, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_GRAPHS", 2)
    compiled = sorus.jit(branches, device="cuda")
    with cuda.as_graphs():
        for n in 5, 4, 3, 2, 0, 4:
            assert_like_numpy(compiled, normal(n), normal(n + 2))
    sorus.cuda.synchronize()
    assert len(fake.live("executable")) == 1 + 2, "one for the first, fixed size"
    assert fake.calls["cuGraphNodeSetEnabled"], "empty arrays give empty grids"
    del compiled
    gc.collect()
    sorus.cuda.release_memory()
    assert not any(map(fake.live, ["graph", "executable", "module"])) and not fake.memory
    assert len(fake.live("event")) == 2


def test_a_counted_loop_replays_one_graph_and_never_waits(fake):
    def scan(xs, h):
        for x in xs:
            h = np.cumsum(h * x)[::-1] / h.sum()
        return h

    xs, h = np.abs(normal(40, 3)) + 1, np.ones(3, np.float32)
    result = sorus.jit(scan, device="cuda")(*sorus.cuda.to_device([xs, h]))
    assert fake.calls["cuGraphLaunch"] == 39 and not fake.calls["cuEventQuery"]
    assert fake.calls["cuGraphExecKernelNodeSetParams"] == 38
    np.testing.assert_allclose(result.numpy(), scan(xs, h), 1e-4)


def test_copies_wait_before_they_reuse_pinned_memory(monkeypatch):
    monkeypatch.setattr(driver, "_STAGING_BYTES", 1000)
    with fake_cuda.installed():
        arrays = [normal(n, seed=n) for n in (1, 100, 240, 0, 2000, 7, 251)]
        for x, moved in zip(arrays, sorus.cuda.to_device(arrays.copy()), strict=True):
            np.testing.assert_array_equal(moved.copy().numpy(), x)


def test_memory_is_reused_and_exhaustion_is_an_error():
    with fake_cuda.installed(memory=1 << 20) as fake:
        for _ in range(3):
            sorus.cuda.to_device(np.zeros(600_000, np.uint8))
        assert fake.calls["cuMemAlloc"] == 1
        kept = sorus.cuda.to_device(np.ones(900_000, np.uint8))
        outer = sorus.jit(lambda x: x[:, None] * x, device="cuda")
        with pytest.raises(ExecutionError, match="out of memory: can't allocate 4,000,000 bytes"):
            outer(normal(1000))
        assert outer(np.float32([2])) == 4 and kept.numpy().all()


class Tensor:
    """Another library's, whose work is on the legacy stream."""

    def __init__(self, fake, array):
        self.fake, self.array, self.device = fake, array, array._device

    def queue(self, work):
        with self.device:
            self.fake.stream(fake_cuda.LEGACY_STREAM).work.append(work)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        with self.device:
            self.device.order(fake_cuda.LEGACY_STREAM, stream)
        return self.array.__dlpack__(stream=-1)


def test_dlpack_orders_the_streams_both_ways(fake):
    session = sorus.InferenceSession(single("Neg", {"x": [4]}), device="cuda")
    theirs, x, seen = Tensor(fake, sorus.cuda.to_device(normal(4))), normal(4, seed=1), normal(4)
    sorus.cuda.synchronize()
    theirs.queue(lambda: ctypes.memmove(theirs.array._memory.address, x.ctypes.data, 16))
    (y,) = session.run(None, {"x": theirs})
    np.testing.assert_array_equal(y.numpy(), -x)

    (y,) = session.run(None, {"x": y})
    capsule, address = y.__dlpack__(stream=None), y._memory.address
    theirs.queue(lambda: ctypes.memmove(seen.ctypes.data, address, 16))
    del y, capsule
    # The consumer has let go, but its work is only queued, so the memory must not be reused yet.
    others = [sorus.cuda.to_device(np.zeros(4, np.float32)) for _ in range(8)]
    assert not any(other.numpy().any() for other in others)
    sorus.cuda.release_memory()
    np.testing.assert_array_equal(seen, x)
    with pytest.raises(InputError, match="not in the memory of cuda:0"):
        sorus.cuda.from_dlpack(x)


def test_threads_share_a_program(fake):
    compiled = sorus.jit(branches, device="cuda")

    def work(seed):
        assert_like_numpy(compiled, normal(5, seed=seed), normal(5, seed=seed + 9))
        assert not fake.stack

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(9)))
    assert len(fake.live("executable")) == 1


def test_ctrl_c_ends_a_wait_and_leaves_no_stale_error(fake, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    pick = sorus.jit(lambda x, i: x[i], device="cuda")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(time, "sleep", interrupt)
        patch.setattr(fake, "is_stuck", True)
        pick(normal(3), np.array([7]))
    assert pick(normal(3), np.array([2])) == normal(3)[2]


def test_a_profile_is_timed_by_events(fake):
    module = program("%x: f32[3]", "%y: f32[3] = neg(%x)", "return(%y)")
    profile = np.zeros((1, 2), np.int64)
    loading.load_traced_on(loading.Gpu(0), module).run([normal(3)], profile)
    assert profile.tolist() == [[500_000, 1]]


def test_the_child_of_a_fork_is_refused(fake, monkeypatch):
    x = sorus.cuda.to_device(normal(2))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    for use in x.numpy, lambda: sorus.cuda.to_device(normal(2), "cuda:1"):
        with pytest.raises(UnsupportedError, match=r"child of a fork.*spawn"):
            use()


@pytest.mark.parametrize(
    ("hardware", "device", "message"),
    [
        ({"gpus": 0}, "cuda", "needs an NVIDIA GPU and its driver.*no CUDA-capable device"),
        ({"version": 12_040}, "cuda", "is for CUDA 12.4, and Sorus needs one for CUDA 13"),
        ({"capability": (7, 5)}, "cuda", "compute capability 7.5"),
        ({}, "cuda:1", "there is no cuda:1"),
        ({"shared": 50_000}, "cuda", "needs 60,000 bytes of shared memory"),
    ],
)
def test_unfit_hardware_is_named(hardware, device, message):
    with fake_cuda.installed(**hardware), pytest.raises(UnsupportedError, match=message):
        sorus.InferenceSession(single("Neg", {"x": [1]}), device=device)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, driver.__name__)
    with pytest.raises(UnsupportedError, match="needs the `cuda` extra"):
        sorus.jit(np.negative, device="cuda")(normal(1))


def test_the_launch_fits_what_triton_compiles():
    module = program("%x: f32[n, 64]", "%y: f32[n, 64] = neg(%x)", "return(%y)")
    (kernel,) = cuda.plan_of(module).kernels
    ptx = cuda.check_cubin(kernel, 80).asm["ptx"]
    entry, _, body = ptx.partition(".visible .entry kernel(")[2].partition(")")
    assert entry.count(".param") == entry.count(".param .u64") == len(kernel.types) + 2
    assert f".reqntid {cubins.WARP * kernel.warps}" in body
    assert "ld.global.v4" in body and "st.global.v4" in body, "the hints allow vectors"


_WARM_START = """
import sys, sorus
try:
    sorus.InferenceSession(sys.argv[1], device="cuda")
except sorus.SorusError as error:
    print(error)
from support import fake_cuda
with fake_cuda.installed(compiles=True) as fake:
    sorus.InferenceSession(sys.argv[1], device="cuda")
    print(fake.calls["cuModuleLoadData"], {"triton", "onnx", "sorus.compiler"} & set(sys.modules))
"""


def test_a_warm_start_imports_no_compiler(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(single("Concat", {"x": [2], "z": [3]}, axis=0).SerializeToString())
    with fake_cuda.installed(compiles=True):
        sorus.InferenceSession(path, device="cuda")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _WARM_START, path]
    refusal, loaded = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert "needs an NVIDIA GPU and its driver" in refusal
    assert loaded == "2 set()"
