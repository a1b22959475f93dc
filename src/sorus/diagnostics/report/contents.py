"""All that the page shows, as JSON."""

from collections.abc import Callable, Sequence

import sorus
from sorus import compiler
from sorus import kernel as kl
from sorus.backends.cpu import codegen
from sorus.backends.weights import WeightLayout
from sorus.diagnostics.profiling import profile
from sorus.diagnostics.report.graphs import Drawing, Json, Origins, own_origin
from sorus.diagnostics.report.memory import Timeline
from sorus.errors import ExecutionError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs
from sorus.executable.program import Program
from sorus.ir.graph import Module
from sorus.native.llvm import host_target
from sorus.passes.cleanup import eliminate_dead


def contents(
    title: str,
    module: Module,
    program: Program,
    inputs: Sequence[Array],
    progress: Callable[[str], None],
) -> Json:
    """`module` is as it was imported, and is optimized in place. `program` is it compiled."""
    interface, target, origins = program.interface, host_target(), Origins()
    _, sizes = checked_inputs(interface.inputs, inputs, limits.available_memory())
    progress("drawing the graphs")
    eliminate_dead(module)
    drawings = {"model": Drawing(module, sizes, origins, by_origin=True)}

    def draw(pass_name: str) -> None:
        if pass_name == "fuse":
            drawings["before"] = Drawing(module, sizes, origins)

    compiler.optimize(module, starting=draw)
    drawings["after"] = fused = Drawing(module, sizes, origins)
    (driver,) = codegen.drivers_for([module], kl.Module(target), WeightLayout())
    driver.define()
    timeline = Timeline(driver.schedule, sizes, program.threads)

    progress("profiling")
    costs, failure = {}, None
    try:
        costs = dict(zip(driver.tables.launches, profile(program, inputs), strict=True))
    except ExecutionError as error:
        failure = str(error)
    launches = [
        {
            "name": step.name,
            "box": fused.box_of.get(step.node),
            "origins": origins.numbers(own_origin(step.node) if step.node else ()),
            "seconds": costs[step].seconds if step in costs else None,
            "flops": costs[step].flops if step in costs else None,
        }
        for step in timeline.launches
    ]
    return {
        "title": title,
        "version": sorus.__version__,
        "target": f"{target.cpu}, {8 * target.vector_bytes}-bit vectors",
        "threads": program.threads,
        "sizes": list(sizes.items()),
        "weightBytes": interface.weight_bytes,
        "drawings": {name: drawing.described() for name, drawing in drawings.items()},
        "launches": launches,
        "profileFailure": failure,
        "memory": timeline.described(),
        "origins": origins.described(),
    }
