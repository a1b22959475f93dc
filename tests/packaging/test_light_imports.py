"""A quick start depends on what is not imported."""

import subprocess
import sys

import onnx
from support.onnx_models import single

HEAVY = {"numpy", "llvmlite", "onnx", "safetensors"}


def modules_after(code, *arguments):
    command = [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)", *arguments]
    return set(subprocess.check_output(command, text=True).split())


def test_importing_sorus_loads_nothing_heavy():
    loaded = modules_after("import sorus")
    assert "sorus" in loaded
    assert not loaded & HEAVY


def test_a_warm_session_loads_neither_onnx_nor_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(single("Relu", {"x": [2]}), tmp_path / "model.onnx")
    code = "import sorus; sorus.InferenceSession(sys.argv[1]).run(None, {'x': [1, 2]})"
    cold, warm = (modules_after(code, tmp_path / "model.onnx") for _ in range(2))
    only_to_compile = {"onnx", "sorus.compiler", "sorus.ir", "sorus.kernel"}
    assert only_to_compile <= cold
    assert not warm & only_to_compile
