"""Real models and their inputs. Each is downloaded or exported once, into the user's cache."""

import contextlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import measuring
import numpy as np
import platformdirs

from sorus.frontends.hub import HubFile

Feed = dict[str, np.ndarray]

_EXPORTS = platformdirs.user_cache_path("sorus-benchmarks")
_MINILM_VOCABULARY = 30522


class Workload(NamedTuple):
    label: str
    #: Gives the model's path.
    fetch: Callable[[], str]
    feeds: dict[str, Feed]


def _minilm() -> str:
    return HubFile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").path


def _tokens(*shape: int) -> Feed:
    ids = np.random.default_rng(0).integers(0, _MINILM_VOCABULARY, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _resnet50() -> str:
    folder = _EXPORTS / "resnet-50"
    if not folder.exists():
        measuring.note(f"Exporting ResNet-50 to {folder}")
        _EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_EXPORTS) as scratch:
            # Renamed once it is whole, with its external data.
            (partial := Path(scratch, "partial")).mkdir()
            with contextlib.redirect_stdout(sys.stderr):
                _export_classifier("microsoft/resnet-50", partial / "model.onnx")
            partial.rename(folder)
    return str(folder / "model.onnx")


def _export_classifier(name: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    example = (torch.from_numpy(_image()["x"]),)
    torch.onnx.export(model, example, path, input_names=["x"], output_names=["logits"])


def _image() -> Feed:
    return {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


WORKLOADS = {
    "minilm": Workload(
        "MiniLM-L6", _minilm, {f"{b}x{n}": _tokens(b, n) for b, n in [(1, 16), (1, 128), (16, 64)]}
    ),
    "resnet50": Workload("ResNet-50", _resnet50, {"1x3x224x224": _image()}),
}


def serve_once(
    engine: str, path: str, feed: Feed, threads: int, calls: int = 1
) -> measuring.ProcessCost:
    """What it costs a new process to load a model with "sorus" or "onnxruntime", and call it."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs, **feed)
        inputs.flush()
        return measuring.in_new_process("serve_once.py", engine, path, inputs.name, threads, calls)
