"""`sorus run`."""

import reprlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.cli.progress import progress
from sorus.errors import InputError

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
    provider: options.Delegate = None,
    operators: options.DelegateOperators = None,
    provider_options: options.DelegateOptions = None,
) -> None:
    """Compile a model and run it once."""
    from sorus.cli.array_files import check_output_path, write_outputs
    from sorus.cli.workload import load_delegated, load_workload

    if output:
        check_output_path(output)
    delegate = options.delegate_from(provider, operators, provider_options)
    arguments = model, inputs, shapes, threads, device
    workload = load_delegated(delegate, *arguments) if delegate else load_workload(*arguments)
    with progress(animated=False) as stage:
        stage("running")
        start = time.perf_counter()
        arrays = workload.run()
        seconds = time.perf_counter() - start
    names = [info.name for info in workload.program.interface.outputs]
    outputs = dict(zip(names, arrays, strict=True))
    renamed = (
        write_outputs(output, {k: _storable(k, x) for k, x in outputs.items()}) if output else {}
    )

    text.table([[name, *_described(value)] for name, value in outputs.items()])
    text.say(
        f"Loaded in {text.duration(workload.load_seconds)}. The first call took "
        f"{text.duration(seconds)} on {workload.place}."
    )
    if output:
        text.say(f"Wrote {output}")
    for name, key in renamed.items():
        text.say(f"The output {name!r} is stored as {key!r}, since its name is unsafe in a .npz")


def _storable(name: str, value: object) -> "Array":
    """A delegate may also give strings, sequences and maps."""
    import numpy as np

    if not isinstance(value, np.ndarray):
        raise InputError(f"the output {name!r} is no tensor, so a NumPy file can't hold it")
    return value.astype(str) if value.dtype == object else value


def _described(value: object) -> tuple[str, str]:
    import numpy as np

    from sorus.cli.workload import type_of

    if not isinstance(value, np.ndarray):
        return type(value).__name__, " ".join(reprlib.repr(value).split())
    if value.dtype == object:
        return f"string{list(value.shape)}", reprlib.repr(value.ravel().tolist())
    return type_of(value), _summary(value)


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
