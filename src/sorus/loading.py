"""From a model to a program in this process: out of the cache, or through the compiler.

The compiler and the onnx package are only imported on a miss, since that would double the time
that a warm start takes.
"""

from __future__ import annotations

import json
import numbers
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from sorus.errors import InputError, ModelError, UnsupportedError
from sorus.executable import cache, limits
from sorus.executable.image import Image
from sorus.executable.program import Program
from sorus.executable.runtime import Runtime
from sorus.frontends.source import ModelLike, ModelSource
from sorus.native import llvm, python_abi
from sorus.native.llvm import host_target

if TYPE_CHECKING:
    from sorus.executable.cuda.device import Device
    from sorus.executable.cuda.program import CudaProgram
    from sorus.ir.graph import Module

#: Told the name of each stage of the work as it starts.
Progress = Callable[[str], None]

#: Making room for less is not worth the milliseconds that it adds to each compile.
_LARGE_WEIGHTS = 1 << 20

_runtimes: list[Runtime] = []


def thread_count(requested: int | None) -> int:
    available = limits.available_cpus()
    if requested is None:
        return available
    if isinstance(requested, bool) or not isinstance(requested, numbers.Integral) or requested < 1:
        raise InputError(f"threads must be a positive whole number or None, not {requested!r}")
    return min(int(requested), available)


class Gpu(NamedTuple):
    ordinal: int
    #: Whether products of float32 may round their operands to 10 bits, for the tensor cores.
    tf32: bool = False

    @property
    def key(self) -> str:
        """What a plan depends on."""
        return f"cuda tf32={self.tf32}"

    def open(self) -> Device:
        from sorus.executable.cuda.devices import device_at

        return device_at(self.ordinal)

    def load(self, image: Image) -> CudaProgram:
        from sorus.executable.cuda.program import CudaProgram

        return CudaProgram(image, self.open())


def gpu_named(device: str, tf32: bool = False) -> Gpu | None:
    """None for "cpu"."""
    match = isinstance(device, str) and re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", device)
    if not match:
        raise UnsupportedError(
            f'the device {device!r} is not supported: use "cpu", "cuda", or such as "cuda:1"'
        )
    if not isinstance(tf32, bool):
        raise InputError(f"tf32 must be True or False, not {tf32!r}")
    return None if device == "cpu" else Gpu(int(match[1] or 0), tf32)


def runtime() -> Runtime:
    """Threads that race here may each load one, but all use the first, and so share its pools."""
    if not _runtimes:
        _runtimes.append(_load_runtime())
    return _runtimes[0]


def _load_runtime() -> Runtime:
    key = cache.key_of("runtime", str(python_abi.OBJECT_HEADER_BYTES))
    sections = cache.load(key)
    if sections is None:
        from sorus import compiler

        code = compiler.runtime_code(host_target())
        entry_code = compiler.python_entry_code(host_target())
        sections = cache.store(key, lambda: [[code], [entry_code]])
    return Runtime(sections[0].tobytes(), sections[1].tobytes())


def load_model(model: ModelLike, threads: int, progress: Progress = lambda stage: None) -> Program:
    progress("reading the model")
    with ModelSource(model) as source:
        return load_source(source, threads, progress)


def load_source(
    source: ModelSource, threads: int, progress: Progress = lambda stage: None
) -> Program:
    shared = runtime()
    return Program(_cached(source) or _compiled(source, progress), shared, threads)


def load_module(module: Module, threads: int) -> Program:
    """Compile a module that has been through `compiler.optimize`, leaving the cache alone."""
    from sorus import compiler

    unpacked = compiler.to_native(module, host_target())
    return Program(Image.of(cache.in_memory(unpacked.sections())), runtime(), threads)


def load_traced(module: Module, threads: int) -> Program:
    """The program for a module as a frontend built it. On a miss, it is optimized in place."""
    from sorus.ir.printer import digest

    if any(node.op.is_foreign for node in module.walk()):
        return _load_with_foreign_code(module, threads)
    key = cache.key_of("traced", digest(module))
    sections = cache.load(key)
    if sections is None:
        from sorus import compiler

        compiler.optimize(module)
        sections = cache.store(key, compiler.to_native(module, host_target()).sections)
    return Program(Image.of(sections), runtime(), threads)


