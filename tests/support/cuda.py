"""Run modules through the real launch plan, and compile their kernels to cubins.

They run in Triton's interpreter, where each load and store must stay inside one of the kernel's
operands, and each hint of alignment must be true. With `SORUS_TEST_GPU=1` they run on a GPU.
With `SORUS_TEST_CUBINS=1`, every module that is run is also compiled for sm_80 and sm_90.
"""

# ruff: noqa: E402
import contextlib
import functools
import os
import weakref
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

# Triton's own functions can only be compiled if it is imported without this.
os.environ.pop("TRITON_INTERPRET", None)
tl = pytest.importorskip("triton.language")

from triton.runtime.interpreter import InterpreterBuilder

from sorus import compiler
from sorus.backends import reference
from sorus.backends.cuda import codegen, planning, source
from sorus.backends.cuda.selection import TABLE
from sorus.executable import cache
from sorus.executable.cuda import cubins, devices, regions
from sorus.executable.cuda.interpreter import InterpreterDevice
from sorus.executable.cuda.plan import Plan
from sorus.executable.cuda.program import CudaProgram
from sorus.executable.image import Image
from sorus.executable.interface import Form
from support.cpu import assert_close, inputs_for, inputs_of, module_of

ON_GPU = os.environ.get("SORUS_TEST_GPU") == "1"
ALL_CUBINS = os.environ.get("SORUS_TEST_CUBINS") == "1"
ARCHITECTURES = 80, 90
#: What a block may have on sm_86 and sm_89, which have the least.
MOST_SHARED_BYTES = 99 * 1024


@dataclass(frozen=True)
class _Fenced(source.Kernel):
    """A kernel that first says where its operands lie."""

    kernel: source.Kernel

    def write(self, code, reads, writes):
        for index, view in enumerate([*reads, *writes]):
            axes = [*view.shape, *view.strides]
            listed = "".join(f"{code.size(dim)}, " for dim in axes)
            code.line(f"tl.fence({code.pointers[index]}, {index >= len(reads)}, ({listed}))")
        self.kernel.write(code, reads, writes)
        if code._failure:
            code._lines.insert(0, "    tl.fence(error, True, (2, 1))")


class StrictDevice(InterpreterDevice):
    """A stray access is an `AssertionError`, and not a crash or a quiet success."""

    def load(self, kernels):
        return list(zip(super().load(kernels), kernels, strict=True))

    def launch(self, function, arguments):
        run, kernel = function
        for value, divisor in zip(arguments[1:], kernel.divisors, strict=True):
            assert value % divisor == 0, f"a false hint of {divisor} for {value}:\n{kernel.text}"
        if "tl.fence" not in kernel.text:
            return run(arguments)
        extents = {}

        def fence(pointer, is_written, axes):
            start, itemsize = int(pointer.handle.data[0]), pointer.dtype.element_ty.itemsize
            shape, strides = np.reshape([x.__index__() for x in axes], (2, -1)).astype(np.int64)
            if shape[strides != 0].all():
                spans = (shape - 1) * strides * itemsize
                low, high = int(spans[spans < 0].sum()), int(spans[spans > 0].sum())
                extents[start + low, start + high + itemsize, is_written] = None

        def checked(name, writes, place_of_pointer, place_of_mask):
            access = getattr(InterpreterBuilder, name)

            def call(builder, *operands):
                stray = operands[place_of_pointer].data
                if place_of_mask:
                    stray = stray[np.broadcast_to(operands[place_of_mask].data, stray.shape) != 0]
                for low, high, is_written in extents:
                    if stray.size and (is_written or not writes):
                        stray = stray[(stray < low) | (stray >= high)]
                assert not stray.size, f"{name} outside the operands of\n{kernel.text}"
                return access(builder, *operands)

            return mock.patch.object(InterpreterBuilder, name, call)

        with (
            mock.patch.object(tl, "fence", fence, create=True),
            checked("create_masked_load", False, 0, 1),
            checked("create_masked_store", True, 0, 2),
            checked("create_atomic_rmw", True, 1, 3),
            checked("create_atomic_cas", True, 0, None),
        ):
            run(arguments)


