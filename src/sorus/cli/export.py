"""`sorus export`."""

from pathlib import Path
from typing import Annotated

import typer

from sorus.cli import options, text


def export(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")
    ],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The name of the files and C functions.")
    ] = "model",
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="TRIPLE",
            help="x86_64-linux-gnu, aarch64-linux-gnu or wasm32-wasi. By default, this machine.",
        ),
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(
            "--cpu",
            metavar="CPU",
            help="Such as x86-64, avx2, avx512 or cortex-a76. By default, the target's baseline.",
        ),
    ] = None,
) -> None:
    """Write a model as an object file with a C interface, which needs no Python."""
    from sorus.cli.workload import model_progress
    from sorus.exporting.api import export_model
    from sorus.native.target import target_for

    machine = target_for(target, cpu)
    with model_progress(model) as stage:
        export_model(model, output, name, machine, stage)
    files = [output / f"{name}.{suffix}" for suffix in ("o", "h", "weights")]
    text.table([[str(path), f"{path.stat().st_size:,} bytes"] for path in files])
    text.say(f"For {machine.triple}, {machine.cpu}. To try it, build main.c in the same folder.")
