"""The disk cache, as a session uses it."""

import dataclasses
import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import onnx
import pytest
from support.onnx_models import assert_matches, normal, single

import sorus
from sorus import compiler, loading
from sorus.executable import cache, entry_file

SIZE = 25_000
NBYTES = 4 * SIZE
X = normal(SIZE, seed=100)
#: `python -c OPEN MODEL` prints the last weight.
OPEN = f"""
import sys, numpy, sorus
session = sorus.InferenceSession(sys.argv[1])
print(session.run(None, dict(x=numpy.zeros({SIZE}, "f")))[0][-1])
"""


def adder(seed):
    return single("Add", {"x": [SIZE]}, {"w": normal(SIZE, seed=seed)})


def check(session, seed):
    assert_matches(session.run(None, {"x": X})[0], X + normal(SIZE, seed=seed))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    loading.runtime()  # Or else the first test alone would find its entry.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Opens a model, checks its answer, and says whether the compiler ran."""
    calls, optimize = [], compiler.optimize
    monkeypatch.setattr(compiler, "optimize", lambda *args: calls.append(optimize(*args)))

    def open_and_check(source, seed=0):
        calls.clear()
        check(sorus.InferenceSession(source), seed)
        return bool(calls)

    return open_and_check


def largest(folder):
    return max(folder.iterdir(), key=lambda path: path.stat().st_size)


def rewrite(path, content):
    """Keeping the size and the time, as `cp -p` and reproducible builds do."""
    status = os.stat(path)
    assert len(content) == status.st_size
    Path(path).write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_the_key_is_the_content(compiles):
    onnx.save(adder(0), "model.onnx")
    assert compiles("model.onnx")
    assert not compiles("model.onnx")
    assert not compiles(shutil.copy("model.onnx", "copy.onnx"))
    assert not compiles(adder(0))
    rewrite("model.onnx", adder(1).SerializeToString())
    assert compiles("model.onnx", seed=1)
    assert not compiles("copy.onnx")


def test_the_key_covers_external_data(compiles):
    onnx.save(adder(0), "model.onnx", save_as_external_data=True, location="data")
    assert compiles("model.onnx")
    assert not compiles("model.onnx")
    rewrite("data", normal(SIZE, seed=1).tobytes())
    assert compiles("model.onnx", seed=1)
    os.remove("data")
    with pytest.raises(sorus.SorusError, match=r"'data'.* does not exist"):
        compiles("model.onnx")


@pytest.mark.parametrize(
    "change", [{"cpu": "other"}, {"features": frozenset({"other"})}, {"l2_bytes": 1}]
)
def test_the_key_covers_the_cpu(compiles, monkeypatch, change):
    assert compiles(adder(0))
    other = dataclasses.replace(cache.host_target(), **change)
    monkeypatch.setattr(cache, "host_target", lambda: other)
    assert compiles(adder(0))


def test_the_key_covers_the_version(tmp_path):
    package = shutil.copytree(Path(sorus.__file__).parent, tmp_path / "sorus")

    def key():  # With -c, the copy in the current folder is the one imported.
        code = "from sorus.executable import cache; print(cache.key_of('x'))"
        return subprocess.check_output([sys.executable, "-B", "-c", code])

    before = key()
    assert key() == before
    text = (package / "__init__.py").read_text()
    (package / "__init__.py").write_text(text.replace(sorus.__version__, "99.0"))
    assert key() != before


def flipped(position):
    def flip(data):
        data[position] ^= 1
        return data

    return flip


