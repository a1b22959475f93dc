import numpy as np
import onnx
import pytest
from support.onnx_models import model, node, normal
from typer.testing import CliRunner

from sorus.cli import app
from sorus.diagnostics import timing


@pytest.fixture(autouse=True)
def _scratch_folder_and_short_timings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "BLOCK_SECONDS", 0.001)
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)


@pytest.fixture
def cli():
    """Runs a command, and returns what it printed: its output, or its errors if it must fail."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output if status else result.stdout

    return run


@pytest.fixture
def net():
    """Saves net.onnx, with x.npy and b.npy for it. Gives the arrays that go in and come out."""
    w, x, b = normal(4, 3), normal(5, 4), normal(5, 3)
    nodes = [
        node("MatMul", "x w", "product", name="project"),
        node("Sub", "product b", "shifted", name="shift"),
        node("Softmax", "shifted", "y", name="normalize"),
    ]
    onnx.save(model(nodes, {"x": ["rows", 4], "b": ["rows", 3]}, "y", {"w": w}), "net.onnx")
    np.save("x.npy", x)
    np.save("b.npy", b)
    powers = np.exp(x @ w - b)
    return {"x": x, "b": b, "y": powers / powers.sum(1, keepdims=True)}
