"""Training a small ResNet, as the benchmark of whole steps does."""

from pathlib import Path

import numpy as np
import pytest
from support.training import launches, optimized

import sorus
from sorus import nn
from sorus.backends.cpu import codegen
from sorus.native.target import NAMED_TARGETS
from sorus.schedule import arena

FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def resnet(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import network_resnet

    return network_resnet


def test_the_loss_follows_pytorch(resnet):
    pytest.importorskip("torch")
    import train_briefly

    sizes = resnet.Sizes(widths=(16, 32), blocks=1, side=14, batch=7, classes=3)
    ours = resnet.with_sorus(sizes)
    rival = resnet.with_torch(sizes)
    ours[1].lr = rival[1].param_groups[0]["lr"] = 0.02
    theirs = train_briefly.torch_step(rival, 1, "PyTorch", ours[0].state_dict())
    steps = train_briefly.sorus_step(ours, 2), theirs
    actual, expected = ([step(*batch) for batch in resnet.batches(20, sizes)] for step in steps)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert np.mean(actual[-5:]) < 0.8 * np.mean(actual[:5])


def training_step(resnet, sizes):
    def step(model, optimizer, *batch):
        optimizer.step(model, sorus.grad(loss)(model, *batch))

    model, optimizer, loss = resnet.with_sorus(sizes)
    return step, model, optimizer, *resnet.batches(1, sizes)[0]


def test_the_kernels_of_a_step(resnet):
    sizes = resnet.Sizes(widths=(32,), blocks=2, side=16, batch=8)
    found = launches(*training_step(resnet, sizes), of_size=8 * 32 * 16 * 16)

    def summary(launch):
        names = launch.name.split("+")
        if "reduce_sum" in names:
            return "norm+relu" if "relu" in names else "norm gradient"
        return launch.name

    forward = ["conv", "norm+relu"] * 5
    masked = "conv_transpose+less_equal+where"
    block = ["norm gradient", masked, "norm gradient", masked.replace("+", "+add+", 1)]
    assert list(map(summary, found)) == [*forward, *block * 2, "norm gradient"]
    for launch in found:
        if launch.name == block[-1]:
            assert launch.writes[0].buffer.root in {x.buffer.root for x in launch.reads[2:]}


def test_a_step_keeps_two_arrays_for_each_layer(resnet):
    sizes = resnet.Sizes(widths=(32,), blocks=2, side=16, batch=16)
    schedule = codegen.schedule_for(optimized(*training_step(resnet, sizes)), NAMED_TARGETS["avx2"])
    (stage,) = arena.plan(schedule.main.body)
    slots = [slot for slot in stage.slots if slot is not stage.scratch]
    arrays = sum(slot.typical_bytes for slot in slots) / (16 * 32 * 16 * 16 * 4)
    assert arrays < 2 * 5 + 2
    copies = [x for x in schedule.launches() if x.is_copy and x.name == "copy"]
    assert all(copy.writes[0].size < 32 * 32 for copy in copies)


@pytest.mark.parametrize("residual_first", [False, True])
def test_norm_add_and_relu_are_one_kernel_each_way(residual_first):
    def forward(x, residual, weight, bias):
        normal = nn.batch_norm(x, None, None, weight, bias, training=True)
        return nn.relu(residual + normal if residual_first else normal + residual)

    def both(g, *inputs):
        y, pullback = sorus.vjp(forward, *inputs)
        return y, nn.conv2d(y, np.ones((1, 8, 1, 1), "f4")), pullback(g)

    x, channel = np.ones((4, 8, 5, 5), "f4"), np.ones(8, "f4")
    found = launches(both, x, x.copy(), x.copy(), channel, channel.copy(), of_size=8)
    assert ["relu" in x.name for x in found if "reduce_sum" in x.name] == [True, False]
    assert not [x.name for x in found if "reduce_sum" not in x.name and x.writes[0].size == 800]


def test_statistics_far_from_zero():
    x = np.random.default_rng(0).normal(1000, 1, (16, 16, 32, 32)).astype("f4")
    actual = sorus.jit(lambda x: nn.batch_norm(x, None, None, training=True))(x)
    centred = x - x.mean((0, 2, 3), "f8", keepdims=True)
    np.testing.assert_allclose(actual, centred / centred.std((0, 2, 3), keepdims=True), atol=1e-3)
