"""The pipeline from a module to native code."""

import os
from collections.abc import Callable

from sorus import primitives as P
from sorus.backends.cpu import codegen, selection
from sorus.backends.selection import Table
from sorus.errors import InternalError, SorusError
from sorus.executable.image import Unpacked
from sorus.ir.graph import Module
from sorus.ir.verifier import verify
from sorus.native import llvm
from sorus.native.target import Target
from sorus.passes.cleanup import eliminate_common, eliminate_dead
from sorus.passes.collectives import simplify_collectives
from sorus.passes.decompose import decompose
from sorus.passes.fuse import fuse
from sorus.passes.layout import assign_layouts
from sorus.passes.narrow_products import narrow_products
from sorus.passes.overlap import overlap
from sorus.passes.recognize import recognize
from sorus.passes.recurrences import batch_input_products
from sorus.passes.simplify import simplify
from sorus.rewrite import Budget
from sorus.transforms.unmark import unmark


def _recognize(module: Module, budget: Budget, table: Table) -> None:
    recognize(module, budget)
    simplify(module, budget)


def _decompose(module: Module, budget: Budget, table: Table) -> None:
    decompose(module, table.has_kernel)
    if P.widening_matmul in table.rows:
        narrow_products(module, budget)
    eliminate_common(module)
    eliminate_dead(module)


PASSES: dict[str, Callable[[Module, Budget, Table], None]] = {
    "unmark": lambda module, budget, table: unmark(module),
    "collectives": lambda module, budget, table: simplify_collectives(module, P.wait in table.rows),
    "simplify": lambda module, budget, table: simplify(module, budget),
    "recognize": _recognize,
    "recurrences": lambda module, budget, table: batch_input_products(module, budget),
    "decompose": _decompose,
    "layout": lambda module, budget, table: assign_layouts(module, table.layouts_of),
    "fuse": lambda module, budget, table: fuse(module),
    "overlap": lambda module, budget, table: overlap(module) if P.wait in table.rows else None,
}


def optimize(
    module: Module,
    last: str | None = None,
    starting: Callable[[str], None] = lambda name: None,
    table: Table = selection.TABLE,
) -> Budget:
    """Run the passes on `module` in place, up to and including `last`, for a table's kernels."""
    budget = Budget(_rewrite_limit())
    for name, run in PASSES.items():
        starting(name)
        run(module, budget, table)
        if os.environ.get("SORUS_VERIFY"):
            try:
                verify(module)
            except InternalError as error:
                raise InternalError(f"after the pass {name!r}: {error}") from None
        if name == last:
            break
    return budget


def _rewrite_limit() -> int | None:
    text = os.environ.get("SORUS_REWRITE_LIMIT", "")
    if text and not text.isdecimal():
        raise SorusError(f"SORUS_REWRITE_LIMIT must be a whole number, not {text!r}")
    return int(text) if text else None


def to_native(module: Module, target: Target) -> Unpacked:
    """Compile a module that `optimize` has been through."""
    return assembled(codegen.generate(module, target), target)


def optimize_for_gpu(module: Module) -> None:
    from sorus.backends.cuda.selection import TABLE

    optimize(module, table=TABLE)


def to_plan(module: Module, tf32: bool) -> Unpacked:
    """Compile a module that `optimize_for_gpu` has been through."""
    from sorus.backends.cuda import codegen

    return codegen.generate(module, tf32)


def assembled(generated: codegen.Generated, target: Target) -> Unpacked:
    code = llvm.object_code(generated.llvm_ir, target)
    return Unpacked(code, generated.interface, generated.weights)


def runtime_code(target: Target) -> bytes:
    return llvm.object_code(codegen.runtime_llvm_ir(target), target)


def python_entry_code(target: Target) -> bytes:
    return llvm.object_code(codegen.python_entry_llvm_ir(target), target)
