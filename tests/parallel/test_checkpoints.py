import copy
import json
import os
import pathlib
import resource
import signal
import struct
import sys
import tracemalloc
import zlib

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support.mpi import launch, needs_mpi, on_ranks
from support.spread import random_regions

import sorus
from sorus import load_checkpoint, optim, parallel, save_checkpoint
from sorus.checkpoints import headers
from sorus.executable.resident import Resident
from sorus.mpi import world
from sorus.parallel import arrays


def run_of(seed):
    rng = sorus.random.Generator(seed)
    w = rng.normal(size=(7, 9), dtype=np.float32)
    model = {"in": w, "out": w, "gain": rng.normal(size=(3, 2, 5)).astype(ml_dtypes.bfloat16)}
    opt = optim.Adam(model)
    opt.step(model, model)
    return {"model": model, "opt": opt, "rng": rng, "epoch": seed, "none": np.zeros((0, 2))}


def scattered(seed):
    run, rng = parallel.distribute(run_of(seed)), np.random.default_rng(seed)
    for x in [*run["model"].values(), run["opt"].state["in"]["exp_avg"]]:
        x._redistribute(random_regions(rng, x.shape, world.size()))
    return run


def assert_is(run, seed):
    def contents(tree):
        found = sorus.compiled.trees.named_leaves(tree).items()
        return {
            name: (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x
            for name, (x, _, _) in found
        }

    assert contents(parallel.gather(run)) == contents(run_of(seed))


def header_of(path):
    contents = path.read_bytes()
    start = 8 + struct.unpack("<Q", contents[:8])[0]
    return json.loads(contents[8:start]), start


def check_bad_loads(folder):
    run = scattered(4)
    for name, message in [
        ("flipped", r"flipped' is damaged: .*\] doesn't match its checksum"),
        ("cut", "truncated"),
        ("plain" if world.rank() else "nowhere", "on rank 0: can't read"),
        ("plain" if world.rank() else "run", "different checkpoints"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            load_checkpoint(folder / name, run)
    with pytest.raises(sorus.SorusError, match=r"none: float64\[0, 2\] in the file, float64\[4\]"):
        load_checkpoint(folder / "run", run | {"none": parallel.distribute(np.ones(4))})
    assert_is(run, 4)


def check_bad_saves(folder):
    run, path = scattered(5), folder / "run"
    with pytest.raises(sorus.SorusError, match=r"the path is .* on rank 1"):
        save_checkpoint(folder / f"run{world.rank()}", run)
    with pytest.raises(sorus.SorusError, match="1 is missing on rank 0"):
        save_checkpoint(path, [run, 1][: world.rank() + 1])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000 if world.rank() else limits[0], limits[1]))
    with pytest.raises(sorus.SorusError, match=r"on rank 1: can't write .* too large"):
        save_checkpoint(path, run)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    world.communicator().Barrier()
    assert not list(folder.glob(".*"))


def check_no_rank_holds_a_whole_array(path):
    x = parallel.from_local(np.arange(1e6).reshape(500, 2000))
    tracemalloc.start()
    save_checkpoint(path, [x])
    x._redistribute([(((0, 1000),), ((i, i + 1000),)) for i in (0, 1000)])
    x[...] = 0
    load_checkpoint(path, [x])
    assert tracemalloc.get_traced_memory()[1] < x.local.nbytes / 2
    tracemalloc.stop()
    np.testing.assert_array_equal(x.numpy().ravel(), np.arange(2e6) % 1e6)


def save_and_be_killed(folder):
    headers.PIECE_BYTES, path = 64, pathlib.Path(folder, "run")
    save_checkpoint(path, scattered(1))
    run = scattered(2)
    if world.rank() == 1:
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    save_checkpoint(path, run)


def resume(folder):
    headers.PIECE_BYTES, folder = 1 << 19, pathlib.Path(folder)
    assert_is(load_checkpoint(folder / "plain", scattered(0)), 3)
    assert_is(run := load_checkpoint(folder / "run", scattered(0)), 1)
    check_bad_loads(folder)
    save_checkpoint(folder / "run", run)
    check_bad_saves(folder)
    check_no_rank_holds_a_whole_array(folder / "large")
    save_checkpoint(folder / "uneven", {"x": run["model"]["in"], "seen": world.rank()})
    save_checkpoint(folder / "replicated", run_of(6))
    if world.rank() == 1:
        save_checkpoint(folder / "alone", run_of(7))


@needs_mpi
def test_a_killed_job_of_three_resumes_on_two_ranks_and_on_one(tmp_path):
    path = tmp_path / "run"
    code = f"import runpy; runpy.run_path({__file__!r})['save_and_be_killed']({str(tmp_path)!r})"
    assert launch(3, "-c", code, check=False).returncode
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    assert_is(load_checkpoint(path, run_of(0)), 1)

    # The format as docs/clusters.md has it, read without Sorus. Each element is there once.
    header, start = header_of(path)
    tensors, index = safetensors.numpy.load_file(path), json.loads(header["__metadata__"]["arrays"])
    total = np.zeros(index["model.in"]["shape"], np.float32)
    for key, box, checksum in index["model.in"]["pieces"]:
        total[tuple(slice(*pair) for pair in box)] += tensors[key]
        assert checksum == f"{zlib.crc32(tensors[key].tobytes()):08x}"
    np.testing.assert_array_equal(total, run_of(1)["model"]["in"])
    assert index["model.in"] == index["model.out"]

    contents = bytearray(path.read_bytes())
    (tmp_path / "cut").write_bytes(contents[: start + header["2.0"]["data_offsets"][0]])
    contents[-1] ^= 1
    (tmp_path / "flipped").write_bytes(contents)
    save_checkpoint(tmp_path / "plain", run_of(3))
    path.chmod(0o440)
    assert on_ranks(2, resume, str(tmp_path)).count("the ranks differ in seen,") == 1
    assert path.stat().st_mode & 0o777 == 0o440
    for name, seed in [("run", 1), ("replicated", 6), ("alone", 7)]:
        assert_is(load_checkpoint(tmp_path / name, scattered(0)), seed)


def test_no_flipped_bit_changes_what_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(headers, "PIECE_BYTES", 8)
    path = tmp_path / "run"
    save_checkpoint(path, {"w": parallel.distribute(np.arange(1, 5, dtype="f4")), "epoch": 7})
    whole, start = path.read_bytes(), header_of(path)[1]
    for i in [*range(len(whole[:start].rstrip())), *range(start, len(whole))]:
        path.write_bytes(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        tree, want = {"w": np.zeros(4, "f4"), "epoch": 0}, ([1, 2, 3, 4], 7)
        try:
            load_checkpoint(path, tree)
        except sorus.SorusError:
            want = [0, 0, 0, 0], 0
        assert (tree["w"].tolist(), tree["epoch"]) == want


def test_planning_loads_nothing_and_overwrites_nothing(tmp_path):
    save_checkpoint(path := tmp_path / "run", run_of(1))
    with arrays.without_elements():
        run = load_checkpoint(path, parallel.distribute(run_of(0)))
        with pytest.raises(sorus.SorusError, match="no elements"):
            save_checkpoint(path, run)
    assert run["epoch"] == 1
    assert_is(load_checkpoint(path, run_of(0)), 1)


class Elsewhere(Resident):
    __module__ = "sorus"

    def __init__(self, x):
        self.shape, self.dtype, self._elements = x.shape, x.dtype, x.copy()

    def numpy(self):
        return self._elements.copy()

    def __setitem__(self, index, values):
        self._elements[index] = values

    def _zeros(self, dtype):
        return Elsewhere(np.zeros(self.shape, dtype))


@pytest.mark.parametrize("beside", [np.ones(2), parallel.distribute(np.ones(2))])
def test_other_residents_are_saved_and_loaded_whole(tmp_path, beside):
    want = np.arange(6).reshape(2, 3)
    save_checkpoint(tmp_path / "run", [Elsewhere(want), beside])
    load_checkpoint(tmp_path / "run", [x := Elsewhere(0 * want), copy.copy(beside)])
    np.testing.assert_array_equal(x.numpy(), want, strict=True)
