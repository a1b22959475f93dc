"""`sorus run`, and the arguments that it shares with `bench` and `check`."""

import io
import os
import shutil
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import assert_matches, model, node, normal, single


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def header_only(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@pytest.mark.parametrize(
    "inputs",
    [
        ["x.npy", "b.npy"],
        ["b=b.npy", "x=x.npy"],
        ["b.npy", "x=x.npy"],
        ["both.npz"],
        ["compressed.npz", "b.npy"],
        ["big-endian.npy", "fortran.npy"],
        ["lr=0.1 é.npy", "b.npy"],
        ["x=lr=0.1 é.npy", "b=~/b.npy"],
    ],
)
def test_ways_to_give_inputs(cli, net, inputs, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    np.savez("both.npz", b=net["b"], x=net["x"])
    np.savez_compressed("compressed.npz", x=net["x"])
    np.save("big-endian.npy", net["x"].astype(">f4"))
    np.save("fortran.npy", np.asfortranarray(net["b"]))
    shutil.copy("x.npy", "lr=0.1 é.npy")
    assert "made up" not in cli("run", "net.onnx", *inputs, "-o", "y.npy")
    assert_matches(np.load("y.npy"), net["y"])


def test_input_from_a_pipe(cli, net):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(npy(net["x"]))
        pipe.close()
        cli("run", "net.onnx", f"/dev/fd/{reading}", "b.npy", "-o", "y.npy")
    assert_matches(np.load("y.npy"), net["y"])


BAD_FILES = {
    "empty": (b"", "not a .npy or .npz file"),
    "text": (b"1,2,3,4\n", "not a .npy or .npz file"),
    "cut header": (npy(normal(5, 4))[:20], "damaged"),
    "cut data": (npy(normal(5, 4))[:-4], "damaged"),
    "cut archive": (zipped({"x.npy": npy(normal(5, 4))})[:-30], "damaged"),
    "other archive": (zipped({"archive/data.pkl": b"\x80\x02"}), "not an array of numbers"),
    "objects": (npy(np.array([{}]), allow_pickle=True), "not an array of numbers"),
    "huge": (header_only((2**40, 2**10)), "can't read 'bad.npy'"),
    "negative": (header_only((-5, 4)), "can't read 'bad.npy'"),
    "float64": (npy(np.zeros((5, 4))), "must be float32[rows, 4], but is float64[5, 4]"),
    "strings": (npy(np.full((5, 4), "1")), "must be float32[rows, 4]"),
    "records": (npy(np.zeros((5, 4), "f4,f4")), "must be float32[rows, 4]"),
    "rank": (npy(normal(4)), "it needs 2 axes"),
    "rows": (npy(normal(6, 4)), "'rows' is 6 in 'x', but 5"),
    "unnamed": (zipped({"arr_0.npy": npy(normal(5, 4))}), "has no input 'arr_0'"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_input_file(cli, net, kind):
    content, cause = BAD_FILES[kind]
    Path("bad.npy").write_bytes(content)
    (line,) = cli("run", "net.onnx", "bad.npy", "b=b.npy", status=1).splitlines()
    assert line.startswith("error: ")
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("x.npy", "the input 'b' is missing"),
        ("x.npy b.npy b.npy", "got 3 arrays, but the model takes 2"),
        ("X=x.npy b=b.npy", "no input 'X'"),
        ("x=x.npy x=b.npy", "'x' is given twice"),
        ("x=both.npz", "names its own arrays"),
        ("nothing.npy", "can't read 'nothing.npy': No such file"),
        (".", "Is a directory"),
        ("x.npy b.npy --shape rows=2", "can't be used with input files"),
        ("-o y.txt", "must end in .npy or .npz"),
        ("-o nowhere/y.npy", "there is no folder 'nowhere'"),
        ("-o folder.npy", "can't write 'folder.npy'"),
        ("--threads 0", "threads must be a positive whole number"),
        ("--device tpu", "'tpu' is not supported"),
    ],
)
def test_bad_arguments(cli, net, arguments, cause):
    np.savez("both.npz", b=net["b"], x=net["x"])
    os.mkdir("folder.npy")
    before = set(os.listdir())
    assert cause in cli("run", "net.onnx", *arguments.split(), status=1)
    assert set(os.listdir()) == before


@pytest.mark.parametrize("command", ["run", "bench", "check", "inspect"])
def test_bad_models(cli, command):
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert cli(command, "lost.onnx", status=1) == "error: 'lost.onnx' does not exist\n"
    assert "a Git LFS pointer" in cli(command, "pointer.onnx", status=1)


def test_error_while_running(cli):
    onnx.save(model([node("Gather", "t i")], {"i": (np.int64, [1])}, "y", {"t": [1.0]}), "m.onnx")
    np.save("i.npy", np.array([7]))
    assert "index 7" in cli("run", "m.onnx", "i.npy", "-o", "y.npy", status=1)
    assert not os.path.exists("y.npy")


def test_made_up_inputs_are_announced_and_repeatable(cli, net):
    said = cli("run", "net.onnx", "-o", "first.npy")
    assert "made up: x float32[1, 4], b float32[1, 3]" in said
    cli("run", "net.onnx", "-o", "second.npy")
    np.testing.assert_array_equal(np.load("first.npy"), np.load("second.npy"))


@pytest.mark.parametrize(
    "shape",
    [
        "rows=7",
        "x=7x4",
        "b=7,3",
        "7x4",
        "x=7X4",
        "x=7\N{MULTIPLICATION SIGN}4",
        " x = 7 x 4 ",
        "x=(7, 4)",
        "x=[7,\N{NO-BREAK SPACE}4]",
        "rows=(7,)",
    ],
)
def test_shape_spellings(cli, net, shape):
    cli("run", "net.onnx", "--shape", shape, "-o", "y.npy")
    assert np.load("y.npy").shape == (7, 3)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        *[
            ([text], "--shape takes")
            for text in ("", "x", "x=", "=7x4", "x=7x", "x=-1x4", "rows=1.5", "rows=1 000", "x=(7")
        ],
        (["rows=" + "9" * 5000], "--shape takes"),
        (["rows=1,024"], "takes one size, not [1, 24]"),
        (["x=7x5"], "'x' is float32[rows, 4], so its shape can't be [7, 5]"),
        (["7"], "'x' is float32[rows, 4], so its shape can't be [7]"),
        (["z=7"], "no input or symbol 'z'. The inputs are: 'x' float32[rows, 4]"),
        (["x=7x4", "rows=8"], "'rows' can't be both 7 and 8"),
        (["rows=" + "9" * 25], "out of memory"),
    ],
)
def test_bad_shapes(cli, net, shapes, cause):
    assert cause in cli("run", "net.onnx", *(f"--shape={text}" for text in shapes), status=1)


