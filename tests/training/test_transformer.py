"""Training a small GPT, as the benchmark of whole steps does."""

from pathlib import Path

import numpy as np
import pytest
from support.training import launches

import sorus

FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def gpt(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import network_gpt

    return network_gpt


def test_the_loss_follows_pytorch(gpt):
    pytest.importorskip("torch")
    import train_briefly

    sizes = gpt.Sizes(layers=2, width=40, heads=2, length=37, batch=15, vocabulary=53)
    ours = gpt.with_sorus(sizes)
    theirs = train_briefly.torch_step(gpt.with_torch(sizes), 1, "PyTorch", ours[0].state_dict())
    steps = train_briefly.sorus_step(ours, 2), theirs
    actual, expected = ([step(*batch) for batch in gpt.batches(20, sizes)] for step in steps)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert actual[-1] < 0.95 * actual[0]


def test_a_step_copies_no_activation_and_keeps_no_cotangent_for_the_update(gpt):
    def step(model, optimizer, *batch):
        optimizer.step(model, sorus.grad(loss)(model, *batch))

    sizes = gpt.Sizes(layers=2, width=32, heads=2, length=64, batch=16, vocabulary=48)
    model, optimizer, loss = gpt.with_sorus(sizes)
    found = launches(step, model, optimizer, *gpt.batches(1, sizes)[0], of_size=sizes.width**2)
    names = [launch.name for launch in found]
    tokens = sizes.batch * sizes.length
    copies = [x.name for x in found if x.is_copy and x.writes[0].size >= tokens * sizes.width]
    assert not copies
    # The embedding's gradient ends the backward pass.
    assert sum("matmul" in name for name in names[names.index("scatter") :]) <= 1
