"""The files of an export: the command that writes them, the weights, and main.c."""

import argparse
import io
import os
import platform
import re
import shutil
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import model, node, normal, single
from support.toolchains import toolchain
from typer.testing import CliRunner

import sorus
from sorus import cli

FILES = ["CMakeLists.txt", "main.c", "net.h", "net.o", "net.weights"]
DTYPES = [bool, np.int16, np.uint64, np.float16, ml_dtypes.bfloat16]


def network(seed=0):
    """It multiplies x by a weight, picks rows of that, and passes on an input of each dtype."""
    others = {f"in{i}": (np.dtype(dtype), ["m", 2, "k"]) for i, dtype in enumerate(DTYPES)}
    nodes = [node("MatMul", "x w", "product"), node("Gather", "product rows", "y")]
    nodes += [node("Identity", name, f"same_{name}") for name in others]
    inputs = {"x": ["n", 40], "rows": (np.int64, ["r"]), **others}
    outputs = ["y", *(f"same_{name}" for name in others)]
    return model(nodes, inputs, outputs, {"w": normal(40, 50, seed=seed)})


def feed():
    others = [np.arange(24).reshape(3, 2, 4).astype(dtype) for dtype in DTYPES]
    return [normal(5, 40), np.array([4, 0]), *others]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    home = tmp_path_factory.mktemp("export")
    onnx.save(network(), home / "net.onnx")
    command = ["export", str(home / "net.onnx"), "-o", str(home / "new/out"), "--name", "net"]
    result = CliRunner().invoke(cli.app, command)
    assert result.exit_code == 0 and "net.weights" in result.output
    assert sorted(os.listdir(home / "new/out")) == FILES and os.listdir(home / "new") == ["out"]
    return home / "new/out"


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "out")


@pytest.fixture(scope="module")
def demo(exported):
    tools, flags = toolchain(platform.machine()), ["-std=c99", "-Wall", "-Wextra", "-pedantic"]
    sources = exported / "main.c", exported / "net.o"
    program = tools.link(exported.parent.parent / "demo", *flags, *sources)
    return lambda *arguments: tools.run(program, *arguments)


def saved(folder, arrays):
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    return [folder / f"{index}.npy" for index in range(2 * len(arrays) - 1)]


def test_results_and_errors_are_those_of_a_session(exported):
    loaded, session = sorus.load_export(exported), sorus.InferenceSession(network())
    names, inputs = [info.name for info in session.get_inputs()], feed()
    expected = session.run(None, dict(zip(names, inputs, strict=True)))
    for a, b in zip(loaded.run(*inputs), expected, strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    for position, bad in (1, np.array([5])), (0, normal(5, 3)), (3, inputs[3][1:]):
        given = [*inputs[:position], bad, *inputs[position + 1 :]]
        with pytest.raises(sorus.SorusError) as raised:
            session.run(None, dict(zip(names, given, strict=True)))
        with pytest.raises(sorus.SorusError, match=f"^{re.escape(str(raised.value))}$"):
            loaded.run(*given)
    with pytest.raises(sorus.SorusError, match="The inputs are: 'x' float32"):
        loaded.run(inputs[0])
    with pytest.raises(sorus.SorusError, match="no entry point 'other'"):
        loaded.run(*inputs, entry="other")


@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, "swapped", "empty"])
def test_the_demo_reads_and_writes_npy(demo, exported, stored, tmp_path):
    inputs = feed()
    if stored == "empty":
        inputs, stored = [x[:0] for x in inputs], np.asarray
    if stored == "swapped":
        arrays = [x.astype(x.dtype.newbyteorder(">")) for x in inputs[:-1]] + inputs[-1:]
    else:
        arrays = list(map(stored, inputs))
    paths = saved(tmp_path, arrays)
    done = demo("--threads", 1, "--repeat", 3, exported / "net.weights", *paths)
    assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, "", 3)
    y, *others = map(np.load, paths[len(inputs) :])
    np.testing.assert_allclose(y, (inputs[0] @ normal(40, 50))[inputs[1]], atol=1e-5, strict=True)
    for found, given in zip(others, inputs[2:], strict=True):
        np.testing.assert_array_equal(found.view(given.dtype), given, strict=True)


