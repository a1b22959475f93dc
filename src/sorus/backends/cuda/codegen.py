"""From a fused module to a launch plan, with the description that a host needs to call it."""

from sorus.backends.cuda.lowering import CudaLowering
from sorus.backends.cuda.planning import Planner
from sorus.backends.cuda.selection import TABLE
from sorus.backends.description import described
from sorus.executable.image import Unpacked
from sorus.ir.graph import Module
from sorus.schedule.coalesce import coalesce
from sorus.schedule.steps import Schedule


def schedule_for(module: Module, tf32: bool = False) -> Schedule:
    schedule = CudaLowering(TABLE.launcher_of, tf32).schedule(module)
    coalesce(schedule)
    return schedule


def generate(module: Module, tf32: bool = False) -> Unpacked:
    """The plan holds its kernels as text, so it serves every GPU and the interpreter."""
    planner = Planner(schedule_for(module, tf32))
    weights = planner.weights
    interface = described(
        module, planner.schedule, planner.launches, planner.host_calls, weights.nbytes
    )
    return Unpacked(planner.plan.to_json(), interface, [x.read for x in weights.offsets])
