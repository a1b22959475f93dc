"""The arguments and options that several commands share."""

from typing import Annotated

import typer

import sorus
from sorus.errors import InputError

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file, or hf://owner/repo/file.")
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
Device = Annotated[str, typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.")]

Delegate = Annotated[
    str | None,
    typer.Option(
        "--delegate",
        metavar="PROVIDER",
        help="Share the model with an execution provider of ONNX Runtime.",
    ),
]
DelegateOperators = Annotated[
    str | None,
    typer.Option(
        "--delegate-operators",
        metavar="WHICH",
        help="all (the default), missing (only what Sorus refuses), or names such as Conv,MatMul.",
    ),
]
DelegateOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--delegate-option", metavar="NAME=VALUE", help="An option of the provider. Repeatable."
    ),
]


def delegate_from(
    provider: str | None, operators: str | None, settings: list[str] | None
) -> sorus.Delegate | None:
    if provider is None:
        if operators is not None or settings:
            raise InputError("--delegate-operators and --delegate-option need --delegate")
        return None
    options = {}
    for setting in settings or ():
        name, equals, options[name] = setting.partition("=")
        if not name or not equals:
            raise InputError(f"--delegate-option takes NAME=VALUE, not {setting!r}")
    if operators is None or operators in ("all", "missing"):
        return sorus.Delegate(provider, options, operators or "all")
    return sorus.Delegate(provider, options, [name.strip() for name in operators.split(",")])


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
