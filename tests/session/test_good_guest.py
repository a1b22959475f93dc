"""Sharing a process and a machine: threads, `fork`, CPU limits and memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from session import guest_scenarios
from support.onnx_models import assert_matches, model, node, normal, single

import sorus
from sorus.executable import limits


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    nodes = [
        node("Transpose", "x", "t"),
        node("MatMul", "x t", "scores"),
        node("Tanh", "scores", "weights"),
        node("MatMul", "weights x"),
    ]
    path = tmp_path_factory.mktemp("guest") / "model.onnx"
    onnx.save(model(nodes, {"x": ["n", 64]}), path)
    sorus.InferenceSession(path)  # So that each scenario finds it in the cache.
    return path


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in guest_scenarios.SCENARIOS])
def test_in_a_new_process(path, name):
    command = [sys.executable, guest_scenarios.__file__, name, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_concurrent_calls_keep_their_results_and_errors_apart():
    table, weight = normal(50, 64), normal(64, 96) / 8
    nodes = [node("Gather", "table ids", "rows"), node("MatMul", "rows w", "p"), node("Tanh", "p")]
    constants = {"table": table, "w": weight}
    session = sorus.InferenceSession(model(nodes, {"ids": (np.int64, ["n"])}, "y", constants))
    expected = np.tanh(table @ weight)

    def call(number):
        ids = np.random.default_rng(number).integers(0, 50, 1 + number * 37 % 2000)
        if number % 5:
            assert_matches(session.run(None, {"ids": ids})[0], expected[ids], atol=1e-5)
        else:
            ids[-1] = 1000 + number
            with pytest.raises(sorus.SorusError, match=f"index {1000 + number} "):
                session.run(None, {"ids": ids})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(300)))


def test_concurrent_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path))

    def compile_and_run(width):
        x, weight = normal(3, 8), normal(8, width)
        session = sorus.InferenceSession(single("MatMul", {"x": ["n", 8]}, {"w": weight}))
        assert_matches(session.run(None, {"x": x})[0], x @ weight, atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compile_and_run, [1, 5, 5, 20]))


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Puts the process, with 16 CPUs, in a made-up hierarchy."""

    def enter(membership, files):
        (tmp_path / "membership").write_bytes(os.fsencode(membership))
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)))
    return enter


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b:c", {"a/cpu.max": "300000 100000", "a/b:c/cpu.max": "800000 100000"}, 3),
        ("0::/a", {"sibling/cpu.max": "100000 100000"}, 16),
        ("0::/caf\udce9", {"caf\udce9/cpu.max": "200000 100000"}, 2),
        ("5:memory:/x\n4:cpu,cpuacct:/job\n0::/", version_1("cpu,cpuacct/job", 500_000), 5),
        ("4:cpu:/", version_1("cpu", -1), 16),
        # A container sees the host's path, but has its own group mounted as the root.
        ("4:cpu:/docker/1f", version_1("cpu", 200_000), 2),
    ],
)
def test_cpu_quota(cgroup, membership, files, cpus):
    cgroup(membership, files)
    assert limits.available_cpus() == cpus


def test_no_cgroups(cgroup):
    assert limits.available_cpus() == 16


@pytest.mark.parametrize(
    ("membership", "name"),
    [("0::/job", "memory.max"), ("3:memory:/", "memory/memory.limit_in_bytes")],
)
def test_a_call_beyond_the_memory_limit_is_refused(path, cgroup, membership, name):
    cgroup(membership, {name: 8 << 20})
    session = sorus.InferenceSession(path, threads=1)
    with pytest.raises(sorus.SorusError, match="out of memory"):
        session.run(None, {"x": guest_scenarios.X})
    guest_scenarios.check(session)
