"""A compiled model with its inputs, from the arguments that `run`, `bench` and `check` share."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from sorus import loading
from sorus.cli import text
from sorus.cli.array_files import read_inputs
from sorus.cli.progress import progress
from sorus.delegation.settings import Delegate, check_on_cpu
from sorus.diagnostics.sample_inputs import ShapeRequest, sample_inputs
from sorus.errors import InputError
from sorus.executable.arguments import Array
from sorus.executable.program import Program
from sorus.frontends import hub

if TYPE_CHECKING:
    from sorus.delegation.program import DelegatedProgram
    from sorus.executable.cuda.program import CudaProgram

P = TypeVar("P", bound="Program | CudaProgram | DelegatedProgram")


class Workload(NamedTuple, Generic[P]):
    program: P
    inputs: list[Array]
    load_seconds: float
    threads: int
    gpu: loading.Gpu | None

    def run(self) -> list[Array]:
        return self.program.run(self.inputs)

    @property
    def place(self) -> str:
        return f"cuda:{self.gpu.ordinal}" if self.gpu else text.counted(self.threads, "thread")


def load_workload(
    model: str,
    files: Sequence[str] | None,
    shapes: Sequence[str] | None,
    threads: int | None,
    device: str,
) -> Workload["Program | CudaProgram"]:
    def load(model: str, threads: int, stage: loading.Progress) -> "Program | CudaProgram":
        if gpu := loading.gpu_named(device):
            return loading.load_model_on(gpu, model, stage)
        return loading.load_model(model, threads, stage)

    return _workload(load, model, files, shapes, threads, device)


def load_delegated(
    delegate: Delegate,
    model: str,
    files: Sequence[str] | None,
    shapes: Sequence[str] | None,
    threads: int | None,
    device: str,
) -> Workload["DelegatedProgram"]:
    from sorus.delegation.program import DelegatedProgram

    def load(model: str, threads: int, stage: loading.Progress) -> DelegatedProgram:
        check_on_cpu(device)
        return DelegatedProgram(model, delegate, threads, stage)

    return _workload(load, model, files, shapes, threads, device)


def _workload(
    load: Callable[[str, int, loading.Progress], P],
    model: str,
    files: Sequence[str] | None,
    shapes: Sequence[str] | None,
    threads: int | None,
    device: str,
) -> Workload[P]:
    if files and shapes:
        raise InputError("--shape sizes made-up inputs, so it can't be used with input files")
    requests = [_shape_request(shape) for shape in shapes or ()]
    gpu, threads = loading.gpu_named(device), loading.thread_count(threads)
    start = time.perf_counter()
    with model_progress(model) as stage:
        program = load(model, threads, stage)
    seconds = time.perf_counter() - start
    infos = program.interface.inputs
    if files:
        return Workload(program, read_inputs(infos, files), seconds, threads, gpu)
    inputs = sample_inputs(infos, requests)
    if inputs:
        made_up = (f"{i.name} {type_of(array)}" for i, array in zip(infos, inputs, strict=True))
        text.say(f"No inputs were given, so these are made up: {', '.join(made_up)}")
    return Workload(program, inputs, seconds, threads, gpu)


def model_progress(model: str) -> AbstractContextManager[Callable[[str], None]]:
    """The first stage reads the model. A download shows its own progress there."""
    return progress(after=1 if model.startswith(hub.SCHEME) else 0)


def type_of(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _shape_request(argument: str) -> ShapeRequest:
    """Sizes may be spelled as NumPy prints a shape, too."""
    name, equals, sizes = (part.strip() for part in argument.rpartition("="))
    if sizes[:1] + sizes[-1:] in ("()", "[]"):
        sizes = sizes[1:-1].removesuffix(",")
    words = [word.strip() for word in re.split("[xX\N{MULTIPLICATION SIGN},]", sizes)]
    if (equals and not name) or not all(re.fullmatch("[0-9]{1,30}", word) for word in words):
        raise InputError(
            f"--shape takes 1x128, INPUT=1x128 or SYMBOL=128, in whole numbers, not {argument!r}"
        )
    return name or None, [int(word) for word in words]
