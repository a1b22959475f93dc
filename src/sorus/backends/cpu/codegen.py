"""From a fused module to LLVM IR, with the description that a host needs to call it."""

from collections.abc import Callable
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu import inline, selection
from sorus.backends.cpu.driver import Driver
from sorus.backends.cpu.invocation import Kernel, compile_kernel
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.prologue import Tables
from sorus.backends.cpu.runtime import arena, launch, poll, pool, python_entry
from sorus.backends.cpu.sizes import THREADS, SizeWords
from sorus.executable.interface import HostCall, Interface, LaunchInfo, TensorInfo
from sorus.ir import dims
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module
from sorus.native.target import Target
from sorus.schedule import steps
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.coalesce import coalesce
from sorus.schedule.views import View


class Generated(NamedTuple):
    llvm_ir: str
    interface: Interface
    weights: list[Callable[[], Array]]


def schedule_for(module: Module, target: Target) -> steps.Schedule:
    schedule = CpuLowering(target, selection.launcher_of, selection.halo_of).schedule(module)
    inline.choose(schedule)
    coalesce(schedule)
    return schedule


def generate(module: Module, target: Target) -> Generated:
    schedule = schedule_for(module, target)
    every_step = [step for block in schedule.blocks() for step in block.steps]
    bound = [step.symbol for step in every_step if isinstance(step, steps.Bind | steps.Repeat)]
    words = SizeWords([*schedule.input_symbols, *bound])
    code = kl.Module(target)
    kernels = {}
    for step in (step for step in schedule.launches() if not step.is_inline):
        assert isinstance(step.kernel, Kernel)
        kernels[step] = compile_kernel(code, words, step.kernel, step.reads, step.writes)
        if (scratch_bytes := kernels[step].scratch_bytes) is not None:
            step.scratch = Buffer(Home.ARENA, THREADS * scratch_bytes)
    tables = Tables(code, words, kernels, schedule.callees)
    driver = Driver(schedule, tables)
    driver.define()
    returned = [name for i, name in enumerate(module.output_names) if i not in module.overwrites]
    interface = Interface(
        inputs=list(map(_tensor_info, module.input_names, schedule.main.inputs)),
        outputs=list(map(_tensor_info, returned, schedule.main.outputs)),
        symbols=schedule.input_symbols,
        errors=[list(template) for template in tables.errors],
        launches=[LaunchInfo(s.name, list(s.origin), str(s.flops)) for s in tables.launches],
        weight_bytes=driver.weights.nbytes,
        overwritten=list(module.overwrites.values()),
        host_calls=[
            HostCall(step.number, [_tensor_info("", view) for view in step.reads])
            for step in tables.host_calls
        ],
        has_calls=bool(schedule.callees),
    )
    return Generated(code.text(), interface, [literal.read for literal in driver.weights.offsets])


def _tensor_info(name: str, view: View) -> TensorInfo:
    shape = [d if isinstance(d, int) else dims.symbol_name(d) or str(d) for d in view.shape]
    return TensorInfo(name, view.dtype.name, shape, view.buffer.home is Home.ARENA)


def runtime_llvm_ir(target: Target) -> str:
    code = kl.Module(target)
    for part in (arena, launch, poll, pool):
        part.define(code)
    return code.text()


def python_entry_llvm_ir(target: Target) -> str:
    """Apart from the runtime, which must link where there is no Python."""
    code = kl.Module(target)
    python_entry.define(code)
    return code.text()
