"""The benchmarks' parts that need no download, so that the scripts don't rot."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.onnx_models import single

FOLDER = Path(__file__).parents[2] / "benchmarks"


def test_compile_time_prints_a_row_for_each_graph():
    command = [
        sys.executable,
        FOLDER / "compile_time.py",
        "--threads=1",
        "--rounds=1",
        "--nodes=20",
    ]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert [line.split()[1] for line in lines[-2:]] == ["layers", "elementwise"]


def test_speed_and_memory_rows(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import chart
    import models
    import workloads

    monkeypatch.setattr(models.timing, "BLOCK_SECONDS", 0.001)
    monkeypatch.setattr(models.timing, "PAUSE_SECONDS", 0)
    path, feed = str(tmp_path / "model.onnx"), {"x": np.ones(1 << 22, np.float32)}
    onnx.save(single("Neg", {"x": ["n"]}), path)
    monkeypatch.setattr(models, "OpenVino", lambda path, *_: models.OnnxRuntime(path, 1))
    monkeypatch.setattr(models.peaks, "_BYTES", 1 << 20)
    records = tmp_path / "records"
    options = models.measuring.parser("").parse_args(
        ["--threads=1", "--rounds=1", f"--record={records}"]
    )
    workload = workloads.Workload("<Neg>", lambda: path, {"long": feed}, {"long": 1.5})
    (row,) = models.speed_rows(workload, options)
    assert (row[0], float(row[-1])) == ("<Neg> long", 0)
    drawing = ElementTree.fromstring(chart.drawing([json.loads(records.read_text())]))
    assert "<Neg> long" in drawing.itertext()
    # The peak is the child's own: an input and an output of 16 MiB each are all that differs.
    short, long = (
        workloads.serve_once("onnxruntime", path, {"x": x}, 1).peak_bytes
        for x in (feed["x"][:1], feed["x"])
    )
    assert (long - short) / 2**20 == pytest.approx(32, abs=17)


def test_the_gpu_script_checks_and_times_a_model_without_a_gpu():
    pytest.importorskip("triton")
    options = "--tiny --parts speed --models bert --rivals PyTorch --threads=1 --rounds=1"
    printed = subprocess.check_output([sys.executable, FOLDER / "gpu.py", *options.split()])
    label, *_, error = printed.decode().splitlines()[-1].strip("|").split("|")
    assert label.strip() == "BERT-base"
    assert 0 < float(error.split()[0]) < 2e-2
