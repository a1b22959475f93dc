"""For each architecture, how to link C with an object file and run the result.

A missing tool skips the test, unless SORUS_REQUIRE_TOOLCHAINS is set, as .ci/run sets it.
"""

import functools
import os
import platform
import shutil
import subprocess
from importlib import resources
from typing import NamedTuple

import pytest

_RUN_WASI = resources.files("sorus.exporting") / "templates" / "run.mjs"


def unavailable(reason):
    if os.environ.get("SORUS_REQUIRE_TOOLCHAINS"):
        pytest.fail(f"{reason}, and SORUS_REQUIRE_TOOLCHAINS is set")
    pytest.skip(reason)


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


class Toolchain(NamedTuple):
    triple: str
    compiler: tuple[str, ...]
    libraries: tuple[str, ...]
    #: What precedes a program's path on the command line that runs it.
    runner: tuple[str, ...] = ()

    def link(self, output, *inputs):
        """`inputs` are C files, objects and flags. A warning is a failure: wasm-ld only warns of a
        call with the wrong signature."""
        command = [*self.compiler, *inputs, *self.libraries, "-o", output]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return output

    def run(self, program, *arguments, cpu=None, **options):
        """`cpu` is a CPU for qemu to emulate. `options` go to `subprocess.run`."""
        runner = self.runner
        if cpu:
            runner = (*(runner or [f"qemu-{platform.machine()}"]), "-cpu", cpu)
            require(runner[0])
        command = list(map(str, [*runner, program, *arguments]))
        options = {"capture_output": True, "text": True, "timeout": 600} | options
        return subprocess.run(command, check=options.pop("check", False), **options)


def toolchain(architecture):
    """For x86_64, aarch64 or wasm32: `Target.architecture`."""
    if architecture == "wasm32":
        require("clang", "node")
        compiler = "clang", "--target=wasm32-wasi"
        if problem := _wasi_problem(compiler):
            unavailable(f"clang can't link for WASI ({problem})")
        return Toolchain("wasm32-wasi", compiler, (), ("node", "--no-warnings", str(_RUN_WASI)))
    triple, libraries = f"{architecture}-linux-gnu", ("-lpthread", "-lm")
    if architecture == platform.machine():
        require("cc")
        return Toolchain(triple, ("cc",), libraries)
    require(f"{triple}-gcc", f"qemu-{architecture}")
    runner = f"qemu-{architecture}", "-L", f"/usr/{triple}"
    return Toolchain(triple, (f"{triple}-gcc",), libraries, runner)


@functools.cache
def _wasi_problem(compiler):
    command = [*compiler, "-x", "c", "-", "-o", os.devnull]
    source = "#include <stdio.h>\nint main(void) { return 0; }"
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    return done.stderr.partition("\n")[0] if done.returncode else ""