def _load_with_foreign_code(module: Module, threads: int) -> Program:
    """Only running a user's kernels and references tells what they do. So the key is made of what
    they give, and the cache saves just LLVM's share of the work."""
    from sorus import compiler
    from sorus.backends.cpu import codegen
    from sorus.ir.printer import digest

    compiler.optimize(module)
    generated = codegen.generate(module, host_target())
    described = generated.interface.to_json().decode()
    key = cache.key_of("generated", digest(module), generated.llvm_ir, described)
    sections = cache.load(key) or cache.store(
        key, compiler.assembled(generated, host_target()).sections
    )
    return Program(Image.of(sections), runtime(), threads)


def load_model_on(
    gpu: Gpu, model: ModelLike, progress: Progress = lambda stage: None
) -> CudaProgram:
    gpu.open()  # If it is missing, say so before compiling.
    progress("reading the model")
    with ModelSource(model) as source:
        image = _cached(source, gpu) or _compiled(source, progress, gpu)
    progress("loading the kernels")
    return gpu.load(image)


def load_module_on(gpu: Gpu, module: Module) -> CudaProgram:
    """As `load_module`."""
    from sorus import compiler

    return gpu.load(Image.of(cache.in_memory(compiler.to_plan(module, gpu.tf32).sections())))


def load_traced_on(gpu: Gpu, module: Module) -> CudaProgram:
    """As `load_traced`. What a user's operator does is in no key, so such a plan is not cached."""
    from sorus.ir.printer import digest

    gpu.open()
    key = cache.key_of("traced", gpu.key, digest(module))
    is_foreign = any(node.op.is_foreign for node in module.walk())
    sections = None if is_foreign else cache.load(key)
    if sections is None:
        from sorus import compiler

        compiler.optimize_for_gpu(module)
        contents = compiler.to_plan(module, gpu.tf32).sections
        sections = cache.in_memory(contents()) if is_foreign else cache.store(key, contents)
    return gpu.load(Image.of(sections))


def _externals_key(source: ModelSource) -> str:
    """The entry that lists a model's external files, which only parsing it would reveal."""
    return cache.key_of("externals", source.model.digest(), str(source.is_pytorch))


def _program_key(source: ModelSource, locations: list[str], gpu: Gpu | None) -> str:
    digests = [source.external(location).digest() for location in locations]
    return cache.key_of(gpu.key if gpu else "program", source.model.digest(), *digests)


def _cached(source: ModelSource, gpu: Gpu | None = None) -> Image | None:
    listing = cache.load(_externals_key(source))
    sections = listing and cache.load(_program_key(source, json.loads(listing[0].tobytes()), gpu))
    return Image.of(sections) if sections else None


def _compiled(source: ModelSource, progress: Progress, gpu: Gpu | None = None) -> Image:
    from sorus import compiler
    from sorus.frontends.models import import_model

    def last_section() -> Iterator[bytes]:
        """Empty. The weights have been read by now, and they must be the ones that were hashed."""
        if not source.unchanged():
            raise ModelError(f"{source.label} changed while it was being compiled")
        yield b""

    module = import_model(source)
    progress("optimizing the graph")
    (compiler.optimize_for_gpu if gpu else compiler.optimize)(module)
    progress("generating code")
    unpacked = (
        compiler.to_plan(module, gpu.tf32) if gpu else compiler.to_native(module, host_target())
    )
    if unpacked.interface.weight_bytes >= _LARGE_WEIGHTS:
        llvm.release_memory()
    progress("packing the weights")
    locations = sorted(source.externals)
    key = _program_key(source, locations, gpu)
    sections = cache.store(key, lambda: [*unpacked.sections(), last_section()])
    cache.store(_externals_key(source), lambda: [[json.dumps(locations).encode()]])
    return Image.of(sections)
