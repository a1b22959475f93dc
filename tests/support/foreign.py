"""Run a module on any target as a user would: export it, link main.c, and pass .npy files."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from sorus.errors import ExecutionError
from sorus.exporting import api
from sorus.exporting.plan import EntryPoint, Plan
from sorus.frontends.onnx import import_model
from sorus.frontends.source import ModelSource
from support.toolchains import toolchain


@functools.cache
def _object_of(compiler, main, declarations):
    """`declarations` is the header less its first comment, which alone differs between models."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.c").write_text(main)
        Path(folder, "model.h").write_text(declarations)
        subprocess.run([*compiler, "-c", "main.c"], cwd=folder, check=True)
        return Path(folder, "main.o").read_bytes()


class ExportedProgram:
    """This optimizes `module` in place. `flags` go to the linker."""

    def __init__(self, module, target, *flags):
        self._tools, self._temporary = toolchain(target.architecture), tempfile.TemporaryDirectory()
        folder = self.folder = Path(self._temporary.name)
        results = [x for i, x in enumerate(module.main.results) if i not in module.overwrites]
        self._dtypes = [x.dtype for x in results]
        api.write(Plan([EntryPoint("main", module)]), folder, "model", target)
        main, header = ((folder / name).read_text() for name in ("main.c", "model.h"))
        code = _object_of(self._tools.compiler, main, header.partition("*/")[2])
        (folder / "main.o").write_bytes(code)
        self._tools.link(folder / "demo", folder / "main.o", folder / "model.o", *flags)

    @classmethod
    def of_onnx(cls, model, target):
        with ModelSource(model) as source:
            return cls(import_model(source), target)

    def run(self, arguments, threads=2, cpu=None):
        """`cpu` is one for qemu to emulate. An error that the program reports is raised."""
        inputs = [f"in{i}.npy" for i in range(len(arguments))]
        outputs = [f"out{i}.npy" for i in range(len(self._dtypes))]
        for name, argument in zip(inputs, arguments, strict=True):
            np.save(self.folder / name, argument)
        command = "./demo", "--threads", threads, "model.weights", *inputs, *outputs
        done = self._tools.run(*command, cpu=cpu, cwd=self.folder)
        if done.returncode == 1 and (message := re.search("^error: (.*)", done.stderr, re.M)):
            raise ExecutionError(message[1])
        assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-2000:]}"
        arrays = [np.load(self.folder / name) for name in outputs]
        return [
            x.view(dtype) if x.dtype.kind == "V" else x
            for x, dtype in zip(arrays, self._dtypes, strict=True)
        ]
