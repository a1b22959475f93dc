"""Where models and their external data come from."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub import errors as hub_errors
from support.onnx_models import assert_matches, imported, normal, single

from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.source import ModelSource

WEIGHTS = normal(2000)
COMMIT = "c" * 40


def adder():
    return single("Add", {"x": [2000]}, {"w": WEIGHTS})


def external_model(**entries):
    built = adder()
    weights = built.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    return built.SerializeToString()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def check_adds(load, source):
    assert_matches(load(source)({"x": WEIGHTS})[0], 2 * WEIGHTS)


def test_imports_nothing_heavy():
    code = "import sys, sorus.frontends.source; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "google.protobuf", "sorus.ir", "huggingface_hub"} & set(loaded)


def test_every_kind_of_source(load, tmp_path):
    data = adder().SerializeToString()
    path = write(tmp_path / "model.onnx", data)
    for source in (path, str(path), data, bytearray(data), memoryview(data), adder()):
        check_adds(load, source)
        assert ModelSource(source).model.digest() == hashlib.sha256(data).hexdigest()


def test_things_that_are_not_models(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, cause in [
        (tmp_path / "absent.onnx", "absent.onnx' does not exist"),
        (tmp_path, "is a directory"),
        (tmp_path / "pipe", "not a regular file"),
        ("a\0b", "null byte"),
        (3, "not int"),
        (None, "not NoneType"),
    ]:
        with pytest.raises(ModelError, match=cause):
            ModelSource(source)


@pytest.mark.parametrize("on_disk", [False, True])
def test_blob(tmp_path, on_disk):
    data = np.random.default_rng(0).bytes(700_001)
    with ModelSource(write(tmp_path / "file", data) if on_disk else data) as source:
        blob, offsets = source.model, range(0, 600_000, 7001)
        with ThreadPoolExecutor(4) as pool:
            digest = pool.submit(blob.digest)
            pieces = list(pool.map(lambda offset: blob.read(offset, 9999).tobytes(), offsets))
        assert pieces == [data[offset : offset + 9999] for offset in offsets]
        assert (blob.size, digest.result()) == (len(data), hashlib.sha256(data).hexdigest())
        with pytest.raises(ModelError, match="too short"):
            blob.read(700_000, 2)
    with pytest.raises(ModelError, match="closed"):
        blob.read(0, 1)


def test_files_are_closed(tmp_path):
    path, before = write(tmp_path / "model.onnx", b"x"), len(os.listdir("/proc/self/fd"))
    with ModelSource(path) as source:
        assert source.external("model.onnx") is source.externals["model.onnx"]
    ModelSource(path)
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("name", ["model.onnx", "data"])
def test_unchanged(tmp_path, name):
    write(tmp_path / "data", b"1")
    source = ModelSource(write(tmp_path / "model.onnx", b"1"))
    source.external("data")
    assert source.unchanged()
    os.utime(tmp_path / name, ns=(0, 0))
    assert not source.unchanged()


def test_external_data(load, tmp_path):
    write(tmp_path / "sub" / "data", b"123" + WEIGHTS.tobytes() + b"45")
    link(tmp_path / "alias", tmp_path / "sub" / "data")
    for entries in ({"location": "sub/data", "length": 8000}, {"location": "./alias"}):
        check_adds(load, write(tmp_path / "model.onnx", external_model(offset=3, **entries)))


def test_external_data_after_changing_directory(tmp_path, monkeypatch):
    write(tmp_path / "data", b"123")
    write(tmp_path / "model.onnx", b"x")
    monkeypatch.chdir(tmp_path)
    source = ModelSource("model.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert source.external("data").size == 3


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({}, "has no location"),
        ({"location": ""}, "no valid name"),
        ({"location": "absent"}, "'absent' of .* does not exist"),
        ({"location": "short"}, "too short: it has 7999 bytes"),
        ({"location": "data", "offset": 1}, "too short"),
        ({"location": "data", "offset": 2**64}, "too short"),
        ({"location": "data", "offset": -1}, "offset '-1' is not a count"),
        ({"location": "data", "length": "many"}, "length 'many' is not a count"),
        ({"location": "data", "length": 4}, "needs 8000 bytes, and has 4"),
        ({"location": "../outside"}, "leaves the model's folder"),
        ({"location": "{root}/outside"}, "leaves the model's folder"),
        ({"location": "file_link"}, "link that leaves"),
        ({"location": "folder_link/outside"}, "link that leaves"),
        ({"location": "loop"}, "can't open"),
        ({"location": "pipe"}, "not a regular file"),
    ],
)
def test_bad_external_data(tmp_path, entries, cause):
    folder = tmp_path / "model"
    write(folder / "data", WEIGHTS.tobytes())
    write(folder / "short", WEIGHTS.tobytes()[1:])
    link(folder / "file_link", write(tmp_path / "outside", WEIGHTS.tobytes()))
    link(folder / "folder_link", tmp_path)
    link(folder / "loop", folder / "loop")
    os.mkfifo(folder / "pipe")
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    with pytest.raises(ModelError, match=f"initializer 'w': .*{cause}"):
        imported(write(folder / "model.onnx", external_model(**entries)))


def test_linked_model_does_not_open_up_its_real_folder(tmp_path):
    real = write(tmp_path / "real.onnx", external_model(location="data"))
    link(tmp_path / "model" / "data", write(tmp_path / "outside", WEIGHTS.tobytes()))
    with pytest.raises(ModelError, match="link that leaves"):
        imported(link(tmp_path / "model" / "model.onnx", real))


def test_model_in_memory_has_no_external_data():
    with pytest.raises(ModelError, match="pass the model's path"):
        imported(external_model(location="data"))


def hub_cache(root, shared=False):
    """A snapshot in a Hugging Face cache. Repositories may share a store of large files."""
    repository = root / "models--owner--repo"
    snapshot, blobs = repository / "snapshots" / COMMIT, repository / "blobs"
    data = write(root / "blobs" / "ab" / "ab12" if shared else blobs / "2", WEIGHTS.tobytes())
    link(snapshot / "onnx" / "model.onnx", write(blobs / "1", external_model(location="data")))
    link(snapshot / "onnx" / "data", link(blobs / "2", data) if shared else data)
    return snapshot


@pytest.mark.parametrize("shared", [False, True])
def test_path_into_the_hub_cache(load, tmp_path, shared):
    check_adds(load, hub_cache(tmp_path, shared) / "onnx" / "model.onnx")


def test_hub_data_comes_from_the_same_commit(load, tmp_path, monkeypatch):
    snapshot, requests = hub_cache(tmp_path), []

    def download(repo, name, revision):
        requests.append((repo, name, revision))
        return str(snapshot / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    check_adds(load, "hf://owner/repo/onnx/model.onnx")
    assert requests == [
        ("owner/repo", "onnx/model.onnx", None),
        ("owner/repo", "onnx/data", COMMIT),
    ]


def test_hub_offline(load, tmp_path, monkeypatch):
    write(hub_cache(tmp_path / "hub").parents[1] / "refs" / "main", COMMIT.encode())
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    check_adds(load, "hf://owner/repo/onnx/model.onnx")
    with pytest.raises(ModelError, match=r"can't be reached.* not in the local cache"):
        ModelSource("hf://owner/repo/other.onnx")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (hub_errors.RepositoryNotFoundError, "no repository 'owner/repo'"),
        (hub_errors.GatedRepoError, "is gated"),
        (hub_errors.RemoteEntryNotFoundError, "has no file 'model.onnx'"),
        (ConnectionResetError, "can't download 'hf://owner/repo/model.onnx'"),
    ],
)
def test_hub_errors(monkeypatch, kind, cause):
    def download(repo, name, revision):
        raise kind.__new__(kind)  # Their constructors need an HTTP response.

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(ModelError, match=cause):
        ModelSource("hf://owner/repo/model.onnx")


@pytest.mark.parametrize("url", ["hf://", "hf://owner/repo", "hf://owner/repo/../model.onnx"])
def test_malformed_hub_address(url):
    with pytest.raises(ModelError, match="must have the form"):
        ModelSource(url)


def test_hub_extra_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UnsupportedError, match=r"sorus\[hub\]"):
        ModelSource("hf://owner/repo/model.onnx")