def test_the_demo_refuses_bad_files(demo, exported, tmp_path):
    paths, weights = saved(tmp_path, feed()), exported / "net.weights"
    good, wide = paths[0].read_bytes(), io.BytesIO()

    def with_shape(text):
        header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {text}}}".encode()
        return good[:8] + struct.pack("<H", len(header)) + header

    np.save(wide, np.ones((5, 40)))
    for contents, message in [
        (b"", "not a .npy file"),
        (good[:50], "truncated"),
        (good[:-1], "truncated"),
        (good.replace(b"<f4", b"<c8"), "its dtype is not"),
        (good.replace(b"Y\x01", b"Y\x09"), "version"),
        (with_shape("(-1, 40)"), "damaged"),
        (with_shape("(5, 40"), "damaged"),
        (with_shape((1,) * 33), "damaged"),
        (with_shape((2**62, 2**80)), "too large"),
        (wide.getvalue(), "must be float32[n, 40], but is float64[5, 40]"),
    ]:
        paths[0].write_bytes(contents)
        done = demo(weights, *paths)
        assert done.returncode == 1 and message in done.stderr
    assert not paths[-1].exists()
    with open(paths[0], "wb") as file:
        np.lib.format.write_array(file, feed()[0], version=(3, 0))
    assert "can't write" in demo(weights, *paths[:-1], tmp_path).stderr
    assert "No such file" in demo(tmp_path / "missing", *paths).stderr
    for arguments in [weights], ["--threads", "x", weights, *paths], ["--entry", "x", weights]:
        assert demo(*arguments).returncode == 2


def test_the_weights_have_the_documented_format(exported):
    data = (exported / "net.weights").read_bytes()
    magic, version, size, _, *checksum = struct.unpack_from("<8sQQ24sQQ", data)
    assert (magic, version, size) == (b"\x89SORUS\r\n", 1, len(data))
    words = np.frombuffer(data[:48] + bytes(16) + data[64:], "<u8").tolist()
    mixed = [divmod(x ^ i * 0x9E3779B97F4A7C15 % 2**64, 2**32) for i, x in enumerate(words)]
    assert checksum == [sum(words) % 2**64, sum(high * low for high, low in mixed) % 2**64]


