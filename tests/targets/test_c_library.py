"""What the runtime asks of C and of the CPU, linked with a C program on each target."""

import re

import pytest
from support.toolchains import toolchain

from sorus import compiler
from sorus import kernel as kl
from sorus.backends.cpu.kernels import tiles
from sorus.backends.cpu.runtime import libc
from sorus.native import llvm
from sorus.native.cpus import CPUS
from sorus.native.target import target_for

MAIN = r"""
#include <stddef.h>
#include <stdio.h>
long probe(size_t *words);
int main(void) {
    size_t words[32] = {0};
    long count = -probe(words);
    for (long i = 0; i < count; i++) printf("%zu\n", words[i]);
    return 0;
}
"""


def prober(target, write, folder, *flags):
    """Links a program that prints the numbers that `write` gives, and returns its runner."""

    def probe(words):
        numbers = write()
        for index, number in enumerate(numbers):
            kl.size_t.store(words, index, kl.cast(number, kl.i64))
        return -len(numbers)

    tools, module = toolchain(target.architecture), kl.Module(target)
    function = kl.Function("probe", kl.Signature([kl.PointerTo()], kl.ssize_t))
    function.define(module, probe, export=True, baseline=True)
    (folder / "main.c").write_text(MAIN)
    (folder / "probe.o").write_bytes(llvm.object_code(module.text(), target))
    (folder / "runtime.o").write_bytes(compiler.runtime_code(target))
    inputs = [folder / name for name in ("main.c", "probe.o", "runtime.o")]
    program = tools.link(folder / "probe", *inputs, *flags)
    return lambda cpu=None: list(map(int, tools.run(program, cpu=cpu, check=True).stdout.split()))


def memory_and_time():
    low, size = libc.stack_bounds()
    here, began = kl.stack(kl.u8, 1).address(), libc.nanoseconds()
    block = libc.allocate(kl.const(100))
    too_much = (1 << 32 if kl.target().pointer_bytes == 4 else 1 << 62) + 64
    return [
        (low <= here) & (here < low + size),
        (block != 0) & (block % kl.CACHE_LINE == 0),
        libc.allocate(kl.const(too_much)) == 0,
        libc.calloc(too_much, 1) == 0,
        (began > 0) & (libc.nanoseconds() >= began),
        size,
    ]


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_memory_and_time_on_linux(architecture, tmp_path):
    *facts, _ = prober(target_for(architecture), memory_and_time, tmp_path)()
    assert facts == [1] * 5


@pytest.mark.parametrize("layout", [[], ["-Wl,--stack-first"]], ids=["default", "stack-first"])
def test_memory_and_time_on_wasi(layout, tmp_path):
    flags = [*layout, "-Wl,-z,stack-size=131072", "-Wl,--no-gc-sections"]
    *facts, stack_size = prober(target_for("wasm32"), memory_and_time, tmp_path, *flags)()
    assert facts == [1] * 5
    assert 131072 <= stack_size < 131072 + 16


@pytest.mark.parametrize(
    ("richest", "emulated"),
    [
        ("znver5", {"qemu64,-sse3": "x86-64", "Nehalem": "x86-64-v2", "Haswell": "haswell"}),
        ("neoverse-v2", {"cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76"}),
    ],
)
def test_the_cpu_reports_its_features(richest, emulated, tmp_path):
    target = target_for(None, richest)
    required = target.required_features
    run = prober(target, lambda: [kl.cpu_has(bit) for bit in required.values()], tmp_path)
    for emulator_cpu, name in emulated.items():
        found = {f for f, present in zip(required, run(emulator_cpu), strict=True) if present}
        assert found == CPUS[name].features


@pytest.mark.parametrize(
    ("cpu", "multiply", "spill"),
    [
        ("neon", r"fmla\s.*\.s\[\d\]", r"\[sp"),
        ("avx512", r"vfmadd\w+ps\s.*%zmm", r"\(%rsp"),
        ("simd128", r"f32x4\.mul", "store"),
    ],
)
def test_the_tile_keeps_its_sums_in_vectors(cpu, multiply, spill):
    target = target_for(None, cpu)
    module, width = kl.Module(target), tiles.panel_width(target, kl.f32, 1024)

    def write(a, b, result):
        rows = tiles.Rows(a, tiles.evenly_spaced(256), kl.table([0]), 1, 256, 1)
        tiles.multiply_tile(rows, tiles.ROWS, b, width, width, result, width, (b, 4))

    kl.Function("f", kl.Signature([kl.PointerTo(kl.f32)] * 3)).define(module, write, export=True)
    blocks = re.split(r"\.LBB\w+", llvm.assembly(module.text(), target))
    loop = max(blocks, key=lambda block: len(re.findall(multiply, block))).partition("br_if")[0]
    assert len(re.findall(multiply, loop)) == 4 * tiles.ROWS * width // target.lanes(kl.f32)
    assert not re.search(spill, loop)
