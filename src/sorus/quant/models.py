"""Quantizing an ONNX model that has been trained in float."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sorus import loading
from sorus.errors import InputError
from sorus.frontends.source import ModelLike
from sorus.quantizer.batches import parts_of
from sorus.quantizer.options import Options, Report, default_mode


def quantize_onnx(
    model: ModelLike,
    output: str | os.PathLike[str],
    data: Any = None,
    *,
    mode: str | None = None,
    bits: int = 8,
    block_size: int = 32,
    per_channel: bool = True,
    ranges: str | float = "minmax",
    keep: Sequence[str] = (),
    keep_worst: int = 0,
    max_error: float | None = None,
    threads: int | None = None,
) -> Report:
    """Write a quantized copy of an ONNX model, as `sorus quantize` does, and return its errors.

    `data` is for calibration: an array, a dict of arrays by input name, or an iterable of those.
    `mode` is "static", "dynamic" or "weights"; by default static with data, and else dynamic.
    """
    from sorus.quantizer import pipeline  # This loads onnx, which training has no use for.

    if not isinstance(output, str | os.PathLike):
        raise InputError(f"the output must be a path, not a {type(output).__name__}")
    mode = default_mode(bits, data is not None) if mode is None else mode
    options = Options(mode, bits, per_channel, block_size, ranges, keep, keep_worst, max_error)
    parts = None if data is None else parts_of(data)
    return pipeline.quantize(model, Path(output), parts, options, loading.thread_count(threads))
