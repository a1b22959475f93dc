"""The arguments and options that several commands share."""

from typing import Annotated

import typer

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX file, or hf://owner/repo/file.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUTS",
        help="NAME=FILE.npy, FILE.npz, or .npy files in the model's order. Made up if left out.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SIZES",
        help="Size the made-up inputs, by input (input_ids=1x128) or by symbol (batch_size=8). "
        "With no name, it sizes the first input. Repeatable.",
    ),
]
Threads = Annotated[
    int | None,
    typer.Option("--threads", metavar="N", help="The most threads to use. By default, all CPUs."),
]
Device = Annotated[str, typer.Option("--device", metavar="DEVICE", help="Where the model runs.")]


def _not_negative(tolerance: float | None) -> float | None:
    if tolerance is not None and not tolerance >= 0:
        raise typer.BadParameter("it must be zero or more")
    return tolerance


Tolerance = Annotated[
    float | None,
    typer.Option(
        "--tolerance",
        metavar="ERROR",
        callback=_not_negative,
        help="The largest relative error to accept. By default 1e-4, or more for 16-bit floats.",
    ),
]