def test_each_kind_of_bad_file_has_its_error(folder):
    def flipped(data, position):
        return data[:position] + bytes([data[position] ^ 0x80]) + data[position + 1 :]

    weights, code = ((folder / name).read_bytes() for name in ("net.weights", "net.o"))
    swapped = weights[:64] + weights[128:192] + weights[64:128] + weights[192:]
    for name, contents, message in [
        ("net.weights", b"", "truncated"),
        ("net.weights", weights[:-64], "truncated"),
        ("net.weights", code, "not a Sorus weights file"),
        ("net.weights", flipped(weights, 8), "another version"),
        *(("net.weights", flipped(weights, i), "damaged") for i in (17, 30, 50, len(weights) - 1)),
        ("net.weights", swapped, "damaged"),
        ("net.weights", weights + bytes(64), "damaged"),
        ("net.o", code[:-1], "truncated"),
        ("net.o", b"", "not an object file for this machine"),
    ]:
        (folder / name).write_bytes(contents)
        with pytest.raises(sorus.SorusError, match=message):
            sorus.load_export(folder)
    (folder / "other.o").write_bytes(code)
    (folder / "other.weights").write_bytes(weights)
    for arguments, message in [
        ([folder], "holds the exports net, other: say which"),
        ([folder, "other"], "not the export of that name"),
        ([folder, "missing"], "can't read"),
        ([folder.parent], "holds no export"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            sorus.load_export(*arguments)


def test_a_save_replaces_only_a_file(exported, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name, problem in ("pipe", "not a regular file"), ("folder", "Is a directory"):
        with pytest.raises(sorus.SorusError, match=f"can't write .*{problem}"):
            sorus.load_export(exported).save(tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe"] and (tmp_path / "pipe").is_fifo()


def test_exporting_again_keeps_edits_and_running_programs(folder):
    running, code = sorus.load_export(folder), (folder / "net.o").read_bytes()
    before = running.run(*feed())[0]
    edited = (folder / "main.c").read_text() + "/* mine */\n"
    (folder / "main.c").write_text(edited)
    with pytest.warns(UserWarning, match=r"main\.c has your own changes") as caught:
        sorus.export(network(seed=1), None, folder, name="net")
    assert [warning.filename for warning in caught] == [__file__]
    assert sorted(os.listdir(folder)) == FILES and (folder / "main.c").read_text() == edited
    np.testing.assert_array_equal(running.run(*feed())[0], before)
    # Only the weights have changed, so a device needs only those.
    assert (folder / "net.o").read_bytes() == code
    expected = (feed()[0] @ normal(40, 50, seed=1))[[4, 0]]
    np.testing.assert_allclose(sorus.load_export(folder).run(*feed())[0], expected, atol=1e-5)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_failure_leaves_no_half_export(folder, is_new, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def fill_the_disk(descriptor, synced=[]):  # noqa: B006
        synced.append(descriptor)
        if len(synced) == len(FILES):
            raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(sorus.SorusError, match=r"can't write to .*: No space left"):
        sorus.export(lambda x: -x, (1.0,), folder / "new" if is_new else folder, name="net")
    with pytest.raises(sorus.SorusError, match=r"net\.o' is not a folder"):
        sorus.export(lambda x: -x, (1.0,), folder / "net.o/inside")
    assert contents() == before


DRAWING = """
#include <stdio.h>
#include "model.h"

int main(int argc, char **argv) {
    model_model *models[2];
    sorus_tensor y[2] = {{0}};
    for (int i = 0; i < 2; i++) model_create(argv[argc - 1], 1, &models[i]);
    for (int i = 0; i < 4; i++) {
        if (model_run(models[i % 2], NULL, NULL, 0, y, 2)) return 1;
        printf("%.17g %.17g\\n", *(double *)y[0].data, *(double *)y[1].data);
    }
    return 0;
}
"""


def test_each_instance_has_its_own_seeded_draws(tmp_path):
    options = {"shape": [1], "dtype": onnx.TensorProto.DOUBLE}
    nodes = [node("RandomNormal", [], "a", seed=1.0, **options)]
    drawing = model([*nodes, node("RandomNormal", [], "b", **options)], {}, "a b")
    sorus.export(drawing, None, tmp_path)
    (tmp_path / "draw.c").write_text(DRAWING)
    tools, session = toolchain(platform.machine()), sorus.InferenceSession(drawing)
    program = tools.link(tmp_path / "draw", tmp_path / "draw.c", tmp_path / "model.o")
    printed = tools.run(program, tmp_path / "model.weights", check=True).stdout
    seeded, unseeded = np.loadtxt(io.StringIO(printed)).T
    first, second = (session.run(None, {})[0].item() for _ in range(2))
    assert seeded.tolist() == [first, first, second, second] and first != second
    assert len(set(unseeded)) == 4


def test_a_pytorch_program(tmp_path):
    torch = pytest.importorskip("torch")
    module, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU()), normal(5, 3)
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(module, (torch.ones(2, 3),), dynamic_shapes=shapes)
    sorus.export(program, None, tmp_path)
    expected = module(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(sorus.load_export(tmp_path).run(x)[0], expected, atol=1e-6)
    with pytest.raises(sorus.SorusError, match=r"pass torch\.export\.export"):
        sorus.export(module, (x,), tmp_path)


def test_the_benchmark_measures_an_export(tmp_path, monkeypatch):
    toolchain(platform.machine())
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import standalone
    import workloads

    monkeypatch.setattr(standalone.timing, "BLOCK_SECONDS", 0.0001)
    monkeypatch.setattr(standalone.timing, "PAUSE_SECONDS", 0)
    path, inputs = str(tmp_path / "model.onnx"), {"x": normal(1000)}
    onnx.save(single("Neg", {"x": ["n"]}), path)
    workload = workloads.Workload("Neg", lambda: path, {"short": inputs})
    files, (row,) = standalone.rows(workload, argparse.Namespace(threads=1, rounds=1))
    assert int(files[1]) < 100 and "libc" in files[-1]
    assert row[0] == "Neg short" and int(row[-2]) < 10 < int(row[-1])
