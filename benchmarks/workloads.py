"""Real models and their inputs. Each is downloaded or exported once, into the user's cache.

As a script, this fetches one model and prints its path.
"""

import argparse
import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import exporting
import measuring
import numpy as np
import platformdirs

from sorus.diagnostics.difference import Difference, difference
from sorus.frontends.hub import HubFile

Feed = dict[str, np.ndarray]

DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

_EXPORTS = platformdirs.user_cache_path("sorus-benchmarks")
_MINILM_VOCABULARY = 30522


class Workload(NamedTuple):
    label: str
    #: Gives the model's path.
    fetch: Callable[[], str]
    feeds: dict[str, Feed]
    #: By feed: the speed wanted, over that of the best peer.
    targets: Mapping[str, float] = {}
    #: For a model that magnifies rounding beyond what `difference` allows by default.
    tolerance: float | None = None

    def worst(self, found: list[np.ndarray], expected: list[np.ndarray]) -> Difference:
        return max(difference(*pair, self.tolerance) for pair in zip(found, expected, strict=True))


def _minilm() -> str:
    return HubFile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").path


def _tokens(*shape: int) -> Feed:
    ids = np.random.default_rng(0).integers(0, _MINILM_VOCABULARY, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _exported(name: str, export: Callable[[Path], None]) -> str:
    folder = _EXPORTS / name
    if not folder.exists():
        measuring.note(f"Exporting {name} to {folder}")
        _EXPORTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_EXPORTS) as scratch:
            # Renamed once it is whole, with its external data.
            (partial := Path(scratch, "partial")).mkdir()
            with contextlib.redirect_stdout(sys.stderr):
                export(partial / "model.onnx")
            partial.rename(folder)
    return str(folder / "model.onnx")


def _classifier(name: str) -> str:
    return _exported(name.partition("/")[2], functools.partial(exporting.classifier, name))


def _mobilenet() -> str:
    def export(path: Path) -> None:
        import mobilenet

        mobilenet.export(path)

    return _exported("mobilenet-v2", export)


def _distilgpt2() -> str:
    return _exported("distilgpt2", functools.partial(exporting.language_model, DISTILGPT2))


def _whisper_encoder() -> str:
    return _exported("whisper-tiny-encoder", functools.partial(exporting.speech_encoder, WHISPER))


def _whisper_decoder() -> str:
    return _exported("whisper-tiny-decoder", functools.partial(exporting.speech_decoder, WHISPER))


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _continuation(new: int, past: int) -> Feed:
    caches = {name: _normal(1, 12, past, 64) for name in exporting.cache_names("past", 6)}
    return {"input_ids": _tokens(1, new)["input_ids"], **caches}


def speech(phonemes: list[int]) -> Feed:
    """For a Piper voice. The scales are for noise, for length, and for noise in durations."""
    return {
        "input": np.array([phonemes]),
        "input_lengths": np.array([len(phonemes)]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _image() -> Feed:
    return {"x": _normal(1, 3, 224, 224)}


WORKLOADS = {
    "minilm": Workload(
        "MiniLM-L6",
        _minilm,
        {f"{b}x{n}": _tokens(b, n) for b, n in [(1, 16), (1, 128), (16, 64)]},
        {"1x16": 1.4, "1x128": 1.2, "16x64": 1.1},
    ),
    "resnet50": Workload(
        "ResNet-50",
        lambda: _classifier("microsoft/resnet-50"),
        {"1x3x224x224": _image()},
        {"1x3x224x224": 1.2},
    ),
    "mobilenet": Workload(
        "MobileNetV2", _mobilenet, {"1x3x224x224": _image()}, {"1x3x224x224": 1.1}
    ),
    "vit": Workload(
        "ViT-base",
        lambda: _classifier("google/vit-base-patch16-224"),
        {"1x3x224x224": _image()},
        {"1x3x224x224": 1.05},
    ),
    "distilgpt2": Workload(
        "DistilGPT2",
        _distilgpt2,
        {f"{new} after {past}": _continuation(new, past) for new, past in [(64, 0), (1, 64)]},
        {"64 after 0": 1.05, "1 after 64": 1.2},
    ),
    "whisper-encoder": Workload(
        "Whisper-tiny encoder",
        _whisper_encoder,
        {"30 s": {"features": _normal(1, 80, 3000)}},
        {"30 s": 1.1},
    ),
    "whisper-decoder": Workload(
        "Whisper-tiny decoder",
        _whisper_decoder,
        {"1x16": {"input_ids": _tokens(1, 16)["input_ids"], "encoded": _normal(1, 1500, 384)}},
    ),
    "piper": Workload(
        "Piper LJSpeech",
        lambda: HubFile(PIPER).path,
        {"50 phonemes": speech([*range(10, 60)])},
        {"50 phonemes": 1.1},
        # On this input, ONNX Runtime with and without its optimizations differs by 2e-4.
        tolerance=5e-4,
    ),
}


def serve_once(
    engine: str, path: str, feed: Feed, threads: int, calls: int = 1
) -> measuring.ProcessCost:
    """What it costs a new process to load a model with "sorus" or "onnxruntime", and call it."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs, **feed)
        inputs.flush()
        return measuring.in_new_process("serve_once.py", engine, path, inputs.name, threads, calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=WORKLOADS)
    print(WORKLOADS[parser.parse_args().model].fetch())
