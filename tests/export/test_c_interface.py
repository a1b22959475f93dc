"""Exports as C and C++ programs see them."""

import ctypes
import platform
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import single
from support.toolchains import require, toolchain

import sorus
from sorus.exporting import c_types

CONTRACT = Path(__file__).with_name("contract.c")
STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic"
HOST = platform.machine()


def project(p, x):
    return x @ p["w"] @ p["w"] + np.float32(p["count"])


def add(p, amount):
    if amount < 0:
        raise ValueError(f"{amount} is negative, and half of it is {amount / 2}")
    p["count"] += amount


def find(x):
    return np.flatnonzero(x[:, 0] % 3 == 0)


def update(out, x):
    out += x


def triangle(n):
    """Its loop needs more memory in the middle than at either end."""
    sums = np.zeros(n)
    for i in range(n):
        sums[i] = np.sort(np.ones((i, n - i)), axis=None).sum() / 2
    return sums


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def row(p, n):
    return p["w"][n]


def export_toy(folder, **options):
    p, x = {"w": 2 * np.eye(64, dtype=np.float32), "count": 0}, np.ones((2, 64), np.float32)
    arguments = {
        project: (p, x),
        add: (p, 1),
        find: (x,),
        update: (x, x),
        triangle: (3,),
        fibonacci: (3,),
        row: (p, 0),
    }
    sorus.export(
        {function.__name__: function for function in arguments},
        {function.__name__: given for function, given in arguments.items()},
        folder,
        name="toy",
        state="p",
        dynamic_axes={"x": {0: "rows"}, "out": {0: "rows"}},
        **options,
    )
    return folder


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """For the baseline, which Valgrind can run on any machine."""
    return export_toy(tmp_path_factory.mktemp("toy"), target=HOST)


def contract(tools, folder, *flags):
    return tools.link(
        folder / "contract", *STRICT, *flags, f"-I{folder}", CONTRACT, folder / "toy.o"
    )


def assert_is_well(done):
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "all is well\n")


