import numpy as np
import pytest
from support.onnx_models import model, node

from sorus.executable.interface import TensorInfo
from sorus.quantizer.batches import Batches, parts_of
from sorus.quantizer.graph import Graph
from sorus.quantizer.measuring import Meter

RNG = np.random.default_rng(0)
SIZE = 40_000
SAMPLES = {
    "tails": RNG.standard_t(5, SIZE),
    "tiny": RNG.laplace(size=SIZE) * 1e-30,
    "huge": RNG.exponential(size=SIZE) * -1e30,
    "sparse": RNG.exponential(size=SIZE) * (RNG.random(SIZE) < 0.1),
    "constant": np.full(SIZE, 3.3),
    "zero": np.zeros(SIZE),
}
DATA = {name: x.astype(np.float32).reshape(40, -1) for name, x in SAMPLES.items()}


def grids(method):
    shapes = dict.fromkeys(DATA, ("n", SIZE // 40))
    batches = Batches(parts_of(DATA), [TensorInfo(x, "float32", shapes[x]) for x in DATA])
    assert batches.count == 3
    graph = Graph(model([node("Identity", "zero")], {x: list(shapes[x]) for x in DATA}))
    return Meter(batches, 1, lambda stage: None).grids(graph, list(DATA), method)


def squared_error(x, step, zero_point):
    return np.square(
        (np.clip(np.rint(x / step) + zero_point, 0, 255) - zero_point) * step - x
    ).sum()


@pytest.mark.parametrize("method", ["minmax", 99.9])
def test_a_range_ends_at_the_percentile(method):
    percent = 100 if method == "minmax" else method
    for name, (step, zero_point) in grids(method).items():
        x = SAMPLES[name][SAMPLES[name] != 0] if name != "zero" else np.ones(1)
        low = min(np.percentile(x, 100 - percent, method="lower"), 0)
        high = max(np.percentile(x, percent, method="higher"), 0)
        assert step == pytest.approx(
            (high - low) / 255, rel=1e-6 if percent == 100 else 0.025, abs=0
        )
        assert abs(zero_point - -low / (high - low) * 255) <= (0.5 if percent == 100 else 2)


def test_no_range_has_much_less_squared_error():
    for name, (step, zero_point) in grids("mse").items():
        x, tries = SAMPLES[name], []
        for a in np.linspace(0.4, 1, 7) * min(x.min(), 0):
            for b in np.linspace(0.4, 1, 7) * max(x.max(), 0):
                tries.append(squared_error(x, (b - a or 1) / 255, round(-a / (b - a or 1) * 255)))
        slack = 1e-12 * np.square(x).sum()
        assert squared_error(x, float(step), int(zero_point)) <= 1.05 * min(tries) + slack, name
