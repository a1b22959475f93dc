"""Naming targets and CPUs."""

import re
from pathlib import Path

import pytest

from sorus import SorusError
from sorus import kernel as kl
from sorus.native import llvm
from sorus.native.cpus import CPUS
from sorus.native.target import target_for


@pytest.mark.parametrize(
    ("triple", "cpu", "pointer_bytes"),
    [
        *[(t, "x86-64", 8) for t in ("x86_64-linux-gnu", "x86_64-pc-linux-gnu", "amd64")],
        *[(t, "armv8-a", 8) for t in ("aarch64-linux-gnu", "aarch64-unknown-linux-gnu", "arm64")],
        *[(t, "simd128", 4) for t in ("wasm32-wasi", "wasm32-unknown-wasip1", "wasm32")],
    ],
)
def test_a_triple_alone_is_its_baseline(triple, cpu, pointer_bytes):
    target = target_for(triple, None)
    assert target == target_for(None, cpu) == target_for(triple, cpu)
    assert target.pointer_bytes == pointer_bytes


def test_no_name_is_this_machine():
    host = llvm.host_target()
    assert target_for(None, None) == target_for(f"{host.architecture}-linux-gnu", "native") == host


@pytest.mark.parametrize(
    ("triple", "cpu", "message"),
    [
        ("riscv64-linux-gnu", None, "unknown target 'riscv64-linux-gnu': choose x86_64-linux-gnu"),
        ("x86_64-pc-windows-msvc", None, "unknown target"),
        ("arm64-apple-darwin", None, "unknown target"),
        ("", None, "unknown target"),
        (None, "", "unknown CPU"),
        (None, "pentium", "unknown CPU 'pentium': choose native, x86-64, .*cortex-a76.*simd128"),
        ("aarch64-linux-gnu", "avx2", "unknown CPU 'avx2' for aarch64-linux-gnu: choose armv8-a"),
        ("wasm32-wasi", "native", "can't run wasm32-wasi"),
        (None, 3, "must be a name"),
    ],
)
def test_a_bad_name_lists_the_choices(triple, cpu, message):
    with pytest.raises(SorusError, match=message):
        target_for(triple, cpu)


def test_llvm_knows_every_cpu_and_feature(capfd):
    for name in CPUS:
        module = kl.Module(target_for(None, name))
        kl.Function("f", kl.Signature([kl.i64], kl.i64)).define(module, lambda x: x, export=True)
        assert llvm.object_code(module.text(), module.target)
    assert capfd.readouterr().err == ""


def test_every_feature_can_be_checked():
    for target in (llvm.host_target(), *(target_for(None, name) for name in CPUS)):
        assert not target.is_linux or target.required_features.keys() == target.features


def test_the_manual_lists_every_cpu():
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text()
    assert CPUS.keys() <= set(re.findall(r"`([^`\n]+)`", page))
