"""Functions from files, notebooks and `exec`, and the disk cache."""

import importlib.util
import linecache
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support.jit import assert_same_as_numpy

import sorus

X = np.array([1.0, -2.0, 3.0])
BRANCHING = "def fn(x):\n    if x.sum() > 0:\n        return x * {}\n    return -x\n"


def _executed(source, filename="<string>"):
    namespace = {"np": np}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


def _imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_code_without_source_compiles_if_it_has_no_control_flow_on_data():
    namespace = _executed(
        textwrap.dedent("""
            W = np.ones(3)
            def helper(x, n):
                total = np.zeros(len(x), dtype=np.float32)
                for i in range(3):
                    total[i] = float(x[i]) + n
                total += np.array([x[0], x[1], 1], dtype=float)
                return total * np.float32(n) if isinstance(n, (int, float)) else None
            def fn(x, n):
                return helper(x, n) * W, max(x[0], x[1])
        """)
    )
    assert_same_as_numpy(namespace["fn"], X, 2)
    compiled = sorus.jit(namespace["fn"])
    before = compiled(X, 2)[0]
    namespace["W"] = np.full(3, 2.0)
    np.testing.assert_array_equal(compiled(X, 2)[0], before * 2)


def test_code_without_source_can_test_a_flag_by_identity():
    fn = sorus.jit(_executed("def fn(x, flag): return x if flag is True else -x")["fn"])
    np.testing.assert_array_equal([fn(X, True), fn(X, False)], [X, -X])


def test_control_flow_without_source_says_what_is_missing():
    with pytest.raises(sorus.SorusError, match=r"<string>, line 2.*needs the function's source"):
        sorus.jit(_executed(BRANCHING.format(2))["fn"])(X)


def test_a_notebook_cell(monkeypatch):
    """IPython keeps each cell in `linecache`, under a name that is no file."""
    name, source = "<ipython-input-1-abc>", BRANCHING.format(2)
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    assert_same_as_numpy(_executed(source, name)["fn"], X)


def test_a_file_that_was_edited_after_its_import_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(BRANCHING.format(2) + "def plain(x):\n    return x + 1\n")
    module = _imported(path)
    path.write_text(BRANCHING.format(30) + "def plain(x):\n    return x - 1\n")
    np.testing.assert_array_equal(sorus.jit(module.plain)(X), X + 1)
    with pytest.raises(sorus.SorusError, match="source"):
        sorus.jit(module.fn)(X)
    np.testing.assert_array_equal(sorus.jit(_imported(path).fn)(X), X * 30)


def test_lambdas_on_one_line_are_told_apart():
    pair = [lambda x: x if x[0] > 0 else 2 * x, lambda x: 3 * x if x[0] > 0 else x]
    for fn in pair:
        assert_same_as_numpy(fn, X)


def test_the_disk_cache_serves_a_new_process_until_a_helper_is_edited(tmp_path):
    (tmp_path / "main.py").write_text(
        "import sys, numpy as np, sorus, helper\n"
        "result = sorus.jit(lambda x: helper.fn(x) + 1)(np.ones(2))\n"
        "print(result[0], 'sorus.compiler' in sys.modules, 'onnx' in sys.modules)\n"
    )

    def run(factor):
        (tmp_path / "helper.py").write_text(BRANCHING.format(factor))
        environment = {**os.environ, "SORUS_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", str(tmp_path / "main.py")]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert run(2) == ["3.0", "True", "False"]
    assert run(2) == ["3.0", "False", "False"]
    assert run(5) == ["6.0", "True", "False"]