def test_summary_of_the_outputs(cli):
    onnx.save(single("Neg", {"x": ["n"]}), "m.onnx")
    np.save("long.npy", np.array([1, 2, 3, 4, 5, np.nan, np.inf, np.inf], np.float32))
    np.save("short.npy", np.array([1.5, -2], np.float32))
    assert "float32[8]  min -5, mean -3, max -1, 1 NaN, 2 inf" in cli("run", "m.onnx", "long.npy")
    assert "float32[2]  [-1.5, 2]" in cli("run", "m.onnx", "short.npy")
    assert "float32[0]  []" in cli("run", "m.onnx", "--shape", "n=0")


def test_several_outputs_with_awkward_names(cli):
    names = ["a/b:0", "../up", "\x1b[2J"]
    nodes = [node(op, "x", [name]) for op, name in zip(["Neg", "Abs", "Relu"], names, strict=True)]
    onnx.save(model(nodes, {"x": [2]}, names), "m.onnx")
    np.save("x.npy", np.array([-1, 2], np.float32))
    assert "write them to a .npz" in cli("run", "m.onnx", "x.npy", "-o", "y.npy", status=1)
    said = cli("run", "m.onnx", "x.npy", "-o", "y.npz")
    assert "\x1b" not in said
    assert "'../up' is stored as '___up'" in said
    with np.load("y.npz") as saved:
        lists = {name: array.tolist() for name, array in saved.items()}
    assert lists == {"a/b:0": [1, -2], "___up": [1, 2], "__2J": [0, 2]}


def test_bfloat16_comes_in_as_numpy_saves_it_and_goes_out_as_float32(cli):
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    onnx.save(single("Neg", {"x": x}), "m.onnx")
    np.save("x.npy", x)
    cli("run", "m.onnx", "x.npy", "-o", "y.npy")
    assert_matches(np.load("y.npy"), np.array([-1.5, 3], np.float32))
