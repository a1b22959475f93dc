"""`sorus bench`, `check`, `inspect` and `cache`."""

import math
import re
import sys

import llvmlite.binding
import numpy as np
import onnx
import pytest
from support.onnx_models import assert_matches, normal, single

from sorus import compiler
from sorus import primitives as P
from sorus.backends import reference
from sorus.diagnostics import profiling, timing
from sorus.diagnostics.difference import difference
from sorus.ir.parser import parse
from sorus.loading import load_model


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def miscompiled(own_cache, monkeypatch):
    """A first pass that turns each subtraction into an addition."""

    def spoil(module, budget, table):
        for node in module.walk():
            if node.op is P.sub:
                node.op = P.add

    monkeypatch.setattr(compiler, "PASSES", {"spoil": spoil, **compiler.PASSES})


def test_bench(cli, net):
    said = cli("bench", "net.onnx", "--threads", 1)
    assert re.search(r"Median [\d.]+ ms, fastest [\d.]+ ms, of [\d,]+ calls on 1 thread\.", said)


def test_bench_against_onnx_runtime(cli, net):
    np.save("x.npy", net["x"].astype(">f4"))
    said = cli("bench", "net.onnx", "x.npy", "b.npy", "--against", "onnxruntime")
    assert re.search(r"^y +relative error \S+ +ok$", said, re.MULTILINE)
    assert re.search(r"Sorus runs at [\d.]+ times its speed", said)


def test_bench_does_not_time_a_wrong_answer(cli, net, miscompiled):
    said = cli("bench", "net.onnx", "--against", "onnxruntime", status=1)
    assert "DIFFERS" in said
    assert "nothing was timed" in said


def test_bench_without_onnx_runtime(cli, net, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    said = cli("bench", "net.onnx", "--against", "onnxruntime", status=1)
    assert "pip install onnxruntime" in said


def test_profile_names_the_nodes_of_each_kernel(cli, net):
    said = cli("bench", "net.onnx", "--profile")
    assert re.search(r"[\d.]+ +[\d.]+% +[\d.]+ +matmul.*'project' \(MatMul\)", said)
    assert "'normalize' (Softmax)" in said
    shares = map(float, re.findall(r"([\d.]+)%", said))
    assert sum(shares) == pytest.approx(100, abs=0.5)


def test_profile_counts_the_arithmetic():
    program = load_model(single("MatMul", {"x": ["n", 8]}, {"w": normal(8, 16)}), 1)
    costs = profiling.profile(program, [normal(5, 8)])
    assert sum(cost.flops or 0 for cost in costs) == 2 * 5 * 8 * 16


def test_race_alternates_and_divides_the_right_way():
    clock, order = [0.0], []
    pace = timing.Pace(block_seconds=0.5, pause_seconds=0, clock=lambda: clock[0])

    def taking(seconds):
        def call():
            order.append(seconds)
            clock[0] += seconds

        return call

    slower, faster = timing.race(taking(2), [taking(6), taking(1)], rounds=2, pace=pace)
    assert order == [2, 6, 1, 2, 6, 1]
    assert (slower.seconds, slower.rival_seconds, slower.speedup, faster.speedup) == (2, 6, 3, 0.5)


def test_check_passes(cli, net):
    assert "agrees with the reference" in cli("check", "net.onnx", "x.npy", "b.npy")


def test_check_names_the_first_node_that_differs(cli, net, miscompiled):
    said = cli("check", "net.onnx", "x.npy", "b.npy", status=1)
    assert "The first value that differs is 'shifted'" in said
    assert "'shift' (Sub)" in said
    assert "Softmax" not in said
    assert "agrees" in cli("check", "net.onnx", "x.npy", "b.npy", "--tolerance", 100)


@pytest.mark.parametrize("tolerance", ["-1", "nan", "tight"])
def test_bad_tolerance(cli, net, tolerance):
    assert "Invalid value" in cli("check", "net.onnx", "--tolerance", tolerance, status=2)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, -9.0], [1.5, -10.0], 0.1),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan], [1.0], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([10**18], [10**18 + 1], math.inf),
        ([[1.0]], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_difference(actual, expected, error):
    found = difference(np.array(actual), np.array(expected))
    assert (found.error, found.is_tolerated) == (pytest.approx(error), error == 0)


def test_inspect_summary(cli, net):
    said = cli("inspect", "net.onnx")
    assert re.search(r"Inputs:\n +x +float32\[rows, 4\]", said)
    assert re.search(r"Outputs:\n +y +float32\[rows, 3\]", said)
    assert re.search(r"1 +matmul", said)


@pytest.mark.parametrize("after", ["import", *compiler.PASSES])
def test_inspect_prints_ir_that_parses_and_runs(cli, after):
    onnx.save(single("Softmax", {"x": ["n", 3]}), "m.onnx")
    x = normal(2, 3)
    (y,) = reference.run(parse(cli("inspect", "m.onnx", "--after", after)), [x])
    assert_matches(y, np.exp(x) / np.exp(x).sum(1, keepdims=True))


def test_inspect_prints_valid_llvm_ir(cli, net):
    module = llvmlite.binding.parse_assembly(cli("inspect", "net.onnx", "--llvm"))
    module.verify()
    assert not module.get_function("sorus_run").is_declaration


@pytest.mark.parametrize(("target", "mark"), [("avx2", "%ymm"), ("neon", "fmla")])
def test_inspect_prints_assembly_for_a_target(cli, net, target, mark):
    assert mark in cli("inspect", "net.onnx", "--asm", "--target", target)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--after fusion", f"--after must be one of import, {', '.join(compiler.PASSES)}, not"),
        ("--target z80", "unknown CPU 'z80': choose native, x86-64"),
        ("--llvm --asm", "choose one"),
    ],
)
def test_bad_inspection(cli, net, arguments, cause):
    assert cause in cli("inspect", "net.onnx", *arguments.split(), status=1)


def test_cache_is_shown_and_cleared(cli, net, own_cache):
    assert re.search(rf"Location +{own_cache}\nEntries +0\n", cli("cache"))
    cli("run", "net.onnx")
    count = len(list(own_cache.iterdir()))
    assert count
    (own_cache / "notes.txt").touch()
    assert re.search(rf"Entries +{count}\n", cli("cache"))
    assert f"Removed {count} entries" in cli("cache", "clear")
    assert [path.name for path in own_cache.iterdir()] == ["notes.txt"]


def test_bad_cache_limit(cli, monkeypatch):
    monkeypatch.setenv("SORUS_CACHE_LIMIT", "plenty")
    assert "SORUS_CACHE_LIMIT must be a size" in cli("cache", status=1)
