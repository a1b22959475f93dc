"""`sorus run`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.cli.progress import progress

if TYPE_CHECKING:
    from sorus.executable.arguments import Array

_MOST_LISTED = 6


def run(
    model: options.Model,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the outputs to a .npy or .npz file."
        ),
    ] = None,
    shapes: options.Shapes = None,
    threads: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Compile a model and run it once."""
    from sorus.cli.array_files import check_output_path, write_outputs
    from sorus.cli.workload import load_workload, type_of

    if output:
        check_output_path(output)
    workload = load_workload(model, inputs, shapes, threads, device)
    with progress(animated=False) as stage:
        stage("running")
        start = time.perf_counter()
        arrays = workload.run()
        seconds = time.perf_counter() - start
    names = [info.name for info in workload.program.interface.outputs]
    outputs = dict(zip(names, arrays, strict=True))
    renamed = write_outputs(output, outputs) if output else {}

    text.table([[name, type_of(array), _summary(array)] for name, array in outputs.items()])
    text.say(
        f"Loaded in {text.duration(workload.load_seconds)}. The first call took "
        f"{text.duration(seconds)} on {text.counted(workload.program.threads, 'thread')}."
    )
    if output:
        text.say(f"Wrote {output}")
    for name, key in renamed.items():
        text.say(f"The output {name!r} is stored as {key!r}, since its name is unsafe in a .npz")


def _summary(array: "Array") -> str:
    import numpy as np

    is_float = array.dtype.kind not in "biu"

    def shown(number: "np.generic") -> str:
        return f"{float(number.item()):.4g}" if is_float else str(number)

    if array.size <= _MOST_LISTED:
        return f"[{', '.join(map(shown, array.flat))}]"
    if array.dtype == bool:
        return f"{np.count_nonzero(array):,} true"
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(array)
        finite = array if is_finite.all() else array[is_finite]
        parts = []
        if finite.size:
            mean = finite.mean(dtype=np.float64)
            parts += [
                f"min {shown(finite.min())}",
                f"mean {mean:.4g}",
                f"max {shown(finite.max())}",
            ]
        for label, test in ("NaN", np.isnan), ("infinite", np.isinf):
            if count := np.count_nonzero(test(array)):
                parts.append(f"{count:,} {label}")
    return ", ".join(parts)
