"""From a plan to one LLVM module: the runtime, the entry points and the C interface."""

import dataclasses
import hashlib
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from sorus import compiler
from sorus import kernel as kl
from sorus.backends.cpu import codegen
from sorus.backends.cpu.driver import Driver
from sorus.backends.cpu.workspace import Workspace
from sorus.backends.description import shown
from sorus.backends.weights import WeightLayout
from sorus.errors import UnsupportedError
from sorus.executable.image import aligned_pieces
from sorus.executable.interface import TensorInfo
from sorus.exporting import weights_file
from sorus.exporting.c_interface import checksums, lifetime, messages, running, state, system
from sorus.exporting.c_interface.failures import Failures
from sorus.exporting.c_interface.tables import Compiled, Tables
from sorus.exporting.plan import EntryPoint, Plan
from sorus.ir import dims
from sorus.ir.literal import Literal
from sorus.native.target import Target
from sorus.schedule.buffers import Buffer


class Standalone(NamedTuple):
    llvm_ir: str
    entries: list[Compiled]
    state: list[TensorInfo]
    header: weights_file.Header
    #: What follows the header. Each weight is only computed when it is about to be written.
    weights: Iterator[memoryview | bytes]


class _SharedWeights(WeightLayout):
    """Each entry point packs a weight for itself, so only the contents tell which are equal."""

    def __init__(self) -> None:
        super().__init__()
        self._by_contents: dict[Hashable, Literal] = {}
        self._firsts: dict[Literal, Literal] = {}

    def offset_of(self, buffer: Buffer) -> int:
        literal = buffer.literal
        assert literal is not None
        if literal not in self._firsts:
            digest = hashlib.sha256(literal.read().tobytes()).digest()
            self._firsts[literal] = self._by_contents.setdefault(digest, literal)
        return super().offset_of(dataclasses.replace(buffer, literal=self._firsts[literal]))


def optimize(plan: Plan) -> None:
    for entry in plan.entries:
        compiler.optimize(entry.module)
        for node in (node for node in entry.module.walk() if node.op.communicates):
            problem = "an export runs on its own, so it can't communicate with other ranks"
            raise UnsupportedError(node.blame(f"{problem}: export a function without collectives"))


def generate(plan: Plan, name: str, target: Target) -> Standalone:
    """The plan must have been through `optimize`."""
    code = kl.Module(target, visible_prefix=f"{name}_")
    weights = _SharedWeights() if len(plan.entries) > 1 else WeightLayout()
    drivers = codegen.drivers_for([entry.module for entry in plan.entries], code, weights)
    entries = list(map(_define_entry, plan.entries, drivers, itertools.count()))
    tables, failures = Tables(code, plan, entries), Failures(drivers, plan.entries)
    # So far the module has all that gives the weights their meaning.
    identity = hashlib.sha256(f"{name} {code.text()}".encode()).digest()
    header = weights_file.header_for(
        identity[: weights_file.IDENTITY_BYTES], weights.nbytes + tables.state_bytes
    )
    codegen.define_runtime(code)
    for part in checksums, messages, system:
        part.define(code)
    lifetime.define(code, tables, header, failures.hook)
    running.define(code, tables, failures)
    state.define(code, tables, plan)
    readers = [*(x.read for x in weights.offsets), *(x.value.view for x in plan.state)]
    pieces = aligned_pieces(readers, header.size)
    return Standalone(code.text(), entries, tables.state_infos, header, pieces)


def _define_entry(entry: EntryPoint, driver: Driver, number: int) -> Compiled:
    measure, run = driver.define(f"_{number}")
    workspace, interface = Workspace(driver), codegen.interface_of(entry.module, driver)
    main, given = driver.schedule.main, len(interface.inputs) - len(entry.state)
    renamed = {old: dims.symbol(new) for old, new in entry.symbol_names.items()}

    def as_named(info: TensorInfo, shape: dims.Shape) -> TensorInfo:
        return info._replace(shape=shown([dims.substitute(x, renamed) for x in shape]))

    inputs = [
        TensorInfo(info.name, "int64", []) if i in entry.sizing else as_named(info, view.shape)
        for i, (info, view) in enumerate(zip(interface.inputs[:given], main.inputs, strict=False))
    ]
    outputs = list(map(as_named, interface.outputs, (view.shape for view in main.outputs)))
    functions = measure, run, workspace.function
    return Compiled(entry, inputs, outputs, interface, *functions, workspace.depends_on_data)