DAMAGE = {
    "empty": lambda data: b"",
    "half": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "longer": lambda data: data + b"\0",
    "weight": flipped(0),
    "code": flipped(NBYTES + 200),
    "count": flipped(-16),
    "checksum": flipped(-1),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_rebuilt(compiles, folder, kind):
    compiles(adder(0))
    entry = largest(folder)
    entry.write_bytes(DAMAGE[kind](bytearray(entry.read_bytes())))
    assert compiles(adder(0))
    assert not compiles(adder(0))


def test_every_entry_may_be_lost_or_be_a_pipe(compiles, folder):
    compiles(adder(0))
    for entry in list(folder.iterdir()):
        entry.unlink()
        assert compiles(adder(0))
        entry.unlink()
        os.mkfifo(entry)
        assert compiles(adder(0))
    assert not compiles(adder(0))


def test_an_entry_under_another_name_is_rebuilt(compiles, folder):
    compiles(adder(1), seed=1)
    other = largest(folder).rename("other")
    compiles(adder(0))
    other.replace(largest(folder))
    assert compiles(adder(0))


def test_an_entry_of_another_user_is_not_run(compiles, folder, monkeypatch):
    compiles(adder(0))
    if os.geteuid() == 0:
        os.chown(largest(folder), 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert compiles(adder(0))


def test_a_session_outlives_its_entry_and_its_model(folder, monkeypatch):
    monkeypatch.setattr(entry_file, "_MAX_COPIED", 0)  # So that the entry is mapped.
    onnx.save(adder(0), "model.onnx")
    cold, warm = (sorus.InferenceSession("model.onnx") for _ in range(2))
    Path("model.onnx").write_bytes(b"")
    shutil.rmtree(folder)
    check(cold, 0)
    check(warm, 0)


def test_a_model_that_changes_while_compiling_leaves_no_entry(folder, monkeypatch):
    onnx.save(adder(0), "model.onnx")
    os.utime("model.onnx", (0, 0))
    optimize = compiler.optimize
    monkeypatch.setattr(
        compiler, "optimize", lambda module: (onnx.save(adder(1), "model.onnx"), optimize(module))
    )
    with pytest.raises(sorus.SorusError, match="changed while it was being compiled"):
        sorus.InferenceSession("model.onnx")
    assert not list(folder.iterdir())


def test_a_process_killed_while_writing_leaves_no_entry(compiles, folder):
    onnx.save(adder(0), "model.onnx")
    dying = f"""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({NBYTES // 2}, {NBYTES // 2}))
"""
    assert subprocess.run([sys.executable, "-B", "-c", dying + OPEN, "model.onnx"]).returncode < 0
    partial = largest(folder)
    assert (partial.suffix, partial.stat().st_size) == (".partial", NBYTES // 2)
    assert compiles("model.onnx")
    assert partial.exists()  # For all that others know, it is still being written.
    os.utime(partial, (0, time.time() - 2 * 3600))
    compiles(adder(1), seed=1)
    assert not partial.exists()


def test_processes_fill_one_cache_at_once(compiles, folder):
    onnx.save(adder(0), "model.onnx")
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", OPEN, "model.onnx"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    answers = [np.float32(process.communicate()[0]) for process in processes]
    assert answers == [normal(SIZE)[-1]] * 3
    assert {path.suffix for path in folder.iterdir()} == {".entry"}
    assert not compiles("model.onnx")


def test_the_least_recently_used_entries_go(compiles, folder, monkeypatch):
    most = int(2.7 * NBYTES)
    monkeypatch.setenv("SORUS_CACHE_LIMIT", str(most))
    folder.mkdir()
    (folder / "notes.txt").write_text("not ours")
    for seed in 0, 1, 0, 2:
        for path in folder.iterdir():  # A file system's clock is coarse.
            os.utime(path, (0, path.stat().st_mtime - 10))
        compiles(adder(seed), seed)
    assert sum(path.stat().st_size for path in folder.glob("*.entry")) <= most
    assert [compiles(adder(seed), seed) for seed in (0, 2, 1)] == [False, False, True]
    assert (folder / "notes.txt").exists()


def test_a_crowded_cache_is_seldom_listed_and_keeps_its_limit(folder, monkeypatch):
    most, listings, entries = 2 << 20, [], cache.entries
    monkeypatch.setenv("SORUS_CACHE_LIMIT", str(most))
    monkeypatch.setattr(cache, "entries", lambda: listings.append(None) or entries())
    for number in range(200):
        cache.store(cache.key_of(str(number)), lambda: [[b"small"]])
    assert len(listings) < 70
    for number in range(8):
        cache.store(cache.key_of("large", str(number)), lambda: [[bytes(most // 5)]])
        assert sum(entry.nbytes for entry in entries()) <= most


def test_a_model_over_the_limit_runs_and_evicts_nothing(compiles, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_LIMIT", str(2 * NBYTES))
    compiles(adder(0))
    weight = normal(3, SIZE)
    session = sorus.InferenceSession(single("Add", {"x": [SIZE]}, {"w": weight}))
    assert_matches(session.run(None, {"x": X})[0], X + weight)
    assert not compiles(adder(0))


def test_a_limit_of_zero_keeps_nothing(compiles, folder, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_LIMIT", "0")
    assert compiles(adder(0))
    assert not list(folder.glob("*"))


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("", 4 * 2**30),
        ("1000", 1000),
        ("500M", 500 * 2**20),
        (" 1.5 gb ", 3 * 2**29),
        ("2KiB", 2048),
    ],
)
def test_limit_spellings(monkeypatch, text, nbytes):
    monkeypatch.setenv("SORUS_CACHE_LIMIT", text)
    assert cache.limit() == nbytes


@pytest.mark.parametrize("text", ["-1", "1,5G", "lots", "9" * 400])
def test_bad_limit(monkeypatch, text):
    monkeypatch.setenv("SORUS_CACHE_LIMIT", text)
    with pytest.raises(sorus.SorusError, match="SORUS_CACHE_LIMIT must be a size"):
        sorus.InferenceSession(adder(0))


def test_an_unwritable_cache_only_warns(compiles, folder):
    folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="can't write to its cache.*SORUS_CACHE_DIR"):
        assert compiles(adder(0))


def test_pieces_that_straddle_huge_pages_come_back_whole():
    data, page = np.random.default_rng(0).bytes(5 << 20), 2 << 20
    contents = [[data[:5], b"", data[: page - 5]], [], [data, data[:7]], [data[:page]]]
    sections = cache.in_memory(contents)
    assert [x.tobytes() for x in sections] == [b"".join(pieces) for pieces in contents]


def test_a_full_disk_only_warns(compiles, folder, monkeypatch):
    write = entry_file.write

    def write_until_full(file, key, contents):
        write(file, key, contents)
        if key:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(entry_file, "write", write_until_full)
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert compiles(adder(0))
    assert not list(folder.iterdir())


def test_a_cached_hub_model_needs_no_request(compiles, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--owner--repo", "c" * 40
    snapshot = repository / "snapshots" / commit / "onnx"
    snapshot.mkdir(parents=True)
    onnx.save(adder(0), snapshot / "model.onnx", save_as_external_data=True, location="data")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert compiles("hf://owner/repo/onnx/model.onnx")
    assert not compiles("hf://owner/repo/onnx/model.onnx")
