import copy
import errno
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support.training import assert_identical

import sorus
from sorus import load_checkpoint, nn, optim, save_checkpoint
from sorus.ir.dtypes import ALL
from sorus.random import Generator


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def small(value):
    return {"w": np.full((2, 3), value, np.float32), "epoch": value}


def test_every_dtype_and_layout_is_restored_in_place(path):
    grid = np.arange(12).reshape(3, 4)
    tree = {dtype.name: grid.astype(dtype) for dtype in ALL}
    tree |= {"transposed": grid.T.copy().T, "strided": grid.copy()[:, ::-2], "empty": grid[:0]}
    tree |= {"swapped": grid.astype(">f4"), "point": np.array(np.nan), "é ✓": grid.copy()}
    save_checkpoint(path, tree)
    target = {name: np.zeros_like(x) for name, x in tree.items()}
    arrays = list(target.values())
    assert load_checkpoint(str(path), target) is target
    assert all(a is b for a, b in zip(arrays, target.values(), strict=True))
    assert_identical(target, tree)


class Progress:
    def __init__(self, epoch, best, window):
        self.epoch, self.best, self.window, self.title = epoch, best, window, f"epoch {epoch}"


def test_numbers_are_replaced_and_keep_the_type_they_were_saved_with(path):
    save_checkpoint(path, (Progress(7, np.float32(0.1), (True, 2**64 - 1)), 0.5))
    progress = Progress(0, float("inf"), (False, 0))
    same, last = load_checkpoint(path, (progress, 0))
    expected = {"epoch": 7, "best": np.float32(0.1), "window": (True, 2**64 - 1)}
    assert_identical((vars(progress), last), (expected | {"title": "epoch 0"}, 0.5))
    assert same is progress


def start(seed):
    rng = Generator(seed)
    w = rng.normal(size=(8, 8), dtype=np.float32)
    model = {"in": w, "out": w, "gain": np.ones(8, ml_dtypes.bfloat16)}
    options = {"schedule": optim.cosine_schedule(9), "accumulate": 2, "max_grad_norm": 1.0}
    opt = optim.AdamW(model, 0.1, loss_scale=optim.LossScale(64, 3), **options)
    return {"model": model, "opt": opt, "rng": rng, "batch": 0}


@sorus.jit
def train(model, opt, rng):
    x = rng.normal(size=(4, 8), dtype=np.float32)

    def loss(p):
        hidden = np.tanh(x @ p["in"]) * rng.bernoulli(0.8, x.shape)
        return np.mean((hidden @ p["out"] * p["gain"].astype(np.float32) - x) ** 2)

    mixed = sorus.mixed_precision(loss, np.float16)
    opt.step(model, sorus.grad(lambda p: opt.scale_loss(mixed(p)))(model))
    opt.lr *= 0.9


def test_a_resumed_run_equals_an_unbroken_one(path):
    def run_until(run, end):
        while run["batch"] < end:
            train(run["model"], run["opt"], run["rng"])
            run["batch"] += 1
        return run

    # The break falls in the middle of an accumulation and of a run of clean steps.
    save_checkpoint(path, run_until(start(0), 5))
    resumed = run_until(load_checkpoint(path, start(1)), 12)
    assert_identical(resumed, run_until(start(0), 12))
    assert resumed["opt"].steps == 6
    assert resumed["opt"].loss_scale.scale == 1024


def test_a_module_is_saved_under_the_names_of_its_state_dict_without_its_settings(path):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
    save_checkpoint(path, model)
    assert set(safetensors.numpy.load_file(path)) == {*model.state_dict(), "2.rng.state"}


def test_the_names_of_our_own_state_never_change(path):
    w = np.ones(1, np.float16)
    adam = optim.Adam({"w": w}, accumulate=2, loss_scale=optim.LossScale())
    save_checkpoint(
        path, {"a": adam, "s": optim.SGD([np.ones(1)], momentum=0.5), "r": Generator(0)}
    )
    shared = "_rate _updates grad_norm steps"
    of_adam = "_pending _summed loss_scale.clean_steps loss_scale.scale state.w.exp_avg"
    of_adam += " state.w.exp_avg_sq state.w.grad_sum state.w.rounding_error"
    assert set(safetensors.numpy.load_file(path)) == {
        *(f"a.{name}" for name in f"{shared} {of_adam}".split()),
        *(f"s.{name}" for name in f"{shared} state.0.momentum_buffer".split()),
        "r.state",
    }