def test_the_contract_holds_and_bounded_shapes_allocate_nothing(toy, tmp_path):
    tools = toolchain(HOST)
    program = contract(tools, toy, "-DON_LINUX", "-DCOUNT_ALLOCATIONS")
    assert_is_well(tools.run(program, toy / "toy.weights", tmp_path, "fork"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["damaged", "state"]
    assert sorus.load_checkpoint(tmp_path / "state", {"p": {"count": 0}}) == {"p": {"count": 3}}


def test_valgrind_finds_no_error_or_leak(toy, tmp_path):
    require("valgrind")
    leaks = "--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"
    tools = toolchain(HOST)._replace(runner=("valgrind", "-q", "--error-exitcode=9", *leaks))
    program = contract(tools, toy, "-g", "-DON_LINUX")
    assert_is_well(tools.run(program, toy / "toy.weights", tmp_path))


@pytest.mark.parametrize("architecture", ["aarch64", "wasm32"])
def test_the_contract_holds_on_other_targets(architecture, tmp_path):
    tools = toolchain(architecture)
    program = contract(tools, export_toy(tmp_path, target=tools.triple))
    assert_is_well(tools.run(program, tmp_path / "toy.weights", tmp_path))


def test_only_the_interface_is_visible_and_the_stack_is_not_executable(toy):
    require("nm", "readelf")
    defined = subprocess.check_output(["nm", "-g", "--defined-only", toy / "toy.o"], text=True)
    header = (toy / "toy.h").read_text()
    names = [line.split()[-1] for line in defined.splitlines()]
    assert len(names) == 12 and all(x.startswith("toy_") and f"{x}(" in header for x in names)
    library = toolchain(HOST).link(toy / "toy.so", "-shared", "-Wl,-z,defs,-z,text", toy / "toy.o")
    described = subprocess.check_output(["readelf", "-lWd", library], text=True).splitlines()
    assert [line.split()[-2] for line in described if "GNU_STACK" in line] == ["RW"]
    needed = {line.split("[")[1].split(".")[0] for line in described if "NEEDED" in line}
    assert needed <= {"libc", "libm", "libpthread"}


TWO_MODELS = """
#include <cstdio>
#include "negate.h"
#include "toy.h"

int main(int, char **argv) {
    toy_model *toy = nullptr;
    negate_model *negate = nullptr;
    if (toy_create(argv[2], 0, &toy) != SORUS_FILE_FOREIGN) return 1;
    if (toy_create(argv[1], 0, &toy) || negate_create(argv[2], 0, &negate)) return 2;
    float data[64] = {1.5f};
    sorus_tensor x{data, SORUS_FLOAT32, 2, {1, 64}, 0}, y{}, z{};
    if (toy_run(toy, "project", &x, 1, &y, 1)) return 3;
    if (negate_run(negate, nullptr, &y, 1, &z, 1)) return 4;
    std::printf("%g %s", *static_cast<float *>(z.data), negate_info()->entries[0].inputs[0].name);
    toy_destroy(toy);
    negate_destroy(negate);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(app CXX)
add_subdirectory("{toy}" toy)
add_subdirectory(negate)
add_executable(app app.cpp)
target_compile_options(app PRIVATE -Wall -Wextra -pedantic -Werror -trigraphs)
target_link_libraries(app PRIVATE sorus::toy sorus::negate)
"""


def test_cmake_links_two_models_into_a_cpp_program_and_names_stay_text(toy, tmp_path):
    require("cmake", "make", "c++")
    name = '*/ #error "%s\\\n/* ??/\n@NAME@ é'
    sorus.export(single("Neg", {name: ["n */", 64]}), None, tmp_path / "negate", name="negate")
    (tmp_path / "app.cpp").write_text(TWO_MODELS)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(toy=toy))
    for source, build in (tmp_path, tmp_path / "build"), (toy, tmp_path / "alone"):
        for command in ["-S", source, "-B", build], ["--build", build]:
            subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    command = [tmp_path / "build/app", toy / "toy.weights", tmp_path / "negate/negate.weights"]
    assert subprocess.check_output(command).decode() == f"-6 {name}"
    usage = subprocess.run([tmp_path / "alone/demo"], capture_output=True, text=True, check=False)
    assert usage.returncode == 2 and "input  x: float32[rows, 64]" in usage.stderr


@pytest.mark.parametrize(
    ("architecture", "cpu", "lacking", "enough"),
    [
        ("x86_64", "avx2", ["core2duo", "IvyBridge", "Haswell,-xsave"], "Haswell"),
        ("x86_64", "avx512", ["core2duo", "Haswell"], None),
        ("aarch64", "cortex-a76", ["cortex-a53"], "cortex-a76"),
    ],
)
def test_a_cpu_without_the_instructions_gets_an_error(architecture, cpu, lacking, enough, tmp_path):
    tools = toolchain(architecture)
    sorus.export(single("Neg", {"x": ["n"]}), None, tmp_path, cpu=cpu)
    demo = tools.link(tmp_path / "demo", tmp_path / "main.c", tmp_path / "model.o")
    np.save(tmp_path / "x.npy", np.arange(20, dtype=np.float32))
    files = [tmp_path / name for name in ("model.weights", "x.npy", "y.npy")]
    for old in lacking:
        done = tools.run(demo, *files, cpu=old)
        assert done.returncode == 1 and "lacks instructions that the program needs" in done.stderr
    if enough:
        tools.run(demo, *files, cpu=enough, check=True)
        assert np.load(files[-1]).tolist() == [-x for x in range(20)]


def test_version_1_of_the_interface_never_changes():
    """Exports that have been shipped are loaded with these numbers and layouts."""
    structs = c_types.Tensor, c_types.TensorInfo, c_types.EntryInfo, c_types.ModelInfo
    layouts = [
        (ctypes.sizeof(x), [(name, getattr(x, name).offset) for name, _ in x._fields_])
        for x in structs
    ]
    numbers = [(x.name, x.value) for x in (*c_types.Status, *c_types.Flag)]
    described = repr((layouts, numbers, c_types.DTYPE_CODES, c_types.BORROWED))
    assert (c_types.VERSION, zlib.crc32(described.encode())) == (1, 2277651267)
