"""`sorus check`."""

import typer

from sorus.cli import options, text
from sorus.cli.progress import progress


def check(
    model: options.Model,
    inputs: options.Inputs = None,
    tolerance: options.Tolerance = None,
    shapes: options.Shapes = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Compare a compiled model with NumPy, and name the first node that differs."""
    from sorus.backends import reference
    from sorus.cli.comparison import show_differences
    from sorus.cli.workload import load_workload
    from sorus.diagnostics.divergence import first_divergence
    from sorus.frontends.models import import_model
    from sorus.frontends.source import ModelSource

    workload = load_workload(model, inputs, shapes, threads, device)
    program = workload.program
    with ModelSource(model) as source:
        with progress() as stage:
            stage("running the model and the reference")
            actual = workload.run()
            expected = reference.run(import_model(source), workload.inputs)
        if show_differences(program.interface.outputs, actual, expected, tolerance):
            text.say("The compiled model agrees with the reference.")
            return
        with progress() as stage:
            stage("looking for the first node that differs")
            first = first_divergence(
                lambda: import_model(source),
                workload.inputs,
                workload.threads,
                tolerance,
                workload.gpu,
            )
    if first is None:
        text.say(
            "No node differs once every value is kept, so the fault lies in how memory is reused, "
            "in a race between threads, or in the cached code."
        )
    else:
        text.say(
            f"The first value that differs is {first.value_name!r} "
            f"({first.difference.description}). It comes from:"
        )
        for origin in first.origins:
            text.say(f"  {origin}")
    raise typer.Exit(1)