@functools.cache
def device():
    if not ON_GPU:
        return StrictDevice()
    from sorus.executable.cuda.driver import GpuDevice

    return GpuDevice(0)


def _fences():
    def source_of(kernel, reads, writes):
        return source.source_of(_Fenced(kernel), reads, writes)

    return mock.patch.object(planning, "source_of", source_of)


def optimized(module):
    """In place, and only once."""
    if module not in _optimized:
        compiler.optimize(module, table=TABLE)
        _optimized.add(module)
    return module


_optimized = weakref.WeakSet()


def image_of(module, tf32=False, fenced=False):
    with _fences() if fenced else contextlib.nullcontext():
        return Image.of(cache.in_memory(codegen.generate(optimized(module), tf32).sections()))


def compiled(module, tf32=False):
    """A program with `run` and `entry`, as on the CPU. It optimizes `module` in place."""
    if ALL_CUBINS:
        check_compiles(module, tf32=tf32)
    return CudaProgram(image_of(module, tf32, fenced=not ON_GPU), device())


def entry_of(module, callbacks=()):
    """As `support.flow.native`."""
    program = compiled(module)
    inputs, outputs = program.interface.inputs, program.interface.outputs
    return program.entry([Form.ARRAY] * len(inputs), [Form.ARRAY] * len(outputs), callbacks)


@contextlib.contextmanager
def as_cuda():
    """While this lasts, `device="cuda"` is the tests' device. Gives the kernels that get loaded."""
    kernels, load = [], device().load

    def recording(more):
        kernels.extend(more)
        return load(more)

    with (
        mock.patch.dict(devices._opened, {(0, False): device()}),
        mock.patch.object(device(), "load", recording),
    ):
        yield kernels
    for kernel in {kernel.text: kernel for kernel in kernels}.values() if ALL_CUBINS else ():
        for architecture in ARCHITECTURES:
            check_cubin(kernel, architecture)


def as_graphs():
    """Regions replay as graphs from their first run. The interpreter then takes the launches in the
    latest order that their dependences allow."""
    return mock.patch.object(regions, "RUNS_BEFORE_GRAPH", 0)


def check(module, *input_sets, tf32=False, compare=assert_close):
    """The plan agrees with the reference on the module as it was given. An input set is a list of
    arrays, or a dict of sizes."""
    sets = [inputs_for(module, **s) if isinstance(s, dict) else s for s in input_sets or [{}]]
    _compare(module, sets, [(name, compare) for name in module.output_names], tf32)


def check_cases(cases, *size_sets, tf32=False):
    """As `check`, for each dict of sizes, on `support.cpu.Case`s. Returns their module."""
    module, comparisons = module_of(cases), [(case.label, case.compare) for case in cases]
    _compare(module, inputs_of(cases, size_sets), comparisons, tf32)
    return module


def _compare(module, sets, comparisons, tf32):
    wanted = [reference.run(module, inputs) for inputs in sets]
    program = compiled(module, tf32)
    for inputs, expected in zip(sets, wanted, strict=True):
        with as_graphs():
            outputs = program.run(inputs)
        for (label, compare), actual, right in zip(comparisons, outputs, expected, strict=True):
            compare(actual, right, f"{label}, giving the shape {right.shape}")


def launches_of(module, tf32=False):
    """The names of the kernels that a module runs, in order."""
    return [launch.name for launch in codegen.schedule_for(optimized(module), tf32).launches()]


def plan_of(module, tf32=False):
    """Each of its `kernels` has a `text`."""
    return Plan.from_json(codegen.generate(optimized(module), tf32).code)


def check_compiles(module, architectures=ARCHITECTURES, tf32=False):
    """Triton's `CompiledKernel`, with `asm["ptx"]` and `metadata`, for each architecture and each
    distinct kernel. The module may have been through `check`."""
    kernels = plan_of(module, tf32).kernels
    return [check_cubin(kernel, number) for number in architectures for kernel in kernels]


def check_cubin(kernel, architecture):
    try:
        made = cubins.compile_kernel(kernel, architecture)
    except Exception as error:
        error.add_note(kernel.text)
        raise
    assert made.kernel.startswith(b"\x7fELF")
    assert made.metadata.shared <= MOST_SHARED_BYTES, f"too much shared memory:\n{kernel.text}"
    return made
