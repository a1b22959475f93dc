"""From a fused module to LLVM IR, with the description that a host needs to call it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sorus import kernel as kl
from sorus.backends.cpu import inline
from sorus.backends.cpu.collectives import channels_of
from sorus.backends.cpu.driver import Driver
from sorus.backends.cpu.invocation import Kernel, compile_kernel
from sorus.backends.cpu.lowering import CpuLowering
from sorus.backends.cpu.prologue import Tables
from sorus.backends.cpu.runtime import arena, launch, poll, pool, python_entry, stash
from sorus.backends.cpu.selection import TABLE
from sorus.backends.cpu.sizes import THREADS, SizeWords
from sorus.backends.description import described
from sorus.backends.weights import WeightLayout
from sorus.executable.interface import Interface
from sorus.ir.dtypes import Array
from sorus.ir.graph import Module
from sorus.native.target import Target
from sorus.schedule import steps
from sorus.schedule.buffers import Buffer, Home
from sorus.schedule.coalesce import coalesce


class Generated(NamedTuple):
    llvm_ir: str
    interface: Interface
    weights: list[Callable[[], Array]]


def schedule_for(module: Module, target: Target) -> steps.Schedule:
    schedule = CpuLowering(target, TABLE.launcher_of, TABLE.halo_of).schedule(module)
    inline.choose(schedule)
    coalesce(schedule)
    return schedule


def generate(module: Module, target: Target) -> Generated:
    code, weights = kl.Module(target), WeightLayout()
    (driver,) = drivers_for([module], code, weights)
    driver.define()
    readers = [literal.read for literal in weights.offsets]
    return Generated(code.text(), interface_of(module, driver), readers)


def drivers_for(modules: Sequence[Module], code: kl.Module, weights: WeightLayout) -> list[Driver]:
    """Write the kernels of programs that share their code, their weights and their errors."""
    schedules = [schedule_for(module, code.target) for module in modules]
    every_step = [step for each in schedules for block in each.blocks() for step in block.steps]
    bound = [step.symbol for step in every_step if isinstance(step, steps.Bind | steps.Repeat)]
    words = SizeWords([*(name for each in schedules for name in each.input_symbols), *bound])
    kernels = {}
    for step in (x for x in every_step if isinstance(x, steps.Launch) and not x.is_inline):
        assert isinstance(step.kernel, Kernel)
        kernels[step] = compile_kernel(code, words, step.kernel, step.reads, step.writes)
        if (scratch_bytes := kernels[step].scratch_bytes) is not None:
            step.scratch = Buffer(Home.ARENA, THREADS * scratch_bytes)
    tables = Tables(code, words, kernels, [x for each in schedules for x in each.callees])
    return [Driver(schedule, tables, weights) for schedule in schedules]


def interface_of(module: Module, driver: Driver) -> Interface:
    """The driver must have been defined."""
    tables, nbytes = driver.tables, driver.weights.nbytes
    none, one = (driver.main.arena_bytes(driver.schedule.main.body, threads) for threads in (0, 1))
    return described(
        module, driver.schedule, tables.launches, tables.host_calls, nbytes, tables.errors
    )._replace(channels=channels_of(driver.schedule), arena_bytes=none, scratch_bytes=one - none)


def define_runtime(code: kl.Module) -> None:
    for part in (arena, launch, poll, pool, stash):
        part.define(code)


def runtime_llvm_ir(target: Target) -> str:
    code = kl.Module(target)
    define_runtime(code)
    return code.text()


def python_entry_llvm_ir(target: Target) -> str:
    """Apart from the runtime, which must link where there is no Python."""
    code = kl.Module(target)
    python_entry.define(code)
    return code.text()