def by_hand(**changes):
    """A file of format 1. Every later release must read it, so these bytes never change."""
    metadata = {"sorus_checkpoint": "1", "python_numbers": '["epoch"]', "crc32": "e703c615"}
    header = {
        "__metadata__": metadata | changes,
        "epoch": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
        "model.0": {"dtype": "F32", "shape": [1, 2], "data_offsets": [8, 16]},
        "model.1": {"dtype": "BF16", "shape": [1], "data_offsets": [16, 18]},
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + struct.pack("<qffH", 7, 1.5, -2, 0x4040)


def blank():
    return {"model": [np.zeros((1, 2), np.float32), np.zeros(1, ml_dtypes.bfloat16)], "epoch": 0}


def test_format_1_stays_readable(path):
    path.write_bytes(by_hand())
    model = [np.array([[1.5, -2]], np.float32), np.array([3], ml_dtypes.bfloat16)]
    assert_identical(load_checkpoint(path, blank()), {"model": model, "epoch": 7})


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (by_hand(sorus_checkpoint="3"), "format 3, .* up to 2: upgrade"),
        (by_hand()[:-1], "truncated"),
        (by_hand()[:-1] + b"A", "checksum"),
        (b"", "not a checkpoint"),
        (pickle.dumps(small(1)), "not a checkpoint"),
        (safetensors.numpy.save({"w": np.ones(2)}), "not a Sorus checkpoint"),
    ],
    ids=["newer", "truncated", "changed", "empty", "pickle", "foreign"],
)
def test_a_bad_file_is_explained(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(sorus.SorusError, match=f"run.safetensors.*{message}"):
        load_checkpoint(path, blank())


def test_no_cut_or_flipped_bit_goes_unnoticed(path):
    whole = by_hand()
    cuts = [whole[:i] for i in range(len(whole))]
    flips = [
        whole[:i] + bytes([whole[i] ^ bit]) + whole[i + 1 :]
        for i in range(len(whole))
        for bit in (1, 16)
    ]
    for contents in cuts + flips:
        path.write_bytes(contents)
        tree = blank()
        with pytest.raises(sorus.SorusError):
            load_checkpoint(path, tree)
        assert_identical(tree, blank())


def test_a_misfit_lists_every_difference_and_changes_nothing(path):
    names = ["fits", "shape", "dtype", "gone", "number", "frozen", "tied"]
    save_checkpoint(path, {name: np.ones(2) for name in names} | {"twin": np.full(2, 2.0), "n": 1})
    tree = {"fits": np.zeros(2), "shape": np.zeros((2, 1)), "dtype": np.zeros(2, np.float32)}
    tree |= {"new": np.zeros(3, np.int8), "number": 0, "frozen": np.zeros(2), "n": 0}
    tree["tied"] = tree["twin"] = np.zeros(2)
    tree["frozen"].flags.writeable = False
    before = copy.deepcopy(tree)
    with pytest.raises(sorus.SorusError) as caught:
        load_checkpoint(path, tree)
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "shape: float64[2] in the file, float64[2, 1] in the tree",
        "dtype: float64[2] in the file, float32[2] in the tree",
        "new: not in the file, int8[3] in the tree",
        "number: float64[2] in the file, a number in the tree",
        "gone: float64[2] in the file, not in the tree",
        "tied: tied to twin in the tree, but they differ in the file",
        "frozen is read-only",
    ]
    assert_identical(tree, before)


def cycle():
    tree = {"w": np.ones(1)}
    tree["parent"] = [tree]
    return tree


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"rng": np.random.default_rng(0)}, "rng .* use sorus.random"),
        ({"z": np.ones(1, complex)}, "z has the dtype complex128"),
        ({"names": np.array(["a"])}, "names has the dtype"),
        ({"n": 2**64}, "n is too large"),
        ({"a.b": 1, "a": {"b": 2}}, "both be named 'a.b'"),
        ({"__metadata__": 1}, "__metadata__"),
        (cycle(), "parent.0 contains itself"),
        ("model", "no arrays or numbers"),
    ],
)
def test_what_would_be_lost_is_refused(path, tree, message):
    with pytest.raises(sorus.SorusError, match=message):
        save_checkpoint(path, tree)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("action", [save_checkpoint, load_checkpoint])
def test_bad_paths_and_places(path, action):
    with pytest.raises(sorus.SorusError, match="No such file"):
        action(path / "missing", small(0))
    with pytest.raises(sorus.SorusError, match="is not a file"):
        action(path.parent, small(0))
    with pytest.raises(sorus.SorusError, match="must be a path"):
        action(small(0), path)
    with pytest.raises(sorus.SorusError, match="inside jit"):
        sorus.jit(lambda tree: action("unused", tree))(small(0))


def test_a_save_follows_a_link_and_keeps_the_permissions(path):
    link = path.with_name("latest")
    save_checkpoint(path, small(1))
    path.chmod(0o640)
    link.symlink_to(path)
    save_checkpoint(link, small(2))
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert_identical(load_checkpoint(path, small(0)), small(2))


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path):
    save_checkpoint(path, small(1))
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("os.fsync", side_effect=full), pytest.raises(sorus.SorusError, match="space"):
        save_checkpoint(path, small(2))
    assert list(path.parent.iterdir()) == [path]
    assert_identical(load_checkpoint(path, small(0)), small(1))


def test_the_data_reaches_the_disk_before_the_name_and_the_name_after(path):
    seen = []
    with mock.patch("os.fsync", lambda fd: seen.append((os.fstat(fd), path.exists()))):
        save_checkpoint(path, small(1))
    (data, was_there), (folder, is_there) = seen
    assert (data.st_size, was_there) == (path.stat().st_size, False)
    assert (folder.st_ino, is_there) == (path.parent.stat().st_ino, True)


#: The size limit stops the write halfway, and the signal that this raises waits for the kill.
KILLED = """
import resource, signal, sys, numpy as np
from sorus import save_checkpoint

def wait(*arguments):
    print("halfway", flush=True)
    signal.pause()

signal.signal(signal.SIGXFSZ, wait)
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
save_checkpoint(sys.argv[1], {"w": np.ones(100_000)})
"""


def test_a_kill_during_a_save_leaves_the_old_file_whole(path):
    save_checkpoint(path, small(1))
    with subprocess.Popen([sys.executable, "-c", KILLED, path], stdout=subprocess.PIPE) as child:
        said = child.stdout.readline()
        child.kill()
    assert (said, child.returncode) == (b"halfway\n", -signal.SIGKILL)
    assert [x.stat().st_size for x in path.parent.glob(".*.partial")] == [400_000]
    assert_identical(load_checkpoint(path, small(0)), small(1))
    save_checkpoint(path, small(2))
    assert_identical(load_checkpoint(path, small(0)), small(2))
