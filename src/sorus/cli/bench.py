"""`sorus bench`."""

import enum
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.cli.progress import progress
from sorus.errors import ExecutionError, InputError

if TYPE_CHECKING:
    from sorus.cli.workload import Workload
    from sorus.executable.cuda.program import CudaProgram
    from sorus.executable.program import Program


_KERNEL_NAME_WIDTH = 28


class Rival(enum.Enum):
    ONNXRUNTIME = "onnxruntime"


def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    against: Annotated[
        Rival | None,
        typer.Option("--against", help="Check the outputs and the time against another engine."),
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also show the time that each kernel takes.")
    ] = False,
    tolerance: options.Tolerance = None,
    shapes: options.Shapes = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Time a model."""
    from sorus.cli.workload import load_workload
    from sorus.diagnostics import onnx_runtime

    if against and device.startswith("cuda"):
        raise InputError("--against times the other engine on the CPU, so it needs --device cpu")
    if against:
        onnx_runtime.package()  # If it is missing, say so before compiling.
    elif tolerance is not None:
        raise InputError("--tolerance only applies with --against")
    workload = load_workload(model, inputs, shapes, threads, device)
    if against:
        _time_against_onnx_runtime(workload, model, tolerance)
    else:
        _time_alone(workload)
    if profile:
        _show_profile(workload)


def _time_alone(workload: "Workload[Program | CudaProgram]") -> None:
    import statistics

    from sorus.diagnostics import timing

    with progress(animated=False) as stage:
        times = timing.repeat(workload.run, progress=stage)
    text.say(
        f"Median {text.duration(statistics.median(times))}, fastest {text.duration(min(times))}, "
        f"of {text.counted(len(times), 'call')} on "
        f"{workload.place}."
    )


def _time_against_onnx_runtime(
    workload: "Workload[Program | CudaProgram]", model: str, tolerance: float | None
) -> None:
    from sorus.cli.comparison import show_differences
    from sorus.diagnostics import timing
    from sorus.diagnostics.onnx_runtime import OnnxRuntime
    from sorus.frontends import hub

    program = workload.program
    path = hub.HubFile(model).path if model.startswith(hub.SCHEME) else model
    names = [info.name for info in program.interface.inputs]
    feed = dict(zip(names, workload.inputs, strict=True))
    with progress() as stage:
        stage("comparing the outputs")
        rival = OnnxRuntime(path, workload.threads)
        actual, expected = workload.run(), rival.run(feed)
    if not show_differences(program.interface.outputs, actual, expected, tolerance):
        raise ExecutionError(
            f"the outputs differ from those of {rival.name}, so nothing was timed: "
            "`sorus check` looks for the cause, and --tolerance accepts a larger error"
        )
    with progress(animated=False) as stage:
        (race,) = timing.race(workload.run, [lambda: rival.run(feed)], progress=stage)
    text.table(
        [["Sorus", text.duration(race.seconds)], [rival.name, text.duration(race.rival_seconds)]],
        right={1},
    )
    text.say(
        f"Sorus runs at {race.speedup:.2f} times its speed on "
        f"{workload.place} (the median of {len(race.speedups)} rounds, "
        f"from {min(race.speedups):.2f} to {max(race.speedups):.2f})."
    )


def _show_profile(workload: "Workload[Program | CudaProgram]") -> None:
    from sorus.diagnostics.profiling import profile

    with progress(animated=False) as stage:
        stage("profiling")
        costs = profile(workload.program, workload.inputs)
    total = sum(cost.seconds for cost in costs)
    rows = [
        [
            f"{cost.seconds * 1e3:.3f}",
            f"{cost.seconds / (total or 1):.1%}",
            f"{cost.flops / cost.seconds / 1e9:.1f}" if cost.flops and cost.seconds else "-",
            text.shortened(cost.launch.name, _KERNEL_NAME_WIDTH),
            ", ".join(cost.launch.origins),
        ]
        for cost in sorted(costs, key=lambda cost: -cost.seconds)
    ]
    text.say()
    text.table([["ms", "share", "GFLOP/s", "kernel", "from"], *rows], right={0, 1, 2}, fit=True)
    launches = text.counted(len(costs), "launch", "launches")
    text.say(f"On average, a call spends {text.duration(total)} in {launches}.")
