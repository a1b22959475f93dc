"""`sorus quantize`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sorus.cli import options, text
from sorus.errors import InputError

if TYPE_CHECKING:
    from sorus.quantizer.options import Report


def quantize(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")
    ],
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DATA", help="Calibration data: .npy or .npz files, or folders of them."
        ),
    ] = None,
    mode: Annotated[
        str | None,
        typer.Option(
            "--mode",
            metavar="MODE",
            help="static, dynamic or weights. By default static with data, and else dynamic.",
        ),
    ] = None,
    bits: Annotated[
        int, typer.Option("--bits", metavar="N", help="For a weight: 8, 7, or 4 in blocks.")
    ] = 8,
    block_size: Annotated[
        int, typer.Option("--block-size", metavar="N", help="The 4-bit weights that share a scale.")
    ] = 32,
    per_channel: Annotated[
        bool, typer.Option("--per-channel/--per-tensor", help="What a weights' scale is for.")
    ] = True,
    ranges: Annotated[
        str,
        typer.Option(
            "--ranges",
            metavar="METHOD",
            help="How an activation's range is chosen: minmax, mse, or a percentile such as 99.99.",
        ),
    ] = "minmax",
    keep: Annotated[
        list[str] | None,
        typer.Option(
            "--keep", metavar="NAME", help="Leave a layer in float. Takes * and ?. Repeatable."
        ),
    ] = None,
    keep_worst: Annotated[
        int, typer.Option("--keep-worst", metavar="N", help="Leave the N worst layers in float.")
    ] = 0,
    max_error: Annotated[
        float | None,
        typer.Option(
            "--max-error", metavar="ERROR", help="Leave a layer in float above this, such as 0.05."
        ),
    ] = None,
    threads: options.Threads = None,
) -> None:
    """Write a model with integer weights, and report the error of each layer."""
    from sorus import loading
    from sorus.cli.array_files import read_arrays
    from sorus.cli.workload import model_progress
    from sorus.quantizer import pipeline
    from sorus.quantizer.batches import Part
    from sorus.quantizer.options import Options, default_mode

    method: str | float = ranges
    with contextlib.suppress(ValueError):
        method = float(ranges)
    mode = default_mode(bits, bool(data)) if mode is None else mode
    chosen = Options(mode, bits, per_channel, block_size, method, keep or (), keep_worst, max_error)
    files = [file for path in data or () for file in _files_at(path)]
    if any(output.exists() and file.exists() and output.samefile(file) for file in files):
        raise InputError(f"writing {str(output)!r} would destroy calibration data")
    parts = [Part(repr(str(file)), functools.partial(read_arrays, str(file))) for file in files]
    with model_progress(model) as stage:
        threads = loading.thread_count(threads)
        report = pipeline.quantize(model, output, parts or None, chosen, threads, stage)
    _show(report, bool(parts))
    text.say(f"Wrote {output}.")


def _files_at(path: Path) -> Sequence[Path]:
    if not path.is_dir():
        return [path]
    files = [x for x in path.iterdir() if x.suffix in (".npy", ".npz") and x.name[0] != "."]
    if not files:
        raise InputError(f"the folder {str(path)!r} has no .npy or .npz files")
    return sorted(files)


def _show(report: Report, has_data: bool) -> None:
    rows = [["layer", "operator", "result's error" if has_data else "weights' error", ""]]
    rows += [
        [name, operator, "" if error is None else f"{error:.2%}", f"float: {kept}" if kept else ""]
        for name, operator, error, kept in report.layers
    ]
    text.table(rows, right=[2])
    text.say()
    count = sum(not layer.kept for layer in report.layers)
    layers = text.counted(len(report.layers), "layer")
    text.say(f"Quantized {count:,} of {layers} in the mode {report.mode}.")
    for name, error in report.outputs.items():
        text.say(f"On this data, the output {name!r} has an error of {error:.2%}.")
