"""Quantized models against ONNX Runtime on the same file and against Sorus in float32, and
products with weights of 8 and 4 bits against float32. Needs the `bench` extra."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import measuring
import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from workloads import WORKLOADS, Feed

import sorus
from sorus.diagnostics import timing
from sorus.diagnostics.onnx_runtime import OnnxRuntime
from sorus.frontends.hub import HubFile

_MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
_CALIBRATION_IMAGES = 4
#: One rounding that goes the other way changes all that follow, so a single input says little.
_ERROR_SAMPLES = 20
#: Even at 4 bits, a matrix of this size is larger than a cache of 32 MB.
_DEPTH, _COLUMNS, _BLOCK = 4096, 16384, 32


def static_resnet(folder: Path) -> str:
    """Calibrated on noise, as it is run on noise."""
    images = np.random.default_rng(1).standard_normal((_CALIBRATION_IMAGES, 3, 224, 224), "f")
    data, result = folder / "images.npy", folder / "resnet50.onnx"
    np.save(data, images)
    command = ["quantize", WORKLOADS["resnet50"].fetch(), data, "-o", result]
    subprocess.run([sys.executable, "-m", "sorus", *command], check=True, stdout=subprocess.DEVNULL)
    return str(result)


def relative_error(result: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(result - exact) / np.linalg.norm(exact))


def shuffled(feed: Feed, count: int) -> Iterator[Feed]:
    random = np.random.default_rng(0)
    for _ in range(count):
        yield {name: random.permuted(array, axis=-1) for name, array in feed.items()}


def model_row(name: str, shape: str, path: str, threads: int, rounds: int) -> list[str]:
    workload = WORKLOADS[name]
    label, feed = f"{workload.label} {shape}", workload.feeds[shape]
    measuring.note(f"Timing {label}")
    ours, floats = (
        functools.partial(sorus.InferenceSession(file, threads).run, None)
        for file in (path, workload.fetch())
    )
    theirs = OnnxRuntime(path, threads).run
    samples = [(sample, floats(sample)[0]) for sample in shuffled(feed, _ERROR_SAMPLES)]
    errors = [
        np.mean([relative_error(engine(sample)[0], exact) for sample, exact in samples])
        for engine in (ours, theirs)
    ]
    first, *rivals = (functools.partial(engine, feed) for engine in (ours, theirs, floats))
    races = timing.race(first, rivals, rounds)
    row = [label, f"{races[0].seconds * 1e3:.1f}"]
    for race in races:
        row += [f"{race.rival_seconds * 1e3:.1f}", measuring.ratio(race.speedups)]
    return [*row, *(f"{error:.3f}" for error in errors)]


def product_model(bits: int) -> ModelProto:
    """Weights of 32, 8 or 4 bits, which stand for the same floats."""
    random = np.random.default_rng(0)
    codes = random.integers(-8, 8, (_DEPTH, _COLUMNS), np.int8)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    if bits == 32:
        weights = {"w": codes * np.float32(1 / 8)}
    elif bits == 8:
        weights = {"codes": codes * 16, "scale": np.full(_COLUMNS, 1 / 128, np.float32)}
        nodes.insert(0, helper.make_node("DequantizeLinear", [*weights], ["w"]))
    else:
        scale = np.full((_DEPTH // _BLOCK, _COLUMNS), 1 / 8, np.float32)
        nibbles = codes.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
        weights, blocks = {"codes": nibbles, "scale": scale}, {"axis": 0, "block_size": _BLOCK}
        nodes.insert(0, helper.make_node("DequantizeLinear", [*weights], ["w"], **blocks))
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", size])
        for name, size in (("x", _DEPTH), ("y", _COLUMNS))
    )
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "product", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def product_rows(threads: int, rounds: int) -> list[list[str]]:
    sessions = [sorus.InferenceSession(product_model(bits), threads) for bits in (32, 8, 4)]
    table = []
    for rows in 1, 4, 64:
        label = f"{rows}x{_DEPTH} @ {_DEPTH}x{_COLUMNS}"
        measuring.note(f"Timing {label}")
        feed: Feed = {"x": np.random.default_rng(0).standard_normal((rows, _DEPTH), np.float32)}
        floats, *others = (functools.partial(each.run, None, feed) for each in sessions)
        if any(relative_error(other()[0], floats()[0]) > 1e-5 for other in others):
            raise SystemExit(f"{label} differs from float32")
        races = timing.race(floats, others, rounds)
        table.append([label, f"{races[0].seconds * 1e3:.1f}"])
        for race in races:
            speedups = [1 / ratio for ratio in race.speedups]
            table[-1] += [f"{race.rival_seconds * 1e3:.1f}", measuring.ratio(speedups)]
    return table


def main() -> None:
    parser = measuring.parser(__doc__)
    parts = ["minilm", "resnet50", "weights"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    setting = options.threads, options.rounds
    measuring.print_setting(options, "onnxruntime")
    with measuring.empty_cache(), tempfile.TemporaryDirectory() as folder:
        rows = []
        if "minilm" in options.only:
            rows.append(model_row("minilm", "1x128", HubFile(_MINILM).path, *setting))
        if "resnet50" in options.only:
            rows.append(model_row("resnet50", "1x3x224x224", static_resnet(Path(folder)), *setting))
        if rows:
            times = ["Sorus, ms", "ONNX Runtime, ms", "Speed ratio", "Float32, ms", "Speed ratio"]
            measuring.print_table(["int8 model", *times, "Error", "ONNX Runtime's error"], rows)
        if "weights" in options.only:
            times = ["Float32, ms", "8 bits, ms", "Speed ratio", "4 bits, ms", "Speed ratio"]
            measuring.print_table(["Product", *times], product_rows(*setting))


if __name__ == "__main__":
    main()
