import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import model, node, normal, single
from typer.testing import CliRunner

import sorus
from sorus import quant
from sorus.cli import app


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("Exp", "x", "e"), node("MatMul", "e w", name="dense\x1b[2J")]
    proto = model(nodes, {"x": [2, 4]}, "y", {"w": normal(4, 3)})
    onnx.save(proto, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    Path("out.onnx").write_text("older")


def command(*arguments, status=0):
    result = CliRunner().invoke(app, ["quantize", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def refusal(*arguments):
    """The error, once it is known that no file has changed."""
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    message = command(*arguments, status=1)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    return message


def test_a_folder_of_data_gives_a_static_model_and_a_table():
    os.mkdir("data")
    np.save("data/a.npy", normal(6, 4))
    np.savez("data/b.npz", x=normal(2, 4))
    Path("data/notes.txt").write_text("not an array")
    lines = command("net.onnx", "data", "-o", "out.onnx", "--ranges", "99.9").splitlines()
    assert lines[0].split() == ["layer", "operator", "result's", "error"]
    assert lines[1].startswith(r"dense\x1b[2J  MatMul") and lines[1].endswith("%")
    assert lines[3] == "Quantized 1 of 1 layer in the mode static."
    assert lines[4].endswith(f"'y' has an error of {lines[1].split()[-1]}.")
    assert "already quantized" in refusal("out.onnx", "-o", "again.onnx")


def spoilt(number):
    x = normal(4, 4)
    x[3, 1] = number
    return x


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (normal(0, 4), "must be float32[2, 4], but is float32[0, 4]"),
        (normal(2, 5), "axis 1 must have size 4"),
        (normal(4), "needs 2 axes"),
        (normal(3, 4), "3 samples, and the model takes 2 at a time"),
        (np.ones((2, 4)), "astype('float32')"),
        (spoilt(np.nan), "'x' holds NaN"),
        (spoilt(-np.inf), "'x' holds infinity"),
        (spoilt(100), "computes NaN or infinity from it, in 'e'"),
    ],
)
def test_bad_data_is_refused(data, message):
    np.save("good.npy", normal(2, 4))
    np.save("bad.npy", data)
    found = refusal("net.onnx", "good.npy", "bad.npy", "-o", "out.onnx")
    assert found.startswith("error: 'bad.npy': ") and message in found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o net.onnx", "would destroy"),
        ("-o net.data", "would destroy"),
        ("-o link.onnx", "would destroy"),
        ("x.npy -o x.npy", "would destroy calibration data"),
        ("-o nowhere/out.onnx", "no folder"),
        ("-o empty", "not a file"),
        ("empty -o out.onnx", "no .npy or .npz files"),
        ("missing.npy -o out.onnx", "can't read"),
        ("-o out.onnx --mode static", "needs calibration data"),
        ("-o out.onnx --mode fast", "mode must be"),
        ("-o out.onnx --mode dynamic --bits 4", "only for the mode weights"),
        ("-o out.onnx --bits 4 --per-tensor", "each block"),
        ("-o out.onnx --bits 5", "bits must be"),
        ("-o out.onnx --ranges nan", "ranges must be"),
        ("-o out.onnx --max-error -1", "max_error must be"),
        ("-o out.onnx --keep other", "no layer to keep is named 'other'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    os.mkdir("empty")
    os.symlink("net.onnx", "link.onnx")
    np.save("x.npy", normal(2, 4))
    assert message in refusal("net.onnx", *arguments.split())


def test_the_function_refuses_what_the_command_cannot_be_given():
    any_rows = single("MatMul", {"x": ["n", 4]}, {"w": normal(4, 3)})
    half = single("MatMul", {"x": (np.float16, [1, 4])}, {"w": np.ones((4, 3), np.float16)})
    for source, data, message in [
        (any_rows, [], "data is empty"),
        (any_rows, normal(0, 4), "it is empty"),
        (any_rows, [normal(1, 4), {"z": normal(1, 4)}], "item 1 .* no input 'z'"),
        (any_rows, "x.npy", "must be an array"),
        (single("Relu", {"x": [1]}), None, "no MatMul, Gemm, Conv"),
        (single("MatMul", {"x": [1, 4]}), None, "number of inputs is 1"),
        (half, None, "float16 weights"),
    ]:
        with pytest.raises(sorus.SorusError, match=message):
            quant.quantize_onnx(source, "new.onnx", data)
    assert not Path("new.onnx").exists()
